package diagnose

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

const normalizationFix = "change the request, or HTTP.Incoming.RequestNormalization in the mesh entry"

// clusterCall is the part of a call that goes to one cluster.
type clusterCall struct {
	cluster string
	// services holds the service of each of the cluster's targets, also of one that is empty. It may be nil.
	services []mesh.ServiceID
	// request is as it leaves for the cluster.
	request request
	// textPrefix opens a sentence about the cluster, such as "for 10% of calls, ". It may be empty.
	textPrefix string
}

// checkRoute returns the clusters to which the request goes, or a broken step. A TCP call has one cluster.
func (c proxyCall) checkRoute(upstream upstreamCall) ([]clusterCall, Steps) {
	req := upstream.request
	route := upstream.route
	if c.hasUnseenRoutes(upstream) {
		return []clusterCall{c.callTo(upstream, route.Splits[0], req)}, c.checkUnseenRoutes(upstream)
	}
	if !upstream.seesRequests() {
		var steps Steps
		if route.Origin.Text != "" {
			steps.add(okStep(stepRoute, "%s leads to %s", route.Origin, describeClusters(route)))
		}
		return []clusterCall{c.callTo(upstream, route.Splits[0], req)}, steps
	}
	if step, ok := c.brokenRoute(upstream); ok {
		return nil, Steps{step}
	}
	var calls []clusterCall
	for _, split := range filter(route.Splits, upstream.splitReaches) {
		call := c.callTo(upstream, split, req.forwarded(route, split))
		if len(route.Splits) > 1 {
			call.textPrefix = "for " + describeShare(route, split) + " of calls, "
		}
		calls = append(calls, call)
	}
	step := okStep(stepRoute, "%s takes %s to %s", req, describeRoute(route), describeClusters(route))
	rewrittenPath := calls[0].request.path
	if rewrittenPath != req.path {
		step.Text += ", as " + rewrittenPath
	}
	return calls, append(Steps{step}, c.checkSkippedEntries(upstream)...)
}

func (c proxyCall) callTo(upstream upstreamCall, split mesh.Split, req request) clusterCall {
	if c.source.Kind == grpcKind {
		// The names of its clusters say what they hold.
		return clusterCall{cluster: split.Cluster, request: req}
	}
	services := c.view.resolved.ServicesBehind(cmp.Or(split.Service, upstream.Service), split.Cluster)
	return clusterCall{cluster: split.Cluster, services: services, request: req}
}

// brokenRoute returns a broken step if an HTTP request gets to no cluster of the destination.
func (c proxyCall) brokenRoute(upstream upstreamCall) (Step, bool) {
	route := upstream.route
	switch {
	case upstream.refusal != "":
		step := brokenStep(stepRoute, "%s is refused: %s", c.request, upstream.refusal)
		return step.withFix(normalizationFix), true
	case route.Status == http.StatusForbidden:
		return c.refusedRoute(upstream), true
	case route.Status == http.StatusNotFound:
		wanted := upstream.Routes[slices.IndexFunc(upstream.Routes, upstream.routeReaches)]
		step := brokenStep(stepRoute, "%s takes no route, so the answer is 404", upstream.request)
		return step.withFix("send what takes " + describeRoute(wanted)), true
	case !upstream.routeReaches(route):
		wanted := upstream.Routes[slices.IndexFunc(upstream.Routes, upstream.routeReaches)]
		step := brokenStep(stepRoute, "%s takes %s to %s, not to %s",
			upstream.request, describeRoute(route), describeClusters(route), describeService(c.to.service))
		return step.withFix("send what takes " + describeRoute(wanted)), true
	case len(route.Splits) == 0:
		step := brokenStep(stepRoute, "%s takes %s, which leads nowhere", upstream.request, describeRoute(route))
		return step.withFix("correct the router or splitter of " + ShellQuote(upstream.Service.Name)), true
	}
	return Step{}, false
}

// refusedRoute says why an API gateway answers 403.
func (c proxyCall) refusedRoute(upstream upstreamCall) Step {
	isIt := func(problem mesh.Problem) bool { return problem.Subject == upstream.route.Origin }
	if problem, ok := findProblem(c.source.config.Problems, hasReason(mesh.GuardedRoute), isIt); ok {
		return brokenStep(stepRoute, "%s gets 403 from %s: %s", upstream.request, problem.Subject, problem.Cause).
			withFix(problem.Fix)
	}
	const text = "%s gets 403: what this host demands depends on the path, and an app could read this one as another"
	return brokenStep(stepRoute, text, upstream.request).
		withFix("send the path without repeated or escaped slashes, dot segments and needless escapes")
}
