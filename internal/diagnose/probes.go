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
			if match.HasPath() {
				path := exampleOf(mesh.ValueMatch{Exact: match.PathExact, Prefix: match.PathPrefix, Regex: match.PathRegex})
				path = "/" + strings.TrimPrefix(path, "/")
				paths = append(paths, path, strings.TrimSuffix(path, "/")+"/x")
			}
			methods = append(methods, match.Methods...)
			if len(match.Headers)+len(match.Query) > 0 {
				withAll = withAll.meeting(match)
				variants = append(variants, plainRequest().meeting(match))
			}
		}
	}
	if len(methods) > 1 {
		unnamed := filter([]string{"POST", "PUT", "DELETE", "PATCH", "HEAD", "OPTIONS", "TRACE"},
			func(method string) bool { return !slices.Contains(methods, method) })
		methods = append(methods, unnamed[:min(len(unnamed), 1)]...)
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
					matches = append(matches, rule.Match, beforeRewrite(rule.Match, route.Route))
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

// meeting adds the headers and parameters that a match asks for, or for an inverted one those that it names.
func (r request) meeting(match mesh.Match) request {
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

// beforeRewrite returns a match for the paths that a route turns into those of another.
func beforeRewrite(match mesh.Match, route mesh.Route) mesh.Match {
	path := exampleOf(mesh.ValueMatch{Exact: match.PathExact, Prefix: match.PathPrefix, Regex: match.PathRegex})
	rest, isRewritten := strings.CutPrefix(path, route.PrefixRewrite)
	if route.PrefixRewrite == "" || !isRewritten {
		return mesh.Match{}
	}
	return mesh.Match{PathExact: route.Match.PathPrefix + rest}
}

// exampleOf returns a text that matches.
func exampleOf(match mesh.ValueMatch) string {
	expression, err := syntax.Parse(match.Regex, syntax.Perl)
	if match.Regex != "" && err == nil {
		return shortestMatch(expression)
	}
	return cmp.Or(match.Exact, match.Prefix+match.Contains+match.Suffix, "x")
}

// shortestMatch takes the first of any alternatives.
func shortestMatch(expression *syntax.Regexp) (text string) {
	switch expression.Op {
	case syntax.OpLiteral:
		return string(expression.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "x"
	case syntax.OpCharClass:
		return firstPrintable(expression.Rune)
	case syntax.OpCapture, syntax.OpPlus, syntax.OpAlternate:
		return shortestMatch(expression.Sub[0])
	case syntax.OpRepeat:
		return strings.Repeat(shortestMatch(expression.Sub[0]), expression.Min)
	case syntax.OpConcat:
		for _, part := range expression.Sub {
			text += shortestMatch(part)
		}
	default:
	}
	return text
}

// firstPrintable takes the pairs of bounds of a character class, and prefers a letter or a digit.
func firstPrintable(ranges []rune) string {
	for _, wanted := range "x0aA" {
		for bounds := range slices.Chunk(ranges, 2) {
			if bounds[0] <= wanted && wanted <= bounds[1] {
				return string(wanted)
			}
		}
	}
	if i := slices.IndexFunc(ranges, unicode.IsGraphic); i >= 0 {
		return string(ranges[i])
	}
	return ""
}
