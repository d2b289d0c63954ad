package snapshot_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/internal/state/statetest"
	"github.com/xds/xds/snapshot"
)

// TestHistoryLeavesNoTrace changes a model of Consul and passes the changes on as the mirror does: each feed in order,
// perhaps skipping states, and the feeds in any order. Whenever all have arrived, a Cache that ran throughout must
// agree with a new one.
func TestHistoryLeavesNoTrace(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		must(seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newConsulModel(t)
			keys := drawNodes(t)
			store := state.NewStore()
			m.writeAll(store)
			clear(m.pending)
			live, stop := startReplica(store, keys)
			defer stop()

			compare := func(t *rapid.T) {
				for len(m.pending) > 0 {
					m.deliver(t, store)
				}
				freshStore := state.NewStore()
				m.writeAll(freshStore)
				m.copyRememberedIPs(t, store, freshStore)
				fresh, stop := startReplica(freshStore, keys)
				defer stop()
				for _, name := range slices.Sorted(maps.Keys(keys)) {
					// A deregistered proxy keeps its last registration, which a new Cache never saw.
					if !keys[name].IsOwn() && m.instances[name] == nil {
						continue
					}
					if fresh[name].Snapshot == nil || live[name].Snapshot == nil || fresh[name].Replaced {
						t.Fatalf("%s has no snapshot", name)
					}
					if diff := cmp.Diff(contentOf(fresh[name].Snapshot), contentOf(live[name].Snapshot)); diff != "" {
						t.Fatalf("%s differs (-new cache +running cache):\n%s", name, diff)
					}
				}
			}
			actions := map[string]func(*rapid.T){"compare": compare}
			for name, change := range m.changes() {
				actions[name] = func(t *rapid.T) {
					change(t)
					// A later change can hide a missed rebuild, so some are compared at once.
					switch oneOf(t, "then", "hold", "deliver", "compare") {
					case "deliver":
						m.deliver(t, store)
					case "compare":
						compare(t)
					}
				}
			}
			t.Repeat(actions)
			compare(t)
		})
	})
}

// The property seldom draws this order.
func TestALateFeedLeavesNoFormerVirtualIP(t *testing.T) {
	sidecarAt := func(name, ip string, index uint64) []*api.ServiceEntry {
		list := sidecars("api", 1)
		s := list[0].Service
		s.ID, s.Service, s.ModifyIndex, s.TaggedAddresses = name, name, index, map[string]api.ServiceAddress{"consul-virtual": {Address: ip}}
		return list
	}
	// In Consul, the canary came and went before the service was given its second address.
	store := state.NewStore()
	store.SetInstances("api-proxy", sidecarAt("api-proxy", "240.0.0.2", 2))
	store.SetInstances("api-canary", sidecarAt("api-canary", "240.0.0.1", 1))
	store.SetInstances("api-canary", nil)
	if got := store.View().Reader().Service("api").VirtualIP.String(); got != "240.0.0.2" {
		t.Errorf("the virtual IP is %s, but the only sidecar has 240.0.0.2", got)
	}
}

func contentOf(s *nodes.Snapshot) map[string]string {
	content := map[string]string{}
	for t := range resource.Type(resource.NumTypes) {
		for name, version := range s.GetVersionMap(t.URL()) {
			content[fmt.Sprint(t, " ", name)] = fmt.Sprint(version, " wildcard=", s.InWildcard(t, name))
		}
	}
	content["certificates"] = fmt.Sprint(s.Certificates)
	for _, p := range s.Problems {
		content[fmt.Sprint("problem ", p)] = ""
	}
	return content
}

// startReplica returns once every Cache in the bubble has nothing left to do.
func startReplica(store *state.Store, keys map[string]nodes.Key) (map[string]*follower, func()) {
	ctx, stop := context.WithCancel(context.Background())
	store.MarkSynced()
	cache := snapshot.New((*catalog.Store)(store), snapshot.Options{Logger: slog.New(slog.DiscardHandler)})
	go cache.Run(ctx)
	followers := map[string]*follower{}
	for name, node := range keys {
		f := &follower{}
		followers[name] = f
		go cache.FollowNode(ctx, node, func(s *nodes.Snapshot) { f.Snapshot = s })
	}
	time.Sleep(2 * time.Second)
	synctest.Wait()
	return followers, stop
}

const modelScope = "token"

var (
	modelServices = []string{"api", "db", "web"}
	// modelProxies are the followed proxies, by ID. An ID that changed its identity would be another proxy.
	modelProxies = map[string]nodes.Proxy{
		"explicit":    {Identity: mesh.Local("web"), Kind: string(api.ServiceKindConnectProxy)},
		"transparent": {Identity: mesh.Local("client"), Kind: string(api.ServiceKindConnectProxy)},
		"ingress":     {Identity: mesh.Local("ingress"), Kind: string(api.ServiceKindIngressGateway)},
		"terminating": {Identity: mesh.Local("terminating"), Kind: string(api.ServiceKindTerminatingGateway)},
	}
	modelIDs = slices.Concat([]string{"i0", "i1", "i2", "i3", "i4"}, slices.Sorted(maps.Keys(modelProxies)))
)

func oneOf[V any](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

func someOf(t *rapid.T, label string, least int, values ...string) []string {
	return rapid.SliceOfNDistinct(rapid.SampledFrom(values), least, len(values), rapid.ID).Draw(t, label)
}

func drawNodes(t *rapid.T) map[string]nodes.Key {
	own := nodes.OwnEnvoy(oneOf[any](t, "own Envoy",
		map[string]any{"identity": "web"},
		map[string]any{"identity": "web", "services": []any{"*.service.consul", "*.virtual.consul"}},
		map[string]any{"services": []any{"v1.*.service.consul", "db.service.consul"}},
	))
	own.Asked = oneOf(t, "asked", nil, []string{"api.virtual.consul", "v2.db.service.consul"})
	keys := map[string]nodes.Key{"own": own}
	for id, proxy := range modelProxies {
		proxy.ConsulNode, proxy.ID, proxy.Served = "node", id, true
		keys[id] = proxy.Key()
	}
	for _, name := range slices.Sorted(maps.Keys(keys)) {
		node := keys[name]
		node.Scope = oneOf(t, "scope of "+name, "", modelScope)
		keys[name] = node
	}
	return keys
}

type storeWrite = func(*state.Store)

// consulModel is what Consul holds, and what the Store has yet to hear of it.
type consulModel struct {
	index     uint64
	instances map[string]*api.ServiceEntry
	entries   map[string]map[string]api.ConfigEntry
	rights    map[string]bool
	// virtualIPs holds the current assignments, and everAssigned each "service address" there has been.
	virtualIPs   map[string]string
	everAssigned map[string]bool
	// latest and pending are by feed, which is one query of the mirror.
	latest  map[string]storeWrite
	pending map[string][]storeWrite
}

func newConsulModel(t *rapid.T) *consulModel {
	m := &consulModel{
		instances: map[string]*api.ServiceEntry{}, entries: map[string]map[string]api.ConfigEntry{}, rights: map[string]bool{},
		virtualIPs: map[string]string{}, everAssigned: map[string]bool{},
		latest: map[string]storeWrite{}, pending: map[string][]storeWrite{},
	}
	// From an empty catalog, most changes would concern nobody.
	m.changeCluster(t)
	m.changeRoots(t)
	for _, id := range modelIDs {
		m.register(t, id)
	}
	for _, service := range slices.Concat(modelServices, []string{"client", "ingress", "terminating"}) {
		m.rights[service], m.rights[service+"-proxy"], m.rights[service+"-canary"] = true, true, true
	}
	m.changeRights(t)
	m.changeRights(t)
	for _, kind := range []string{api.IngressGateway, api.TerminatingGateway, api.ServiceDefaults, api.ServiceIntentions} {
		m.changeEntry(t, kind)
	}
	return m
}

func (m *consulModel) changes() map[string]func(*rapid.T) {
	changes := map[string]func(*rapid.T){
		"register":   func(t *rapid.T) { m.register(t, oneOf(t, "ID", modelIDs...)) },
		"deregister": func(t *rapid.T) { m.put(m.drawInstance(t).Service.ID, nil) },
		"rename":     m.rename, "redeploy": m.redeploy, "health": m.changeHealth, "rights": m.changeRights, "default intention": m.changeCluster, "roots": m.changeRoots,
	}
	for _, kind := range []string{
		api.ProxyDefaults, api.ServiceDefaults, api.ServiceResolver, api.ServiceIntentions, api.IngressGateway, api.TerminatingGateway,
	} {
		changes[kind] = func(t *rapid.T) { m.changeEntry(t, kind) }
	}
	return changes
}

func (m *consulModel) publish(feed string, write storeWrite) {
	m.latest[feed], m.pending[feed] = write, append(m.pending[feed], write)
}

func (m *consulModel) writeAll(store *state.Store) {
	for _, feed := range slices.Sorted(maps.Keys(m.latest)) {
		m.latest[feed](store)
	}
}

// deliver writes one state of one feed. The next write may meet the Cache at work, resting or idle.
func (m *consulModel) deliver(t *rapid.T, store *state.Store) {
	feed := oneOf(t, "feed", slices.Sorted(maps.Keys(m.pending))...)
	skipped := rapid.IntRange(0, len(m.pending[feed])-1).Draw(t, "skipped")
	m.pending[feed][skipped](store)
	if m.pending[feed] = m.pending[feed][skipped+1:]; len(m.pending[feed]) == 0 {
		delete(m.pending, feed)
	}
	time.Sleep(oneOf(t, "pause", 2*time.Second, time.Nanosecond, 0))
}

// copyRememberedIPs grants the intended exception: a service keeps an address that none of its sidecars shows any more.
func (m *consulModel) copyRememberedIPs(t *rapid.T, from, to *state.Store) {
	shown := map[string]bool{}
	for _, instance := range m.instances {
		if _, ok := instance.Service.TaggedAddresses["consul-virtual"]; ok {
			shown[state.Destination(instance.Service)] = true
		}
	}
	for _, service := range from.View().Reader().Services() {
		if !service.VirtualIP.IsValid() || shown[service.Name] {
			continue
		}
		if !m.everAssigned[service.Name+" "+service.VirtualIP.String()] {
			t.Fatalf("%s never had the address %s", service.Name, service.VirtualIP)
		}
		gone := sidecars(service.Name, 1)
		gone[0].Service.TaggedAddresses = map[string]api.ServiceAddress{"consul-virtual": {Address: service.VirtualIP.String()}}
		gone[0].Service.ID = "gone"
		to.SetInstances("gone", gone)
		to.SetInstances("gone", nil)
	}
}

// assignIP gives out any free address of a few, so that a freed one soon has a new owner, as in Consul.
func (m *consulModel) assignIP(t *rapid.T, service string) string {
	if m.virtualIPs[service] == "" {
		taken := slices.Collect(maps.Values(m.virtualIPs))
		free := slices.DeleteFunc([]string{"240.0.0.1", "240.0.0.2", "240.0.0.3", "240.0.0.4"}, func(ip string) bool { return slices.Contains(taken, ip) })
		ip := oneOf(t, "free address", free...)
		m.virtualIPs[service], m.everAssigned[service+" "+ip] = ip, true
	}
	return m.virtualIPs[service]
}

// put replaces an instance, or with nil removes it.
func (m *consulModel) put(id string, instance *api.ServiceEntry) {
	names := map[string]bool{}
	if old := m.instances[id]; old != nil {
		names[old.Service.Service] = true
	}
	if delete(m.instances, id); instance != nil {
		m.instances[id], names[instance.Service.Service] = instance, true
	}
	used := map[string]bool{}
	lists := map[string][]*api.ServiceEntry{}
	for _, id := range slices.Sorted(maps.Keys(m.instances)) {
		s := m.instances[id].Service
		used[s.Service], used[state.Destination(s)] = true, true
		lists[s.Service] = append(lists[s.Service], m.instances[id])
	}
	maps.DeleteFunc(m.virtualIPs, func(service, _ string) bool { return !used[service] })
	for name := range names {
		// A Store takes ownership of the list.
		m.publish("instances of "+name, func(s *state.Store) { s.SetInstances(name, deepCopy(lists[name])) })
	}
}

func deepCopy[V any](value V) (copied V) {
	encoded, err := json.Marshal(value)
	must(err)
	must(json.Unmarshal(encoded, &copied))
	return copied
}

func (m *consulModel) drawInstance(t *rapid.T) *api.ServiceEntry {
	if len(m.instances) == 0 {
		t.Skip("there is no instance")
	}
	return deepCopy(m.instances[oneOf(t, "ID", slices.Sorted(maps.Keys(m.instances))...)])
}

func (m *consulModel) register(t *rapid.T, id string) {
	m.index++
	s := &api.AgentService{
		ID: id, ModifyIndex: m.index, Address: oneOf(t, "address", "10.0.0.1", "10.0.0.2", ""), Port: 20000 + slices.Index(modelIDs, id),
		Tags: oneOf(t, "tags", nil, []string{"v1"}, []string{"v2"}), Weights: api.AgentWeights{Passing: oneOf(t, "weight", 1, 5), Warning: 1},
	}
	proxy, followed := modelProxies[id]
	if s.Service, s.Kind = proxy.Identity.Name, api.ServiceKind(proxy.Kind); !followed {
		s.Service, s.Kind = oneOf(t, "service", modelServices...), oneOf(t, "kind", api.ServiceKindConnectProxy, api.ServiceKindTypical)
	}
	switch s.Kind {
	case api.ServiceKindConnectProxy:
		s.Proxy = &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: s.Service, DestinationServiceID: oneOf(t, "app", "i0", "i1"), LocalServicePort: 8080,
			TransparentProxy: &api.TransparentProxyConfig{DialedDirectly: rapid.Bool().Draw(t, "dialled directly")},
		}
		s.Service += oneOf(t, "suffix", "-proxy", "-canary")
	case api.ServiceKindTypical:
		s.Connect = &api.AgentServiceConnect{Native: oneOf(t, "native", false, false, true)}
	default:
	}
	switch id {
	case "explicit":
		for i, name := range someOf(t, "upstreams", 1, modelServices...) {
			s.Proxy.Upstreams = append(s.Proxy.Upstreams, api.Upstream{DestinationName: name, LocalBindPort: 9000 + i})
		}
	case "transparent":
		s.Proxy.Mode = api.ProxyModeTransparent
	case "terminating":
		s.TaggedAddresses = map[string]api.ServiceAddress{}
		for _, name := range someOf(t, "linked addresses", 0, modelServices...) {
			s.TaggedAddresses["consul-virtual:"+name] = api.ServiceAddress{Address: fmt.Sprint("240.0.1.", 1+slices.Index(modelServices, name))}
		}
	}
	if destination := state.Destination(s); destination != "" && oneOf(t, "virtual IP", true, false) {
		s.TaggedAddresses = map[string]api.ServiceAddress{"consul-virtual": {Address: m.assignIP(t, destination)}}
	}
	m.put(id, &api.ServiceEntry{Node: &api.Node{Node: "node", Address: "10.0.1.1", Datacenter: "dc1"}, Service: s})
}

// rename moves an instance between two feeds, so for a while the Store has it twice or not at all.
func (m *consulModel) rename(t *rapid.T) {
	instance := m.drawInstance(t)
	switch s := instance.Service; {
	case s.Proxy != nil:
		s.Service = s.Proxy.DestinationServiceName + oneOf(t, "suffix", "-canary", "-proxy")
	case s.Kind == api.ServiceKindTypical:
		s.Service, s.TaggedAddresses = oneOf(t, "service", modelServices...), nil
	}
	m.index++
	instance.Service.ModifyIndex = m.index
	m.put(instance.Service.ID, instance)
}

// redeploy frees the virtual IP of a service by removing all its instances, and then reuses their IDs.
func (m *consulModel) redeploy(t *rapid.T) {
	service := oneOf(t, "service", modelServices...)
	var ids []string
	for _, id := range modelIDs {
		if i := m.instances[id]; i != nil && (i.Service.Service == service || state.Destination(i.Service) == service) {
			// The instance changes as it stops, so a slow feed can still show it after its successor.
			ids = append(ids, id)
			stopping := deepCopy(i)
			stopping.Checks = api.HealthChecks{{CheckID: "alive", Status: api.HealthCritical}}
			m.put(id, stopping)
			m.put(id, nil)
		}
	}
	if len(ids) == 0 {
		t.Skip("the service has no instance")
	}
	for _, id := range rapid.Permutation(ids).Draw(t, "order") {
		m.register(t, id)
	}
}

func (m *consulModel) changeHealth(t *rapid.T) {
	instance := m.drawInstance(t)
	instance.Checks = api.HealthChecks{{CheckID: "alive", Status: oneOf(t, "status", api.HealthCritical, api.HealthWarning, api.HealthPassing)}}
	m.put(instance.Service.ID, instance)
}

func (m *consulModel) changeCluster(t *rapid.T) {
	cluster := state.ConsulCluster{Datacenter: "dc1", DefaultAllow: oneOf(t, "default allow", true, false)}
	m.publish("cluster", func(s *state.Store) { s.SetCluster(cluster) })
}

func (m *consulModel) changeRoots(t *rapid.T) {
	pem := oneOf(t, "root", "one", "two")
	m.publish("roots", func(s *state.Store) { s.SetRoots(state.Roots{TrustDomain: trustDomain, PEM: pem, ActivePEM: pem}) })
}

func (m *consulModel) changeRights(t *rapid.T) {
	service := oneOf(t, "service", slices.Concat(modelServices, []string{"terminating"})...)
	for _, suffix := range someOf(t, "suffixes", 1, "-proxy", "", "-canary") {
		// A name that is not yet known gets an answer next, as it does from the listing made with a token.
		if _, known := m.rights[service+suffix]; known && rapid.Bool().Draw(t, "forget") {
			delete(m.rights, service+suffix)
		} else {
			m.rights[service+suffix] = !m.rights[service+suffix]
		}
	}
	rights := statetest.Verdicts{"": m.rights}.Rights()
	m.publish("rights", func(s *state.Store) { s.SetRights(modelScope, rights) })
}

func (m *consulModel) changeEntry(t *rapid.T, kind string) {
	entry := drawEntry(t, kind)
	if m.entries[kind] == nil {
		m.entries[kind] = map[string]api.ConfigEntry{}
	}
	if name := entry.GetName(); m.entries[kind][name] != nil && oneOf(t, "delete", false, false, true) {
		delete(m.entries[kind], name)
	} else {
		m.entries[kind][name] = entry
	}
	// Intentions have a feed of their own. All other kinds are committed together.
	feed, kinds := "entries", map[string][]api.ConfigEntry{}
	if kind == api.ServiceIntentions {
		feed = "intentions"
	}
	for other, entries := range m.entries {
		if (other == api.ServiceIntentions) == (kind == api.ServiceIntentions) {
			kinds[other] = slices.Collect(maps.Values(entries))
		}
	}
	m.publish(feed, func(s *state.Store) { s.SetEntries(kinds) })
}

func drawEntry(t *rapid.T, kind string) api.ConfigEntry {
	service := func(label string, more ...string) string {
		return oneOf(t, label, slices.Concat(modelServices, more)...)
	}
	switch kind {
	case api.ProxyDefaults:
		return &api.ProxyConfigEntry{
			Kind: kind, Name: api.ProxyConfigGlobal, Config: map[string]any{"protocol": oneOf(t, "protocol", "http", "tcp")},
			TransparentProxy: &api.TransparentProxyConfig{DialedDirectly: rapid.Bool().Draw(t, "dialled directly")},
		}
	case api.ServiceDefaults:
		return &api.ServiceConfigEntry{Kind: kind, Name: service("name", "client"), Protocol: oneOf(t, "protocol", "http", "grpc", "tcp", "")}
	case api.ServiceResolver:
		e := &api.ServiceResolverConfigEntry{Kind: kind, Name: service("name", "alias")}
		switch oneOf(t, "resolver", "subset", "redirect", "failover") {
		case "subset":
			e.DefaultSubset, e.Subsets = "v", map[string]api.ServiceResolverSubset{"v": {
				Filter: oneOf(t, "filter", `"v1" in Service.Tags`, `"v2" in Service.Tags`, ""), OnlyPassing: rapid.Bool().Draw(t, "only passing"),
			}}
		case "redirect":
			e.Redirect = &api.ServiceResolverRedirect{Service: service("to")}
		case "failover":
			e.Failover = map[string]api.ServiceResolverFailover{"*": {Service: service("to")}}
		}
		return e
	case api.ServiceIntentions:
		e := &api.ServiceIntentionsConfigEntry{Kind: kind, Name: service("name", "*", "client")}
		for _, name := range someOf(t, "sources", 1, "client", "web", "ingress", "*") {
			source := &api.SourceIntention{Name: name, Action: oneOf(t, "action", api.IntentionActionAllow, api.IntentionActionDeny, "")}
			if source.Action == "" {
				source.Permissions = []*api.IntentionPermission{{Action: api.IntentionActionAllow, HTTP: &api.IntentionHTTPPermission{PathPrefix: "/v1"}}}
			}
			e.Sources = append(e.Sources, source)
		}
		return e
	case api.IngressGateway:
		web := api.IngressListener{Port: 8080, Protocol: "http"}
		for _, name := range someOf(t, "services", 1, "*", "api", "web", "alias") {
			web.Services = append(web.Services, api.IngressService{Name: name})
		}
		return &api.IngressGatewayConfigEntry{Kind: kind, Name: "ingress", Listeners: []api.IngressListener{
			web, {Port: 8081, Protocol: "tcp", Services: []api.IngressService{{Name: service("tcp service")}}},
		}}
	default:
		e := &api.TerminatingGatewayConfigEntry{Kind: kind, Name: "terminating"}
		for _, name := range someOf(t, "services", 1, "db", "*", "api") {
			e.Services = append(e.Services, api.LinkedService{Name: name})
		}
		return e
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
