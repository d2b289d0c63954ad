package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// external is one address of a service-defaults Destination: a service that is in no catalog.
type external struct {
	service, host string
	port          uint16
}

// ip is not parseIP: here localhost is a name, which only the gateway resolves.
func (e external) ip() (netip.Addr, bool) {
	ip, err := netip.ParseAddr(e.host)
	return ip.Unmap(), err == nil
}

func (b *builder) externals(defaults *api.ServiceConfigEntry) (list []external) {
	destination := orZero(defaults.Destination)
	for _, text := range destination.Addresses {
		host := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
		e := external{defaults.Name, host, uint16(destination.Port)}
		ip, literal := e.ip()
		if !isPort(destination.Port) || !literal && !hostname.MatchString(host) || mesh.VirtualRange().Contains(ip) {
			b.report(mesh.BadAddress, named(api.ServiceDefaults, defaults.Name), fmt.Sprintf("%q and port %d are no usable Destination", text, destination.Port),
				"give a hostname, or an IP address outside 240.0.0.0/4, and a port")
		} else if !slices.Contains(list, e) {
			list = append(list, e)
		}
	}
	return list
}

// externalSNI is how Consul's sidecars and gateways name one address of a Destination to each other.
func (b *builder) externalSNI(e external) string {
	return "destination." + strings.NewReplacer(".", "-", ":", "-").Replace(e.host) + "." + b.sni(ref{service: e.service})
}

// externalDestinations sends a transparent proxy's calls to Destinations through their gateways. An IP address is
// known by itself, and a hostname by the port and the Host header or TLS server name.
func (b *builder) externalDestinations(p *registered, taken []mesh.Destination) (destinations []mesh.Destination) {
	webHosts, seen := map[uint16][]mesh.VirtualHost{}, map[external]string{}
	for _, e := range b.callableExternals(p) {
		ip, literal := e.ip()
		owner, contested := seen[external{host: e.host, port: e.port}]
		if contested || slices.ContainsFunc(taken, func(d mesh.Destination) bool { return slices.Contains(d.Addresses, ip) }) {
			b.report(mesh.Conflict, named(api.ServiceDefaults, e.service), fmt.Sprintf("%s port %d already leads to %s", e.host, e.port, cmp.Or(owner, "a mesh service")),
				"give each service addresses of its own")
			continue
		}
		seen[external{host: e.host, port: e.port}] = named("service", e.service)
		config := b.forService(e.service, b.upstreamConfig(p, b.declared(p, e.service)))
		handler := b.upstreamHandler(p, ref{service: e.service}, config)
		routes := []mesh.Route{{Splits: []mesh.Split{{Cluster: b.externalCluster(e, config)}}}}
		b.addUpstream(mesh.Upstream{Service: e.service, Dial: net.JoinHostPort(e.host, fmt.Sprint(e.port)), Protocol: config.protocol, Routes: routes})
		d := mesh.Destination{Port: e.port, ServerName: e.host, Handler: &handler}
		if literal {
			d.Addresses, d.ServerName = []netip.Addr{ip}, ""
		}
		switch {
		case !config.protocol.IsHTTP():
			handler.Cluster = routes[0].Splits[0].Cluster
		case literal:
			handler.Routes = b.externalSNI(e)
			b.proxy.Routes = append(b.proxy.Routes, anyHost(handler.Routes, routes))
		default:
			webHosts[e.port] = append(webHosts[e.port], mesh.VirtualHost{Name: e.host, Domains: []string{e.host, e.host + "."}, Routes: routes})
			continue
		}
		destinations = append(destinations, d)
	}
	for _, port := range slices.Sorted(maps.Keys(webHosts)) {
		destinations = append(destinations, b.externalWebPort(p, port, webHosts[port]))
	}
	return destinations
}

func (b *builder) callableExternals(p *registered) (list []external) {
	if len(terminatingEntries(b.r)) == 0 {
		// Most meshes have no gateway, and then need not depend on every service's defaults.
		return nil
	}
	for _, e := range b.r.Entries(api.ServiceDefaults) {
		defaults, ok := e.(*api.ServiceConfigEntry)
		if !ok || defaults.Destination == nil || !p.wants(defaults.Name) || !b.mayCall(defaults.Name) {
			continue
		}
		// A link counts while its gateway is down too, so that calls then fail rather than go around it.
		if slices.ContainsFunc(terminatingEntries(b.r), func(g *api.TerminatingGatewayConfigEntry) bool {
			return linkOf(b.r, g, b.r.Service(defaults.Name)) != nil
		}) {
			list = append(list, b.externals(defaults)...)
		} else {
			b.report(mesh.Unreachable, named(api.ServiceDefaults, defaults.Name), "no terminating gateway links this Destination, so it is outside the mesh",
				"add it to a terminating-gateway entry")
		}
	}
	return list
}

func (b *builder) externalCluster(e external, config upstreamConfig) string {
	cluster := b.baseCluster(b.externalSNI(e), config)
	peer := b.peer(ref{service: e.service})
	peer.SNI = cluster.Name
	cluster.Peers = []mesh.Peer{peer}
	var assignment mesh.Assignment
	b.addTarget(&assignment, mesh.Target{Service: strings.ToLower(e.service), Mesh: true})
	return b.addCluster(cluster, assignment)
}

func (b *builder) externalWebPort(p *registered, port uint16, hosts []mesh.VirtualHost) mesh.Destination {
	handler := p.handler(fmt.Sprintf("upstream.destinations_%d", port), mesh.HTTP)
	handler.Routes = fmt.Sprintf("destinations:%d", port)
	if !b.meshEntry.TransparentProxy.MeshDestinationsOnly {
		// Other hosts on this port pass through as they would have, with no time limit.
		others := mesh.Route{Splits: []mesh.Split{{Cluster: passthroughCluster}}, Timeout: routeTimeout(-1)}
		hosts = append(hosts, anyHost(passthroughCluster, []mesh.Route{others}).Hosts...)
	}
	b.proxy.Routes = append(b.proxy.Routes, mesh.RouteTable{Name: handler.Routes, Hosts: hosts, IgnorePort: true})
	return mesh.Destination{Port: port, Handler: &handler}
}
