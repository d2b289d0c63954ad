package resolve

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file makes the ready route table of a user-run Envoy.

// readyTable returns the table for some selected names, and the upstreams that describe it. It has hosts only for an
// explicit list, so that nothing is published by accident.
func (b ownClusters) readyTable(names []clusterName) (mesh.RouteTable, []mesh.Upstream) {
	consul := b.client.consul
	table := mesh.RouteTable{Name: mesh.OwnRoutes, IgnorePort: true}
	var upstreams []mesh.Upstream
	hasShortHost := map[string]bool{}
	for _, n := range names {
		name := n.String()
		upstream := ownUpstream(consul, n, name)
		if b.own.Explicit && b.own.publishesNames {
			host := mesh.VirtualHost{Name: name, Domains: []string{name, name + "."}, Routes: b.readyRoutes(n)}
			if !hasShortHost[n.service] && n.before == "" && n.subset == "" && b.standsForService(n) {
				host.Domains = append(host.Domains, escapeLabel(n.service))
				hasShortHost[n.service] = true
			}
			table.Hosts = append(table.Hosts, host)
			upstream.Host = host.Name
			upstream.Routes = host.Routes
			upstream.SkipsEntries = !b.followsChain(n)
		}
		upstreams = append(upstreams, upstream)
	}
	table = consul.dnsDomains().addHosts(table)
	if b.own.publishesTags || b.own.pinsRoutes() {
		hosts, claimed := b.claimedHosts(names)
		table.Hosts = append(table.Hosts, hosts...)
		upstreams = append(upstreams, claimed...)
	}
	return table, upstreams
}

// readyRoutes returns the routes for calls to a name, and adds the clusters that routers and splitters lead to.
func (b ownClusters) readyRoutes(n clusterName) []mesh.Route {
	whole := b.destinationOf(n)
	return routesOver(b.compileFor(n), func(to destination) string {
		name := n.String()
		switch {
		case to.subsetID == whole.subsetID:
		case n.virtual:
			name = b.client.consul.sni(to.subsetID)
		default:
			// That name may be a cluster of its own too, with the settings of its own service.
			other := nameOf(to.subsetID, false)
			return b.add(b.cluster(other.String(), other, to))
		}
		return b.add(b.cluster(name, n, to))
	})
}

// compileFor returns the routes for a name, with the client's settings where config entries are silent.
func (b ownClusters) compileFor(n clusterName) []chainRoute {
	var compiled []chainRoute
	switch service := n.spelledServiceID(b.client.consul); {
	case !b.followsChain(n):
		compiled = []chainRoute{{shares: allTo(b.destinationOf(n))}}
	case n.subset != "":
		to := api.ServiceRouteDestination{ServiceSubset: n.subset}
		compiled = []chainRoute{b.discoveryChain().route(service, to, mesh.Subject{})}
	default:
		compiled = b.discoveryChain().compile(service)
	}
	own := b.own.settingsOf(n.service)
	for i := range compiled {
		route := &compiled[i].route
		if route.Timeout == nil {
			*route = withTimeout(*route, own.requestTimeout)
		}
		if route.HashPolicies == nil {
			route.HashPolicies = own.hashPolicies()
		}
		if retries := b.retries(n); retries > 0 {
			route.Retry = alsoElsewhere(route.Retry, retries)
		}
	}
	return compiled
}

// alsoElsewhere adds to a router's retries, which may be nil, those that are safe for any request: no app has seen it.
func alsoElsewhere(written *mesh.RetryPolicy, count uint32) *mesh.RetryPolicy {
	retry := mesh.RetryPolicy{Count: count}
	if written != nil {
		retry = *written
	}
	retry.Elsewhere = true
	for _, condition := range []string{"connect-failure", "refused-stream"} {
		if !slices.Contains(retry.On, condition) {
			retry.On = append(slices.Clip(retry.On), condition)
		}
	}
	return &retry
}

// standsForService reports whether a cluster may take the calls that name only its service.
func (b ownClusters) standsForService(n clusterName) bool {
	service := n.serviceID(b.client.consul)
	return service.IsLocal() && (n.virtual || !meansMesh(b.client.consul, service, b.own.Services))
}

// meansMesh reports whether a service's bare name belongs to its mesh cluster. That must not depend on the cluster
// being served just now, or a denial or the loss of the last sidecar would send calls around the mesh.
func meansMesh(c *consul, service mesh.ServiceID, patterns []string) bool {
	domains := c.dnsDomains()
	return slices.ContainsFunc(patterns, func(text string) bool {
		// A pattern counts as written, even if a missing identity or an unknown domain keeps it from being served.
		pattern, ok := parseClusterName(text, domains)
		if !ok {
			pattern, _ = parseClusterName(text, dnsDomains{ForeignDomain(text)})
		}
		if pattern.glob {
			return pattern.virtual && MatchGlob(pattern.service, service.Name) && wasEverInMesh(c, service)
		}
		return pattern.virtual && pattern.service == service.Name
	})
}

func wasEverInMesh(c *consul, service mesh.ServiceID) bool {
	summary := c.state.Service(service.Name)
	return c.inMesh(summary) ||
		summary.VirtualIP.IsValid() ||
		c.hasChain(service) ||
		c.state.Entry(api.ServiceIntentions, service.Name) != nil
}
