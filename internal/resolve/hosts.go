package resolve

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// hostClaims gives each host of an ingress listener one owner, since Envoy rejects a route table that repeats one.
type hostClaims []hostClaim

type hostClaim struct {
	host string
	// port is ":8080" for a host that was written with one.
	port    string
	service mesh.ServiceID
	routes  []mesh.Route
	// headers are the service's changes, which come after those of a route.
	headers mesh.HeaderChanges
}

func (c hostClaim) routesWithHeaders() []mesh.Route {
	routes := slices.Clone(c.routes)
	for i := range routes {
		routes[i].Headers = mergeHeaders(routes[i].Headers, c.headers)
	}
	return routes
}

// hostClaimer collects the claims of one listener.
type hostClaimer struct {
	claims hostClaims
	owners map[hostAndPort]mesh.ServiceID
}

type hostAndPort struct{ host, port string }

// add claims a service's hosts. The first service to claim a host keeps it.
func (c *hostClaimer) add(
	service api.IngressService, routes []mesh.Route, headers mesh.HeaderChanges,
	listener mesh.Subject, problems *mesh.Problems,
) {
	hosts := service.Hosts
	if len(hosts) == 0 {
		hosts = []string{service.Name + ".ingress.*"}
	}
	for _, text := range hosts {
		claim := hostClaim{
			host:    CleanName(text),
			port:    portSuffix.FindString(strings.TrimSpace(text)),
			service: mesh.Local(service.Name),
			routes:  routes,
			headers: headers,
		}
		subject := mesh.AboutHost.Named(text)
		subject = subject.Worded("%s on %s", subject, listener)
		key := hostAndPort{host: claim.host, port: claim.port}
		owner, taken := c.owners[key]
		switch {
		case !isHostPattern(claim.host):
			problems.Report(mesh.InvalidHost, subject,
				"it is not a host name, so it is skipped",
				"give the service Hosts such as api.example.com or *.example.com")
		case !taken:
			c.claims = append(c.claims, claim)
			c.owners[key] = claim.service
		case owner != claim.service:
			problems.Report(mesh.HostTaken, subject,
				fmt.Sprintf("service %q has it already, so it does not lead to %q", owner.Name, service.Name),
				"give each service hosts of its own")
		}
	}
}

func isHostPattern(host string) bool {
	if _, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil || host == wildcard {
		return true
	}
	if rest, ok := strings.CutPrefix(host, "*."); ok {
		return hostname.MatchString(rest)
	}
	return hostname.MatchString(strings.TrimSuffix(host, ".*"))
}

func (c hostClaims) hostsOf(service mesh.ServiceID) (hosts []string) {
	for _, claim := range c {
		if claim.service == service {
			hosts = append(hosts, claim.host)
		}
	}
	return hosts
}

// where keeps the claims of some services.
func (c hostClaims) where(keep func(mesh.ServiceID) bool) hostClaims {
	return slices.DeleteFunc(slices.Clone(c), func(claim hostClaim) bool { return !keep(claim.service) })
}

// routeTable matches hosts on any port, since a load balancer in front has its own.
func (c hostClaims) routeTable(name string) mesh.RouteTable {
	var hosts []string
	byHost := map[string]hostClaims{}
	for _, claim := range c {
		if byHost[claim.host] == nil {
			hosts = append(hosts, claim.host)
		}
		byHost[claim.host] = append(byHost[claim.host], claim)
	}
	table := mesh.RouteTable{Name: name, IgnorePort: true}
	indexOf := map[mesh.ServiceID]int{}
	for _, host := range hosts {
		claims := byHost[host]
		first := claims[0]
		if slices.ContainsFunc(claims, func(claim hostClaim) bool { return claim.service != first.service }) {
			shared := mesh.VirtualHost{Name: host, Domains: []string{host}, Routes: claims.routesByPort()}
			table.Hosts = append(table.Hosts, shared)
			continue
		}
		i, listed := indexOf[first.service]
		if !listed {
			i = len(table.Hosts)
			indexOf[first.service] = i
			own := mesh.VirtualHost{Name: first.service.Name, Routes: first.routes, Headers: first.headers}
			table.Hosts = append(table.Hosts, own)
		}
		table.Hosts[i].Domains = append(table.Hosts[i].Domains, host)
	}
	return table
}

// routesByPort lets the port decide where one host was given to several services with different ports. Any other port
// goes to the claim that names none, or else to the first.
func (c hostClaims) routesByPort() (routes []mesh.Route) {
	anyPort := c[0]
	if i := slices.IndexFunc(c, func(claim hostClaim) bool { return claim.port == "" }); i >= 0 {
		anyPort = c[i]
	}
	for _, claim := range c {
		if claim.service == anyPort.service {
			continue
		}
		hasPort := mesh.ValueMatch{Name: ":authority", Suffix: claim.port}
		for _, route := range claim.routesWithHeaders() {
			route.Match.Headers = append(slices.Clip(route.Match.Headers), hasPort)
			routes = append(routes, route)
		}
	}
	return append(routes, anyPort.routesWithHeaders()...)
}

// anyHost returns a route table that does not look at the Host header.
func anyHost(name string, routes []mesh.Route) mesh.RouteTable {
	return mesh.RouteTable{
		Name:  name,
		Hosts: []mesh.VirtualHost{{Name: name, Domains: []string{wildcard}, Routes: routes}},
	}
}
