package ads

import (
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/mesh"
)

func (w *world) grant(secret string, writes ...string) {
	w.consul.SetToken(secret, consultest.Token{
		Accessor: "id-of-" + secret,
		Policy:   secret,
		Reads:    everything,
		Writes:   writes,
	})
}

// asksForClusters opens a stream and leaves its first response to the test.
func (w *world) asksForClusters(changes ...func(*load.Config)) *script {
	s := w.open(changes...)
	s.subscribe(load.Cluster)
	return s
}

func TestFindingTheProxy(t *testing.T) {
	onBoth(t, "an unknown ID is held in silence until it is registered", func(_ *testing.T, w *world) {
		s := w.asksForClusters(withID("late-sidecar-proxy"))
		w.awaitStreams("waiting", 1)
		w.proxy()
		w.store.SetInstances("late-sidecar-proxy", []*api.ServiceEntry{sidecar("late", "n1", "10.0.0.1", "db")})
		s.expect(load.Cluster, mesh.AppCluster, dbCluster)
		w.awaitStreams("waiting", 0)
	})
	onBoth(t, "a held stream ends with its client", func(_ *testing.T, w *world) {
		s := w.asksForClusters(withID("never"))
		w.awaitStreams("waiting", 1)
		s.Close()
		w.awaitStreams("waiting", 0)
	})
	onBoth(t, "a catalog that is not loaded is not sent as empty", func(_ *testing.T, w *world) {
		s := w.asksForClusters(ownEnvoy("late*.service.consul"))
		w.awaitStreams("waiting", 1)
		w.scale("late", 1)
		w.store.MarkSynced()
		s.expect(load.Cluster, "late.service.consul")
	}, func(s *settings) { s.unsynced = true })
	onBoth(t, "a node without an ID is refused", func(_ *testing.T, w *world) {
		w.asksForClusters(withID("")).expectEnd(codes.InvalidArgument, "node.id")
	})
	onBoth(t, "an ID on two nodes is refused with the fix", func(_ *testing.T, w *world) {
		w.registerWeb(sidecar("web", "n1", "10.0.0.1", "api"), sidecar("web", "n2", "10.0.0.2", "db"))
		w.asksForClusters().expectEnd(codes.FailedPrecondition, "node_name")
	})
	onBoth(t, "node_name decides between two nodes, before the address", func(_ *testing.T, w *world) {
		w.registerWeb(sidecar("web", "n1", "127.0.0.1", "api"), sidecar("web", "n2", "10.0.0.2", "db"))
		w.asksForClusters(withMetadata("node_name", "N2")).expect(load.Cluster, mesh.AppCluster, dbCluster)
	})
	onBoth(t, "the client's address decides between two nodes", func(_ *testing.T, w *world) {
		w.registerWeb(sidecar("web", "n1", "10.0.0.1", "api"), sidecar("web", "n2", "127.0.0.1", "db"))
		w.asksForClusters().expect(load.Cluster, mesh.AppCluster, dbCluster)
	})
	onBoth(t, "a proxy that the token may not write makes no ID ambiguous", func(_ *testing.T, w *world) {
		w.grant("web", "web")
		w.registerWeb(sidecar("web", "n1", "10.0.0.1", "api"), impostor("n2", "127.0.0.1"))
		w.asksForClusters(withToken("web")).expect(load.Cluster, mesh.AppCluster, apiCluster)
	})
	onBoth(t, "a client taken for another node's proxy reconnects when its own appears", func(_ *testing.T, w *world) {
		s := w.warm()
		w.registerWeb(sidecar("web", "n1", "10.0.0.1", "api", "db"), sidecar("web", "n2", "127.0.0.1"))
		s.expectEnd(codes.Unavailable, "client's address")
	})
	onBoth(t, "an ID that passes to another service ends the stream", func(_ *testing.T, w *world) {
		s := w.warm()
		w.registerWeb(impostor("n1", "10.0.0.1"))
		s.expectEnd(codes.Unavailable, "replaced")
	})
	onBoth(t, "a kind of proxy that is not served is refused", func(_ *testing.T, w *world) {
		gateway := sidecar("web", "n1", "10.0.0.1")
		gateway.Service.Kind = "future-gateway"
		w.registerWeb(gateway)
		w.asksForClusters().expectEnd(codes.Unimplemented, "future-gateway")
	})
}

// impostor has the ID of web's sidecar, but stands for another service.
func impostor(node, address string) *api.ServiceEntry {
	entry := sidecar("web", node, address, "db")
	entry.Service.Proxy.DestinationServiceName = "other"
	return entry
}

func TestRights(t *testing.T) {
	quickRecheck := func(s *settings) { s.recheck = 20 * time.Millisecond }
	onBoth(t, "a token that may not write the service is refused", func(_ *testing.T, w *world) {
		w.grant("db", "db")
		w.asksForClusters(withToken("db")).expectEnd(codes.PermissionDenied, `service:write on "web"`)
	})
	onBoth(t, "a user-run Envoy cannot claim an identity", func(_ *testing.T, w *world) {
		w.grant("db", "db")
		s := w.open(withToken("db"), withMetadata("xds", map[string]any{"identity": "web"}))
		s.subscribe(load.Secret, mesh.LeafSecret)
		s.expectEnd(codes.PermissionDenied, `service:write on "web"`)
	})
	onBoth(t, "a client without an identity gets no leaf, by name or by wildcard", func(t *testing.T, w *world) {
		w.proxy()
		s := w.open(ownEnvoy())
		s.subscribe(load.Secret, mesh.LeafSecret, "*")
		for _, r := range append(s.drain(), new(s.last[load.Secret])) {
			if r.Type != load.Secret || len(r.Resources) > 0 {
				t.Errorf("got %s %q, want no secrets", r.Type, namesIn(r))
			}
		}
	})
	onBoth(t, "two tokens for one proxy get two leaves", func(t *testing.T, w *world) {
		w.grant("one", "web")
		w.grant("two", "web")
		one := w.open(withToken("one")).fetch(load.Secret, mesh.LeafSecret)
		two := w.open(withToken("two")).fetch(load.Secret, mesh.LeafSecret)
		if one.Resources[0].Version == two.Resources[0].Version {
			t.Error("they got the same leaf")
		}
	})
	onBoth(t, "a stream sees only the services that its token may read", func(t *testing.T, w *world) {
		w.consul.SetToken("narrow", consultest.Token{Accessor: "narrow", Policy: "narrow", Reads: []string{"api"}})
		s := w.open(withToken("narrow"), ownEnvoy("*.service.consul"))
		s.fetchAll(load.Cluster, "api.service.consul")
		s.subscribe(load.Endpoint, "db.service.consul")
		n := countEndpoints(s.expect(load.Endpoint, "db.service.consul").Resources[0])
		if n != 0 {
			t.Errorf("got %d endpoints of db", n)
		}
	})
	onBoth(t, "endpoints are kept while Consul cannot say whether they may be read", func(t *testing.T, w *world) {
		s := w.warm()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.consul.FailWith(http.StatusInternalServerError)
		canary := sidecar("api", "n9", "10.0.0.9")
		canary.Service.ID = "canary"
		canary.Service.Service = "canary"
		w.store.SetInstances("canary", []*api.ServiceEntry{canary})
		// These two changes come out after any that the canary causes.
		w.upstreams("api", "db", "cache")
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		w.scale("db", 2)
		s.expect(load.Endpoint, dbCluster)
		w.consul.FailWith(0)
		n := countEndpoints(s.expect(load.Endpoint, apiCluster).Resources[0])
		if n != 2 {
			t.Errorf("got %d endpoints, want the old one and the canary", n)
		}
	})
	onBoth(t, "a deleted token ends its stream", func(_ *testing.T, w *world) {
		s := w.warm()
		w.consul.DeleteToken(rootToken)
		s.expectEnd(codes.Unauthenticated, "ACL not found")
	}, quickRecheck)
	onBoth(t, "a token with other policies is asked to reconnect", func(_ *testing.T, w *world) {
		s := w.warm()
		w.consul.SetToken(rootToken, consultest.Token{
			Accessor: "root",
			Policy:   "other",
			Reads:    everything,
			Writes:   everything,
		})
		s.expectEnd(codes.Unavailable, "policies changed")
	}, quickRecheck)
}
