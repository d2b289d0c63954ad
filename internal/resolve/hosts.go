package resolve

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// hostTable gives each host of an ingress listener one owner, since Envoy rejects a table that repeats one.
type hostTable struct {
	*problems
	subject string
	claims  []hostClaim
}

type hostClaim struct {
	// port is ":8080" for a host that was written with one.
	host, port, service string
	routes              []mesh.Route
}

func (t *hostTable) add(service api.IngressService, routes []mesh.Route) {
	hosts := service.Hosts
	if len(hosts) == 0 {
		hosts = []string{service.Name + ".ingress.*"}
	}
	for _, text := range hosts {
		claim := hostClaim{host: CleanName(text), port: portSuffix.FindString(strings.TrimSpace(text)), service: service.Name, routes: routes}
		subject := named("host", text) + " on " + t.subject
		taken := slices.IndexFunc(t.claims, func(c hostClaim) bool { return c.host == claim.host && c.port == claim.port })
		switch {
		case !isHostPattern(claim.host):
			t.report(mesh.BadValue, subject, "it is not a host name, so it is skipped", "give the service Hosts such as api.example.com or *.example.com")
		case taken < 0:
			t.claims = append(t.claims, claim)
		case t.claims[taken].service != service.Name:
			t.report(mesh.Conflict, subject, fmt.Sprintf("service %q has it already, so it does not lead to %q", t.claims[taken].service, service.Name),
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

// without returns the table less the hosts of some services.
func (t hostTable) without(services []string) hostTable {
	t.claims = slices.DeleteFunc(slices.Clone(t.claims), func(c hostClaim) bool { return slices.Contains(services, c.service) })
	return t
}

// table matches hosts on any port, since a load balancer in front has its own. Only where one host was given to
// several services with different ports does the port decide.
func (t hostTable) table(name string) mesh.RouteTable {
	table := mesh.RouteTable{Name: name, IgnorePort: true}
	byHost := map[string][]hostClaim{}
	for _, claim := range t.claims {
		if byHost[claim.host] = append(byHost[claim.host], claim); len(byHost[claim.host]) == 1 {
			table.Hosts = append(table.Hosts, mesh.VirtualHost{Name: claim.host, Domains: []string{claim.host}})
		}
	}
	for i := range table.Hosts {
		host := &table.Hosts[i]
		claims := byHost[host.Name]
		fallback := claims[max(slices.IndexFunc(claims, func(c hostClaim) bool { return c.port == "" }), 0)]
		for _, claim := range claims {
			if claim.service == fallback.service {
				continue
			}
			for _, route := range claim.routes {
				route.Match.Headers = append(slices.Clip(route.Match.Headers), mesh.ValueMatch{Name: ":authority", Suffix: claim.port})
				host.Routes = append(host.Routes, route)
			}
		}
		host.Routes = append(host.Routes, fallback.routes...)
	}
	return table
}
