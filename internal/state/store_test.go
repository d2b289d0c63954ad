package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
)

// sidecarRows returns a new list each time, since the store takes ownership.
func sidecarRows(service, virtualIP string, index uint64, checks ...*api.HealthCheck) []*api.ServiceEntry {
	sidecar := &api.AgentService{
		Kind:            api.ServiceKindConnectProxy,
		ID:              service + "-proxy",
		Service:         service + "-proxy",
		ModifyIndex:     index,
		Proxy:           &api.AgentServiceConnectProxyConfig{DestinationServiceName: service},
		TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual": {Address: virtualIP}},
	}
	return []*api.ServiceEntry{{Node: &api.Node{Node: "node"}, Checks: checks, Service: sidecar}}
}

func TestAChangeConcernsOnlyItsReaders(t *testing.T) {
	readers := map[string]func(*Reader){
		"instances":    func(r *Reader) { r.Instances("API-proxy") },
		"summary":      func(r *Reader) { r.Service("API") },
		"summaries":    func(r *Reader) { r.Services() },
		"registration": func(r *Reader) { r.Registration("Node", "api-proxy") },
		"proxies":      func(r *Reader) { r.Proxies("api-proxy") },
		"entry":        func(r *Reader) { r.Entry(api.ServiceDefaults, "API") },
		"entries":      func(r *Reader) { r.Entries(api.ServiceDefaults) },
		"right":        func(r *Reader) { r.MayRead("token", mesh.Local("API")) },
	}
	instances := func(name string, list []*api.ServiceEntry) func(*Store) {
		return func(s *Store) { s.SetInstances(name, list) }
	}
	health := func(status, output string) func(*Store) {
		return func(s *Store) {
			check := &api.HealthCheck{Status: status, Output: output}
			s.SetInstances("api-proxy", sidecarRows("api", "240.0.0.1", 1, check))
		}
	}
	defaults := func(names ...string) func(*Store) {
		return func(s *Store) {
			var entries []api.ConfigEntry
			for _, name := range names {
				entries = append(entries, &api.ServiceConfigEntry{Name: name})
			}
			s.SetEntries(map[string][]api.ConfigEntry{api.ServiceDefaults: entries})
		}
	}
	rights := func(names map[string]bool) func(*Store) {
		judged := mesh.NewRights(slices.Sorted(maps.Keys(names)), func(name string) bool { return names[name] })
		return func(s *Store) { s.SetRights("token", Rights{"": judged}) }
	}
	for name, c := range map[string]struct {
		change func(*Store)
		want   string
	}{
		"a check's output":  {health("passing", "new"), ""},
		"a health flap":     {health("critical", ""), "instances"},
		"a deregistration":  {instances("API-Proxy", nil), "instances proxies registration summaries summary"},
		"another service":   {instances("db-proxy", sidecarRows("db", "240.0.0.2", 2)), "summaries"},
		"the same entries":  {defaults("api"), ""},
		"another entry":     {defaults("api", "db"), "entries"},
		"a deleted entry":   {defaults(), "entries entry"},
		"another right":     {rights(map[string]bool{"api": true, "db": true}), ""},
		"a revoked right":   {rights(map[string]bool{"api": false}), "right"},
		"a forgotten scope": {func(s *Store) { s.SetRights("token", nil) }, "right"},
	} {
		t.Run(name, func(t *testing.T) {
			s := NewStore()
			health("passing", "")(s)
			defaults("api")(s)
			rights(map[string]bool{"api": true})(s)
			before, feed := s.View(), s.NewFeed()
			c.change(s)
			_, changed := feed.Take()
			var concerned []string
			for _, reader := range slices.Sorted(maps.Keys(readers)) {
				r := before.Reader()
				readers[reader](r)
				if effectOn(r, changed) != Unaffected {
					concerned = append(concerned, reader)
				}
			}
			got := strings.Join(concerned, " ")
			if got != c.want {
				t.Errorf("it concerns %q, want %q", got, c.want)
			}
			if len(before.Reader().Instances("api-proxy")) != 1 {
				t.Error("an earlier view changed")
			}
		})
	}
}

func TestAReaderOfManyNamesStillSeesEachChange(t *testing.T) {
	s := NewStore()
	r := s.View().Reader()
	for i := range 2 * manyNames {
		r.Service(fmt.Sprint("s", i))
	}
	feed := s.NewFeed()
	for name, want := range map[string]Effect{"s7": Outdated, "other": Unaffected} {
		s.SetInstances(name+"-proxy", sidecarRows(name, "", 1))
		_, changed := feed.Take()
		if got := effectOn(r, changed); len(r.Keys()) != 1 || got != want {
			t.Errorf("it watches %d keys, and a change to %s has the effect %d", len(r.Keys()), name, got)
		}
	}
}

// effectOn does what the scheduler does.
func effectOn(r *Reader, changed []Key) (effect Effect) {
	keys, reads := r.Reads()
	for _, key := range changed {
		if list, ok := key.List(); slices.Contains(keys, key) || ok && slices.Contains(keys, list) {
			effect = max(effect, reads.Effect(key))
		}
	}
	return effect
}

func TestADepartedServiceKeepsItsVirtualIPOnlyWhileItHasAChain(t *testing.T) {
	s := NewStore()
	s.SetEntries(map[string][]api.ConfigEntry{api.ServiceResolver: {&api.ServiceResolverConfigEntry{Name: "API"}}})
	for name, ip := range map[string]string{"api": "240.0.0.1", "db": "240.0.0.2"} {
		s.SetInstances(name+"-proxy", sidecarRows(name, ip, 1))
		s.SetInstances(name+"-proxy", nil)
	}
	if got := s.View().Reader().Services(); len(got) != 1 || got[0].VirtualIP.String() != "240.0.0.1" {
		t.Errorf("with a resolver for api, the services are %+v", got)
	}
	s.SetEntries(map[string][]api.ConfigEntry{api.ServiceResolver: nil})
	if got := s.View().Reader().Services(); len(got) > 0 {
		t.Errorf("with none, the services are %+v", got)
	}
}

func TestAChainThatComesJustAfterItsServiceHasLeftGetsItsVirtualIP(t *testing.T) {
	s := NewStore()
	for _, service := range [][2]string{{"api", "240.0.0.1"}, {"db", "240.0.0.2"}, {"next", "240.0.0.2"}} {
		s.SetInstances("proxy", sidecarRows(service[0], service[1], 1))
		s.SetInstances("proxy", nil)
	}
	s.SetEntries(map[string][]api.ConfigEntry{api.ServiceResolver: {
		&api.ServiceResolverConfigEntry{Name: "api"}, &api.ServiceResolverConfigEntry{Name: "db"},
	}})
	if got := s.View().Reader().Services(); len(got) != 1 || got[0].Name != "api" || got[0].VirtualIP.String() != "240.0.0.1" {
		t.Errorf("the services are %+v", got)
	}
}

// Consul gave one address to a, then b, then c. The mirror fetches each name in order, but the names in any order.
func TestAVirtualIPEndsWithItsLatestOwner(t *testing.T) {
	const ip = "240.0.0.1"
	rapid.Check(t, func(t *rapid.T) {
		s := NewStore()
		// A resolver makes a service keep its address when its sidecars have gone.
		s.SetEntries(map[string][]api.ConfigEntry{api.ServiceResolver: {
			&api.ServiceResolverConfigEntry{Name: "a"}, &api.ServiceResolverConfigEntry{Name: "b"},
		}})
		pending := map[string][][]*api.ServiceEntry{
			"a": {sidecarRows("a", ip, 1), nil},
			"b": {sidecarRows("b", ip, 2), nil},
			"c": {sidecarRows("c", ip, 3)},
		}
		for len(pending) > 0 {
			name := rapid.SampledFrom(slices.Sorted(maps.Keys(pending))).Draw(t, "name")
			s.SetInstances(name+"-proxy", pending[name][0])
			pending[name] = pending[name][1:]
			if len(pending[name]) == 0 {
				delete(pending, name)
			}
			var owners []string
			for _, service := range s.View().Reader().Services() {
				if service.VirtualIP.IsValid() {
					owners = append(owners, service.Name)
				}
			}
			if len(owners) != 1 || pending["c"] == nil && owners[0] != "c" {
				t.Fatalf("the owners are %v", owners)
			}
		}
	})
}

func TestOnlyAnAddressThatConsulAssignedIsVirtual(t *testing.T) {
	s := NewStore()
	s.SetInstances("api-proxy", sidecarRows("api", "240.0.0.1", 1))
	plain := sidecarRows("plain", "240.0.0.1", 2)
	plain[0].Service.Kind = api.ServiceKindTypical
	s.SetInstances("plain-proxy", plain)
	// The address outlasts the last sidecar while the app is there, as in Consul.
	s.SetInstances("api", []*api.ServiceEntry{{Node: &api.Node{Node: "node"}, Service: &api.AgentService{ID: "api", Service: "api"}}})
	s.SetInstances("api-proxy", nil)
	r := s.View().Reader()
	if r.Service("api").VirtualIP.String() != "240.0.0.1" || r.Service("plain").VirtualIP.IsValid() {
		t.Errorf("got %+v", r.Services())
	}
}
