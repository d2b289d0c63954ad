package resolve

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// claimedHosts returns the hosts that the services behind some selected names claim, and an upstream for each claim.
func (b ownClusters) claimedHosts(names []clusterName) (hosts []mesh.VirtualHost, upstreams []mesh.Upstream) {
	if !b.own.Explicit {
		b.out.Problems.Report(mesh.InvalidMetadata, mesh.AboutKey.Described("publish or routes in node.metadata.xds"),
			"only the services in a list may claim routes, and there is none",
			"set services, such as to *.service.consul")
		return nil, nil
	}
	clusterOf := b.claimants(names)
	claims := b.heldClaims(sortedKeys(clusterOf))
	routesOf := make([][]mesh.Route, len(claims))
	for i, claim := range claims {
		routes := []mesh.Route{{Status: http.StatusServiceUnavailable}}
		if n, isSelected := clusterOf[claim.service]; isSelected {
			routes = b.readyRoutes(n)
		} else {
			b.out.Problems.Report(mesh.AbsentHolder, claim.subject(),
				"no service of that name is selected and registered, so the route answers 503",
				"register the service, or check its name, services and the token")
		}
		routesOf[i] = claim.narrow(routes)
	}
	for i, claim := range claims {
		if i == 0 || claims[i-1].host != claim.host {
			host := mesh.VirtualHost{Name: claim.host, Domains: []string{claim.host}}
			// Envoy looks at one host only. Without the wider ones here, a new claim would take their other paths away.
			for j := i; j < len(claims); j++ {
				if claims[j].covers(claim.host) {
					host.Routes = append(host.Routes, routesOf[j]...)
				}
			}
			hosts = append(hosts, host)
		}
		n, isSelected := clusterOf[claim.service]
		if !isSelected {
			continue
		}
		upstream := ownUpstream(b.client.consul, n, n.String())
		upstream.Host = claim.host
		upstream.Path = cmp.Or(claim.path, "/")
		upstream.Routes = hosts[len(hosts)-1].Routes
		upstream.Shared = true
		upstream.SkipsEntries = !b.followsChain(n)
		upstreams = append(upstreams, upstream)
	}
	return append(hosts, reservedHosts(claims, b.client.consul.dnsDomains())...), upstreams
}

// reservedHosts keeps the name of a service that is away from a claim to a wider host.
func reservedHosts(claims []routeClaim, domains dnsDomains) (hosts []mesh.VirtualHost) {
	for _, domain := range domains.all() {
		host := wildcard + "." + domain
		if slices.ContainsFunc(claims, func(claim routeClaim) bool { return claim.covers(host) }) {
			hosts = append(hosts, mesh.VirtualHost{Name: host, Domains: []string{host, host + "."}})
		}
	}
	return hosts
}

// claimants returns the cluster that each service's claims lead to: that of all its instances, if it is selected.
func (b ownClusters) claimants(names []clusterName) map[string]clusterName {
	clusterOf := map[string]clusterName{}
	for _, n := range names {
		_, found := clusterOf[n.service]
		isWhole := n.tag == "" && n.subset == ""
		if b.standsForService(n) && (!found || isWhole) {
			clusterOf[n.service] = n
		}
	}
	return clusterOf
}

// narrow limits a service's routes to the claimed path and those below it. So /api does not take /apiary.
func (c routeClaim) narrow(routes []mesh.Route) (narrowed []mesh.Route) {
	for _, route := range routes {
		route.Origin = c.subject()
		for i := range route.Splits {
			route.Splits[i].Service = mesh.Local(c.service)
		}
		for _, match := range c.within(route) {
			route.Match = match
			narrowed = append(narrowed, route)
		}
	}
	return narrowed
}

// within returns matches that together take those of a route's requests that the claim covers. It uses no regular
// expression, since a hand-written bootstrap allows only short ones.
func (c routeClaim) within(route mesh.Route) (matches []mesh.Match) {
	match := route.Match
	isBelow := strings.HasPrefix(cmp.Or(match.PathExact, match.PathPrefix), c.path+"/") && !match.IgnoreCase
	switch {
	case c.path == "" || isBelow:
		return []mesh.Match{match}
	case !match.HasPath() && !match.IgnoreCase && route.PrefixRewrite == "":
		exact, below := match, match
		exact.PathExact = c.path
		below.PathPrefix = c.path + "/"
		return []mesh.Match{below, exact}
	}
	for _, test := range []mesh.ValueMatch{{Prefix: c.path + "/"}, {Exact: c.path}, {Prefix: c.path + "?"}} {
		test.Name = ":path"
		match.Headers = append(slices.Clip(route.Match.Headers), test)
		matches = append(matches, match)
	}
	return matches
}
