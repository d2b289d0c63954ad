package ads

import (
	"context"
	"log/slog"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/goleak"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// The tests run one at a time: side by side, the heavy ones starve each other under the race detector.
func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

const (
	// patience bounds a test that would otherwise hang.
	patience    = 15 * time.Second
	trustDomain = "11111111-2222-3333-4444-555555555555.consul"
	rootToken   = "root"
	webProxy    = "web-sidecar-proxy"
	intentions  = "xds:intentions"
)

var everything = []string{"*"}

// tester is what testing.T and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

func check(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// world is a server on loopback. At first it has the sidecar of web, whose upstreams api and db have an instance each.
type world struct {
	t       tester
	ctx     context.Context
	delta   bool
	address string
	server  *Server
	store   *state.Store
	cache   *snapshot.Cache
	consul  *consultest.Consul
	metrics *prometheus.Registry
}

type settings struct {
	patience   time.Duration
	ackTimeout time.Duration
	recheck    time.Duration
	unsynced   bool
	limits     Limits
	fallback   *Fallback
}

// laborious is for a test that computes for seconds. Beside other packages' tests it may get a sixth of the CPU.
func laborious(s *settings) {
	s.patience = 2 * time.Minute
}

func newWorld(t tester, delta bool, tune ...func(*settings)) *world {
	t.Helper()
	// No test may pass by waiting out the timeout, unless it asks to.
	s := settings{patience: patience, ackTimeout: time.Hour}
	for _, change := range tune {
		change(&s)
	}
	ctx, cancel := context.WithTimeout(context.Background(), s.patience)
	w := &world{
		t:       t,
		ctx:     ctx,
		delta:   delta,
		store:   state.NewStore(),
		metrics: prometheus.NewRegistry(),
	}
	w.consul = consultest.New(func() []string { return w.store.Names()[""] })
	w.consul.SetToken(rootToken, consultest.Token{
		Accessor: "root",
		Policy:   "all",
		Reads:    everything,
		Writes:   everything,
	})
	w.store.SetCluster(state.ConsulCluster{Datacenter: "dc1"})
	w.store.SetRoots(state.Roots{TrustDomain: trustDomain, PEM: w.consul.Root(), ActivePEM: w.consul.Root()})
	w.scale("api", 1)
	w.scale("db", 1)
	w.upstreams("api", "db")
	if !s.unsynced {
		w.store.MarkSynced()
	}

	log := slog.New(slog.DiscardHandler)
	agent := httptest.NewServer(w.consul)
	config := &api.Config{Address: agent.Listener.Addr().String(), Scheme: "http", HttpClient: agent.Client()}
	authority, err := identity.New(config, w.store, identity.Options{RecheckEvery: s.recheck, Logger: log})
	check(t, err)
	w.cache = snapshot.New((*catalog.Store)(w.store), snapshot.Options{Logger: log})
	w.server = NewServer(w.store, w.cache, authority, Options{
		AckTimeout: s.ackTimeout,
		Limits:     s.limits,
		Fallback:   s.fallback,
		Logger:     log,
		Metrics:    w.metrics,
	})
	server := w.server.GRPC()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	check(t, err)
	w.address = listener.Addr().String()

	var running sync.WaitGroup
	running.Go(func() { w.cache.Run(ctx) })
	running.Go(func() { authority.Run(ctx) })
	running.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		cancel()
		running.Wait()
		authority.Wait()
		agent.Close()
	})
	return w
}

// onBoth runs a subtest on each variant.
func onBoth(t *testing.T, name string, test func(*testing.T, *world), tune ...func(*settings)) {
	t.Run(name, func(t *testing.T) {
		on(t, true, "delta", test, tune...)
		on(t, false, "state of the world", test, tune...)
	})
}

func on(t *testing.T, delta bool, name string, test func(*testing.T, *world), tune ...func(*settings)) {
	t.Run(name, func(t *testing.T) {
		test(t, newWorld(t, delta, tune...))
	})
}

// config is that of web's sidecar, with any changes.
func (w *world) config(changes ...func(*load.Config)) load.Config {
	config := load.Config{Address: w.address, Token: rootToken, Delta: w.delta, Node: &corev3.Node{Id: webProxy}}
	for _, change := range changes {
		change(&config)
	}
	return config
}

func withToken(secret string) func(*load.Config) { return func(c *load.Config) { c.Token = secret } }

func withID(id string) func(*load.Config) { return func(c *load.Config) { c.Node.Id = id } }

func withMetadata(key string, value any) func(*load.Config) {
	return func(c *load.Config) {
		metadata, err := structpb.NewStruct(map[string]any{key: value})
		if err != nil {
			panic(err)
		}
		c.Node.Metadata = metadata
	}
}

// ownEnvoy is a user-run Envoy with a list of services.
func ownEnvoy(services ...any) func(*load.Config) {
	return withMetadata("xds", map[string]any{"services": services})
}

// proxy returns a simulated Envoy that is ready.
func (w *world) proxy(changes ...func(*load.Config)) *load.Proxy {
	w.t.Helper()
	p, err := load.Connect(w.ctx, w.config(changes...))
	check(w.t, err)
	w.t.Cleanup(p.Close)
	check(w.t, p.Wait(w.ctx, func(s load.State) bool { return s.Ready }))
	return p
}

// metric returns the value of a counter or gauge with one label, or with none if that is empty.
func (w *world) metric(name, label string) float64 {
	families, err := w.metrics.Gather()
	check(w.t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if family.GetName() == name && (label == "" || m.GetLabel()[0].GetValue() == label) {
				return m.GetGauge().GetValue() + m.GetCounter().GetValue()
			}
		}
	}
	w.t.Fatalf("there is no metric %s for %s", name, label)
	return 0
}

// awaitStreams polls, because a stream that is held shows nowhere else.
func (w *world) awaitStreams(state string, n float64) {
	w.t.Helper()
	for w.metric("xds_streams", state) != n {
		select {
		case <-w.ctx.Done():
			w.t.Fatalf("%v streams are %s, want %v", w.metric("xds_streams", state), state, n)
		case <-time.After(time.Millisecond):
		}
	}
}
