package ads

import (
	"slices"
	"testing"
	"time"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/mesh"
)

// warm returns a stream that holds web's clusters and listeners, and has ACKed them.
func (w *world) warm() *script {
	w.t.Helper()
	s := w.open()
	s.fetchAll(load.Cluster, webClusters...)
	s.fetchAll(load.Listener, webListeners...)
	s.expectNothing()
	return s
}

func TestOrder(t *testing.T) {
	onBoth(t, "clusters go first, then endpoints, listeners and at last removals", func(_ *testing.T, w *world) {
		s := w.warm()
		w.upstreams("api", "cache")
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		s.fetch(load.Endpoint, cacheCluster)
		s.expectNothing()
		s.ack(load.Cluster)
		unchanged := []string{publicListener, listenerOf("api")}
		s.expectChange(load.Listener, unchanged, listenerOf("cache"), "-"+listenerOf("db"))
		s.expectNothing()
		s.ack(load.Listener)
		s.expectChange(load.Cluster, []string{mesh.AppCluster, apiCluster, cacheCluster}, "-"+dbCluster)
	})
	onBoth(t, "a route waits for its new cluster, and the old cluster for the route", func(_ *testing.T, w *world) {
		w.entries(speaksHTTP("api"), speaksHTTP("cache"))
		s := w.warm()
		s.fetch(load.Route, "api")
		w.entries(speaksHTTP("api"), speaksHTTP("cache"), redirect("api", "cache"))
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		s.expectNothing()
		s.ack(load.Cluster)
		s.expect(load.Route, "api")
		s.expectNothing()
		s.ack(load.Route)
		s.expectChange(load.Cluster, []string{mesh.AppCluster, dbCluster, cacheCluster}, "-"+apiCluster)
	})
	onBoth(t, "an old cluster stays until the new listener has its routes", func(_ *testing.T, w *world) {
		s := w.warm()
		w.entries(speaksHTTP("api"), speaksHTTP("cache"), redirect("api", "cache"))
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		s.ack(load.Cluster)
		s.expectChange(load.Listener, []string{publicListener, listenerOf("db")}, listenerOf("api"))
		s.ack(load.Listener)
		s.expectNothing()
		s.fetch(load.Route, "api")
		s.expectChange(load.Cluster, []string{mesh.AppCluster, dbCluster, cacheCluster}, "-"+apiCluster)
	})
	onBoth(t, "a changed cluster gets its endpoints again, before it is ACKed", func(_ *testing.T, w *world) {
		s := w.warm()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.entries(connectTimeout("api", time.Minute))
		s.expectChange(load.Cluster, []string{mesh.AppCluster, dbCluster}, apiCluster)
		s.expect(load.Endpoint, apiCluster)
		s.expectNothing()
	})
	onBoth(t, "a changed listener gets its routes again", func(_ *testing.T, w *world) {
		w.entries(speaksHTTP("api"))
		s := w.warm()
		s.fetch(load.Route, "api")
		web := sidecar("web", "n1", "10.0.0.1", "api", "db")
		web.Service.Proxy.Upstreams[0].Config = map[string]any{"balance_outbound_connections": "exact_balance"}
		w.registerWeb(web)
		s.expectChange(load.Listener, []string{publicListener, listenerOf("db")}, listenerOf("api"))
		s.expect(load.Route, "api")
	})
	onBoth(t, "listeners wait for the ACK of clusters, but not endpoints or secrets", func(_ *testing.T, w *world) {
		s := w.open()
		s.subscribe(load.Cluster)
		s.expect(load.Cluster, webClusters...)
		s.subscribe(load.Listener)
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Secret, mesh.LeafSecret, mesh.RootsSecret)
		s.expectNothing()
		s.ack(load.Cluster)
		s.expect(load.Listener, webListeners...)
	})
	onBoth(t, "listeners and removals wait for an ACK only so long", func(_ *testing.T, w *world) {
		s := w.warm()
		w.upstreams("api", "cache")
		for listening, removed := false, false; !listening || !removed; {
			r := s.next()
			listening = listening || slices.Contains(namesIn(r), listenerOf("cache"))
			omitted := !w.delta && r.Type == load.Cluster && !slices.Contains(namesIn(r), dbCluster)
			removed = removed || omitted || slices.Contains(r.Removed, dbCluster)
		}
	}, func(s *settings) { s.ackTimeout = 50 * time.Millisecond })
	onBoth(t, "a rejection of clusters does not hold listeners back", func(_ *testing.T, w *world) {
		s := w.warm()
		w.upstreams("api", "db", "cache")
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		s.nack(load.Cluster)
		s.expectChange(load.Listener, webListeners, listenerOf("cache"))
	})
	onBoth(t, "a reconnect while warming gets endpoints without asking for clusters", func(_ *testing.T, w *world) {
		before := w.open().fetch(load.Endpoint, apiCluster)
		again := load.Request{Type: load.Endpoint, Names: []string{apiCluster}, Version: before.Version}
		if w.delta {
			again.Version = ""
			again.Held = versionsIn(before)
		}
		s := w.open()
		s.send(again)
		s.expect(load.Endpoint, apiCluster)
	})
	on(t, true, "after a reconnect, old clusters stay until listeners are current", func(_ *testing.T, w *world) {
		s := w.open()
		s.send(load.Request{Type: load.Cluster, Held: map[string]string{"old": "1"}})
		s.expect(load.Cluster, webClusters...)
		s.ack(load.Cluster)
		s.fetchAll(load.Listener, webListeners...)
		s.expect(load.Cluster, "-old")
	})
	onBoth(t, "intentions do not wait for the ACK of clusters", func(_ *testing.T, w *world) {
		s := w.warm()
		s.fetch(load.Endpoint, mesh.AppCluster)
		s.fetch(load.Extension, intentions)
		s.fetch(load.Route, mesh.PublicRoutes)
		w.upstreams("api", "db", "cache")
		s.expectChange(load.Cluster, webClusters, cacheCluster)
		w.entries(allowToWeb("api"))
		s.expect(load.Endpoint, mesh.AppCluster)
		s.expect(load.Extension, intentions)
		s.expect(load.Route, mesh.PublicRoutes)
	})
	onBoth(t, "intentions share no response with what Envoy might reject", func(_ *testing.T, w *world) {
		w.entries(speaksHTTP("api"))
		s := w.open()
		s.subscribe(load.Route, "api", mesh.PublicRoutes)
		s.expect(load.Route, mesh.PublicRoutes)
		s.expect(load.Route, "api")
	})
	onBoth(t, "a simulated Envoy follows a change of every type", func(t *testing.T, w *world) {
		p := w.proxy()
		w.scale("cache", 2)
		w.entries(speaksHTTP("web"), speaksHTTP("cache"), connectTimeout("api", time.Minute))
		w.upstreams("api", "cache")
		clusters := []string{apiCluster, cacheCluster, mesh.AppCluster}
		check(t, p.Wait(w.ctx, func(s load.State) bool {
			return s.Ready &&
				hasEndpoints("cache", 2)(s) &&
				slices.Equal(heldBy(s, load.Cluster), clusters) &&
				slices.Equal(heldBy(s, load.Endpoint), clusters) &&
				slices.Equal(heldBy(s, load.Route), []string{"cache", mesh.PublicRoutes}) &&
				len(s.Resources[load.Extension]) == 0
		}))
	})
}
