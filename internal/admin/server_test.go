package admin_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

const (
	// patience bounds a test that would otherwise hang.
	patience = 30 * time.Second
	// asOperator is the header of a token that may do everything.
	asOperator = "X-Consul-Token: operator"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// server is an admin port with all that stands behind it. Its Consul knows the tokens "operator" and "reader".
type server struct {
	t       *testing.T
	ctx     context.Context
	options admin.Options
	store   *state.Store
	consul  *consultest.Consul
}

// newServer returns one that is in sync, and has the sidecars of web and api. Web calls api, and has a Problem.
func newServer(t *testing.T) *server {
	s := newUnsyncedServer(t)
	s.register("api", "10.0.0.1", api.AgentServiceConnectProxyConfig{LocalServicePort: 8080})
	s.register("web", "10.0.0.2", api.AgentServiceConnectProxyConfig{
		Upstreams: []api.Upstream{{DestinationName: "api", LocalBindPort: 9001}},
		Config:    map[string]any{"typo": 1, "xds_egress_port": 15002},
	})
	denyAdmin := &api.IntentionPermission{
		Action: api.IntentionActionDeny,
		HTTP: &api.IntentionHTTPPermission{
			PathPrefix: "/admin",
			Methods:    []string{http.MethodPost},
			Header:     []api.IntentionHTTPHeaderPermission{{Name: "x-a", Exact: "1"}, {Name: "x-b", Exact: "2"}},
		},
	}
	s.store.SetEntries(map[string][]api.ConfigEntry{
		api.ServiceDefaults: {&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "api", Protocol: "http"}},
		api.ServiceIntentions: {&api.ServiceIntentionsConfigEntry{
			Kind:    api.ServiceIntentions,
			Name:    "api",
			Sources: []*api.SourceIntention{{Name: "web", Permissions: []*api.IntentionPermission{denyAdmin}}},
		}},
	})
	s.store.MarkSynced()
	return s
}

func newUnsyncedServer(t *testing.T) *server {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	s := &server{t: t, ctx: ctx, store: state.NewStore()}
	s.consul = consultest.New(func() []string { return s.store.Names()[""] })
	all := []string{"*"}
	s.consul.SetToken("operator", consultest.Token{Accessor: "operator-id", Policy: "all", Reads: all, Writes: all})
	s.consul.SetToken("reader", consultest.Token{Accessor: "reader-id", Policy: "read", Reads: all})
	s.store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: true})
	s.store.SetRoots(state.Roots{TrustDomain: "td.consul", PEM: s.consul.Root(), ActivePEM: s.consul.Root()})
	agent := httptest.NewServer(s.consul)
	t.Cleanup(agent.Close)

	log := slog.New(slog.DiscardHandler)
	config := &api.Config{Address: agent.Listener.Addr().String(), Scheme: "http", HttpClient: agent.Client()}
	authority, err := identity.New(config, s.store, identity.Options{Logger: log})
	check(t, err)
	t.Cleanup(authority.Wait)
	cache := snapshot.New((*catalog.Store)(s.store), snapshot.Options{Logger: log})
	var running sync.WaitGroup
	running.Go(func() { authority.Run(ctx) })
	running.Go(func() { cache.Run(ctx) })
	t.Cleanup(running.Wait)

	metrics := prometheus.NewRegistry()
	streams := ads.NewServer(s.store, cache, authority, ads.Options{Logger: log, Metrics: metrics})
	s.options = admin.Options{
		Inspector: &diagnose.Inspector{Store: s.store, Cache: cache, Server: streams},
		Metrics:   metrics,
		Authorize: authority.MayOperate,
	}
	return s
}

// register adds the sidecar NAME-proxy, on the node n1.
func (s *server) register(name, address string, proxy api.AgentServiceConnectProxyConfig) {
	proxy.DestinationServiceName = name
	proxy.LocalServicePort = 8080
	id := name + "-proxy"
	s.store.SetInstances(id, []*api.ServiceEntry{{
		Node:    &api.Node{Node: "n1", Address: address, Datacenter: "dc1"},
		Service: &api.AgentService{Kind: api.ServiceKindConnectProxy, ID: id, Service: id, Port: 21000, Proxy: &proxy},
	}})
}

// connect starts a simulated Envoy, and returns nil once it is ready or an error once it is refused.
func (s *server) connect(id, token string) error {
	listener, err := new(net.ListenConfig).Listen(s.ctx, "tcp", "127.0.0.1:0")
	check(s.t, err)
	grpcServer := s.options.Inspector.Server.GRPC()
	go func() { _ = grpcServer.Serve(listener) }()
	s.t.Cleanup(grpcServer.Stop)

	build := &corev3.BuildVersion{Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: 40}}
	node := &corev3.Node{
		Id:                   id,
		UserAgentName:        "envoy",
		UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: build},
	}
	proxy, err := load.Connect(s.ctx, load.Config{Address: listener.Addr().String(), Token: token, Node: node})
	check(s.t, err)
	s.t.Cleanup(proxy.Close)
	return proxy.Wait(s.ctx, func(held load.State) bool { return held.Ready })
}

// reply is what a client sees.
type reply struct {
	status int
	header http.Header
	body   string
}

// get takes headers as "Name: value" lines.
func (s *server) get(target string, headers ...string) reply {
	return s.do(s.ctx, http.MethodGet, target, headers...)
}

func (s *server) do(ctx context.Context, method, target string, headers ...string) reply {
	request := httptest.NewRequestWithContext(ctx, method, target, nil)
	for _, line := range headers {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Add(name, value)
	}
	recorder := httptest.NewRecorder()
	admin.Handler(s.options).ServeHTTP(recorder, request)
	response := recorder.Result()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(s.t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

// expect checks the status, and that the body holds some text.
func (r reply) expect(t *testing.T, what string, status int, text string) {
	t.Helper()
	if r.status != status || !strings.Contains(r.body, text) {
		t.Errorf("%s: got %d %.600q, want %d and %q", what, r.status, r.body, status, text)
	}
}

func (r reply) expectHeader(t *testing.T, what, name, want string) {
	t.Helper()
	if got := r.header.Get(name); got != want {
		t.Errorf("%s: %s is %q, want %q", what, name, got, want)
	}
}
