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
	// passthroughCluster carries connections to addresses outside the mesh.
	passthroughCluster = "original-destination"
	// outboundRoutes is the route table of all HTTP services behind virtual IPs.
	outboundRoutes = "outbound_listener"
)

// reserveOutbound reserves the address to which iptables redirects, before an upstream can take it and be sent every
// connection of the app. It returns the zero Address if there is to be no such listener.
func reserveOutbound(p *registered, reserved *reservations, problems *mesh.Problems) mesh.Address {
	if !p.transparent {
		return mesh.Address{}
	}
	subject := mesh.AboutOutboundListener.Described("the transparent proxy's outbound listener")
	port := cmp.Or(p.outboundPort, defaultOutboundPort)
	if !mesh.IsPort(port) {
		problems.Report(mesh.NoPort, subject,
			fmt.Sprintf("OutboundListenerPort is %d", port),
			"set it to the port of the redirect rules")
		return mesh.Address{}
	}
	address := ipAddress(loopback(), uint16(port))
	if !reserved.bind(address, subject, problems) {
		return mesh.Address{}
	}
	return address
}

// transparentListener takes the connections that iptables redirects, and tells the services apart by the address that
// the app dialled.
func transparentListener(
	p *registered, reserved *reservations, address mesh.Address, upstreams []implicitUpstream,
) (out additions) {
	name := "outbound_listener:" + address.String()
	// HTTP services share one chain, since a chain costs Envoy far more than a route.
	var httpDestinations []mesh.Destination
	var httpRoutes []mesh.Route
	var tcpChains []mesh.Chain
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

		if len(virtual) > 0 && u.config.protocol.IsHTTP() {
			httpDestinations = append(httpDestinations, mesh.Destination{Addresses: virtual})
			httpRoutes = append(httpRoutes, routesForAddresses(u.routes, virtual)...)
		} else if len(virtual) > 0 {
			tcpChains = append(tcpChains, tcpServiceChain(p, u, virtual, onlyCluster(u.routes)))
		}
		if len(direct) > 0 {
			cluster := directCluster(p, u, &out.Problems)
			out.Clusters = append(out.Clusters, cluster)
			tcpChains = append(tcpChains, tcpServiceChain(p, u, direct, cluster.Name))
		}
	}
	external, forExternal := externalChains(p, reserved, meshAddresses)
	out.add(forExternal)
	out.Routes = append(out.Routes, anyHost(outboundRoutes, httpRoutes))

	chains := []mesh.Chain{httpServicesChain(p, httpDestinations)}
	if passesThrough(p.consul) {
		chains = append(chains, passthroughChain(p))
		out.Clusters = append(out.Clusters, mesh.Cluster{
			Name:                passthroughCluster,
			OriginalDestination: true,
			ConnectTimeout:      defaultConnectTimeout,
		})
	}
	out.Listeners = []mesh.Listener{{
		Name:      name,
		Address:   address,
		Dispatch:  mesh.ByDestination,
		Chains:    slices.Concat(chains, tcpChains, external),
		AccessLog: p.accessLog,
	}}
	return out
}

// passesThrough reports whether transparent proxies reach addresses outside the mesh.
func passesThrough(c *consul) bool { return !c.meshEntry.TransparentProxy.MeshDestinationsOnly }

func passthroughChain(p *registered) mesh.Chain {
	spec := p.newChainSpec("upstream."+passthroughCluster, mesh.TCP)
	spec.tcp.Cluster = passthroughCluster
	return spec.chain("passthrough", mesh.ChainMatch{Default: true}, nil)
}

func httpServicesChain(p *registered, destinations []mesh.Destination) mesh.Chain {
	spec := p.newChainSpec("upstream.transparent", mesh.HTTP)
	spec.routeByDestination = true
	spec.onDemand = true
	spec.http.Routes = outboundRoutes
	return spec.chain("http", mesh.ChainMatch{Destinations: destinations}, nil)
}

// routesForAddresses repeats a service's routes for each of its addresses.
func routesForAddresses(routes []mesh.Route, addresses []netip.Addr) (repeated []mesh.Route) {
	for _, address := range addresses {
		for _, route := range routes {
			route.Match.OriginalDestination = address
			repeated = append(repeated, route)
		}
	}
	return repeated
}

// tcpServiceChain passes connections to some of a service's addresses on to a cluster, whatever the service speaks.
func tcpServiceChain(p *registered, u implicitUpstream, addresses []netip.Addr, cluster string) mesh.Chain {
	spec := upstreamChainSpec(p, u.id, u.config)
	spec.protocol = mesh.TCP
	spec.tcp.Cluster = cluster
	// The chain is the same for eager and lazy clusters, so that passing maxEagerServices cuts no connection.
	spec.onDemand = true
	return destinationChain(spec, mesh.Destination{Addresses: addresses})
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
	return mesh.Cluster{
		Name:                "passthrough~" + p.consul.sni(to),
		OriginalDestination: true,
		Lazy:                u.config.lazy,
		Servers:             []mesh.ServerIdentity{serverIdentity(p.consul, to, problems)},
		TLSParameters:       p.outgoingTLS,
		ConnectTimeout:      cmp.Or(u.config.connectTimeout, defaultConnectTimeout),
		Limits:              u.config.limits,
	}
}
