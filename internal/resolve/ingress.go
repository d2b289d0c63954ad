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
)

func (b *builder) ingress(p *registered) {
	gateway := entry[api.IngressGatewayConfigEntry](b.r, api.IngressGateway, p.Service.Service)
	subject := named("ingress gateway", p.Service.Service)
	if gateway == nil || len(gateway.Listeners) == 0 {
		b.report(mesh.NoListener, subject, "no ingress-gateway config entry gives it a listener", "write an entry with that name and at least one listener")
		return
	}
	var ips []netip.Addr
	for _, address := range b.gatewayAddresses(p) {
		// The ports come from the entry. Nomad repeats one address for each backend.
		if !slices.Contains(ips, address.Addr()) {
			ips = append(ips, address.Addr())
		}
	}
	for _, listener := range gateway.Listeners {
		b.ingressListener(p, gateway, listener, ips)
	}
}

// gatewayAddresses returns where a gateway binds, wildcards first, so that they win over what they cover.
func (b *builder) gatewayAddresses(p *registered) (addresses []netip.AddrPort) {
	config := p.config.gateway
	if !config.noDefault {
		addresses = append(addresses, netip.AddrPortFrom(p.serviceIP(), uint16(p.Service.Port)))
	}
	if config.bindTagged {
		for _, tag := range slices.Sorted(maps.Keys(p.Service.TaggedAddresses)) {
			tagged := p.Service.TaggedAddresses[tag]
			if ip, ok := parseIP(tagged.Address); ok && !mesh.VirtualRange().Contains(ip) {
				addresses = append(addresses, netip.AddrPortFrom(ip, uint16(tagged.Port)))
			}
		}
	}
	for _, bind := range config.binds {
		addresses = append(addresses, netip.AddrPortFrom(cmp.Or(bind.address.Addr(), netip.IPv4Unspecified()), bind.address.Port()))
	}
	if len(addresses) == 0 {
		b.report(mesh.NoListener, named("gateway", p.Service.Service), "envoy_gateway_no_default_bind leaves it no address",
			"set envoy_gateway_bind_addresses")
	}
	slices.SortStableFunc(addresses, func(a, b netip.AddrPort) int { return a.Addr().Compare(b.Addr()) })
	return addresses
}

func (b *builder) ingressListener(p *registered, gateway *api.IngressGatewayConfigEntry, l api.IngressListener, ips []netip.Addr) {
	subject := fmt.Sprintf("listener %d of %s", l.Port, named(api.IngressGateway, gateway.Name))
	protocol, known := mesh.ParseProtocol(cmp.Or(l.Protocol, "tcp"))
	if !known || !isPort(l.Port) || len(l.Services) == 0 {
		b.report(mesh.NoListener, subject, "it lacks a valid port, a known protocol or a service", "correct the listener")
		return
	}
	tls := b.listenerTLS(subject, gateway, l)
	handler := p.handler(fmt.Sprintf("ingress_upstream_%d", l.Port), protocol)
	services := b.ingressServices(subject, l, protocol)
	hosts := hostTable{problems: b.problems, subject: subject}
	var ways []mesh.Upstream
	for _, s := range services {
		config := b.ingressConfig(p, gateway, s)
		config.lazy = s.implied && len(services) > eagerServices
		if config.protocol = b.protocolOf(s.Name); !protocol.IsHTTP() {
			config.protocol = mesh.TCP
		}
		routes := b.routes(ref{service: s.Name}, config, b.consulName)
		b.reviewIngressService(subject, s.Name, protocol)
		if !protocol.IsHTTP() {
			handler.Cluster, handler.IdleTimeout = routes[0].Splits[0].Cluster, p.config.idleTimeout
			ways = append(ways, mesh.Upstream{Service: s.Name, Protocol: protocol, Routes: routes})
			break
		}
		headers := b.headerChanges(subject, s.RequestHeaders, s.ResponseHeaders)
		for i := range routes {
			routes[i].Headers = mergeHeaders(routes[i].Headers, headers)
		}
		hosts.add(s.IngressService, routes)
	}
	for _, claim := range hosts.claims {
		ways = append(ways, mesh.Upstream{Service: claim.service, Host: claim.host + claim.port, Protocol: protocol, Routes: claim.routes})
	}
	if protocol.IsHTTP() {
		handler.Routes, handler.Paths, handler.OnDemand = fmt.Sprint(l.Port), b.pathRules(), true
		handler.Edge, handler.TrustedHops = true, p.config.gateway.trustedHops
	}
	if handler.Routes == "" && handler.Cluster == "" {
		return
	}
	doors, ok := b.ingressDoors(p, tls, handler, hosts, services)
	if !ok {
		return
	}
	for i, ip := range ips {
		address := ipAddress(ip, uint16(l.Port))
		covered := slices.ContainsFunc(ips[:i], func(other netip.Addr) bool { return overlap(ipAddress(other, uint16(l.Port)), address) })
		if !covered && b.bind(subject, address) {
			b.proxy.Listeners = append(b.proxy.Listeners, mesh.Listener{
				Name: "ingress:" + address.String(), Address: address, Handler: handler, Doors: doors,
				ProxyProtocol: p.config.gateway.proxyProtocol, Keepalive: p.config.keepalive,
			})
			for _, way := range ways {
				way.Listener, way.Dial = "ingress:"+address.String(), address.String()
				b.addUpstream(way)
			}
		}
	}
}

type ingressService struct {
	api.IngressService
	// implied marks a service that * selected.
	implied bool
}

// ingressServices expands *. Services that are named come first, so that their hosts win.
func (b *builder) ingressServices(subject string, l api.IngressListener, protocol mesh.Protocol) (services []ingressService) {
	var everything *api.IngressService
	for _, s := range l.Services {
		switch {
		case !isDefault(s.Namespace, s.Partition):
			b.unsupported(named("service", s.Name)+" on "+subject, "namespaces and partitions")
		case s.Name == wildcard:
			everything = &s
		default:
			services = append(services, ingressService{IngressService: s})
		}
	}
	if everything == nil || !protocol.IsHTTP() {
		return services
	}
	for _, found := range b.meshServices() {
		listed := slices.ContainsFunc(l.Services, func(s api.IngressService) bool { return strings.EqualFold(s.Name, found.Name) })
		// As in Consul, * publishes only what runs in the mesh: a config entry alone does not make a service public.
		if !listed && b.inMesh(found) && b.protocolOf(found.Name) == protocol && b.visible(found.Name, true) {
			implied := ingressService{IngressService: *everything, implied: true}
			implied.Name, implied.Hosts = found.Name, nil
			services = append(services, implied)
		}
	}
	return services
}

func (b *builder) ingressConfig(p *registered, gateway *api.IngressGatewayConfigEntry, s ingressService) upstreamConfig {
	defaults := orZero(gateway.Defaults)
	checks := newSettings(b.problems)
	for _, check := range []*api.PassiveHealthCheck{s.PassiveHealthCheck, defaults.PassiveHealthCheck} {
		checks.under("PassiveHealthCheck in "+named(api.IngressGateway, gateway.Name), asMap(check))
	}
	config := upstreamConfig{
		defaultTimeout: p.config.gateway.connectTimeout, gatewayMode: p.gatewayMode, keepalive: p.config.keepalive,
		limits: mesh.Limits{
			Connections:     cmp.Or(orZero(s.MaxConnections), orZero(defaults.MaxConnections)),
			PendingRequests: cmp.Or(orZero(s.MaxPendingRequests), orZero(defaults.MaxPendingRequests)),
			Requests:        cmp.Or(orZero(s.MaxConcurrentRequests), orZero(defaults.MaxConcurrentRequests)),
		},
	}
	if len(checks.values) > 0 {
		config.outliers = readOutliers(checks)
	}
	return config
}

func (b *builder) reviewIngressService(listener, service string, protocol mesh.Protocol) {
	subject := named("service", service) + " on " + listener
	if !b.inMesh(b.r.Service(service)) && !b.hasChain(service) {
		b.report(mesh.Unreachable, subject, "it has no sidecar, native instance or terminating gateway, so calls to it fail", "register the service with a sidecar")
	}
	if own := b.protocolOf(service); own != protocol {
		b.report(mesh.Unreachable, subject, fmt.Sprintf("its protocol is %s but the listener's is %s", own, protocol),
			"make the listener and the service's service-defaults agree")
	}
}
