package ads

import (
	"slices"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xds/xds/internal/load"
)

func TestGRPCGetsNewRoutesOnlyAfterTheirClusters(t *testing.T) {
	const old, next, table = "api.service.consul", "db.service.consul", "target:api.service.consul"
	on(t, false, "a redirect", func(t *testing.T, w *world) {
		own := map[string]any{"defaults": map[string]any{"discovery_chain": true}}
		s := w.open(withMetadata("xds", own), func(c *load.Config) { c.Node.UserAgentName = "gRPC Go" })
		expectRoutes := func(r *load.Response, want ...string) {
			t.Helper()
			var got []string
			for _, route := range r.Resources[0].Message.(*routev3.RouteConfiguration).GetVirtualHosts()[0].GetRoutes() {
				got = append(got, route.GetRoute().GetCluster())
			}
			if !slices.Equal(got, want) {
				t.Fatalf("the routes lead to %q, want %q", got, want)
			}
		}
		s.fetch(load.Listener, old)
		expectRoutes(s.fetch(load.Route, table), old)
		s.fetch(load.Cluster, old)
		s.fetch(load.Endpoint, old)

		w.entries(redirect("api", "db"))
		expectRoutes(s.expect(load.Route, table), old, next)
		s.ack(load.Route)
		s.subscribe(load.Cluster, next)
		s.expect(load.Cluster, old, next)
		s.ack(load.Cluster)
		s.expectNothing()
		s.fetch(load.Endpoint, next)
		expectRoutes(s.expect(load.Route, table), next)
		s.ack(load.Route)
		// The old cluster stays as it is, for as long as the client asks for it.
		s.expectNothing()
	})
}
