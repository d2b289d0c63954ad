package snapshot_test

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

const (
	trustDomain = "11111111-2222-3333-4444-555555555555.consul"
	dbCluster   = "db.default.dc1.internal." + trustDomain
	intentions  = "xds:intentions"
)

// world is a Cache on a fake clock. At first its catalog has one sidecar, of db.
type world struct {
	*testing.T
	store   *state.Store
	cache   *snapshot.Cache
	metrics *prometheus.Registry
}

// run also fails a test that leaves a goroutine behind, as synctest does.
func run(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(newWorld(t)) })
	})
}

func newWorld(t *testing.T) *world {
	w := &world{T: t, store: state.NewStore(), metrics: prometheus.NewRegistry()}
	w.store.SetCluster(state.ConsulCluster{Datacenter: "dc1"})
	w.store.SetRoots(state.Roots{TrustDomain: trustDomain, PEM: "root", ActivePEM: "root"})
	w.register("db", sidecars("db", 1))
	w.store.MarkSynced()
	w.cache = snapshot.New((*catalog.Store)(w.store), snapshot.Options{Logger: slog.New(slog.DiscardHandler), Metrics: w.metrics})
	go w.cache.Run(t.Context())
	return w
}

// settle returns when the Cache has nothing left to do, even after the longest rest.
func (*world) settle() {
	time.Sleep(2 * time.Second)
	synctest.Wait()
}

func sidecars(service string, n int, upstreams ...string) (list []*api.ServiceEntry) {
	for i := range n {
		proxy := &api.AgentServiceConnectProxyConfig{DestinationServiceName: service, LocalServicePort: 8080}
		for j, name := range upstreams {
			proxy.Upstreams = append(proxy.Upstreams, api.Upstream{DestinationName: name, LocalBindPort: 9000 + j})
		}
		list = append(list, &api.ServiceEntry{
			Node: &api.Node{Node: fmt.Sprint("node", i), Address: fmt.Sprintf("10.0.%d.%d", i/250, i%250+1), Datacenter: "dc1"},
			Service: &api.AgentService{
				Kind: api.ServiceKindConnectProxy, ID: service + "-proxy", Service: service + "-proxy", Port: 21000, Proxy: proxy,
			},
		})
	}
	return list
}

func (w *world) register(service string, list []*api.ServiceEntry) {
	w.store.SetInstances(service+"-proxy", list)
}

func (w *world) allow(caller, service string) {
	w.store.SetEntries(map[string][]api.ConfigEntry{api.ServiceIntentions: {&api.ServiceIntentionsConfigEntry{
		Kind: api.ServiceIntentions, Name: service, Sources: []*api.SourceIntention{{Name: caller, Action: api.IntentionActionAllow}},
	}}})
}

// follower is a proxy's view. Read its Snapshot only after settle.
type follower struct {
	*nodes.Snapshot
	updates *atomic.Int64
}

func (f *follower) version(t resource.Type, name string) string {
	return f.GetVersionMap(t.URL())[name]
}

// follow returns a follower for each sidecar of a service.
func (w *world) follow(service string) (followers []*follower) {
	w.Helper()
	lookup := w.cache.WatchProxies(service+"-proxy", func() {})
	defer lookup.Close()
	w.settle()
	for _, proxy := range *lookup.Get() {
		followers = append(followers, w.followNode(proxy.Key()))
	}
	if w.settle(); len(followers) == 0 {
		w.Fatalf("%s has no sidecar", service)
	}
	return followers
}

func (w *world) followNode(node nodes.Key) *follower {
	f := &follower{updates: new(atomic.Int64)}
	go w.cache.FollowNode(w.Context(), node, func(s *nodes.Snapshot) {
		f.Snapshot = s
		f.updates.Add(1)
	})
	return f
}

// work is what the Prometheus counters say that the Cache did.
type work struct{ proxies, access, endpoints, marshalled int }

func (w *world) workFor(change func()) work {
	before := w.counters()
	change()
	w.settle()
	after := w.counters()
	return work{after.proxies - before.proxies, after.access - before.access, after.endpoints - before.endpoints, after.marshalled - before.marshalled}
}

func (w *world) counters() work {
	return work{w.metric("xds_builds_total", "proxy"), w.metric("xds_builds_total", "access"), w.metric("xds_builds_total", "endpoints"), w.metric("xds_resources_marshalled_total", "")}
}

func (w *world) metric(name, label string) int {
	families, err := w.metrics.Gather()
	if err != nil {
		w.Fatal(err)
	}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				return int(m.GetCounter().GetValue() + m.GetGauge().GetValue())
			}
		}
	}
	return 0
}
