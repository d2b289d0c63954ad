package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// checkCallees judges the sidecars and terminating gateways that take a call. Earlier holds the steps so far.
func (c proxyCall) checkCallees(call meshCall, earlier Steps) Steps {
	callees := c.view.proxiesAmong(call.instances)
	if len(callees) == 0 {
		return Steps{c.explainMissingCallee(call)}
	}
	var steps Steps
	isNew := func(step Step) bool { return !slices.Contains(earlier, step) && !slices.Contains(steps, step) }
	for i, callee := range callees {
		added := Steps(filter(c.checkCallee(call, callee), isNew))
		// The first callee is always shown, and another only if something new is wrong with it.
		if i == 0 || added.Result() != OK {
			steps.add(added...)
		}
		if steps.has(Broken) {
			break
		}
	}
	return steps
}

// explainMissingCallee says why no proxy of this datacenter takes a call.
func (c proxyCall) explainMissingCallee(call meshCall) Step {
	instance, name := call.instances[0], call.service.Name
	switch {
	case c.view.isLocal(instance) && c.caller.Peer != "":
		return unknownStep(stepCallee, "%q is Connect-native, so whether it takes a peer's callers is up to the app", name).
			withFix("give it a sidecar")
	case c.view.isLocal(instance):
		return okStep(stepCallee, "%q is Connect-native, and enforces intentions itself", name)
	}
	caller := resolve.DNSName(mesh.ServiceID{Datacenter: c.view.state.Cluster().Datacenter, Name: c.caller.Name})
	const text = "this side cannot see the proxies of %q, which are in the datacenter %q"
	return unknownStep(stepCallee, text, name, instance.Node.Datacenter).
		withFix(fmt.Sprintf("in that datacenter, run xds explain %s %s", ShellQuote(caller), ShellQuote(name)))
}

func (c proxyCall) checkCallee(call meshCall, callee resolvedProxy) Steps {
	steps := Steps{checkStream(c.view, stepCallee, callee)}
	if !steps.has(Broken) && !callee.isLeftToConsul() {
		steps.add(c.checkCalleeFilters(call, callee)...)
		steps.add(c.checkInbound(call, callee))
	}
	return steps
}

// checkCalleeFilters has nothing to say of a listener that a user has replaced.
func (c proxyCall) checkCalleeFilters(call meshCall, callee resolvedProxy) Steps {
	_, chain, found := inboundChain(callee.config, call.service)
	if !found || !sortedListeners(callee.config)[0].Override.IsZero() {
		return nil
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
	req, _ := call.request.normalized(router.Normalization)
	return chainCall{proxy: callee, chain: chain, request: req, caller: c.caller}.check()
}

// checkInbound follows a call from a callee's listener to the app.
func (c proxyCall) checkInbound(call meshCall, callee resolvedProxy) Step {
	_, chain, found := inboundChain(callee.config, call.service)
	if !found {
		return explainMissingChain(callee, call.service)
	}
	public := sortedListeners(callee.config)[0]
	if step, ok := rejectedListener(stepCallee, callee, public.Name); ok {
		return step
	}
	if callee.Kind == grpcKind {
		return c.checkGRPCServer(call, callee)
	}
	if problem, ok := findProblem(c.source.config.Problems, hasReason(mesh.NoCommonTLS)); ok && c.caller.IsLocal() {
		return brokenBy(stepCallee, problem)
	}
	if callee.isKind(api.ServiceKindTerminatingGateway) {
		return c.checkBehindGateway(call, callee)
	}
	return checkApp(c.view, callee, chain.Protocol)
}

// explainMissingChain says why a callee has no filter chain for a service.
func explainMissingChain(callee resolvedProxy, service mesh.ServiceID) Step {
	problems := callee.config.Problems
	dropsChain := hasCode(mesh.NoListener, mesh.NoCertificate, mesh.Conflict)
	if problem, ok := findProblem(problems, dropsChain, isAbout(mesh.AboutLinkedService), concerns(service)); ok {
		return brokenBy(stepCallee, problem)
	}
	if problem, ok := findProblem(problems, dropsChain, isAbout(mesh.AboutPublicListener, mesh.AboutGateway)); ok {
		return brokenBy(stepCallee, problem)
	}
	return brokenStep(stepCallee, "%s has no listener for %q", callee, service.Name).withFix(callee.statusCommand())
}

// checkBehindGateway judges the instances to which a terminating gateway passes a call.
func (c proxyCall) checkBehindGateway(call meshCall, gateway resolvedProxy) Step {
	servers := clusterNamed(c.source.config, call.cluster).Servers
	if len(servers) == 0 {
		// A mesh gateway passes a TCP export on with the peer's SNI, which leads where the target's own does.
		servers = []mesh.ServerIdentity{{SNI: call.cluster[strings.LastIndex(call.cluster, "~")+1:]}}
	}
	// The gateway's clusters have the names that callers send as SNI.
	for _, server := range servers {
		if len(assignmentOf(gateway.config, server.SNI).Targets) > 0 {
			if step, ok := denyingSubstitute(stepCallee, gateway.Proxy, server.SNI, mesh.Override{}); ok {
				return step
			}
			if resolvesItself(gateway.config, server.SNI) {
				const text = "the service's hostname does not resolve where xds runs, so it is left to the Envoy of %s"
				return unknownStep(stepCallee, text, gateway).
					withFix("look for the service's addresses at /clusters on that Envoy's admin port")
			}
			onward := clusterCall{cluster: server.SNI, textPrefix: "behind the gateway, "}
			_, step := c.checkHealth(stepCallee, gateway.config, onward)
			return step
		}
	}
	return brokenStep(stepCallee, "%s has no cluster for %q", gateway, shortClusterName(call.cluster)).
		withFix(gateway.statusCommand())
}

// resolvesItself reports whether Envoy gets a cluster's hostnames rather than their addresses.
func resolvesItself(config mesh.Proxy, name string) bool {
	dns := clusterNamed(config, name).DNS
	return dns != nil && len(dns.Hosts) > 0
}

// checkApp judges the address to which a sidecar passes calls.
func checkApp(view meshView, sidecar resolvedProxy, protocol mesh.Protocol) Step {
	problems := sidecar.config.Problems
	if problem, ok := findProblem(problems, hasCode(mesh.BadAddress), isAbout(mesh.AboutApp)); ok {
		return brokenBy(stepCallee, problem)
	}
	// The app's cluster is a sidecar's first.
	cluster := sidecar.config.Clusters[0]
	if step, ok := denyingSubstitute(stepCallee, sidecar.Proxy, cluster.Name, cluster.Override); ok {
		return step
	}
	app := appAddress(sidecar.config)
	if app.IsZero() {
		return brokenStep(stepCallee, "%s has no local port to pass calls to", sidecar).
			withFix("register the service with its port, or set local_service_port")
	}
	if problem, ok := findProblem(problems, hasReason(mesh.NomadHostPort)); ok {
		return doubtedBy(stepCallee, problem)
	}
	port := expectedAppPort(view, sidecar.Proxy)
	if port != 0 && app.Path == "" && port != int(app.IP.Port()) {
		return unknownStep(stepCallee, "it passes calls to %s, but the app is registered with the port %d", app, port).
			withFix("on its node, run xds doctor --pid with the ID of its Envoy's process")
	}
	return okStep(stepCallee, "it passes calls to the app at %s (%s)", app, protocol)
}

// expectedAppPort returns the port on which the catalog says that a sidecar's app listens, or zero if it does not say.
func expectedAppPort(view meshView, sidecar Proxy) int {
	registration := view.state.Registration(sidecar.Node, sidecar.ID)
	// A prepared query's last answer may name one that has gone.
	if registration == nil {
		return 0
	}
	service := registration.Service
	app := view.state.Registration(sidecar.Node, service.Proxy.DestinationServiceID)
	// Nomad registers the host's port for the service, so there the two differ with good reason.
	if app == nil || isFromNomad(service) {
		return 0
	}
	return app.Service.DefaultPort()
}
