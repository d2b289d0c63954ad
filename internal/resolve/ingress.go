package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// ingressGateway opens the listeners of the gateway's ingress-gateway entry.
func ingressGateway(p *registered, reserved *reservations) (out additions) {
	gateway := entryOrEmpty[api.IngressGatewayConfigEntry](p.consul.state, api.IngressGateway, p.Service.Service)
	if len(gateway.Listeners) == 0 {
		out.Problems.Report(mesh.NoGatewayEntry, aboutGateway(p, "ingress"),
			"no ingress-gateway config entry gives it a listener",
			"write an entry with that name and at least one listener")
		return out
	}
	ips := gatewayIPs(p, &out.Problems)
	var listeners []ingressListener
	needsCertificate := false
	files := usableFiles(p.config.gateway.certificates, p.profile, &out.Problems)
	for _, config := range gateway.Listeners {
		listener, ok := readIngressListener(p.client, gateway, config, &out.Problems)
		if !ok {
			continue
		}
		listener.tls.files = files
		out.add(listener.open(p, reserved, ips))
		listeners = append(listeners, listener)
		needsCertificate = needsCertificate || listener.tls.usesConsulCertificate() && listener.leadsAnywhere()
	}
	out.CertificateFiles = presentedFiles(files, out.Listeners, &out.Problems)
	if needsCertificate {
		out.Certificates = []mesh.Certificate{ingressCertificate(p, listeners)}
	}
	return out
}

// ingressListener is one listener of an ingress-gateway entry, with its defaults applied and * expanded.
type ingressListener struct {
	entrance
	gateway  *api.IngressGatewayConfigEntry
	tls      ingressTLS
	services []ingressService
}

type ingressService struct {
	api.IngressService
	// byWildcard marks a service that * selected.
	byWildcard bool
}

func (s ingressService) id() mesh.ServiceID { return mesh.Local(s.Name) }

func readIngressListener(
	c *client, gateway *api.IngressGatewayConfigEntry, config api.IngressListener, problems *mesh.Problems,
) (ingressListener, bool) {
	subject := mesh.Subject{
		Kind: mesh.AboutIngressListener,
		Name: strconv.Itoa(config.Port),
		Text: fmt.Sprintf("listener %d of %s", config.Port, aboutEntry(api.IngressGateway, gateway.Name)),
	}
	protocol, known := mesh.ParseProtocol(cmp.Or(config.Protocol, "tcp"))
	if !known || !mesh.IsPort(config.Port) || len(config.Services) == 0 {
		problems.Report(mesh.InvalidListener, subject,
			"it lacks a valid port, a known protocol or a service",
			"correct the listener")
		return ingressListener{}, false
	}
	speaking := func(protocol mesh.Protocol) []string { return derive(c, protocol, servicesSpeaking) }
	return ingressListener{
		gateway:  gateway,
		entrance: entrance{subject: subject, port: uint16(config.Port), protocol: protocol},
		tls:      readIngressTLS(gateway.TLS, orZero(config.TLS), subject, problems),
		services: ingressServices(config.Services, protocol, speaking, subject, problems),
	}, true
}

// ingressServices expands * to the names that speaking gives. Services that are named come first, so that their hosts
// win.
func ingressServices(
	listed []api.IngressService, protocol mesh.Protocol, speaking func(mesh.Protocol) []string,
	listener mesh.Subject, problems *mesh.Problems,
) (services []ingressService) {
	var everything *api.IngressService
	isListed := map[string]bool{}
	for _, service := range listed {
		isListed[state.Fold(service.Name)] = true
		switch {
		case !isDefault(service.Namespace, service.Partition):
			problems.Add(unsupported(aboutServiceOn(mesh.Local(service.Name), listener), "namespaces and partitions"))
		case service.Name == wildcard:
			everything = &service
		default:
			services = append(services, ingressService{IngressService: service})
		}
	}
	if everything == nil || !protocol.IsHTTP() {
		return services
	}
	for _, name := range speaking(protocol) {
		if !isListed[state.Fold(name)] {
			service := ingressService{IngressService: *everything, byWildcard: true}
			service.Name = name
			service.Hosts = nil
			services = append(services, service)
		}
	}
	return services
}

// servicesSpeaking returns the names that * stands for on a listener with a protocol.
func servicesSpeaking(c *client, protocol mesh.Protocol) (names []string) {
	for _, found := range meshServices(c.consul).sorted() {
		id := mesh.Local(found.Name)
		// As in Consul, * publishes only what runs in the mesh, and nothing behind a terminating gateway.
		if len(found.Providers) > 0 && c.consul.protocolOf(id) == protocol && c.token.seesInMesh(id) {
			names = append(names, found.Name)
		}
	}
	return names
}

func aboutServiceOn(service mesh.ServiceID, listener mesh.Subject) mesh.Subject {
	subject := mesh.AboutService.Of(service)
	return subject.Worded("%s on %s", subject, listener)
}

// leadsAnywhere is false for a TCP listener with no service. An HTTP listener opens anyway, and answers 404.
func (l ingressListener) leadsAnywhere() bool { return l.protocol.IsHTTP() || len(l.services) > 0 }

// open returns the listener on each of the gateway's addresses, with its routes and clusters.
func (l ingressListener) open(p *registered, reserved *reservations, ips []netip.Addr) (out additions) {
	if !l.leadsAnywhere() {
		return out
	}
	clusters := newClusterBuilder(p.client, reserved, &out)
	spec := p.newChainSpec(fmt.Sprintf("ingress_upstream_%d", l.port), l.protocol)
	spec.rateLimit = p.rateLimit(l.protocol, &out.Problems)
	name := string(l.protocol)
	var hosts hostClaims
	var upstreams []mesh.Upstream
	if l.protocol.IsHTTP() {
		changesForwardedFor := slices.ContainsFunc(l.services, ingressService.changesForwardedFor)
		front, completeHeaders := ingressFront(p.config.gateway, changesForwardedFor)
		hosts = l.claimHosts(p, clusters, completeHeaders)
		for _, claim := range hosts {
			upstreams = append(upstreams, mesh.Upstream{
				Service: claim.service,
				Host:    claim.host + claim.port,
				Routes:  claim.routesWithHeaders(),
			})
		}
		spec.onDemand = true
		spec.http.Routes = strconv.Itoa(int(l.port))
		spec.http.Normalization = normalization(p.consul.meshEntry, false, &out.Problems)
		spec.http.Front = front
	} else {
		// A TCP listener has no way to tell services apart, so the first gets it.
		routes := l.routesTo(l.services[0], p, clusters)
		upstreams = []mesh.Upstream{{Service: l.services[0].id(), Routes: routes}}
		name = l.services[0].Name
		spec.tcp.StatPrefix = upstreamStatPrefix(p.consul, l.services[0].id())
		spec.tcp.Cluster = onlyCluster(routes)
	}
	listener, tables, ok := l.withTLS(spec, hosts, reserved, &out.Problems)
	if !ok {
		return out
	}
	out.Routes = tables
	listener.Name = name
	out.add(l.openOn(p, reserved, ips, listener, upstreams))
	return out
}

// claimHosts gives each service of an HTTP listener its hosts.
func (l ingressListener) claimHosts(
	p *registered, clusters clusterBuilder, completeHeaders func(mesh.HeaderChanges) mesh.HeaderChanges,
) hostClaims {
	problems := &clusters.out.Problems
	hosts := hostClaimer{owners: map[hostAndPort]mesh.ServiceID{}}
	for _, service := range l.services {
		routes := l.routesTo(service, p, clusters)
		headers := headerChanges(service.RequestHeaders, service.ResponseHeaders, l.subject, problems)
		hosts.add(service.IngressService, routes, completeHeaders(headers), l.subject, problems)
	}
	return hosts.claims
}

// routesTo returns the routes to one of the listener's services, and reports why calls on them would fail.
func (l ingressListener) routesTo(service ingressService, p *registered, clusters clusterBuilder) []mesh.Route {
	problems := &clusters.out.Problems
	speaks := p.consul.protocolOf(service.id())
	config := ingressUpstreamConfig(p, l.gateway, service.IngressService, problems)
	config.lazy = service.byWildcard && len(l.services) > maxEagerServices
	config.protocol = mesh.TCP
	if l.protocol.IsHTTP() {
		config.protocol = speaks
	}
	routes := clusters.routesTo(service.id(), config)

	subject := aboutServiceOn(service.id(), l.subject)
	problems.Add(notInMeshProblems(p.consul, service.id(), subject)...)
	// A tcp listener passes the bytes of any protocol, and Consul refuses a router or a splitter behind one.
	if l.protocol.IsHTTP() && speaks != l.protocol {
		problems.Report(mesh.ProtocolMismatch, subject,
			fmt.Sprintf("its protocol is %s but the listener's is %s", speaks, l.protocol),
			"make the listener and the service's service-defaults agree")
	}
	return routes
}

// ingressUpstreamConfig puts a service's limits and checks over the gateway's defaults, field by field.
func ingressUpstreamConfig(
	p *registered, gateway *api.IngressGatewayConfigEntry, service api.IngressService, problems *mesh.Problems,
) upstreamConfig {
	defaults := orZero(gateway.Defaults)
	config := entranceUpstreamConfig(p)
	config.limits = mesh.Limits{
		Connections:     cmp.Or(orZero(service.MaxConnections), orZero(defaults.MaxConnections)),
		PendingRequests: cmp.Or(orZero(service.MaxPendingRequests), orZero(defaults.MaxPendingRequests)),
		Requests:        cmp.Or(orZero(service.MaxConcurrentRequests), orZero(defaults.MaxConcurrentRequests)),
	}
	origin := aboutEntry(api.IngressGateway, gateway.Name)
	config.outlierDetection = mergeChecks(origin, problems, service.PassiveHealthCheck, defaults.PassiveHealthCheck)
	return config
}
