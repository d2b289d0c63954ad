package resolve

import (
	"cmp"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// backends makes the clusters of the services that an API gateway's routes name. All routes share a service's cluster.
type backends struct {
	p        *registered
	gateway  *api.APIGatewayConfigEntry
	clusters clusterBuilder
	// limits holds what the routes say of each service.
	limits map[mesh.ServiceID][]api.UpstreamLimits
}

func newBackends(
	p *registered, gateway *api.APIGatewayConfigEntry, listeners []*apiListener, clusters clusterBuilder,
) backends {
	b := backends{p: p, gateway: gateway, clusters: clusters, limits: map[mesh.ServiceID][]api.UpstreamLimits{}}
	add := func(name string, limits *api.UpstreamLimits) {
		if id := mesh.Local(name).Folded(); limits != nil {
			b.limits[id] = append(b.limits[id], *limits)
		}
	}
	for _, l := range listeners {
		for _, route := range l.httpRoutes {
			for _, rule := range route.Rules {
				for _, service := range rule.Services {
					add(service.Name, service.Limits)
				}
			}
		}
		for _, route := range l.tcpRoutes {
			for _, service := range route.Services {
				add(service.Name, service.Limits)
			}
		}
	}
	return b
}

// configFor returns how a listener calls a service of a route. Of the routes' limits the lowest holds, and without any
// the gateway's default.
func (b backends) configFor(service mesh.ServiceID, l *apiListener, route mesh.Subject) upstreamConfig {
	problems := &b.clusters.out.Problems
	problems.Add(notInMeshProblems(b.p.consul, service, aboutServiceOn(service, route))...)
	config := entranceUpstreamConfig(b.p)
	config.protocol = mesh.TCP
	if l.protocol.IsHTTP() {
		config.protocol = b.p.consul.protocolOf(service)
	}
	lower := func(limit *uint32, other *int) {
		if n := asCount(orZero(other)); n > 0 && (*limit == 0 || n < *limit) {
			*limit = n
		}
	}
	var lowest mesh.Limits
	var checks []*api.PassiveHealthCheck
	for _, limits := range b.limits[service.Folded()] {
		lower(&lowest.Connections, limits.MaxConnections)
		lower(&lowest.PendingRequests, limits.MaxPendingRequests)
		lower(&lowest.Requests, limits.MaxConcurrentRequests)
		checks = append(checks, limits.PassiveHealthCheck)
	}
	defaults := orZero(b.gateway.Defaults)
	config.limits = mesh.Limits{
		Connections:     cmp.Or(lowest.Connections, asCount(orZero(defaults.MaxConnections))),
		PendingRequests: cmp.Or(lowest.PendingRequests, asCount(orZero(defaults.MaxPendingRequests))),
		Requests:        cmp.Or(lowest.Requests, asCount(orZero(defaults.MaxConcurrentRequests))),
	}
	origin := aboutEntry(api.APIGateway, b.gateway.Name)
	config.outlierDetection = mergeChecks(origin, problems, append(checks, defaults.PassiveHealthCheck)...)
	return config
}
