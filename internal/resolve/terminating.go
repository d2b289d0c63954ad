package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// linkedService is a service behind this terminating gateway.
type linkedService struct {
	id mesh.ServiceID
	// link is the part of the gateway's entry that covers it, by name or by *.
	link *api.LinkedService
	lazy bool
}

func (s linkedService) leafSecret() string { return mesh.LeafSecret + ":" + s.id.Name }

// terminatingGateway makes the gateway the sidecar of each linked service: it has the service's leaf, its intentions,
// and a chain for each of its subsets.
func terminatingGateway(p *registered, reserved *reservations) (out additions) {
	subject := aboutGateway(p, "terminating")
	services := linkedServices(p, &out.Problems)
	if len(services) == 0 {
		out.Problems.Report(mesh.NoGatewayEntry, subject,
			"no terminating-gateway config entry links a service to it",
			"write an entry with that name and at least one service")
	}
	var chains []mesh.Chain
	for _, service := range services {
		out.Certificates = append(out.Certificates, mesh.Certificate{Secret: service.leafSecret(), Service: service.id})
		if slices.Contains(p.token.refused, service.id) {
			linked := mesh.AboutLinkedService.Of(service.id).Worded("service %q behind %s", service.id.Name, subject)
			out.Problems.Report(mesh.TokenMayNotWrite, linked,
				"the gateway's token may not write it, so it is not served",
				fmt.Sprintf(`give the token service %q { policy = "write" }`, service.id.Name))
			continue
		}
		serviceChains, forService := linkedChains(p, reserved, service)
		chains = append(chains, serviceChains...)
		out.add(forService)
	}
	for _, at := range bindGateway(p, reserved, subject, &out.Problems) {
		listener := gatewayListener(p, at, chains, "terminating_gateway."+at.name)
		listener.Inbound = true
		out.Listeners = append(out.Listeners, listener)
	}
	return out
}

// linkedServices returns the services of a gateway's entry by name, with * expanded. A name wins over *.
func linkedServices(p *registered, problems *mesh.Problems) (services []linkedService) {
	gateway := entryOrEmpty[api.TerminatingGatewayConfigEntry](p.consul.state, api.TerminatingGateway, p.Service.Service)
	byName := map[string]linkedService{}
	for _, link := range gateway.Services {
		id := mesh.Local(link.Name)
		if !isDefault(link.Namespace) {
			problems.Add(unsupported(mesh.AboutLinkedService.Of(id), "namespaces"))
		} else if _, repeated := byName[id.Folded().Name]; !repeated {
			byName[id.Folded().Name] = linkedService{id: id, link: &link}
		}
	}
	if everything, ok := byName[wildcard]; ok {
		delete(byName, wildcard)
		for _, id := range derive(p.client, struct{}{}, coveredByWildcard) {
			if _, named := byName[id.Folded().Name]; !named {
				byName[id.Folded().Name] = linkedService{id: id, link: everything.link}
			}
		}
	}
	for _, name := range sortedKeys(byName) {
		service := byName[name]
		service.lazy = service.link.Name == wildcard && len(byName) > maxEagerServices
		services = append(services, service)
	}
	return services
}

// coveredByWildcard returns the services that a link to * takes.
func coveredByWildcard(c *client, _ struct{}) (services []mesh.ServiceID) {
	for _, service := range wildcardCandidates(c).sorted() {
		if wildcardCovers(c.consul.state, service) {
			services = append(services, mesh.Local(service.Name))
		}
	}
	return services
}

// wildcardCandidates returns what a link to * might cover: Destinations, and the services that the token may read.
func wildcardCandidates(c *client) serviceIndex {
	r := c.consul.state
	candidates := newServiceIndex()
	for _, e := range r.Entries(api.ServiceDefaults) {
		candidates.put(r.Service(e.GetName()))
	}
	for _, service := range r.Services() {
		if service.Plain && !c.token.seesPlain(mesh.Local(service.Name)) {
			candidates.remove(service)
		} else {
			candidates.put(service)
		}
	}
	return candidates
}

// linkedChains returns a chain for each SNI by which callers reach a linked service, and what those chains need.
func linkedChains(p *registered, reserved *reservations, service linkedService) (chains []mesh.Chain, out additions) {
	problems := &out.Problems
	problems.Add(serviceNewerProblems(p.consul, service.id)...)
	meshEntry := p.consul.meshEntry
	protocol := p.consul.protocolOf(service.id)
	resolver := p.consul.serviceResolver(service.id)
	inbound := mesh.Inbound{
		Callee: newCallee(p, service.id, protocol, linkedExtensions(p, service.id, problems), problems),
		Name:   sidecarIntentions + ":" + service.id.Name,
		Routes: map[string]mesh.Route{},
	}
	clusters := newClusterBuilder(p.client, reserved, &out)
	targets := linkedTargets(p.consul, service.id, problems)
	exportedAs := peersServerNames(p.consul, service.id)
	for _, sni := range sortedKeys(targets) {
		cluster, assignment := linkedCluster(p, service, sni, targets[sni], problems)
		if !protocol.IsHTTP() && cluster.DNS == nil && p.profile != mesh.ClassicEnvoy {
			assignment.Revoke = &inbound.Callee
		}
		cluster.Name = clusters.add(cluster, assignment)

		route := mesh.RouteTo(cluster.Name)
		route.HashPolicies = hashPolicies(resolver, problems)
		route.IdleTimeout = ifLonger(p.config.streamIdleTimeout, defaultStreamIdle)
		route.RewriteHost = !service.link.DisableAutoHostRewrite && targets[sni].Host == ""

		spec := p.newGuardedSpec(upstreamStatPrefix(p.consul, service.id), inbound, &cluster, problems)
		spec.onDemand = true
		spec.http.Routes = mesh.GuardedRoutesPrefix + sni
		if protocol.IsHTTP() {
			spec.http.Normalization = normalization(meshEntry, p.consul.cluster.GatewaysNormalize, problems)
			own := ifLonger(p.config.requestTimeout, defaultRequestTimeout)
			route = withTimeout(route, inboundTimeout(p, own, service.id, problems))
		}
		if !forwardsClientCert(meshEntry) {
			route = withoutClientCert(route)
		}
		inbound.Routes[spec.http.Routes] = route
		tls := incomingTLS(p.client, service.leafSecret(), inbound.ClientsSecret, problems)
		names := append([]string{sni}, exportedAs[sni]...)
		chains = append(chains, spec.chain(sni, mesh.ChainMatch{ServerNames: names}, tls))
	}
	forJWT, unfilled := jwtCheck(p, inbound)
	inbound.DroppedHeaders = unfilled
	out.add(forJWT)
	out.Inbounds = []mesh.Inbound{inbound}
	return chains, out
}

// peersServerNames returns what peers send in place of each SNI of a TCP service: a mesh gateway passes it on as it is.
func peersServerNames(c *consul, service mesh.ServiceID) map[string][]string {
	names := map[string][]string{}
	for _, arrival := range arrivalsAt(c, service, new(mesh.Problems)) {
		name := arrival.sni(c)
		if !arrival.byFailover && isPlainServerName(name) && !exportProtocol(c, arrival.service).IsHTTP() {
			sni := c.sni(subsetID{service: service, subset: arrival.subset})
			names[sni] = append(names[sni], name)
		}
	}
	return names
}

// ifLonger returns a timeout only if it allows more than Envoy's default. Consul applies a sidecar's timeouts to no
// gateway, so those in proxy-defaults must not start to cut its calls.
func ifLonger(timeout *time.Duration, byDefault time.Duration) *time.Duration {
	if timeout == nil || *timeout != 0 && *timeout <= byDefault {
		return nil
	}
	return timeout
}

// linkedTargets returns what each SNI that callers may send leads to.
func linkedTargets(c *consul, service mesh.ServiceID, problems *mesh.Problems) map[string]mesh.Target {
	targets := map[string]mesh.Target{}
	if defaults := c.serviceDefaults(service); defaults.Destination != nil {
		for _, address := range externalAddresses(c, defaults, problems) {
			targets[address.sni(c)] = mesh.Target{Host: address.host, Port: int(address.port)}
		}
		return targets
	}
	return subsetTargets(c, service, problems)
}

// linkedCluster leads from the gateway to a target. The token may write the service, so it may read all of that.
func linkedCluster(
	p *registered, service linkedService, name string, target mesh.Target, problems *mesh.Problems,
) (mesh.Cluster, mesh.Assignment) {
	resolver := p.consul.serviceResolver(service.id)
	timeout := cmp.Or(max(resolver.ConnectTimeout, 0), p.config.gateway.connectTimeout, defaultConnectTimeout)
	cluster := mesh.Cluster{
		Name:             name,
		Lazy:             service.lazy,
		Protocol:         p.consul.protocolOf(service.id),
		ConnectTimeout:   timeout,
		Limits:           p.config.localLimits,
		OutlierDetection: &mesh.OutlierDetection{},
		LoadBalancer:     loadBalancer(resolver, problems),
		Keepalive:        cmp.Or(p.config.gateway.keepalive, p.config.keepalive),
	}
	tls, usable := linkTLS(service.link, problems)
	cluster.FileTLS = tls
	if !usable {
		target = mesh.Target{}
	}
	cluster.DNS = linkedDNS(p, target)
	return cluster, mesh.Assignment{Targets: []mesh.Target{target}}
}

// linkTLS returns the TLS towards a linked service, which may be nil. It reports false when TLS is asked for and cannot
// be had.
func linkTLS(link *api.LinkedService, problems *mesh.Problems) (_ *mesh.FileTLS, usable bool) {
	tls := mesh.FileTLS{
		CAFile:   link.CAFile,
		CertFile: link.CertFile,
		KeyFile:  link.KeyFile,
		SNI:      strings.TrimSpace(link.SNI),
	}
	subject := mesh.AboutLinkedService.Of(mesh.Local(link.Name))
	switch {
	case tls.CAFile != "" && (tls.CertFile == "") == (tls.KeyFile == ""):
		return &tls, true
	case countSet(tls.CAFile, tls.CertFile, tls.KeyFile) > 0:
		problems.Report(mesh.IncompleteTLSFiles, subject,
			"its TLS files are incomplete, so its calls fail rather than go out in the clear",
			"set CAFile, and CertFile together with KeyFile")
		return nil, false
	case tls.SNI != "":
		problems.Report(mesh.SNIWithoutCA, subject,
			"it has an SNI but no CAFile, so its calls go out without TLS, as in Consul",
			"set CAFile")
	}
	return nil, true
}
