package diagnose

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// explainMissingUpstream says why the source has no upstream that leads to the destination.
func (c proxyCall) explainMissingUpstream() (Steps, error) {
	to := c.to.service
	if problem, ok := c.upstreamProblem(); ok && c.source.Kind != grpcKind {
		return Steps{brokenBy(stepUpstream, problem)}, nil
	}
	if !to.IsLocal() {
		return c.explainMissingRemote(), nil
	}
	sidecar := c.view.sidecarNamed(to.Name)
	imports := c.view.resolved.ImportsNamed(to.Name)
	implicit := c.source.config.Implicit
	switch {
	case sidecar != nil:
		return nil, questionErrorf("%q is a sidecar, and calls go to services; did you mean %q?",
			to.Name, sidecar.Proxy.DestinationServiceName)
	case !c.view.exists(to) && len(imports) > 0:
		return nil, questionErrorf("there is no local service %q; did you mean %q?", to.Name, resolve.DNSName(imports[0]))
	case !c.view.exists(to):
		return nil, notFound("service", to.Name, c.view.serviceNames())
	case implicit && !c.view.resolved.Callable(to):
		return Steps{c.view.notInMesh(stepUpstream, to)}, nil
	case implicit && !c.view.resolved.Deciding(c.caller, to).MayAllow:
		const text = "%q gets the services that intentions allow; a call to any other is reset or not found"
		return Steps{okStep(stepUpstream, text, c.caller.Name), c.denied(to)}, nil
	}
	return Steps{c.unlistedUpstream()}, nil
}

// explainMissingRemote is explainMissingUpstream for a service of a peer or another datacenter.
func (c proxyCall) explainMissingRemote() (steps Steps) {
	to := c.to.service
	getsImports := c.source.config.Implicit && to.Peer != ""
	if getsImports {
		steps = checkImport(c.view, to)
		if steps.has(Broken) {
			return steps
		}
	}
	key, field, site := "datacenter", "Datacenter", to.Datacenter
	if to.Peer != "" {
		key, field, site = "destination_peer", "Peer", to.Peer
	}
	step := brokenStep(stepUpstream, "%s has no upstream for %s", c.source, describeService(to))
	switch {
	case c.source.isOwn():
		step = c.missingCluster()
	case getsImports:
		step.Fix = fmt.Sprintf("add %s to xds_upstreams", resolve.DNSName(to))
	case c.source.isKind(api.ServiceKindConnectProxy):
		const fix = "add to its sidecar: upstreams { destination_name = %q, %s = %q, local_bind_port = PORT }"
		step.Fix = fmt.Sprintf(fix, to.Name, key, site)
	case c.source.isKind(api.ServiceKindAPIGateway):
		const fix = "write a service-resolver with Redirect { Service = %q, %s = %q }, and a route to its name"
		step.Fix = fmt.Sprintf(fix, to.Name, field, site)
	default:
		const fix = "write a service-resolver with Redirect { Service = %q, %s = %q }, " +
			"and add its name to a listener in the ingress-gateway entry %q"
		step.Fix = fmt.Sprintf(fix, to.Name, field, site, c.caller.Name)
	}
	return append(steps, step)
}

// upstreamProblem returns the source's Problem that cost it the upstream, if there is one.
func (c proxyCall) upstreamProblem() (mesh.Problem, bool) {
	problems := c.source.config.Problems
	dropsUpstream := hasCode(mesh.Conflict, mesh.NoListener, mesh.Unsupported, mesh.Unreachable)
	problem, found := findProblem(problems, dropsUpstream, concerns(c.to.service))
	if c.source.isKind(api.ServiceKindAPIGateway) {
		return c.routeProblem()
	}
	if found || !c.source.isKind(api.ServiceKindIngressGateway) {
		return problem, found
	}
	return findProblem(problems,
		hasCode(mesh.NoListener, mesh.Conflict),
		isAbout(mesh.AboutGateway, mesh.AboutIngressListener, mesh.AboutHost))
}

// routeProblem returns the Problem for which an API gateway serves no route to the destination, if there is one.
func (c proxyCall) routeProblem() (mesh.Problem, bool) {
	problems := c.source.config.Problems
	var routes []string
	for _, call := range c.view.resolved.RoutedCalls() {
		if isSameService(call.From, c.caller) && isSameService(call.To, c.to.service) {
			routes = append(routes, call.Route)
		}
	}
	isOneOfThose := func(problem mesh.Problem) bool { return slices.Contains(routes, problem.Subject.Name) }
	dropsRoute := hasReason(
		mesh.RouteNotAccepted, mesh.RouteNotBound, mesh.GuardedRoute, mesh.ListenerTaken, mesh.InvalidMatch)
	if problem, ok := findProblem(problems, dropsRoute, isAbout(mesh.AboutRoute), isOneOfThose); ok {
		return problem, true
	}
	if len(routes) == 0 {
		return findProblem(problems, hasReason(mesh.RoutesHidden))
	}
	return findProblem(problems, hasCode(mesh.NoCertificate, mesh.NoListener, mesh.Conflict))
}

// unlistedUpstream says where this kind of source has to list the destination.
func (c proxyCall) unlistedUpstream() Step {
	from := c.caller.Name
	to := c.to.service.Name
	switch {
	case c.source.isOwn():
		return c.missingCluster()
	case c.source.config.Implicit:
		const text = "intentions allow %q, but xds_upstreams or the proxy's token leaves it out"
		return brokenStep(stepUpstream, text, to).
			withFix("add it to xds_upstreams, or let the proxy's token read it")
	case c.source.isKind(api.ServiceKindConnectProxy):
		return brokenStep(stepUpstream, "%q has no upstream for %q%s", from, to, c.describeMistypedUpstream()).
			withFix(fmt.Sprintf("add to its sidecar: upstreams { destination_name = %q, local_bind_port = PORT }", to))
	case c.source.isKind(api.ServiceKindAPIGateway):
		return brokenStep(stepUpstream, "no route of %q leads to %q", from, to).
			withFix(fmt.Sprintf("write an http-route or a tcp-route with %q in its Parents and %q in its Services", from, to))
	}
	return brokenStep(stepUpstream, "no listener of %q leads to %q", from, to).
		withFix(fmt.Sprintf("add %q to a listener in the ingress-gateway entry %q", to, from))
}

// describeMistypedUpstream returns the end of a sentence about an upstream that looks like a typo for the destination.
func (c proxyCall) describeMistypedUpstream() string {
	for _, upstream := range c.source.config.Upstreams {
		isSimilar := resolve.Nearest(upstream.Service.Name, []string{c.to.service.Name}) != ""
		if isSimilar && upstream.Service.IsLocal() && !c.view.exists(upstream.Service) {
			return fmt.Sprintf(", but one for %q, which does not exist", upstream.Service.Name)
		}
	}
	return ""
}
