package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

const (
	defaultOutboundPort = 15001
	outboundListener    = "outbound_listener"
	// passthroughCluster carries connections to addresses outside the mesh.
	passthroughCluster = "original-destination"
)

// reserveOutbound reserves the addresses to which iptables redirects, before an upstream can take one and be sent every
// connection of the app. It returns none if there is to be no such listener.
func reserveOutbound(p *registered, reserved *reservations, problems *mesh.Problems) (addresses []mesh.Address) {
	if !p.transparent {
		return nil
	}
	subject := mesh.AboutOutboundListener.Described("the transparent proxy's outbound listener")
	port := cmp.Or(p.outboundPort, defaultOutboundPort)
	if !mesh.IsPort(port) {
		problems.Report(mesh.NoPort, subject,
			fmt.Sprintf("OutboundListenerPort is %d", port),
			"set it to the port of the redirect rules")
		return nil
	}
	for _, ip := range p.redirectTargets() {
		if address := ipAddress(ip, uint16(port)); reserved.bind(address, subject, problems) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// transparentListener takes the connections that iptables redirects, and tells the services apart by the address that
// the app dialled.
func transparentListener(
	p *registered, reserved *reservations, outbound []mesh.Address, upstreams []implicitUpstream,
) (out additions) {
	name := listenerName(outboundListener, outbound[0])
	var serviceChains []mesh.Chain
	meshAddresses := map[netip.Addr]bool{}
	for _, u := range upstreams {
		out.Problems.Add(u.problems...)
		virtual, direct := u.virtual, u.direct
		addresses := slices.Concat(virtual, direct)
		for _, ip := range addresses {
			meshAddresses[ip] = true
		}
		upstream := mesh.Upstream{Service: u.id, Listener: name, Protocol: u.config.protocol, Routes: u.routes}
		if len(addresses) > 0 {
			upstream.Dial = addresses[0].String()
		}
		out.Upstreams = append(out.Upstreams, upstream)

		spec := implicitChainSpec(p, u)
		if len(virtual) > 0 {
			if u.config.protocol.IsHTTP() {
				table := reserved.nameTable(upstreamTable(p.consul, upstreamTo(u.id), u.routes))
				out.Routes = append(out.Routes, table)
				spec.http.Routes = table.Name
			} else {
				spec.tcp.Cluster = onlyCluster(u.routes)
			}
			serviceChains = append(serviceChains, destinationChain(spec, mesh.Destination{Addresses: virtual}))
		}
		if len(direct) > 0 {
			cluster := directCluster(p, u, &out.Problems)
			out.Clusters = append(out.Clusters, cluster)
			// A call to one instance is not routed, whatever the service speaks.
			spec.protocol = mesh.TCP
			spec.tcp.Cluster = cluster.Name
			serviceChains = append(serviceChains, destinationChain(spec, mesh.Destination{Addresses: direct}))
		}
	}
	external, forExternal := externalChains(p, reserved, meshAddresses)
	out.add(forExternal)
	if reserved.aliases != nil {
		reserved.aliases.addTable(releasedOutboundTable(upstreams))
	}

	var chains []mesh.Chain
	if passesThrough(p.consul) {
		chains = append(chains, passthroughChain(p))
		out.Clusters = append(out.Clusters, mesh.Cluster{
			Name:                passthroughCluster,
			OriginalDestination: true,
			ConnectTimeout:      defaultConnectTimeout,
		})
	}
	if len(chains)+len(serviceChains)+len(external) == 0 {
		// Envoy rejects a listener without chains.
		chains = []mesh.Chain{refusingChain(p, "upstream.refused")}
	}
	for _, address := range outbound {
		out.Listeners = append(out.Listeners, mesh.Listener{
			Name:          listenerName(outboundListener, address),
			Address:       address,
			Dispatch:      mesh.ByDestination,
			Chains:        slices.Concat(chains, serviceChains, external),
			VirtualRanges: p.consul.cluster.VirtualRanges.All(),
			AccessLog:     p.accessLog,
		})
	}
	return out
}

// passesThrough reports whether transparent proxies reach addresses outside the mesh.
func passesThrough(c *consul) bool { return !c.meshEntry.TransparentProxy.MeshDestinationsOnly }

func passthroughChain(p *registered) mesh.Chain {
	spec := p.newChainSpec("upstream."+passthroughCluster, mesh.TCP)
	spec.tcp.Cluster = passthroughCluster
	return spec.chain("passthrough", mesh.ChainMatch{Default: true}, nil)
}

// implicitChainSpec is that of an explicit upstream. It is the same for eager and lazy clusters, so that passing
// maxEagerServices cuts no connection.
func implicitChainSpec(p *registered, u implicitUpstream) chainSpec {
	spec := upstreamChainSpec(p, upstreamStatPrefix(p.consul, u.id), u.config)
	spec.onDemand = true
	return spec
}

// destinationChain names a chain after where it leads. Two services may lead to one cluster, but they differ in their
// stat prefix.
func destinationChain(spec chainSpec, destination mesh.Destination) mesh.Chain {
	name := spec.tcp.StatPrefix + "/" + spec.tcp.Cluster
	if spec.protocol.IsHTTP() {
		name = spec.http.StatPrefix + "/" + spec.http.Routes
	}
	return spec.chain(name, mesh.ChainMatch{Destinations: []mesh.Destination{destination}}, nil)
}

// directCluster carries a call to the very instance that the app dialled, with mTLS but no routing.
func directCluster(p *registered, u implicitUpstream, problems *mesh.Problems) mesh.Cluster {
	to := subsetID{service: u.id}
	resolved := quietChain(p.consul).followRedirects(to)
	return mesh.Cluster{
		Name:                "passthrough~" + p.consul.sni(to),
		OriginalDestination: true,
		Lazy:                u.config.lazy,
		Servers:             []mesh.ServerIdentity{serverIdentity(p.consul, to, problems)},
		TLSParameters:       p.outgoingTLS,
		ConnectTimeout:      cmp.Or(u.config.connectTimeout, resolved.connectTimeout(defaultConnectTimeout)),
		Limits:              u.config.limits,
	}
}
