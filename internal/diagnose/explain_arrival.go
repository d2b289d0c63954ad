package diagnose

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// This file follows a caller of a peer or another datacenter, from the border to a local service.

// explainArrival takes a call that has no source yet.
func (c proxyCall) explainArrival() (Steps, error) {
	to := c.to.service
	switch {
	case !to.IsLocal():
		return nil, questionErrorf("neither %s nor %s is in this datacenter; ask an xds beside one of them",
			describeService(c.caller), describeService(to))
	case !c.view.exists(to):
		return nil, notFound("service", to.Name, c.view.serviceNames())
	}
	const text = "this side cannot see the proxy of %s, its upstreams, or its way to this datacenter"
	source := unknownStep(stepSource, text, describeService(c.caller))
	if c.caller.Peer != "" {
		fix := fmt.Sprintf("in that cluster, run xds explain %s %s, with its name for this one as PEER",
			ShellQuote(c.caller.Name), ShellQuote(resolve.DNSName(mesh.ServiceID{Peer: "PEER", Name: to.Name})))
		return c.explainExport(Steps{source.withFix(fix)}), nil
	}
	there := mesh.ServiceID{Datacenter: c.view.state.Cluster().Datacenter, Name: to.Name}
	fix := fmt.Sprintf("in that datacenter, run xds explain %s %s",
		ShellQuote(c.caller.Name), ShellQuote(resolve.DNSName(there)))
	return c.explainEntrance(Steps{source.withFix(fix)}), nil
}

// explainExport follows a peer's call, with a mesh gateway as the source.
func (c proxyCall) explainExport(steps Steps) Steps {
	to, peer := c.to.service, c.caller.Peer
	peering := c.view.resolved.Peering(peer)
	switch {
	case !c.view.state.Peerings().Known():
		return append(steps, c.explainHidden(stepPeering, peering.Problems[0]))
	case !peering.Trusted:
		return append(steps, checkPeering(peering))
	}
	steps.add(checkPeering(peering))
	if c.view.state.ExportsHidden() {
		return append(steps, c.explainHidden(stepExport, resolve.HiddenExports()))
	}
	steps.add(c.checkExport())
	if steps.has(Broken) {
		return steps
	}
	if len(c.view.state.MeshGateways()) == 0 {
		step := brokenStep(stepGateway, "this datacenter has no mesh gateway, and a peer's calls arrive only through one")
		return append(steps, step.withFix(registerGatewayFix))
	}
	sni := c.view.resolved.ExportSNI(to, peer)
	gateways, gatewaySteps := checkLocalGateways(c.view, sni, to)
	steps.add(gatewaySteps...)
	gateways = slices.DeleteFunc(gateways, resolvedProxy.isLeftToConsul)
	if steps.has(Broken) || len(gateways) == 0 {
		return steps
	}
	c.source = gateways[0]
	clusters, routeSteps := c.checkRoute(c.passageAsUpstream(sni))
	steps.add(routeSteps...)
	if steps.has(Broken) {
		return steps
	}
	return c.explainClusters(steps, clusters)
}

const registerGatewayFix = "register a mesh gateway, and start its Envoy"

// explainHidden blames a right that the server's token lacks. That breaks the call only at a proxy that it serves.
func (c proxyCall) explainHidden(name string, problem mesh.Problem) Step {
	isServedOnTheWay := func(proxy Proxy) bool {
		return proxy.State == ads.Serving && (proxy.isKind(api.ServiceKindMeshGateway) || proxy.hasName(c.to.service.Name))
	}
	if slices.ContainsFunc(c.view.proxies, isServedOnTheWay) {
		return brokenBy(name, problem)
	}
	return unknownStep(name, "xds cannot see %s, and serves no proxy on this call's way", problem.Subject).
		withFix(problem.Fix)
}

func (c proxyCall) checkExport() Step {
	to, peer := c.to.service, c.caller.Peer
	switch {
	case !c.view.resolved.IsExported(to, peer):
		const fix = `add { Name = %q, Consumers = [{ Peer = %q }] } to the Services of the exported-services entry "default"`
		return brokenStep(stepExport, "%q is not exported to the peer %q", to.Name, peer).
			withFix(fmt.Sprintf(fix, to.Name, peer))
	case !c.view.resolved.Callable(to):
		return c.view.notInMesh(stepExport, to)
	}
	return okStep(stepExport, "%q is exported to the peer %q", to.Name, peer)
}

// passageAsUpstream takes the request through the source's passage for an export.
func (c proxyCall) passageAsUpstream(sni string) upstreamCall {
	config := c.source.config
	chain, _ := passageOf(config, sni)
	upstream := upstreamCall{request: c.request}
	upstream.Service, upstream.Protocol = c.to.service, chain.Protocol
	router, isHTTP := mesh.FilterOf[mesh.HTTPRouter](chain)
	if !isHTTP {
		tcp, _ := mesh.FilterOf[mesh.TCPProxy](chain)
		upstream.route = mesh.RouteTo(tcp.Cluster)
		return upstream
	}
	i := slices.IndexFunc(config.Routes, func(table mesh.RouteTable) bool { return table.Name == router.Routes })
	upstream.Routes = config.Routes[i].Hosts[0].Routes
	// The caller's sidecar has set those headers, from a plain request.
	upstream.request, upstream.refusal = c.request.withProxyHeaders(router, false).normalized(router.Normalization)
	upstream.route = upstream.request.selectRoute(upstream.Routes)
	return upstream
}

// explainEntrance follows another datacenter's call. Its sidecar has applied the routers and resolvers, and its mode
// decides whether the gateways matter.
func (c proxyCall) explainEntrance(steps Steps) Steps {
	c.source.config = c.view.resolved.Entrance(c.to.service)
	sni := c.source.config.Clusters[0].Name
	if len(c.view.state.MeshGateways()) == 0 {
		const text = "this datacenter has no mesh gateway, so only calls in the mode none arrive"
		steps.add(warningStep(stepGateway, text).withFix(registerGatewayFix))
	} else if c.view.resolved.InMesh(c.to.service) {
		_, gatewaySteps := checkLocalGateways(c.view, sni, c.to.service)
		for _, step := range gatewaySteps {
			if step.Result == Broken {
				step = unknownStep(step.Name, "the call fails unless its mode is none: %s", step.Text).withFix(step.Fix)
			}
			steps.add(step)
		}
	}
	return c.explainClusters(steps, []clusterCall{{cluster: sni, request: c.request}})
}
