package resolve

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseClusterName(t *testing.T) {
	// Each result is service/tag/datacenter/virtual.
	for text, want := range map[string]string{
		"api.service.consul":              "api///false",
		" API.Service.Consul.:8080 ":      "api///false",
		"v1.2.api.service.consul":         "api/v1.2//false",
		"_nomad._http.service.dc2.consul": "nomad/http/dc2/false",
		"_nomad._tcp.service.consul":      "nomad///false",
		"a%2Eb.virtual.consul":            "a.b///true",
		"api.virtual.dc2.consul":          "api//dc2/true",
		"service.service.consul":          "service///false",
		"virtual.service.consul":          "virtual///false",
	} {
		n, ok := parseClusterName(text, nil)
		if got := fmt.Sprintf("%s/%s/%s/%t", n.service, n.tag, n.site, n.virtual); !ok || got != want {
			t.Errorf("%q: got %s (%t), want %s", text, got, ok, want)
		}
	}
	for _, text := range []string{
		"", "api", "service.consul", ".service.consul", "api.service", "api.node.consul", "a..b.service.consul", "a b.service.consul",
		"tag.api.virtual.consul", "*.api.service.consul", "api.service.*.consul", "a%zz.service.consul",
	} {
		if _, ok := parseClusterName(text, nil); ok {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestSubsetsAndDomainsInClusterNames(t *testing.T) {
	// Each result is service/subset/site/domain.
	for text, want := range map[string]string{
		"api.service.v2.subset.consul":           "api/v2//consul",
		"api.virtual.V2.subset.dc2.consul":       "api/v2/dc2/consul",
		"api.virtual.v2.subset.dc2.dc.corp.test": "api/v2/dc2/corp.test",
		"api.service.subset.consul":              "api//subset/consul",
		"api.service.mesh.consul.":               "api///mesh.consul",
		"api.service.*.subset.consul":            "",
		"api.service.v2.subset.a.b.consul":       "",
		"api.service.test":                       "",
	} {
		got := ""
		if n, ok := parseClusterName(text, dnsDomains{"", "corp.test", "mesh.consul"}); ok {
			got = strings.Join([]string{n.service, n.subset, n.site, n.domain}, "/")
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

func TestMatchGlob(t *testing.T) {
	for _, c := range []struct {
		pattern, text string
		want          bool
	}{
		{"api", "api", true},
		{"api", "api2", false},
		{"*", "api", true},
		{"api*", "api", true},
		{"*-db", "a-db2", false},
		{"a*b*c", "a-c-b-c", true},
		{"a*a", "a", false},
		{"a?i", "api", false},
		{"a.*", "api", false},
	} {
		if MatchGlob(c.pattern, c.text) != c.want {
			t.Errorf("%q against %q is not %t", c.text, c.pattern, c.want)
		}
	}
}

// The name that we give a cluster must lead back to the same instances when Envoy asks for it.
func FuzzClusterName(f *testing.F) {
	for _, pattern := range []string{"*.service.consul", "_*._http.service.consul", "v1.*.service.dc2.consul", "*.virtual.consul", "_x.*.service.consul"} {
		for _, service := range []string{"api", "A.b", "*", "50%", "a, b:80", "_b", "é"} {
			f.Add(pattern, service)
		}
	}
	f.Fuzz(func(t *testing.T, pattern, service string) {
		parsed, ok := parseClusterName(pattern, nil)
		if !ok || service == "" {
			return
		}
		n := parsed.with(service)
		back, ok := parseClusterName(n.String(), nil)
		if !ok || back.glob || back.service != strings.ToLower(service) || back.tag != n.tag || back.site != n.site || back.virtual != n.virtual {
			t.Errorf("%q reads back as %#v (%t), not %#v", n, back, ok, n)
		}
	})
}
