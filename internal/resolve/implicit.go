package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	// eagerServices is the most services whose clusters are sent without being asked for. With the stats tags of
	// Consul's bootstrap, each cluster costs Envoy over 0.1 s of CPU.
	eagerServices = 16

	defaultOutboundPort = 15001
	passthroughCluster  = "original-destination"
)

// implicitUpstream is a service that a sidecar may call without naming it.
type implicitUpstream struct {
	service state.Service
	config  upstreamConfig
	routes  []mesh.Route
}

// implicitUpstreams serves transparent mode and the egress port, which both reach all that intentions allow.
func (b *builder) implicitUpstreams(p *registered, outbound *mesh.Address) {
	if !p.transparent && p.config.egressPort == 0 {
		if p.config.narrowed {
			b.report(mesh.BadValue, named("key", "xds_upstreams"), "this proxy has no implicit upstreams to narrow",
				"set transparent mode or xds_egress_port, or remove the key")
		}
		return
	}
	b.proxy.Implicit = true
	all := b.meshServices()
	if outbound != nil && b.cluster.ChainIPs {
		all = b.withChainIPs(all)
	}
	services := slices.DeleteFunc(slices.Clone(all), func(s state.Service) bool {
		return !p.wants(s.Name) || !b.mayCall(s.Name) || !b.visible(s.Name, true)
	})
	upstreams := make([]implicitUpstream, len(services))
	for i, service := range services {
		config := b.forService(service.Name, b.upstreamConfig(p, b.declared(p, service.Name)))
		config.lazy = len(services) > eagerServices
		upstreams[i] = implicitUpstream{service, config, b.routes(ref{service: service.Name}, config, b.consulName)}
	}
	if outbound != nil {
		b.transparent(p, *outbound, upstreams, all)
	}
	if p.config.egressPort != 0 {
		b.egress(p, upstreams)
	}
}

// meshServices returns the services that take mTLS calls, or whose config entries pass them on.
func (b *builder) meshServices() []state.Service {
	found := map[string]state.Service{}
	for _, kind := range chainKinds() {
		for _, e := range b.r.Entries(kind) {
			found[strings.ToLower(e.GetName())] = b.r.Service(e.GetName())
		}
	}
	for _, service := range b.r.Services() {
		if b.inMesh(service) {
			found[strings.ToLower(service.Name)] = service
		}
	}
	b.addLinked(found)
	return byName(found)
}

func byName(services map[string]state.Service) []state.Service {
	return slices.SortedFunc(maps.Values(services), func(a, b state.Service) int { return cmp.Compare(a.Name, b.Name) })
}

// withChainIPs asks for the virtual IPs of the services that have no instance on which Consul could show one.
func (b *builder) withChainIPs(services []state.Service) []state.Service {
	found := map[string]state.Service{}
	for _, service := range services {
		found[strings.ToLower(service.Name)] = service
	}
	for _, service := range services {
		if b.inMesh(service) {
			continue
		}
		if ip := b.r.ChainIP(service.Name); ip.IsValid() && takeVirtualIP(found, ip, service.Name) {
			service.VirtualIP = ip
			found[strings.ToLower(service.Name)] = service
		}
	}
	return byName(found)
}

// wants reports whether xds_upstreams leaves a service among the implicit upstreams.
func (p *registered) wants(service string) bool {
	return !p.config.narrowed || slices.ContainsFunc(p.config.upstreams, func(pattern string) bool {
		return MatchGlob(strings.TrimSuffix(CleanName(pattern), virtualSuffix), strings.ToLower(service))
	})
}

// declared returns the upstream, if any, that configures calls to a service without opening a port for it.
func (b *builder) declared(p *registered, service string) api.Upstream {
	for _, u := range p.spec.Upstreams {
		if strings.EqualFold(u.DestinationName, service) && !hasBind(u) && !u.CentrallyConfigured && b.isImplicit(u) {
			return u
		}
	}
	return api.Upstream{DestinationName: service}
}

// outboundAddress reserves the port to which iptables redirects, or returns nil. An upstream that took it would be
// sent every connection of the app.
func (b *builder) outboundAddress(p *registered) *mesh.Address {
	const subject = "the transparent proxy's outbound listener"
	if !p.transparent {
		return nil
	}
	port := cmp.Or(p.outboundPort, defaultOutboundPort)
	if !isPort(port) {
		b.report(mesh.NoListener, subject, fmt.Sprintf("OutboundListenerPort is %d", port), "set it to the port of the redirect rules")
		return nil
	}
	address := ipAddress(loopback(), uint16(port))
	if !b.bind(subject, address) {
		return nil
	}
	return &address
}

func (b *builder) transparent(p *registered, address mesh.Address, upstreams []implicitUpstream, all []state.Service) {
	t := &mesh.Transparent{Name: "outbound_listener:" + address.String(), Address: address, Web: p.handler("upstream.transparent", mesh.HTTP)}
	t.Web.Routes, t.Web.OnDemand = "outbound_listener", true
	claims := b.addressClaims(all)
	var routes []mesh.Route
	for _, u := range upstreams {
		virtual, direct := claims.owned(b.problems, u.service)
		way := mesh.Upstream{Service: u.service.Name, Listener: t.Name, Protocol: u.config.protocol, Routes: u.routes}
		if addresses := slices.Concat(virtual, direct); len(addresses) > 0 {
			way.Dial = addresses[0].String()
		}
		b.addUpstream(way)
		if u.config.protocol.IsHTTP() {
			routes = append(routes, dialledRoutes(u.routes, virtual)...)
			t.Destinations = append(t.Destinations, mesh.Destination{Addresses: virtual})
		} else {
			t.Destinations = append(t.Destinations, b.tcpDestination(p, u, virtual, u.routes[0].Splits[0].Cluster))
		}
		if len(direct) > 0 {
			t.Destinations = append(t.Destinations, b.tcpDestination(p, u, direct, b.directCluster(u)))
		}
	}
	t.Destinations = slices.DeleteFunc(t.Destinations, func(d mesh.Destination) bool { return len(d.Addresses) == 0 })
	t.Destinations = append(t.Destinations, b.externalDestinations(p, t.Destinations)...)
	b.proxy.Routes = append(b.proxy.Routes, anyHost(t.Web.Routes, routes))
	if !b.meshEntry.TransparentProxy.MeshDestinationsOnly {
		t.Passthrough = new(p.handler("upstream."+passthroughCluster, mesh.TCP))
		t.Passthrough.Cluster, t.Passthrough.IdleTimeout = passthroughCluster, p.config.idleTimeout
		b.proxy.Clusters = append(b.proxy.Clusters, mesh.Cluster{
			Name: passthroughCluster, OriginalDestination: true, ConnectTimeout: defaultConnectTimeout,
		})
	}
	b.proxy.Transparent = t
}

func dialledRoutes(routes []mesh.Route, addresses []netip.Addr) (dialled []mesh.Route) {
	for _, address := range addresses {
		for _, route := range routes {
			route.Match.Dialled = address
			dialled = append(dialled, route)
		}
	}
	return dialled
}

func (b *builder) tcpDestination(p *registered, u implicitUpstream, addresses []netip.Addr, cluster string) mesh.Destination {
	u.config.protocol = mesh.TCP
	handler := b.upstreamHandler(p, ref{service: u.service.Name}, u.config)
	// The handler is the same for eager and lazy clusters, so that passing eagerServices cuts no connection.
	handler.Cluster, handler.OnDemand = cluster, true
	return mesh.Destination{Addresses: addresses, Handler: &handler}
}

// directCluster carries a call to the very instance that the app dialled, with mTLS but no routing.
func (b *builder) directCluster(u implicitUpstream) string {
	to := ref{service: u.service.Name}
	cluster := mesh.Cluster{
		Name: "passthrough~" + b.sni(to), OriginalDestination: true, Lazy: u.config.lazy, Peers: []mesh.Peer{b.peer(to)}, TLS: b.outgoing,
		ConnectTimeout: cmp.Or(u.config.connectTimeout, defaultConnectTimeout), Limits: u.config.limits,
	}
	b.proxy.Clusters = append(b.proxy.Clusters, cluster)
	return cluster.Name
}

// egress opens a loopback HTTP port that routes by Host. It needs no iptables, so an app's UID does not matter.
func (b *builder) egress(p *registered, upstreams []implicitUpstream) {
	address := ipAddress(loopback(), p.config.egressPort)
	if !b.bind(named("key", "xds_egress_port"), address) {
		return
	}
	table := mesh.RouteTable{Name: "egress_listener", IgnorePort: true}
	name := table.Name + ":" + address.String()
	for _, u := range upstreams {
		label := escapeLabel(strings.ToLower(u.service.Name))
		table.Hosts = append(table.Hosts, mesh.VirtualHost{
			Name: label, Domains: []string{label + virtualSuffix, label + virtualSuffix + ".", label}, Routes: u.routes,
		})
		b.addUpstream(mesh.Upstream{
			Service: u.service.Name, Listener: name, Dial: address.String(), Host: label + virtualSuffix, Protocol: mesh.HTTP, Routes: u.routes,
		})
	}
	handler := p.handler("upstream.egress", mesh.HTTP)
	handler.Routes, handler.OnDemand = table.Name, true
	b.proxy.Routes = append(b.proxy.Routes, table)
	b.proxy.Listeners = append(b.proxy.Listeners, mesh.Listener{Name: name, Address: address, Handler: handler})
}
