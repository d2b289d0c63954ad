package resolve

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/consul/api"
	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

func permissionMatch(p api.IntentionHTTPPermission) (mesh.Match, error) {
	if strings.Contains(p.PathExact+p.PathPrefix, "?") {
		return mesh.Match{}, errors.New("its path holds a query string, which no path matches")
	}
	match := mesh.Match{PathExact: p.PathExact, PathPrefix: p.PathPrefix, PathRegex: p.PathRegex, Methods: p.Methods}
	for _, h := range p.Header {
		if err := oneTest(h.Name, h.Present, h.Exact, h.Prefix, h.Suffix, h.Contains, h.Regex); err != nil {
			return match, err
		}
		match.Headers = append(match.Headers, mesh.ValueMatch{
			Name: h.Name, Exact: h.Exact, Prefix: h.Prefix, Suffix: h.Suffix, Contains: h.Contains, Regex: h.Regex,
			IgnoreCase: h.IgnoreCase, Invert: h.Invert,
		})
	}
	return checked(match)
}

func routeMatch(m api.ServiceRouteHTTPMatch) (mesh.Match, error) {
	match := mesh.Match{
		PathExact: m.PathExact, PathPrefix: m.PathPrefix, PathRegex: m.PathRegex, IgnoreCase: m.CaseInsensitive, Methods: m.Methods,
	}
	for _, h := range m.Header {
		if err := oneTest(h.Name, h.Present, h.Exact, h.Prefix, h.Suffix, h.Regex); err != nil {
			return match, err
		}
		match.Headers = append(match.Headers, mesh.ValueMatch{
			Name: h.Name, Exact: h.Exact, Prefix: h.Prefix, Suffix: h.Suffix, Regex: h.Regex, Invert: h.Invert,
		})
	}
	for _, q := range m.QueryParam {
		if err := oneTest(q.Name, q.Present, q.Exact, q.Regex); err != nil {
			return match, err
		}
		match.Query = append(match.Query, mesh.ValueMatch{Name: q.Name, Exact: q.Exact, Regex: q.Regex})
	}
	return checked(match)
}

// oneTest keeps a matcher that a newer Consul knows and we cannot see from passing for a test of presence.
func oneTest(name string, present bool, texts ...string) error {
	if n := countSet(texts...); present && n == 0 || !present && n == 1 {
		return nil
	}
	return fmt.Errorf("the match on %q does not have exactly one test", name)
}

func countSet(texts ...string) (n int) {
	for _, text := range texts {
		if text != "" {
			n++
		}
	}
	return n
}

// checked tidies a match, and refuses what would make Envoy reject the whole route table. Consul checks none of it.
func checked(m mesh.Match) (mesh.Match, error) {
	if countSet(m.PathExact, m.PathPrefix, m.PathRegex) > 1 {
		return m, errors.New("it has more than one of PathExact, PathPrefix and PathRegex")
	}
	m.Methods = slices.Clone(m.Methods)
	for i, method := range m.Methods {
		m.Methods[i] = strings.ToUpper(strings.TrimSpace(method))
	}
	patterns := []string{m.PathRegex}
	for i, h := range m.Headers {
		name := strings.ToLower(strings.TrimSpace(h.Name))
		if !httpguts.ValidHeaderFieldName(strings.TrimPrefix(name, ":")) {
			return m, fmt.Errorf("%q is not a header name", h.Name)
		}
		if name == "host" {
			// Envoy keeps the Host header under its HTTP/2 name.
			name = ":authority"
		}
		m.Headers[i].Name, patterns = name, append(patterns, h.Regex)
	}
	for _, q := range m.Query {
		const envoyLimit = 1024
		if q.Name == "" || len(q.Name) > envoyLimit {
			return m, fmt.Errorf("%.40q is not a query parameter's name", q.Name)
		}
		patterns = append(patterns, q.Regex)
	}
	for _, pattern := range patterns {
		if !isRE2(pattern) {
			return m, fmt.Errorf("%q is not an RE2 expression", pattern)
		}
	}
	return m, nil
}

func (p *problems) headerChanges(subject string, request, response *api.HTTPHeaderModifiers) mesh.HeaderChanges {
	return mesh.HeaderChanges{Request: p.headerEdits(subject, orZero(request)), Response: p.headerEdits(subject, orZero(response))}
}

func (p *problems) headerEdits(subject string, m api.HTTPHeaderModifiers) (edits mesh.HeaderEdits) {
	usable := func(spelled, value string) (string, bool) {
		name := strings.ToLower(strings.TrimSpace(spelled))
		ok := httpguts.ValidHeaderFieldName(name) && name != "host" && httpguts.ValidHeaderFieldValue(value)
		if !ok {
			p.report(mesh.BadValue, subject, fmt.Sprintf("Envoy cannot make this change to the header %q, so it is skipped", spelled),
				"use a plain header name other than Host, and a value on one line")
		}
		return name, ok
	}
	values := func(spelled map[string]string) (kept map[string]string) {
		for _, key := range slices.Sorted(maps.Keys(spelled)) {
			value := strings.TrimSpace(spelled[key])
			if name, ok := usable(key, value); ok {
				kept = union(kept, map[string]string{name: value})
			}
		}
		return kept
	}
	edits.Add, edits.Set = values(m.Add), values(m.Set)
	for _, spelled := range m.Remove {
		if name, ok := usable(spelled, ""); ok {
			edits.Remove = append(edits.Remove, name)
		}
	}
	return edits
}

// mergeHeaders combines two sets of changes. Where both give a header a value, the second wins.
func mergeHeaders(a, b mesh.HeaderChanges) mesh.HeaderChanges {
	merge := func(a, b mesh.HeaderEdits) mesh.HeaderEdits {
		return mesh.HeaderEdits{Add: union(a.Add, b.Add), Set: union(a.Set, b.Set), Remove: slices.Concat(a.Remove, b.Remove)}
	}
	return mesh.HeaderChanges{Request: merge(a.Request, b.Request), Response: merge(a.Response, b.Response)}
}

func union(a, b map[string]string) map[string]string {
	if len(a) == 0 {
		return b
	}
	merged := maps.Clone(a)
	maps.Copy(merged, b)
	return merged
}

var escape = regexp.MustCompile(`\\[pP]\{\^?([^}]*)\}|\\[pP](.)|\\.`)

// isRE2 is stricter than Go, which also takes aliases and any letter case for the names of Unicode classes.
func isRE2(pattern string) bool {
	_, err := regexp.Compile(pattern)
	return err == nil && !slices.ContainsFunc(escape.FindAllStringSubmatch(pattern, -1), func(found []string) bool {
		class := found[1] + found[2]
		known := class == "" || class == "Any" || unicode.Scripts[class] != nil || unicode.Categories[class] != nil
		return !known || class == "Cn" || class == "LC"
	})
}
