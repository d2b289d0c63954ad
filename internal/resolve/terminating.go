package resolve

import (
	"cmp"
	"fmt"
	"maps"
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
	for _, ip := range gatewayAddresses(p, &out.Problems) {
		address := mesh.Address{IP: ip.AddrPort}
		if ip.Port() == 0 {
			out.Problems.Report(mesh.NoPort, subject,
				fmt.Sprintf("its address %s has no port from 1 to 65535", ip.Addr()),
				"register it with a port")
			continue
		}
		// An address that an earlier one covers is no mistake.
		if reserved.overlapping(address) == nil && reserved.bind(address, subject, &out.Problems) {
			// With this chain the port is open before any service is linked, so that the gateway's own check passes.
			others := refusingChain(p, "terminating_gateway."+ip.name)
			out.Listeners = append(out.Listeners, mesh.Listener{
				Name:      listenerName(ip.name, address),
				Address:   address,
				Inbound:   true,
				Dispatch:  mesh.ByServerName,
				Chains:    append(slices.Clip(chains), others),
				Keepalive: p.config.keepalive,
				AccessLog: p.accessLog,
			})
		}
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
	for _, name := range slices.Sorted(maps.Keys(byName)) {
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
	extensions := extensionsFor(p.Service.Kind, p.extensions, p.consul.serviceDefaults(service.id).EnvoyExtensions)
	inbound := mesh.Inbound{
		Callee: newCallee(p, service.id, protocol, extensions, problems),
		Name:   sidecarIntentions + ":" + service.id.Name,
		Routes: map[string]mesh.Route{},
	}
	clusters := newClusterBuilder(p.client, reserved, &out)
	targets := linkedTargets(p.consul, service.id, problems)
	for _, sni := range slices.Sorted(maps.Keys(targets)) {
		cluster, assignment := linkedCluster(p, service, sni, targets[sni], problems)
		if !protocol.IsHTTP() && cluster.DNS == nil && p.profile != mesh.ClassicEnvoy {
			assignment.Revoke = &inbound.Callee
		}
		cluster.Name = clusters.add(cluster, assignment)

		route := mesh.RouteTo(cluster.Name)
		route.HashPolicies = hashPolicies(resolver, problems)
		route.IdleTimeout = ifLonger(p.config.streamIdleTimeout, defaultStreamIdle)
		route.RewriteHost = !service.link.DisableAutoHostRewrite && targets[sni].Host == ""

		spec := p.newChainSpec(upstreamStatPrefix(p.consul, service.id), protocol)
		spec.forwardClientCert = forwardsClientCert(meshEntry)
		spec.intentions = p.intentionsFilter(inbound, &cluster)
		spec.onDemand = true
		spec.tcp.Cluster = cluster.Name
		spec.http.Routes = mesh.GuardedRoutesPrefix + sni
		if protocol.IsHTTP() {
			spec.http.Normalization = normalization(meshEntry, p.consul.cluster.GatewaysNormalize, problems)
			own := ifLonger(p.config.requestTimeout, defaultRequestTimeout)
			route = withTimeout(route, inboundTimeout(p, own, service.id, problems))
		}
		inbound.Routes[spec.http.Routes] = route
		tls := incomingTLS(p.client, service.leafSecret(), problems)
		tls.Clients = inbound.HandshakeSecret
		chains = append(chains, spec.chain(sni, mesh.ChainMatch{ServerNames: []string{sni}}, tls))
	}
	out.Inbounds = []mesh.Inbound{inbound}
	return chains, out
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
	targets[c.sni(subsetID{service: service})] = mesh.Target{Service: service.Folded()}
	chain := discoveryChain{consul: c, problems: problems}
	resolver := c.serviceResolver(service)
	for _, name := range slices.Sorted(maps.Keys(resolver.Subsets)) {
		id := subsetID{service: service, subset: name}
		if chain.chooseSubset(id, resolver, aboutEntry(api.ServiceResolver, resolver.Name)).broken {
			continue
		}
		subset := resolver.Subsets[name]
		targets[c.sni(id)] = mesh.Target{
			Service:     service.Folded(),
			Filter:      subset.Filter,
			OnlyPassing: subset.OnlyPassing,
		}
		if name == resolver.DefaultSubset {
			targets[c.sni(subsetID{service: service})] = targets[c.sni(id)]
		}
	}
	return targets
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
