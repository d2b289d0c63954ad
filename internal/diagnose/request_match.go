package diagnose

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// domainMatch is how well a virtual host's domain fits a Host. The zero domainMatch is no match.
type domainMatch struct {
	kind domainKind
	// length is that of the text beside the wildcard.
	length int
}

// domainKind is a form of domain. Envoy prefers the later ones.
type domainKind int

const (
	noDomain     domainKind = iota
	anyDomain               // *
	prefixDomain            // prefix.*
	suffixDomain            // *.suffix
	exactDomain
)

func matchDomain(domain, host string) domainMatch {
	fixed := strings.Trim(domain, "*")
	switch {
	case domain == host:
		return domainMatch{kind: exactDomain}
	case domain == "*":
		return domainMatch{kind: anyDomain}
	case len(host) <= len(fixed):
		// A wildcard stands for at least one character.
		return domainMatch{}
	case domain == "*"+fixed && strings.HasSuffix(host, fixed):
		return domainMatch{kind: suffixDomain, length: len(fixed)}
	case domain == fixed+"*" && strings.HasPrefix(host, fixed):
		return domainMatch{kind: prefixDomain, length: len(fixed)}
	}
	return domainMatch{}
}

func (m domainMatch) beats(other domainMatch) bool {
	if m.kind != other.kind {
		return m.kind > other.kind
	}
	return m.length > other.length
}

// selectVirtualHost prefers an exact name, then the longest *.suffix, then the longest prefix.*, then *.
func (r request) selectVirtualHost(table mesh.RouteTable) (mesh.VirtualHost, bool) {
	host, _ := r.header("host")
	host = resolve.CleanName(host)
	var selected mesh.VirtualHost
	var best domainMatch
	for _, virtualHost := range table.Hosts {
		for _, domain := range virtualHost.Domains {
			match := matchDomain(domain, host)
			if match.beats(best) {
				selected = virtualHost
				best = match
			}
		}
	}
	return selected, best.kind != noDomain
}

// selectRoute returns the first route that matches, or else one that answers 404.
func (r request) selectRoute(routes []mesh.Route) mesh.Route {
	if i := slices.IndexFunc(routes, r.matchesRoute); i >= 0 {
		return routes[i]
	}
	return mesh.Route{Status: http.StatusNotFound}
}

func (r request) matchesRoute(route mesh.Route) bool {
	match := route.Match
	parameters, _ := url.ParseQuery(r.query)
	for _, parameter := range match.Query {
		if !parameters.Has(parameter.Name) || !matchesText(parameter, parameters.Get(parameter.Name)) {
			return false
		}
	}
	for _, header := range match.Headers {
		if !r.matchesRouteHeader(header) {
			return false
		}
	}
	return r.matchesMethod(match) && matchesText(pathTest(match), r.path)
}

// pathTest returns what a match asks of the path.
func pathTest(match mesh.Match) mesh.ValueMatch {
	return mesh.ValueMatch{
		Exact:      match.PathExact,
		Prefix:     match.PathPrefix,
		Regex:      match.PathRegex,
		IgnoreCase: match.IgnoreCase,
	}
}

func (r request) matchesRouteHeader(match mesh.ValueMatch) bool {
	value, present := r.header(match.Name)
	if !present {
		// A missing header matches no text, inverted or not.
		return match.Invert && testsPresence(match)
	}
	return matchesText(match, value) != match.Invert
}

func (r request) matchesMethod(match mesh.Match) bool {
	return len(match.Methods) == 0 || slices.Contains(match.Methods, r.method)
}

// matchesPermission reports whether an intention's permission applies to the request.
func (r request) matchesPermission(rule mesh.Rule) bool {
	match := rule.Match
	for _, header := range match.Headers {
		value, present := r.header(header.Name)
		matches := present && matchesText(header, value)
		if matches == header.Invert {
			return false
		}
	}
	if !r.matchesMethod(match) {
		return false
	}
	if match.PathRegex != "" {
		// An expression matches the punctuation that it names in either spelling.
		expression := mesh.ValueMatch{Regex: match.PathRegex}
		matches := matchesText(expression, r.path) || !rule.Guard && matchesText(expression, canonicalPath(r.path))
		return matches != rule.InvertPath
	}
	path := mesh.ValueMatch{Exact: canonicalPath(match.PathExact), Prefix: canonicalPath(match.PathPrefix)}
	return matchesText(path, canonicalPath(r.path))
}

// canonicalPath gives one form to all spellings of a path. An escaped slash stays escaped.
func canonicalPath(path string) string {
	return percentEscape.ReplaceAllStringFunc(path, func(escape string) string {
		return strings.ReplaceAll(unescape(escape), "/", "%2F")
	})
}

// matchesText ignores the match's Name and Invert.
func matchesText(match mesh.ValueMatch, text string) bool {
	if match.Regex != "" {
		return matchesRegex(match, text)
	}
	fold := func(s string) string { return s }
	if match.IgnoreCase {
		fold = strings.ToLower
	}
	text = fold(text)
	return (match.Exact == "" || text == fold(match.Exact)) &&
		strings.HasPrefix(text, fold(match.Prefix)) &&
		strings.HasSuffix(text, fold(match.Suffix)) &&
		strings.Contains(text, fold(match.Contains))
}

func matchesRegex(match mesh.ValueMatch, text string) bool {
	// Go has no \C, which is any byte.
	pattern := "^(?:" + strings.ReplaceAll(match.Regex, `\C`, "(?s:.)") + ")$"
	if match.IgnoreCase {
		pattern = "(?i)" + pattern
	}
	expression, known := compiled.Get(pattern)
	if !known {
		expression, _ = regexp.Compile(pattern) // resolve has left out an invalid one
		compiled.Add(pattern, expression)
	}
	return expression != nil && expression.MatchString(text)
}

// compiled holds recent expressions, since a plan tries each on many requests.
var compiled, _ = lru.New[string, *regexp.Regexp](256)

func testsPresence(match mesh.ValueMatch) bool {
	return cmp.Or(match.Exact, match.Prefix, match.Suffix, match.Contains, match.Regex) == ""
}
