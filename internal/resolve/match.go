package resolve

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/consul/api"
	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// maxParameterName is the longest name of a query parameter that Envoy accepts.
const maxParameterName = 1024

func permissionMatch(p api.IntentionHTTPPermission) (mesh.Match, error) {
	if strings.Contains(p.PathExact+p.PathPrefix, "?") {
		return mesh.Match{}, errors.New("its path holds a query string, which no path matches")
	}
	match := mesh.Match{
		PathExact:  p.PathExact,
		PathPrefix: p.PathPrefix,
		PathRegex:  p.PathRegex,
		Methods:    p.Methods,
	}
	for _, h := range p.Header {
		header := mesh.ValueMatch{
			Name:       h.Name,
			Exact:      h.Exact,
			Prefix:     h.Prefix,
			Suffix:     h.Suffix,
			Contains:   h.Contains,
			Regex:      h.Regex,
			IgnoreCase: h.IgnoreCase,
			Invert:     h.Invert,
		}
		if err := hasOneTest(header, h.Present); err != nil {
			return match, err
		}
		match.Headers = append(match.Headers, header)
	}
	return cleanMatch(match)
}

func routeMatch(m api.ServiceRouteHTTPMatch) (mesh.Match, error) {
	match := mesh.Match{
		PathExact:  m.PathExact,
		PathPrefix: m.PathPrefix,
		PathRegex:  m.PathRegex,
		IgnoreCase: m.CaseInsensitive,
		Methods:    m.Methods,
	}
	for _, h := range m.Header {
		header := mesh.ValueMatch{
			Name:   h.Name,
			Exact:  h.Exact,
			Prefix: h.Prefix,
			Suffix: h.Suffix,
			Regex:  h.Regex,
			Invert: h.Invert,
		}
		if err := hasOneTest(header, h.Present); err != nil {
			return match, err
		}
		match.Headers = append(match.Headers, header)
	}
	for _, q := range m.QueryParam {
		parameter := mesh.ValueMatch{Name: q.Name, Exact: q.Exact, Regex: q.Regex}
		if err := hasOneTest(parameter, q.Present); err != nil {
			return match, err
		}
		match.Query = append(match.Query, parameter)
	}
	return cleanMatch(match)
}

// hasOneTest keeps a matcher that a newer Consul knows and we cannot see from passing for a test of presence.
func hasOneTest(m mesh.ValueMatch, testsPresence bool) error {
	tests := countSet(m.Exact, m.Prefix, m.Suffix, m.Contains, m.Regex)
	if testsPresence {
		tests++
	}
	if tests != 1 {
		return fmt.Errorf("the match on %q does not have exactly one test", m.Name)
	}
	return nil
}

func countSet(texts ...string) (n int) {
	for _, text := range texts {
		if text != "" {
			n++
		}
	}
	return n
}

// cleanMatch tidies a match, and refuses what would make Envoy reject the whole route table. Consul checks none of it.
func cleanMatch(m mesh.Match) (mesh.Match, error) {
	if countSet(m.PathExact, m.PathPrefix, m.PathRegex) > 1 {
		return m, errors.New("it has more than one of PathExact, PathPrefix and PathRegex")
	}
	m.Methods = slices.Clone(m.Methods)
	for i, method := range m.Methods {
		m.Methods[i] = strings.ToUpper(strings.TrimSpace(method))
	}
	patterns := []string{m.PathRegex}
	for i, header := range m.Headers {
		name := strings.ToLower(strings.TrimSpace(header.Name))
		if !httpguts.ValidHeaderFieldName(strings.TrimPrefix(name, ":")) {
			return m, fmt.Errorf("%q is not a header name", header.Name)
		}
		if name == "host" {
			// Envoy keeps the Host header under its HTTP/2 name.
			name = ":authority"
		}
		m.Headers[i].Name = name
		patterns = append(patterns, header.Regex)
	}
	for _, parameter := range m.Query {
		if parameter.Name == "" || len(parameter.Name) > maxParameterName {
			return m, fmt.Errorf("%.40q is not a query parameter's name", parameter.Name)
		}
		patterns = append(patterns, parameter.Regex)
	}
	for _, pattern := range patterns {
		if !isRE2(pattern) {
			return m, fmt.Errorf("%q is not an RE2 expression", pattern)
		}
	}
	return m, nil
}

// regexEscape matches any escape in an expression, and captures the name of a Unicode class.
var regexEscape = regexp.MustCompile(`\\[pP]\{\^?([^}]*)\}|\\[pP](.)|\\.`)

// isRE2 is stricter than Go, which also takes aliases and any letter case for the names of Unicode classes.
func isRE2(pattern string) bool {
	if _, err := regexp.Compile(pattern); err != nil {
		return false
	}
	for _, found := range regexEscape.FindAllStringSubmatch(pattern, -1) {
		class := found[1] + found[2]
		known := class == "" || class == "Any" || unicode.Scripts[class] != nil || unicode.Categories[class] != nil
		onlyInGo := class == "Cn" || class == "LC"
		if !known || onlyInGo {
			return false
		}
	}
	return true
}
