package diagnose

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/xds/xds/internal/mesh"
)

// maxProbes bounds the requests that a plan tries on one call.
const maxProbes = 1000

// probesFor returns requests that lie on either side of each condition of some courses, the plainest first.
func probesFor(courses ...course) (probes []request) {
	paths, methods := []string{"/"}, []string{http.MethodGet}
	variants := []request{plainRequest()}
	withAll := plainRequest()
	for _, c := range courses {
		for _, match := range c.matchesOf() {
			for _, path := range pathsNear(match) {
				paths = append(paths, "/"+strings.TrimPrefix(path, "/"))
			}
			methods = append(methods, match.Methods...)
			if len(match.Headers)+len(match.Query) > 0 {
				withAll = withAll.meeting(match, 0)
				for n := range maxExamples {
					variants = append(variants, plainRequest().meeting(match, n))
				}
			}
		}
	}
	if len(methods) > 1 {
		unnamed := filter([]string{"POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "TRACE"},
			func(method string) bool { return !slices.Contains(methods, method) })
		methods = append(methods, unnamed[:min(len(unnamed), 1)]...)
	}
	if slices.ContainsFunc(courses, func(c course) bool { return c.call != nil && c.call.source.Kind == grpcKind }) {
		methods = []string{http.MethodPost}
	}
	for _, req := range distinct(append(variants, withAll), request.describe) {
		for _, req.method = range distinct(methods, strings.Clone) {
			for _, req.path = range distinct(paths, strings.Clone) {
				if len(probes) < maxProbes {
					probes = append(probes, req)
				}
			}
		}
	}
	return probes
}

// matchesOf returns what the routes and the permissions of a course look at. A permission's path is also given as a
// caller would write it, before a route has rewritten it.
func (c course) matchesOf() (matches []mesh.Match) {
	for _, route := range c.routes {
		matches = append(matches, route.Match)
		for _, l := range route.lanes {
			for _, g := range l.guards {
				for _, rule := range filter(g.verdict.Rules, func(rule mesh.Rule) bool { return !rule.Guard }) {
					matches = append(append(matches, rule.Match), beforeRewrite(rule.Match, *route.Route)...)
				}
			}
		}
	}
	return matches
}

// distinct keeps the first item with each key.
func distinct[T any](items []T, key func(T) string) []T {
	seen := map[string]bool{}
	return filter(items, func(item T) bool {
		isNew := !seen[key(item)]
		seen[key(item)] = true
		return isNew
	})
}

// meeting adds the headers and parameters that a match asks for, or for an inverted one those that it names. Each has
// the nth of its textsNear, or the last.
func (r request) meeting(match mesh.Match, n int) request {
	exampleOf := func(value mesh.ValueMatch) string {
		texts := textsNear(value)
		return texts[min(n, len(texts)-1)]
	}
	r.headers = maps.Clone(r.headers)
	for _, header := range match.Headers {
		r.headers[headerKey(header.Name)] = exampleOf(header)
	}
	parameters, _ := url.ParseQuery(r.query)
	for _, parameter := range match.Query {
		parameters.Set(parameter.Name, exampleOf(parameter))
	}
	r.query = parameters.Encode()
	return r
}

// describe also shows the headers.
func (r request) describe() string {
	text := r.String()
	for _, name := range slices.Sorted(maps.Keys(r.headers)) {
		text += ", " + strings.Replace(name, ":authority", "host", 1) + ": " + r.headers[name]
	}
	return text
}

// beforeRewrite returns matches for the paths that a route turns into those of another.
func beforeRewrite(match mesh.Match, route mesh.Route) (matches []mesh.Match) {
	for _, path := range pathsNear(match) {
		if rest, isRewritten := strings.CutPrefix(path, route.PrefixRewrite); isRewritten && route.PrefixRewrite != "" {
			matches = append(matches, mesh.Match{PathExact: route.Match.PathPrefix + rest})
		}
	}
	return matches
}

func pathsNear(match mesh.Match) []string {
	if !match.HasPath() {
		return nil
	}
	paths := textsNear(pathTest(match))
	return append(paths, strings.TrimSuffix(paths[0], "/")+"/x")
}

// maxExamples bounds the texts that are tried for one condition.
const maxExamples = 16

// textsNear returns texts that match, and then some that differ from those by a little.
func textsNear(match mesh.ValueMatch) []string {
	texts := []string{cmp.Or(match.Exact, match.Prefix+match.Contains+match.Suffix, "x")}
	if expression, err := syntax.Parse(match.Regex, syntax.Perl); match.Regex != "" && err == nil {
		texts = examplesOf(expression)
	}
	texts = append(texts, texts[0]+"x")
	if match.Suffix+match.Contains != "" {
		texts = append(texts, "x"+texts[0])
	}
	if match.IgnoreCase {
		texts = append(texts, strings.ToUpper(texts[0]), strings.ToLower(texts[0]))
	}
	return texts
}

// examplesOf returns the shortest text that matches, and others that take each alternative and each option.
func examplesOf(expression *syntax.Regexp) (texts []string) {
	switch expression.Op {
	case syntax.OpLiteral:
		return []string{string(expression.Rune)}
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []string{"x"}
	case syntax.OpCharClass:
		return charactersOf(expression.Rune)
	case syntax.OpCapture, syntax.OpPlus:
		return examplesOf(expression.Sub[0])
	case syntax.OpStar, syntax.OpQuest:
		texts = append([]string{""}, examplesOf(expression.Sub[0])...)
	case syntax.OpRepeat:
		for _, text := range examplesOf(expression.Sub[0]) {
			texts = append(texts, strings.Repeat(text, expression.Min))
		}
	case syntax.OpAlternate:
		for _, part := range expression.Sub {
			texts = append(texts, examplesOf(part)...)
		}
	case syntax.OpConcat:
		// One part varies at a time.
		texts = []string{""}
		for _, part := range expression.Sub {
			start, ends := texts[0], examplesOf(part)
			for i := range texts {
				texts[i] += ends[0]
			}
			for _, end := range ends[1:] {
				texts = append(texts, start+end)
			}
			texts = texts[:min(len(texts), maxExamples)]
		}
	default:
		texts = []string{""}
	}
	return texts[:min(len(texts), maxExamples)]
}

// charactersOf takes the pairs of bounds of a character class, and returns a few that a request can hold.
func charactersOf(ranges []rune) (texts []string) {
	for _, wanted := range "x0" {
		if mesh.ClassHas(ranges, string(wanted)) {
			texts = append(texts, string(wanted))
		}
	}
	for _, bound := range ranges {
		isPlain := unicode.IsLetter(bound) || unicode.IsDigit(bound) || strings.ContainsRune("-_./", bound)
		if bound < unicode.MaxASCII && isPlain {
			texts = append(texts, string(bound))
		}
	}
	if len(texts) == 0 {
		return []string{""}
	}
	return distinct(texts, strings.Clone)
}
