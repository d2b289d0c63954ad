package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// linked is a service behind this terminating gateway.
type linked struct {
	*api.LinkedService
	name string
	lazy bool
}

// terminating makes the gateway the sidecar of each linked service: its leaf, its intentions, a door for each subset.
func (b *builder) terminating(p *registered, refused []mesh.ServiceID) {
	subject := named("terminating gateway", p.Service.Service)
	services := b.linkedServices(entryOrEmpty[api.TerminatingGatewayConfigEntry](b.r, api.TerminatingGateway, p.Service.Service))
	if len(services) == 0 {
		b.report(mesh.NoListener, subject, "no terminating-gateway config entry links a service to it", "write an entry with that name and at least one service")
	}
	var doors []mesh.Door
	for _, s := range services {
		b.proxy.Certificates = append(b.proxy.Certificates, mesh.Certificate{Secret: mesh.LeafSecret + ":" + s.name, Service: mesh.Local(s.name)})
		if slices.Contains(refused, mesh.Local(s.name)) {
			b.report(mesh.NoCertificate, named("service", s.name)+" behind "+subject, "the gateway's token may not write it, so it is not served",
				fmt.Sprintf(`give the token service %q { policy = "write" }`, s.name))
			continue
		}
		doors = append(doors, b.linkedDoors(p, s)...)
	}
	for _, at := range b.gatewayAddresses(p) {
		address := mesh.Address{IP: at}
		covered := slices.ContainsFunc(b.bound, func(other boundAddress) bool { return overlap(other.address, address) })
		if at.Port() == 0 {
			b.report(mesh.NoListener, subject, fmt.Sprintf("its address %s has no port", at.Addr()), "register it with a port")
		} else if len(doors) > 0 && !covered && b.bind(subject, address) {
			b.proxy.Listeners = append(b.proxy.Listeners, mesh.Listener{
				Name: "terminating:" + address.String(), Address: address, Inbound: true, Doors: doors,
				Handler: mesh.Handler{AccessLog: p.accessLog}, Keepalive: p.config.keepalive,
			})
		}
	}
}

func (b *builder) linkedServices(gateway *api.TerminatingGatewayConfigEntry) (services []linked) {
	candidates := map[string]state.Service{}
	add := func(service state.Service) { candidates[strings.ToLower(service.Name)] = service }
	for _, link := range gateway.Services {
		if link.Name != wildcard {
			continue
		}
		for _, e := range b.r.Entries(api.ServiceDefaults) {
			add(b.r.Service(e.GetName()))
		}
		for _, service := range b.r.Services() {
			if service.Plain && !b.visible(service.Name, false) {
				delete(candidates, strings.ToLower(service.Name))
			} else {
				add(service)
			}
		}
	}
	for _, link := range gateway.Services {
		if !isDefault(link.Namespace) {
			b.unsupported(named("linked service", link.Name), "namespaces")
		} else if link.Name != wildcard {
			add(state.Service{Name: link.Name})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(candidates)) {
		if link := linkOf(b.r, gateway, candidates[key]); link != nil {
			services = append(services, linked{LinkedService: link, name: candidates[key].Name})
		}
	}
	for i := range services {
		services[i].lazy = services[i].Name == wildcard && len(services) > eagerServices
	}
	return services
}

func (b *builder) linkedDoors(p *registered, s linked) (doors []mesh.Door) {
	protocol, defaults := b.protocolOf(s.name), b.serviceDefaults(s.name)
	resolver := entryOrEmpty[api.ServiceResolverConfigEntry](b.r, api.ServiceResolver, s.name)
	guard := mesh.Guard{
		Name: "xds:intentions:" + s.name, Service: s.name, Routes: map[string]mesh.Route{},
		Access: b.access(s.name, slices.Concat(p.extensions, defaults.EnvoyExtensions), protocol),
	}
	targets := b.linkedTargets(s.name, defaults, resolver)
	for _, sni := range slices.Sorted(maps.Keys(targets)) {
		cluster := b.linkedCluster(p, s, sni, resolver, targets[sni], &guard.Access)
		route := mesh.Route{
			Splits: []mesh.Split{{Cluster: cluster}}, Hashes: b.hashes(resolver), IdleTimeout: p.config.streamIdle,
			RewriteHost: !s.DisableAutoHostRewrite && targets[sni].Host == "",
		}
		handler := b.upstreamHandler(p, ref{service: s.name}, upstreamConfig{protocol: protocol, idleTimeout: p.config.idleTimeout})
		// Consul's table is named by the SNI. In a move, it would take the intentions from under our draining listener.
		table := "xds:guarded:" + sni
		if handler.OnDemand = true; protocol.IsHTTP() {
			handler.Routes, handler.Paths = table, b.pathRules()
			setTimeout(&route, b.inboundTimeout(p, s.name))
		} else {
			handler.Cluster, handler.Revoking = cluster, new(b.proxy.Clusters[b.clusters[cluster].cluster])
		}
		guard.Routes[table] = route
		doors = append(doors, mesh.Door{
			Name: sni, ServerNames: []string{sni}, Secret: mesh.LeafSecret + ":" + s.name, Guard: guard.Name, Handler: handler,
			TLS:            b.directionalTLS("mesh TLS.Incoming", orZero(b.meshEntry.TLS).Incoming),
			DropClientCert: orZero(b.meshEntry.HTTP).SanitizeXForwardedClientCert,
		})
	}
	b.proxy.Guards = append(b.proxy.Guards, guard)
	return doors
}

// linkedTargets returns what each SNI that callers may send leads to.
func (b *builder) linkedTargets(service string, defaults *api.ServiceConfigEntry, resolver *api.ServiceResolverConfigEntry) map[string]mesh.Target {
	targets := map[string]mesh.Target{}
	for _, e := range b.externals(defaults) {
		targets[b.externalSNI(e)] = mesh.Target{Host: e.host, Port: int(e.port)}
	}
	if defaults.Destination != nil {
		return targets
	}
	targets[b.sni(ref{service: service})] = mesh.Target{Service: strings.ToLower(service)}
	for _, name := range slices.Sorted(maps.Keys(resolver.Subsets)) {
		at, subset := ref{service: service, subset: name}, resolver.Subsets[name]
		if !b.settle(named(api.ServiceResolver, resolver.Name), at, resolver).broken {
			targets[b.sni(at)] = mesh.Target{Service: strings.ToLower(service), Filter: subset.Filter, OnlyPassing: subset.OnlyPassing}
		}
	}
	return targets
}

func (b *builder) linkedCluster(p *registered, s linked, name string, resolver *api.ServiceResolverConfigEntry, target mesh.Target, access *mesh.Access) string {
	cluster := mesh.Cluster{
		Name: name, Lazy: s.lazy, Protocol: b.protocolOf(s.name), Balancer: b.balancer(resolver), Limits: p.config.localLimits,
		ConnectTimeout: cmp.Or(max(resolver.ConnectTimeout, 0), p.config.gateway.connectTimeout, defaultConnectTimeout),
		Keepalive:      cmp.Or(p.config.gateway.keepalive, p.config.keepalive), Outliers: &mesh.Outliers{},
	}
	origin := mesh.Origin{CAFile: s.CAFile, CertFile: s.CertFile, KeyFile: s.KeyFile, SNI: strings.TrimSpace(s.SNI)}
	switch {
	case origin.CAFile != "" && (origin.CertFile == "") == (origin.KeyFile == ""):
		cluster.Origin = &origin
	case origin.CAFile+origin.CertFile+origin.KeyFile != "":
		target = mesh.Target{}
		b.report(mesh.BadValue, named("linked service", s.Name), "its TLS files are incomplete, so its calls fail rather than go out in the clear",
			"set CAFile, and CertFile together with KeyFile")
	case origin.SNI != "":
		b.report(mesh.BadValue, named("linked service", s.Name), "it has an SNI but no CAFile, so its calls go out without TLS, as in Consul", "set CAFile")
	}
	// The token may write the service, so it may read it.
	assignment := mesh.Assignment{Targets: []mesh.Target{target}}
	if !cluster.Protocol.IsHTTP() {
		assignment.Revoke = access
	}
	return b.addCluster(cluster, assignment)
}
