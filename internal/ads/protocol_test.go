package ads

import (
	"maps"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/mesh"
)

var (
	apiCluster   = clusterOf("api")
	dbCluster    = clusterOf("db")
	cacheCluster = clusterOf("cache")

	webClusters  = []string{mesh.AppCluster, apiCluster, dbCluster}
	webListeners = []string{publicListener, listenerOf("api"), listenerOf("db")}
)

// In all of these, load.Stream also fails on a missing or repeated nonce and on a name that a response has twice.
func TestBothVariants(t *testing.T) {
	onBoth(t, "only the first request needs the node", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Cluster, webClusters...)
		s.fetchAll(load.Listener, webListeners...)
	})
	onBoth(t, "a node that is repeated in every request is stepped over", func(t *testing.T, w *world) {
		p := w.proxy(func(c *load.Config) { c.LargeNode = true })
		w.scale("api", 2)
		check(t, p.Wait(w.ctx, hasEndpoints("api", 2)))
	})
	onBoth(t, "versions outlive a stream and nonces do not", func(t *testing.T, w *world) {
		first := w.open().fetchAll(load.Cluster, webClusters...)
		s := w.open()
		s.send(load.Request{Type: load.Cluster, Nonce: first.Nonce})
		second := s.expect(load.Cluster, webClusters...)
		if first.Nonce == second.Nonce {
			t.Errorf("both streams got the nonce %q", first.Nonce)
		}
		if first.Version != second.Version || !maps.Equal(versionsIn(first), versionsIn(second)) {
			t.Errorf("the versions went from %s %v to %s %v",
				first.Version, versionsIn(first), second.Version, versionsIn(second))
		}
	})
	onBoth(t, "a rejected response is not sent again, but the next change is", func(t *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Endpoint, apiCluster)
		s.expect(load.Endpoint, apiCluster)
		s.nack(load.Endpoint)
		s.expectNothing()
		n := w.metric("xds_rejections_total", "endpoint")
		if n != 1 {
			t.Errorf("%v rejections were counted, want 1", n)
		}
		w.scale("api", 2)
		s.expect(load.Endpoint, apiCluster)
	})
	onBoth(t, "an ACK gets no answer", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Cluster, webClusters...)
		s.fetch(load.Endpoint, dbCluster)
		s.fetch(load.Endpoint, apiCluster)
		s.ack(load.Cluster)
		s.expectNothing()
	})
	onBoth(t, "only what changed is sent", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Cluster, webClusters...)
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.scale("api", 1)
		w.scale("other", 3)
		w.scale("db", 2)
		s.expect(load.Endpoint, dbCluster)
		s.expectNothing()
	})
	onBoth(t, "a name that is asked for twice, and by the wildcard, is sent once", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster, apiCluster, "*", apiCluster)
		s.expect(load.Cluster, webClusters...)
	})
	onBoth(t, "a star is the wildcard, and covers what appears later", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster, "*")
		s.expect(load.Cluster, webClusters...)
		w.upstreams("api", "db", "cache")
		s.expectChange(load.Cluster, webClusters, cacheCluster)
	})
	onBoth(t, "an empty list is no wildcard once something was named", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Cluster, apiCluster)
		s.unsubscribe(load.Cluster, apiCluster)
		s.subscribe(load.Cluster)
		s.expectNothing()
	})
	onBoth(t, "a name that was dropped gets no more updates", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		s.unsubscribe(load.Endpoint, apiCluster)
		s.expectNothing()
		w.scale("api", 2)
		w.scale("db", 2)
		s.expect(load.Endpoint, dbCluster)
		s.expectNothing()
	})
	onBoth(t, "a missing resource is sent when it appears", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Endpoint, cacheCluster)
		if w.delta {
			s.expect(load.Endpoint, "-"+cacheCluster)
		}
		s.expectNothing()
		w.upstreams("cache")
		s.expect(load.Endpoint, cacheCluster)
	})
	onBoth(t, "the first wildcard request is answered even when there is nothing", func(_ *testing.T, w *world) {
		s := w.open(ownEnvoy("nothing-*.service.consul"))
		s.fetchAll(load.Cluster)
		s.fetchAll(load.Listener)
	})
	onBoth(t, "a type that is not served is ignored", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe("type.googleapis.com/envoy.service.runtime.v3.Runtime", "layer")
		s.fetchAll(load.Cluster, webClusters...)
	})
	onBoth(t, "a request without a type ends the stream", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe("")
		s.expectEnd(codes.InvalidArgument, "type_url")
	})
}

func TestStateOfTheWorld(t *testing.T) {
	on(t, false, "clusters and listeners are complete, and omission deletes", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Cluster, webClusters...)
		s.fetchAll(load.Listener, webListeners...)
		w.upstreams("api")
		s.expect(load.Listener, publicListener, listenerOf("api"))
		s.ack(load.Listener)
		s.expect(load.Cluster, mesh.AppCluster, apiCluster)
	})
	on(t, false, "other types cannot delete", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Listener, webListeners...)
		s.fetch(load.Endpoint, dbCluster)
		w.upstreams("api")
		s.expect(load.Listener, publicListener, listenerOf("api"))
		s.ack(load.Listener)
		s.expectNothing()
	})
	on(t, false, "an old version is no rejection", func(t *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster)
		s.send(load.Request{Type: load.Cluster, Nonce: s.next().Nonce, Version: "older"})
		s.expectNothing()
		n := w.metric("xds_rejections_total", "cluster")
		if n != 0 {
			t.Errorf("%v rejections were counted", n)
		}
	})
	on(t, false, "a name that is listed anew is sent again", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, apiCluster)
		s.unsubscribe(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, apiCluster)
	})
	on(t, false, "a name that left with a stale nonce is sent again when listed anew", func(_ *testing.T, w *world) {
		s := w.open()
		stale := s.fetch(load.Secret, mesh.LeafSecret).Nonce
		s.fetch(load.Secret, mesh.RootsSecret)
		s.send(load.Request{Type: load.Secret, Nonce: stale, Names: []string{mesh.RootsSecret}})
		s.ack(load.Secret)
		s.expect(load.Secret, mesh.LeafSecret)
	})
	on(t, false, "a request with a stale nonce is not answered", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Secret, mesh.LeafSecret)
		s.send(load.Request{Type: load.Secret, Nonce: "stale", Names: []string{mesh.LeafSecret, mesh.RootsSecret}})
		s.expectNothing()
		s.fetch(load.Secret, mesh.RootsSecret)
	})
	on(t, false, "a missing resource is met with silence", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Endpoint, "missing")
		s.expectNothing()
	})
	on(t, false, "naming a cluster ends the wildcard", func(_ *testing.T, w *world) {
		s := w.open(ownEnvoy("api.service.consul"))
		s.fetchAll(load.Cluster, "api.service.consul")
		s.fetch(load.Cluster, "db.service.consul")
	})
	on(t, false, "Envoy keeps its wildcard when it names a cluster on demand", func(_ *testing.T, w *world) {
		s := w.open(ownEnvoy("api.service.consul"), func(c *load.Config) { c.Node.UserAgentName = "envoy" })
		s.fetchAll(load.Cluster, "api.service.consul")
		s.subscribe(load.Cluster, "db.service.consul")
		s.expect(load.Cluster, "api.service.consul", "db.service.consul")
	})
}

func TestDelta(t *testing.T) {
	on(t, true, "subscriptions change even when the nonce is stale or empty", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, mesh.AppCluster)
		s.send(load.Request{Type: load.Endpoint, Nonce: "stale", Names: []string{apiCluster}})
		s.expect(load.Endpoint, apiCluster)
		s.send(load.Request{Type: load.Endpoint, Names: []string{dbCluster}})
		s.expect(load.Endpoint, dbCluster)
	})
	on(t, true, "a name that is subscribed again is sent again", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, apiCluster)
	})
	on(t, true, "unsubscribing from an unknown name is ignored", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Cluster, webClusters...)
		s.unsubscribe(load.Cluster, "unknown", apiCluster)
		s.expectNothing()
	})
	on(t, true, "unsubscribing under the wildcard gets the resource or its removal", func(_ *testing.T, w *world) {
		s := w.open(ownEnvoy("api.service.consul"))
		s.fetchAll(load.Cluster, "api.service.consul")
		s.fetch(load.Cluster, "api.service.consul")
		s.fetch(load.Cluster, "db.service.consul")
		s.unsubscribe(load.Cluster, "api.service.consul")
		s.expect(load.Cluster, "api.service.consul")
		s.unsubscribe(load.Cluster, "db.service.consul")
		s.expect(load.Cluster, "-db.service.consul")
	})
	on(t, true, "unsubscribing from the wildcard keeps the names", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster, "*", dbCluster)
		s.expect(load.Cluster, webClusters...)
		s.unsubscribe(load.Cluster, "*")
		s.expectNothing()
		w.entries(connectTimeout("api", patience), connectTimeout("db", patience))
		s.expect(load.Cluster, dbCluster)
	})
	on(t, true, "a name that does not exist is removed", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster, "missing", apiCluster)
		s.expect(load.Cluster, apiCluster)
		s.expect(load.Cluster, "-missing")
	})
	on(t, true, "a deleted resource is removed", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetchAll(load.Listener, webListeners...)
		w.upstreams("api")
		s.expect(load.Listener, "-"+listenerOf("db"))
	})
	on(t, true, "a reconnect gets changes and removals against its initial versions", func(_ *testing.T, w *world) {
		held := versionsIn(w.open().fetchAll(load.Listener, webListeners...))
		held[listenerOf("api")], held["gone"] = "older", "older"
		delete(held, listenerOf("db"))
		s := w.open()
		s.send(load.Request{Type: load.Listener, Held: held})
		s.expect(load.Listener, listenerOf("api"), listenerOf("db"), "-gone")
	})
	on(t, true, "a proxy that moves to a replica is sent only its new leaf", func(t *testing.T, w *world) {
		replica := newWorld(t, true)
		replica.store.SetRoots(w.store.View().Reader().Roots())
		p := w.proxy()
		var leaf string
		p.Inspect(func(s load.State) { leaf = s.Resources[load.Secret][mesh.LeafSecret].Version })
		check(t, p.Reconnect(w.ctx, replica.address))
		check(t, p.Wait(w.ctx, func(s load.State) bool {
			return s.Resources[load.Secret][mesh.LeafSecret].Version != leaf
		}))
		replica.scale("api", 2)
		check(t, p.Wait(w.ctx, hasEndpoints("api", 2)))
		p.Inspect(func(s load.State) {
			if s.Received != 2 {
				t.Errorf("it was sent %d resources, want the leaf and one change", s.Received)
			}
		})
	})
}

func TestSingleServices(t *testing.T) {
	only := func(t load.Type) func(*load.Config) { return func(c *load.Config) { c.Only = t } }
	onBoth(t, "EDS follows a service, and needs no type in requests", func(t *testing.T, w *world) {
		s := w.open(ownEnvoy(), only(load.Endpoint))
		s.send(load.Request{Names: []string{"api.service.consul"}})
		s.expect(load.Endpoint, "api.service.consul")
		w.scale("api", 3)
		n := countEndpoints(s.expect(load.Endpoint, "api.service.consul").Resources[0])
		if n != 3 {
			t.Errorf("got %d endpoints, want 3", n)
		}
	})
	onBoth(t, "SDS serves an identity's leaf and the roots", func(_ *testing.T, w *world) {
		s := w.open(withMetadata("xds", map[string]any{"identity": "web"}), only(load.Secret))
		s.fetch(load.Secret, mesh.LeafSecret, mesh.RootsSecret)
	})
	onBoth(t, "another type ends the stream", func(_ *testing.T, w *world) {
		s := w.open(ownEnvoy(), only(load.Endpoint))
		s.subscribe(load.Secret, mesh.LeafSecret)
		s.expectEnd(codes.InvalidArgument, "does not belong")
	})
}
