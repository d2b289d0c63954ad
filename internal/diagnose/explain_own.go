package diagnose

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// This file has what is particular to the calls of a user-run Envoy and a gRPC app.

// fromOwn completes a call from such a client. One that fetches by name has every service that it may ask for.
func (c proxyCall) fromOwn() proxyCall {
	if c.source.Kind == grpcKind {
		c.request.method = http.MethodPost
	}
	fetchesByName := c.source.Kind == grpcKind || c.source.stream.Takes.ClustersByName
	if _, found := c.chooseUpstream(); fetchesByName && !found {
		c.source = c.source.havingAsked(c.clusterToAdd()).resolve(c.view.state)
	}
	return c
}

// clusterToAdd returns the name by which the source would reach the destination.
func (c proxyCall) clusterToAdd() string {
	to := c.to.service
	switch {
	case c.to.cluster != "":
		return c.to.cluster
	case !to.IsLocal():
		return resolve.DNSName(to)
	}
	return resolve.ClusterName(to, !c.caller.IsZero() && c.view.resolved.Callable(to))
}

// missingCluster says how a user-run client would get the destination.
func (c proxyCall) missingCluster() Step {
	name := c.clusterToAdd()
	isIt := func(problem mesh.Problem) bool { return problem.Subject.Name == name }
	if problem, ok := findProblem(c.source.config.Problems, hasCode(mesh.BadValue), isAbout(mesh.AboutCluster), isIt); ok {
		return brokenBy(stepUpstream, problem)
	}
	if !c.source.takesAllClusters() {
		return brokenStep(stepUpstream, "%s takes no clusters from xds, and has not asked for the endpoints of %s",
			c.source, describeService(c.to.service)).
			withFix("give it an EDS cluster with service_name: " + name + ", or route there with the on_demand filter")
	}
	unrestricted := c
	unrestricted.source.stream.Node.Scope = ""
	unrestricted.source = unrestricted.source.resolve(c.view.state)
	if _, found := unrestricted.chooseUpstream(); found {
		return brokenStep(stepUpstream, "the token of %s may not read %s", c.source, describeService(c.to.service)).
			withFix("give it a token with service:read on that service, and in the mesh on its sidecars")
	}
	return brokenStep(stepUpstream, "%s has no cluster for %s", c.source, describeService(c.to.service)).
		withFix(fmt.Sprintf("add %s to node.metadata.xds.services", name))
}

// describeOwnDial is describeDial for a user-run client.
func (c proxyCall) describeOwnDial(upstream upstreamCall) string {
	switch {
	case c.source.Kind == grpcKind && c.view.readCluster(upstream.Dial).InMesh:
		return "dial " + upstream.Dial + " with xDS credentials"
	case c.source.Kind == grpcKind:
		return "dial " + upstream.Dial
	case upstream.Forwarded:
		return "a TCP port of the Envoy leads to the cluster " + upstream.Dial
	case upstream.Host == "*":
		return "send any Host"
	case upstream.Host != "":
		return "send Host: " + upstream.Host
	case !c.source.takesAllClusters() && !c.source.stream.Takes.ClustersByName:
		return "route to the Envoy's own cluster with the endpoints " + upstream.Dial
	}
	return "route to the cluster " + upstream.Dial
}

// hasUnseenRoutes reports an upstream to which only routes that the user wrote can lead.
func (c proxyCall) hasUnseenRoutes(upstream upstreamCall) bool {
	return c.source.Kind == ownKind && upstream.Host == ""
}

// checkUnseenRoutes says what xds knows of the way to such an upstream.
func (c proxyCall) checkUnseenRoutes(upstream upstreamCall) (steps Steps) {
	takes := c.source.stream.Takes
	if takes.ReadyRoutes && !takes.ClustersByName && !upstream.Forwarded {
		lostRoute := hasReason(mesh.RouteTaken, mesh.InvalidRouteTag)
		if problem, ok := findProblem(c.source.config.Problems, lostRoute, concerns(upstream.Service)); ok {
			return Steps{brokenBy(stepRoute, problem)}
		}
		const text = "the route table %q has no host for it, so only a route that you wrote can lead there"
		return Steps{unknownStep(stepRoute, text, mesh.OwnRoutes).
			withFix("list it in node.metadata.xds.services and, if that publishes tags, tag it xds-route=HOST/PATH")}
	}
	if !upstream.Forwarded {
		steps.add(okStep(stepRoute, "the Envoy's routes are its own; what follows holds for what they send there"))
	}
	if kind := c.view.resolved.RoutingEntry(upstream.Service); kind != "" && c.view.readCluster(upstream.Dial).InMesh {
		steps.add(warningStep(stepRoute, "the %s of %q does not apply to those calls", kind, upstream.Service.Name).
			withFix(fmt.Sprintf("use the route table %q, or name the subsets' clusters in your routes", mesh.OwnRoutes)))
	}
	return steps
}

// checkSkippedEntries names a config entry that a plain call goes without.
func (c proxyCall) checkSkippedEntries(upstream upstreamCall) Steps {
	kind := c.view.resolved.RoutingEntry(upstream.Service)
	if !upstream.SkipsEntries || kind == "" {
		return nil
	}
	return Steps{warningStep(stepRoute, "the %s of %q does not apply to this plain call", kind, upstream.Service.Name).
		withFix("xds bootstrap --set discovery_chain=true applies it, to a name without a tag")}
}

// checkPlainCall judges one that goes to some healthy instances of a service without mTLS.
func (c proxyCall) checkPlainCall(service mesh.ServiceID, instances []*api.ServiceEntry) Step {
	if !c.source.isOwn() || !slices.ContainsFunc(instances, isNative) {
		return okStep(stepIntention, "the call goes straight to the app, without mTLS, so no intention applies")
	}
	fix := fmt.Sprintf("call %s, with an identity", resolve.ClusterName(service, true))
	if len(c.view.proxiesAmong(instances)) > 0 {
		return brokenStep(stepCallee, "%q is a gRPC server that demands mTLS, and this call has none", service.Name).
			withFix(fix)
	}
	return unknownStep(stepCallee, "%q is Connect-native, and may refuse a call without mTLS", service.Name).withFix(fix)
}

func isNative(instance *api.ServiceEntry) bool {
	return instance.Service.Connect != nil && instance.Service.Connect.Native
}

// checkGRPCServer is checkApp for a callee that has no proxy.
func (c proxyCall) checkGRPCServer(call meshCall, server resolvedProxy) Step {
	offersHTTP2 := c.source.Kind == grpcKind || clusterNamed(c.source.config, call.cluster).Protocol.IsHTTP2()
	problems := filter(server.config.Problems, isAbout(mesh.AboutPublicListener))
	problem, found := findProblem(problems, hasReason(mesh.ProtocolMismatch))
	if found && !offersHTTP2 {
		return brokenBy(stepCallee, problem)
	}
	// Nomad registers the host's port.
	leadsThere := func(instance *api.ServiceEntry) bool {
		hasPort := func(l mesh.Listener) bool { return int(l.Address.IP.Port()) == instance.Service.DefaultPort() }
		return isFromNomad(instance.Service) || slices.ContainsFunc(server.config.Listeners, hasPort)
	}
	if !slices.ContainsFunc(c.view.state.Instances(call.service.Name), leadsThere) {
		return unknownStep(stepCallee, "%s listens on no port that an instance of %q has", server, call.service.Name).
			withFix("register the port that it listens on, which is in " + server.statusCommand())
	}
	return okStep(stepCallee, "it applies the intentions itself, if its server has xDS credentials")
}

// checkGRPCCluster says what keeps a gRPC app from a cluster's instances, and what it goes without.
func (c proxyCall) checkGRPCCluster(call clusterCall, active activeTarget) (steps Steps) {
	problems := c.source.config.Problems
	named := c.view.readCluster(call.cluster)
	service := cmp.Or(active.target.Service, named.Service)
	if named.InMesh {
		fails := hasReason(mesh.PeerInGRPC, mesh.NoServerName, mesh.ProtocolMismatch)
		if problem, ok := findProblem(problems, fails, concerns(service)); ok {
			return Steps{brokenBy(stepInstances, problem)}
		}
	}
	for _, problem := range filter(problems, hasReason(mesh.NotInGRPC)) {
		if concerns(cmp.Or(service, c.to.service))(problem) || concerns(c.to.service)(problem) {
			steps.add(warnedBy(stepRoute, problem))
		}
	}
	return steps
}

// checkOwnTLS is for a mesh cluster that the user wrote, of which xds sees only what it asks for.
func (c proxyCall) checkOwnTLS(call clusterCall) Steps {
	takes := c.source.stream.Takes
	asked := c.source.stream.Node.Asked
	if c.source.takesAllClusters() || takes.ClustersByName || slices.Contains(asked, mesh.LeafSecret) {
		return nil
	}
	const text = "%s has not asked for its certificate, and the mesh refuses calls without one"
	return Steps{unknownStep(stepUpstream, text, c.source).
		withFix(fmt.Sprintf("give its cluster TLS with the secrets %s and %s", mesh.LeafSecret, call.cluster))}
}
