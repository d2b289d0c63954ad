package diagnose_test

import (
	"cmp"
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/resolve"
)

const (
	rootToken   = "root"
	trustDomain = "td.consul"
)

// quirks are the ways in which a stub Consul differs from a plain one.
type quirks struct {
	// Fails holds the HTTP status with which a path is answered.
	Fails map[string]int
	// Filters names the paths whose answers say that ACLs have hidden something.
	Filters []string
	// Answers replaces the answer at a path.
	Answers map[string]any
	// Lacks names which of mesh and peering the server's token may not read.
	Lacks []string
	// Unreachable names the datacenters that do not answer, and Anonymous those that show a token nothing.
	Unreachable []string
	Anonymous   []string
	// NoXDS makes its gRPC port serve nothing.
	NoXDS bool
}

// stubConsul adds a catalog that never changes to the tokens and certificates of consultest.
type stubConsul struct {
	*consultest.Consul
	given  *given
	server *httptest.Server
}

func startConsul(t testing.TB, g *given) *stubConsul {
	c := &stubConsul{given: g}
	c.Consul = consultest.New(func() []string { return slices.Collect(maps.Keys(g.instancesIn("dc1"))) })
	everything := []string{"*"}
	c.SetToken(rootToken, consultest.Token{Accessor: rootToken, Policy: "all", Reads: everything, Writes: everything})
	for secret, token := range g.Tokens {
		token.Accessor, token.Policy = secret, secret
		c.SetToken(secret, token)
	}
	c.server = httptest.NewServer(c.withQuirks(c.borderRoutes(c.routes(g.entriesByKind(t)))))
	t.Cleanup(c.server.Close)
	return c
}

// config has a new transport each time, because a mirror changes the settings of its own.
func (c *stubConsul) config() *api.Config {
	return &api.Config{
		Address:    c.server.Listener.Addr().String(),
		Scheme:     "http",
		Token:      rootToken,
		HttpClient: &http.Client{Transport: &http.Transport{}},
	}
}

func reply(w http.ResponseWriter, value any) {
	_ = json.NewEncoder(w).Encode(value) // the caller may have gone
}

func (c *stubConsul) routes(entries map[string][]api.ConfigEntry) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", c.Consul)
	constant := func(path string, value any) {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) { reply(w, value) })
	}
	constant("/v1/status/leader", "10.0.0.1:8300")
	constant("/v1/agent/self", struct{}{})
	constant("/v1/catalog/nodes", []api.Node{})
	constant("/v1/health/state/any", api.HealthChecks{})
	constant("/v1/connect/intentions/match", struct{}{})
	constant("/v1/connect/intentions/check", map[string]bool{"Allowed": !c.given.DefaultDeny})
	constant("/v1/connect/ca/roots", api.CARootList{
		TrustDomain:  trustDomain,
		ActiveRootID: "root",
		Roots:        []*api.CARoot{{ID: "root", RootCertPEM: c.Root()}},
	})
	constant("/v1/health/service/consul", []api.ServiceEntry{{
		Node:    &api.Node{Node: "server", Datacenter: "dc1"},
		Service: &api.AgentService{Service: "consul", Meta: map[string]string{"version": "1.14.5"}},
	}})
	mux.HandleFunc("/v1/config/{kind}", func(w http.ResponseWriter, r *http.Request) {
		reply(w, entries[r.PathValue("kind")])
	})
	mux.HandleFunc("/v1/health/{view}/{name}", func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("name")
		if r.PathValue("view") == "connect" {
			name += "-proxy"
		}
		reply(w, c.given.instancesIn(cmp.Or(r.FormValue("dc"), "dc1"))[name])
	})
	return mux
}

func (c *stubConsul) withQuirks(next http.Handler) http.Handler {
	quirks := c.given.Consul
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Consul-Index", "1")
		w.Header().Set("X-Consul-LastContact", "0")
		if slices.Contains(quirks.Filters, r.URL.Path) {
			w.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
		}
		switch status := quirks.Fails[r.URL.Path]; {
		case consultest.RefusesNamespaces(w, r):
		case status == http.StatusForbidden:
			http.Error(w, "Permission denied", status)
		case status != 0:
			http.Error(w, http.StatusText(status), status)
		case r.URL.Query().Has("index"):
			<-r.Context().Done()
		case quirks.Answers[r.URL.Path] != nil:
			reply(w, quirks.Answers[r.URL.Path])
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// silentXDS is Consul's own xDS server, which here takes every request and answers none.
type silentXDS struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
}

type deltaStream = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer

func (silentXDS) DeltaAggregatedResources(stream deltaStream) error {
	for {
		if _, err := stream.Recv(); err != nil {
			return nil
		}
	}
}

// startFallback returns nil if the test has none.
func startFallback(t testing.TB, g *given) *ads.Fallback {
	if g.Fallback == nil {
		return nil
	}
	server := grpc.NewServer()
	if !g.Consul.NoXDS {
		discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, silentXDS{})
	}
	canary := &ads.Canary{Patterns: g.Fallback, Match: resolve.MatchGlob}
	return &ads.Fallback{
		Target:      serveGRPC(t, server),
		Credentials: insecure.NewCredentials(),
		Only:        func() *ads.Canary { return canary },
	}
}

// serveGRPC serves on loopback until the test ends, and returns the address.
func serveGRPC(t testing.TB, server *grpc.Server) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}
