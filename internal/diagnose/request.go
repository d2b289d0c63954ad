package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// request is an HTTP request as a proxy sees it. The e2e tests hold these rules to Envoy's answers.
type request struct {
	method, path, query string
	// headers has lower-case names, and Host as :authority.
	headers map[string]string
}

func newRequest(c Call) (request, error) {
	q := request{method: cmp.Or(strings.ToUpper(strings.TrimSpace(c.Method)), http.MethodGet), headers: map[string]string{}}
	q.path, q.query, _ = strings.Cut("/"+strings.TrimPrefix(strings.TrimSpace(c.Path), "/"), "?")
	if !httpguts.ValidHeaderFieldName(q.method) || strings.Contains(q.path, "://") {
		return q, &QuestionError{fmt.Sprintf("%q and %q are not a method and a path, such as GET and /orders", c.Method, c.Path)}
	}
	for _, line := range c.Headers {
		at := strings.IndexAny(line, ":=")
		name := strings.ToLower(strings.TrimSpace(line[:max(at, 0)]))
		if strings.TrimSpace(line) == "" {
			continue
		}
		if !httpguts.ValidHeaderFieldName(name) {
			return q, &QuestionError{fmt.Sprintf("the header %q is not of the form 'Name: value'", line)}
		}
		if _, repeated := q.header(name); repeated {
			return q, &QuestionError{fmt.Sprintf("give the header %q once; versions of Envoy differ in how they match a repeated one", name)}
		}
		q.add(name, strings.TrimSpace(line[at+1:]))
	}
	return q, nil
}

func (q request) String() string { return q.method + " " + strings.TrimSuffix(q.path+"?"+q.query, "?") }

func headerKey(name string) string {
	if name = strings.ToLower(name); name == "host" {
		return ":authority"
	}
	return name
}

func (q request) add(name, value string) {
	if earlier, repeated := q.headers[headerKey(name)]; repeated {
		value = earlier + "," + value
	}
	q.headers[headerKey(name)] = value
}

func (q request) header(name string) (value string, present bool) {
	switch name = headerKey(name); name {
	case ":method":
		return q.method, true
	case ":path":
		return strings.TrimPrefix(q.String(), q.method+" "), true
	}
	value, present = q.headers[name]
	return value, present
}

func matchesText(m mesh.ValueMatch, text string) bool {
	if m.Regex != "" {
		flags := map[bool]string{true: "(?i)"}[m.IgnoreCase]
		// Go has no \C, which is any byte.
		matched, _ := regexp.MatchString(flags+"^(?:"+strings.ReplaceAll(m.Regex, `\C`, "(?s:.)")+")$", text)
		return matched
	}
	fold := func(s string) string { return s }
	if m.IgnoreCase {
		fold = strings.ToLower
	}
	text = fold(text)
	return (m.Exact == "" || text == fold(m.Exact)) && strings.HasPrefix(text, fold(m.Prefix)) &&
		strings.HasSuffix(text, fold(m.Suffix)) && strings.Contains(text, fold(m.Contains))
}

func testsPresence(m mesh.ValueMatch) bool { return m.Exact+m.Prefix+m.Suffix+m.Contains+m.Regex == "" }

func (q request) hasMethod(m mesh.Match) bool {
	return len(m.Methods) == 0 || slices.Contains(m.Methods, q.method)
}

// received adds the headers that Envoy sets before it routes. The client's address is not known, so X-Forwarded-For is left.
func (q request) received(h mesh.HTTPRouter, secure bool) request {
	q.headers = maps.Clone(q.headers)
	if _, given := q.header("x-forwarded-proto"); !given || h.Edge && h.TrustedHops == 0 {
		q.headers["x-forwarded-proto"] = map[bool]string{true: "https", false: "http"}[secure]
	}
	if _, given := q.header("x-request-id"); !given {
		q.headers["x-request-id"] = "00000000-0000-4000-8000-000000000000"
	}
	return q
}

// hostIn prefers an exact name, then the longest *.suffix, then the longest prefix.*, then *.
func (q request) hostIn(table mesh.RouteTable) (best mesh.VirtualHost, found bool) {
	name, _ := q.header("host")
	name = resolve.CleanName(name)
	var bestFit []int
	for _, host := range table.Hosts {
		for _, domain := range host.Domains {
			var fit []int
			switch fixed := strings.Trim(domain, "*"); {
			case domain == name:
				fit = []int{3}
			case domain == "*":
				fit = []int{0}
			case len(name) <= len(fixed):
			case domain == "*"+fixed && strings.HasSuffix(name, fixed):
				fit = []int{2, len(fixed)}
			case domain == fixed+"*" && strings.HasPrefix(name, fixed):
				fit = []int{1, len(fixed)}
			}
			if slices.Compare(fit, bestFit) > 0 {
				best, bestFit = host, fit
			}
		}
	}
	return best, bestFit != nil
}

// routeIn needs the last route to take every request.
func (q request) routeIn(routes []mesh.Route) mesh.Route {
	return routes[slices.IndexFunc(routes, func(r mesh.Route) bool { return q.takes(r.Match) })]
}

// takes reports whether the request takes a route.
func (q request) takes(m mesh.Match) bool {
	parameters, _ := url.ParseQuery(q.query)
	for _, p := range m.Query {
		if !parameters.Has(p.Name) || !matchesText(p, parameters.Get(p.Name)) {
			return false
		}
	}
	for _, h := range m.Headers {
		// A missing header matches no text, inverted or not.
		if value, present := q.header(h.Name); !present && (!h.Invert || !testsPresence(h)) || present && matchesText(h, value) == h.Invert {
			return false
		}
	}
	return q.hasMethod(m) && matchesText(mesh.ValueMatch{Exact: m.PathExact, Prefix: m.PathPrefix, Regex: m.PathRegex, IgnoreCase: m.IgnoreCase}, q.path)
}

// after returns the request as it leaves by a route and one of its splits.
func (q request) after(route mesh.Route, split mesh.Split) request {
	if m := route.Match; route.PrefixRewrite != "" && m.PathRegex == "" {
		q.path = route.PrefixRewrite + q.path[len(cmp.Or(m.PathExact, m.PathPrefix, "/")):]
	}
	q.headers = maps.Clone(q.headers)
	for _, edits := range []mesh.HeaderEdits{split.Headers.Request, route.Headers.Request} {
		for _, name := range edits.Remove {
			delete(q.headers, headerKey(name))
		}
		for name, value := range edits.Add {
			q.add(name, value)
		}
		for name, value := range edits.Set {
			q.headers[headerKey(name)] = value
		}
	}
	return q
}

var (
	escapedSlash = regexp.MustCompile(`(?i)%2f|%5c`)
	escape       = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	slashes      = regexp.MustCompile(`//+`)
)

// normalised applies a listener's rules, and returns why they refuse the request, if they do.
func (q request) normalised(rules mesh.Normalization) (_ request, refusal string) {
	switch escaped := escapedSlash.MatchString(q.path); {
	case escaped && rules.EscapedSlashes == "UNESCAPE_AND_FORWARD":
		q.path = escapedSlash.ReplaceAllStringFunc(q.path, unescape)
	case escaped && (rules.EscapedSlashes == "REJECT_REQUEST" || rules.EscapedSlashes == "UNESCAPE_AND_REDIRECT"):
		return q, "its path has an escaped slash"
	}
	q.headers = maps.Clone(q.headers)
	for name := range q.headers {
		if strings.Contains(name, "_") && rules.Underscores == "REJECT_REQUEST" {
			return q, "a header's name has an underscore"
		} else if strings.Contains(name, "_") && rules.Underscores == "DROP_HEADER" {
			delete(q.headers, name)
		}
	}
	if rules.Path {
		q.path = withoutDots(strings.ReplaceAll(escape.ReplaceAllStringFunc(q.path, unescapeUnreserved), `\`, "/"))
	}
	if rules.MergeSlashes {
		q.path = slashes.ReplaceAllString(q.path, "/")
	}
	return q, ""
}

func unescape(escaped string) string {
	text, _ := url.PathUnescape(escaped) // the expressions match only valid escapes
	return text
}

func unescapeUnreserved(escaped string) string {
	if text := unescape(escaped); url.QueryEscape(text) == text {
		return text
	}
	return escaped
}

func withoutDots(path string) string {
	var kept []string
	segments := strings.Split(path, "/")[1:]
	for i, segment := range segments {
		if segment == ".." {
			kept = kept[:max(len(kept)-1, 0)]
		}
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
		} else if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}

// meets reports whether a permission applies to the request.
func (q request) meets(rule mesh.Rule, strict bool) bool {
	m := rule.Match
	for _, h := range m.Headers {
		if value, present := q.header(h.Name); (present && matchesText(h, value)) == h.Invert {
			return false
		}
	}
	canonical := func(path string) string {
		if strict {
			path = slashes.ReplaceAllString(path, "/")
		}
		return escape.ReplaceAllStringFunc(path, func(escaped string) string { return strings.ReplaceAll(unescape(escaped), "/", "%2F") })
	}
	switch {
	case !q.hasMethod(m):
		return false
	case m.PathRegex == "":
		return matchesText(mesh.ValueMatch{Exact: canonical(m.PathExact), Prefix: canonical(m.PathPrefix)}, canonical(q.path))
	case strict && strings.Contains(q.path, "//"):
		return !rule.Allow
	}
	return matchesText(mesh.ValueMatch{Regex: m.PathRegex}, q.path)
}
