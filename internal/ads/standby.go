package ads

import (
	"slices"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// gRPC for Go starts to use new routes a moment before its balancer has their clusters, and fails the calls in between.
// So a table with new clusters goes in two steps: first the old routes with those clusters on standby, and the new
// routes once the client has been sent all that they lead to.

// addGRPCRoutes sends what is due of a gRPC client's route tables.
func (p *planner) addGRPCRoutes(subs *subscriptions, src *source, due changes, mayRemove bool, now time.Time) {
	routes := &subs[resource.Route]
	var ready, early []*resource.Resource
	for _, table := range due.updated {
		held := routes.held[table.Name]
		if held == nil || held.Body == nil {
			ready = append(ready, table)
			continue
		}
		wanted := translate.RoutedClusters(routesOf(table))
		if standby := withStandby(held, wanted); standby != nil {
			ready = append(ready, standby)
			early = append(early, table)
		} else if slices.ContainsFunc(wanted, subs.lacksCluster) {
			early = append(early, table)
		} else {
			ready = append(ready, table)
		}
	}
	if !p.holdBack(&p.routesHeldSince, now, len(early) > 0) {
		ready = due.updated
		early = nil
	}
	due.updated = ready
	p.responses.add(resource.Route, subs, src, due, mayRemove)
	for _, table := range early {
		routes.dirty.add(table.Name)
	}
}

// isRetired reports a gRPC client's cluster or endpoints to which the snapshot has no route.
func (s *source) isRetired(t resource.Type, name string) bool {
	return s.node.Profile == mesh.Proxyless && !s.inWildcard(t, name)
}

// keepRetired is lookUp for such a resource. The client's routes may still lead there, so it stays as it was sent.
func (s *source) keepRetired(standIn, held *resource.Resource) (r *resource.Resource, known bool) {
	if held != nil && held.Body != nil {
		return held, true
	}
	// A client that reconnects may ask for its clusters before the listeners that lead to them.
	return standIn, len(s.node.Listeners) > 0 && !s.isLoading()
}

func routesOf(table *resource.Resource) *routev3.RouteConfiguration {
	return table.Message().(*routev3.RouteConfiguration)
}

// withStandby returns a table that also names some clusters, or nil if it names them all already.
func withStandby(table *resource.Resource, clusters []string) *resource.Resource {
	named := translate.RoutedClusters(routesOf(table))
	missing := slices.DeleteFunc(slices.Clone(clusters), func(name string) bool { return slices.Contains(named, name) })
	if len(missing) == 0 {
		return nil
	}
	standby, _ := resource.New(translate.WithStandby(routesOf(table), missing)) // both tables were valid
	return standby
}

// lacksCluster reports whether the client has yet to be sent a cluster, its members or their endpoints.
func (s *subscriptions) lacksCluster(name string) bool {
	cluster := s[resource.Cluster].held[name]
	return cluster == nil ||
		slices.ContainsFunc(cluster.Members, s.lacksCluster) ||
		slices.ContainsFunc(cluster.Needs, func(name string) bool { return s[resource.Endpoint].held[name] == nil })
}
