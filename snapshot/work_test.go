package snapshot_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// busyMesh has one proxy of each kind that looks at many services. They may all call, or stand for, api and a crowd of
// others, and have nothing to do with shop and stock.
type busyMesh struct {
	*world
	entries   map[string]api.ConfigEntry
	followers map[string]*follower
}

// crowd is more names than a build watches singly.
const crowd = 150

func newBusyMesh(w *world) *busyMesh {
	m := &busyMesh{world: w, entries: map[string]api.ConfigEntry{}, followers: map[string]*follower{}}
	called := []string{"api"}
	for i := range crowd {
		called = append(called, fmt.Sprint("crowd", i))
	}
	for i, name := range append([]string{"shop", "stock"}, called...) {
		m.addService(name, i+1)
	}
	for _, name := range called {
		m.put(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"})
		m.put(allowing(name, "transparent", "own"))
	}
	m.put(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "http", Protocol: "http"})
	m.put(&api.IngressGatewayConfigEntry{Kind: api.IngressGateway, Name: "ingress", Listeners: []api.IngressListener{
		{Port: 80, Protocol: "http", Services: []api.IngressService{{Name: "*"}}},
	}})
	m.put(linking("terminating", "*"))

	proxies := map[string][]*api.ServiceEntry{
		"http": sidecars("http", 1, called...), "transparent": sidecars("transparent", 1),
		"ingress": sidecars("ingress", 1), "terminating": sidecars("terminating", 1),
	}
	proxies["transparent"][0].Service.Proxy.Mode = api.ProxyModeTransparent
	keys := map[string]nodes.Key{"own": nodes.OwnEnvoy(map[string]any{"identity": "own", "services": "*.virtual.consul"})}
	for name, list := range proxies {
		service := list[0].Service
		if name == "ingress" || name == "terminating" {
			service.Kind, service.Service, service.Proxy = api.ServiceKind(name+"-gateway"), name, nil
		}
		w.store.SetInstances(service.Service, list)
		keys[name] = nodes.ProxyOf(&state.Registration{Node: list[0].Node.Node, Service: service}).Key()
	}
	for name, key := range keys {
		key.Scope = "token"
		m.followers[name] = w.followNode(key)
	}
	m.grant()
	w.settle()
	return m
}

func (m *busyMesh) grant(hidden ...string) {
	rights := mesh.NewRights(m.store.Names()[""], func(name string) bool { return !slices.Contains(hidden, name) })
	m.store.SetRights("token", state.Rights{"": rights})
}

func (m *busyMesh) addService(name string, n int, tags ...string) {
	list := sidecars(name, 1)
	list[0].Service.TaggedAddresses = map[string]api.ServiceAddress{"consul-virtual": {Address: fmt.Sprint("240.0.0.", n)}}
	m.register(name, list)
	m.store.SetInstances(name, []*api.ServiceEntry{{Node: list[0].Node, Service: &api.AgentService{ID: name, Service: name, Tags: tags}}})
}

func (m *busyMesh) put(entry api.ConfigEntry) {
	m.entries[entry.GetKind()+"/"+entry.GetName()] = entry
	var ofKind []api.ConfigEntry
	for _, e := range m.entries {
		if e.GetKind() == entry.GetKind() {
			ofKind = append(ofKind, e)
		}
	}
	m.store.SetEntries(map[string][]api.ConfigEntry{entry.GetKind(): ofKind})
}

func allowing(service string, callers ...string) api.ConfigEntry {
	entry := &api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: service}
	for _, caller := range callers {
		entry.Sources = append(entry.Sources, &api.SourceIntention{Name: caller, Action: api.IntentionActionAllow})
	}
	return entry
}

func linking(gateway, service string) api.ConfigEntry {
	return &api.TerminatingGatewayConfigEntry{Kind: api.TerminatingGateway, Name: gateway, Services: []api.LinkedService{{Name: service}}}
}

func TestAnEditRebuildsOnlyTheProxiesThatItChanges(t *testing.T) {
	put := func(entry api.ConfigEntry) func(*busyMesh) { return func(m *busyMesh) { m.put(entry) } }
	resolver := func(name, redirect string) func(*busyMesh) {
		return put(&api.ServiceResolverConfigEntry{
			Kind: api.ServiceResolver, Name: name, ConnectTimeout: time.Second, RequestTimeout: time.Hour,
			Redirect: &api.ServiceResolverRedirect{Service: redirect},
		})
	}
	for name, c := range map[string]struct {
		edit func(*busyMesh)
		// changes names the proxies whose own snapshots differ. The terminating gateway stands for every service.
		changes string
	}{
		"an intention between two others": {put(allowing("stock", "shop")), ""},
		"another caller of a callee":      {put(allowing("api", "transparent", "own", "shop")), ""},
		"a caller of a sidecar":           {put(allowing("http", "shop")), ""},
		"a new callee":                    {put(allowing("stock", "transparent")), "transparent"},
		"a lost callee":                   {put(allowing("api", "transparent")), "own"},
		"another's resolver":              {resolver("stock", ""), "terminating"},
		"a callee's resolver":             {resolver("api", ""), "http ingress own terminating transparent"},
		"another's router": {put(&api.ServiceRouterConfigEntry{Kind: api.ServiceRouter, Name: "front", Routes: []api.ServiceRoute{
			{Destination: &api.ServiceRouteDestination{Service: "nowhere", RequestTimeout: time.Hour}},
		}}), ""},
		"a long route to a sidecar": {put(&api.ServiceRouterConfigEntry{Kind: api.ServiceRouter, Name: "front", Routes: []api.ServiceRoute{
			{Destination: &api.ServiceRouteDestination{Service: "http", RequestTimeout: time.Hour}},
		}}), "http"},
		"another's defaults":     {put(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "front", Protocol: "grpc"}), ""},
		"another gateway's link": {put(linking("other", "front")), ""},
		"a callee's tags":        {func(m *busyMesh) { m.addService("api", 3, "v2") }, ""},
		"another service":        {func(m *busyMesh) { m.addService("new", 200); m.grant() }, "terminating"},
		"the right to another":   {func(m *busyMesh) { m.grant("stock-proxy") }, ""},
	} {
		run(t, name, func(w *world) {
			m := newBusyMesh(w)
			before := map[string]*nodes.Snapshot{}
			for name, f := range m.followers {
				before[name] = f.Snapshot
			}
			built := w.workFor(func() { c.edit(m) }).proxies
			var changed []string
			for _, name := range slices.Sorted(maps.Keys(m.followers)) {
				old, now := before[name], m.followers[name].Snapshot
				if !slices.Equal(old.Parts, now.Parts) || !slices.Equal(old.Inbounds, now.Inbounds) || !maps.Equal(old.Assignments, now.Assignments) {
					changed = append(changed, name)
				}
			}
			if got := strings.Join(changed, " "); got != c.changes || built != len(changed) {
				w.Errorf("%d proxies were built and %q changed, want %q", built, got, c.changes)
			}
		})
	}
}
