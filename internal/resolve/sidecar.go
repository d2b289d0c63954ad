package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// sidecarIntentions names the Inbound of a sidecar: its public listener's filter, and the ECDS resource behind that.
const sidecarIntentions = "xds:intentions"

// sidecar lists the features in the order in which they win a contested port.
func sidecar(p *registered, reserved *reservations) (out additions) {
	out.add(inbound(p, reserved))
	if p.narrowing != nil && p.narrowing.OnlyInbound {
		out.Implicit = p.hasImplicitUpstreams()
		out.Problems.Add(hostPortProblems(p)...)
		return out
	}
	outbound := reserveOutbound(p, reserved, &out.Problems)
	addExplicitUpstreams(p, reserved, &out)
	out.add(implicitUpstreams(p, reserved, outbound))
	out.add(exposedPaths(p, reserved))
	out.Problems.Add(hostPortProblems(p)...)
	return out
}

// inbound takes the mesh's calls to a sidecar's app.
func inbound(p *registered, reserved *reservations) (out additions) {
	protocol := cmp.Or(p.config.protocol, mesh.TCP)
	limits := p.config.localLimits
	limits.Connections = cmp.Or(limits.Connections, p.config.maxInboundConnections)
	cluster := mesh.Cluster{
		Name:           mesh.AppCluster,
		Protocol:       protocol,
		ConnectTimeout: cmp.Or(p.config.localConnectTimeout, defaultConnectTimeout),
		Limits:         limits,
		Keepalive:      p.config.keepalive,
		Override:       p.config.localClusterOverride,
		Patches:        p.extensions.inboundPatches(mesh.PatchedCluster),
	}
	out.Clusters = []mesh.Cluster{cluster}

	callee := newCallee(p, p.identity, protocol, p.extensions.unapplied, &out.Problems)
	app := appAddress(p, &out.Problems)
	route := mesh.RouteTo(mesh.AppCluster)
	route.IdleTimeout = p.config.streamIdleTimeout
	if protocol.IsHTTP() {
		route = withTimeout(route, inboundTimeout(p, p.config.requestTimeout, p.identity, &out.Problems))
	}
	// An override decides for itself.
	if !sidecarForwardsClientCert(p.consul, protocol) && p.config.publicListenerOverride.IsZero() {
		route = withoutClientCert(route)
	}
	out.Inbounds = []mesh.Inbound{{
		Callee:   callee,
		Name:     sidecarIntentions,
		Routes:   map[string]mesh.Route{mesh.PublicRoutes: route},
		App:      &app,
		Override: p.config.publicListenerOverride,
		Patches:  p.extensions.inboundPatches(mesh.PatchedRoutes),
	}}
	forJWT, unfilled := jwtCheck(p, out.Inbounds[0])
	out.Inbounds[0].DroppedHeaders = unfilled
	out.add(forJWT)
	out.add(publicListener(p, reserved, out.Inbounds[0], &cluster))
	return out
}

// publicListener is a sidecar's mTLS listener, in front of the cluster of its app.
func publicListener(p *registered, reserved *reservations, inbound mesh.Inbound, app *mesh.Cluster) (out additions) {
	subject := mesh.AboutPublicListener.Described("the public listener")
	port := cmp.Or(int(p.config.bindPort), p.Service.DefaultPort())
	if !mesh.IsPort(port) {
		out.Problems.Report(mesh.NoPort, subject,
			"the proxy is registered without a port",
			"register it with a port, or set bind_port")
		return out
	}
	address := ipAddress(p.bindIP(), uint16(port))
	// It is the first to bind, so the address is free.
	reserved.bind(address, subject, &out.Problems)

	meshEntry := p.consul.meshEntry
	spec := p.newGuardedSpec("public_listener", inbound, app, &out.Problems)
	spec.maxConnections = p.config.maxInboundConnections
	spec.http.Routes = mesh.PublicRoutes
	if app.Protocol.IsHTTP() {
		spec.http.Normalization = normalization(meshEntry, p.consul.cluster.SidecarsNormalize, &out.Problems)
	}
	tls := incomingTLS(p.client, mesh.LeafSecret, inbound.ClientsSecret, &out.Problems)
	chains := []mesh.Chain{spec.chain("", mesh.ChainMatch{Default: true}, tls)}
	out.Listeners = []mesh.Listener{{
		Name:         listenerName("public_listener", address),
		Address:      address,
		Inbound:      true,
		Chains:       append(chains, permissiveChains(p, inbound.Callee, &out.Problems)...),
		ExactBalance: p.config.exactBalance,
		Keepalive:    p.config.keepalive,
		AccessLog:    p.accessLog,
		Override:     p.config.publicListenerOverride,
		Patches:      p.extensions.inboundPatches(mesh.PatchedListener),
	}}
	return out
}

// permissiveChains returns the chain, if any, by which callers with no certificate reach the app's own port.
func permissiveChains(p *registered, callee mesh.Callee, problems *mesh.Problems) []mesh.Chain {
	if !p.permissive {
		return nil
	}
	if !p.transparent || !mesh.IsPort(p.spec.LocalServicePort) {
		problems.Report(mesh.PermissiveIgnored, mesh.AboutKey.Described("MutualTLSMode permissive"),
			"it works only for a transparent proxy whose app has a port, so mTLS stays strict",
			"set the proxy's mode to transparent, or MutualTLSMode to strict")
		return nil
	}
	judgesOnlyRequests := func(e mesh.Extension) bool {
		return e.Restricts && callee.HTTP && e.Fits(mesh.HTTP) && (needsHTTP(e) || !e.Fits(mesh.TCP))
	}
	if callee.DenyAll || slices.ContainsFunc(p.extensions.inbound, judgesOnlyRequests) {
		problems.Report(mesh.PermissiveIgnored, mesh.AboutKey.Described("MutualTLSMode permissive"),
			"plain connections would get past an extension that may restrict access, so mTLS stays strict",
			"set MutualTLSMode to strict, or use ext-authz with a GrpcService")
		return nil
	}
	spec := p.newChainSpec("permissive_public_listener", mesh.TCP)
	spec.extensions = p.extensions.inbound
	spec.tcp.Cluster = mesh.AppCluster
	if callee.HTTP {
		// xds_idle_timeout_ms concerns TCP services.
		spec.tcp.IdleTimeout = nil
	} else {
		spec.rateLimit = p.rateLimit(mesh.TCP, problems)
	}
	return []mesh.Chain{spec.chain("", mesh.ChainMatch{Port: uint16(p.spec.LocalServicePort)}, nil)}
}

// appAddress returns where a sidecar's app listens, or the zero Address.
func appAddress(p *registered, problems *mesh.Problems) mesh.Address {
	switch {
	case p.spec.LocalServiceSocketPath != "":
		address, err := socketAddress(p.spec.LocalServiceSocketPath)
		if err != nil {
			problems.Report(mesh.SocketPathTooLong, aboutApp(), err.Error(), "use a shorter path")
		}
		return address
	case p.spec.LocalServicePort == 0:
		// A service that only makes calls has no port.
		return mesh.Address{}
	}
	return p.localAddress(p.spec.LocalServicePort, problems)
}

// hostPortProblems spots a Nomad job in bridge mode whose service port is a label. Nomad then registers the host's port
// as the local one, and the label's "to" port nowhere, so this can only be a suspicion.
func hostPortProblems(p *registered) (problems mesh.Problems) {
	const (
		firstDynamicPort = 20000
		lastDynamicPort  = 32000
	)
	port := p.spec.LocalServicePort
	fromNomad := p.Service.Meta["external-source"] == "nomad"
	if !fromNomad || port < firstDynamicPort || port > lastDynamicPort || p.config.hostPortOK {
		return nil
	}
	app := p.app()
	if app == nil || app.Service.Kind != api.ServiceKindTypical {
		return nil
	}
	if app.Service.DefaultPort() == port && app.Service.Address == p.Service.Address {
		problems.Report(mesh.NomadHostPort, aboutApp(),
			fmt.Sprintf("its port %d is one that Nomad published on the host; ", port)+
				`if that port label has a "to", nothing listens on it beside the sidecar and mesh calls are reset`,
			`give the service the app's port as a number, or set address_mode = "alloc"; `+
				"if the app does listen there, set xds_host_port_ok = true")
	}
	return problems
}
