package diagnose

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// This file says what a chain does with a call besides judging its intention and routing it.

// chainCall is a call as it meets one chain of a proxy.
type chainCall struct {
	proxy   resolvedProxy
	chain   mesh.Chain
	request request
	// caller is zero for a client that the proxy cannot tell by name.
	caller mesh.ServiceID
	// skipsAuthz is as in the request's route.
	skipsAuthz bool
}

// checkSourceFilters follows a call through the chain by which it enters its source.
func (c proxyCall) checkSourceFilters(upstream upstreamCall) Steps {
	chain := upstreamChain(listenerNamed(c.source.config, upstream.Listener), upstream.Protocol)
	if proxy, isTCP := mesh.FilterOf[mesh.TCPProxy](chain); isTCP && proxy.Cluster == "" {
		refuses := hasReason(mesh.AuthzOnTCP, mesh.OverrideDenies)
		if problem, ok := findProblem(c.source.config.Problems, refuses, isAbout(mesh.AboutExtension)); ok {
			return Steps{brokenBy(stepExtension, problem)}
		}
	}
	call := chainCall{proxy: c.source, chain: chain, request: upstream.request, skipsAuthz: upstream.route.SkipsAuthz}
	return call.check()
}

// upstreamChain returns a chain with the filters that the calls of a protocol meet on a listener.
func upstreamChain(listener mesh.Listener, protocol mesh.Protocol) mesh.Chain {
	for _, chain := range listener.Chains {
		if chain.Protocol.IsHTTP() == protocol.IsHTTP() || len(listener.Chains) == 1 {
			return chain
		}
	}
	return mesh.Chain{}
}

func (c chainCall) check() (steps Steps) {
	if limit, ok := mesh.FilterOf[mesh.RateLimit](c.chain); ok {
		steps.add(c.checkLimit(limit)...)
	}
	for _, extension := range mesh.FiltersOf[mesh.Extension](c.chain) {
		if extension.Authz == nil || !c.skipsAuthz {
			steps.add(c.checkExtension(extension))
		}
	}
	steps.add(c.checkAccessLog()...)
	return steps
}

// leftOut returns a step if Envoy has rejected a listener of a proxy, which is now served without something.
func leftOut(name string, proxy resolvedProxy, what string) (Step, bool) {
	namesIt := func(problem mesh.Problem) bool { return strings.Contains(problem.Cause, what) }
	problem, found := findProblem(proxy.stream.Problems(), hasReason(mesh.EnvoyRejected), namesIt)
	return warnedBy(name, problem), found
}

// checkLimit returns a step for each allowance that covers the call.
func (c chainCall) checkLimit(limit mesh.RateLimit) (steps Steps) {
	if step, ok := leftOut(stepLimit, c.proxy, "rate limit"); ok {
		return Steps{step}
	}
	if !c.chain.Protocol.IsHTTP() {
		const text = "%s takes %d new connections a second from all callers, %d at once, and closes the rest"
		return Steps{okStep(stepLimit, text, c.proxy, limit.Overall.PerSecond, limit.Overall.Burst)}
	}
	stepFor := func(allowance mesh.Allowance, covered string) Step {
		const text = "%s takes %d requests a second%s, %d at once, and answers the rest with 429"
		return okStep(stepLimit, text, c.proxy, allowance.PerSecond, covered, allowance.Burst)
	}
	isDetour := limit.Detours != "" && matchesText(mesh.ValueMatch{Regex: limit.Detours}, c.request.path)
	for _, rule := range limit.Rules {
		switch {
		case !c.isFrom(rule.Caller.Name):
		case isDetour && rule.Path.HasPath():
			steps.add(stepFor(rule.Allowance, describeRateRule(rule)+", which this spelling may mean"))
		case c.request.matchesPermission(mesh.Rule{Match: rule.Path}):
			return append(steps, stepFor(rule.Allowance, describeRateRule(rule)))
		}
	}
	if limit.Overall.PerSecond > 0 {
		steps.add(stepFor(limit.Overall, ""))
	}
	return steps
}

// isFrom takes the caller of a RateRule.
func (c chainCall) isFrom(name string) bool {
	return name == "" || name == mesh.EachCaller || name == c.caller.Name && c.caller.Peer == ""
}

func describeRateRule(rule mesh.RateRule) (text string) {
	if rule.Path.HasPath() {
		text = " for " + describeMatch(rule.Path)
	}
	switch rule.Caller.Name {
	case "":
		return text
	case mesh.EachCaller:
		return text + " from each caller"
	}
	return fmt.Sprintf("%s from %q", text, rule.Caller.Name)
}

func (c chainCall) checkExtension(e mesh.Extension) Step {
	isIt := func(problem mesh.Problem) bool { return problem.Subject == e.Origin }
	// Only the stream knows what could not be translated.
	problems := c.proxy.stream.Problems()
	if problem, ok := findProblem(problems, hasReason(mesh.RestrictingExtension), isIt); ok {
		return brokenBy(stepExtension, problem)
	}
	if problem, ok := findProblem(problems, hasReason(mesh.InvalidExtension), isIt); ok && !e.Restricts {
		return warnedBy(stepExtension, problem)
	}
	if step, ok := leftOut(stepExtension, c.proxy, e.Origin.Text); ok && !e.Restricts {
		return step
	}
	switch {
	case e.Authz != nil:
		const text = "%s asks %s whether the call may pass, and refuses it if there is no answer"
		return unknownStep(stepExtension, text, c.proxy, shortClusterName(e.Authz.Cluster)).
			withFix("see that service's log, and ext_authz in the proxy's stats")
	case e.Restricts:
		return unknownStep(stepExtension, "%s runs the %s, which may refuse the call", c.proxy, e.Origin).
			withFix("see its code, and that Envoy's log")
	}
	return okStep(stepExtension, "%s runs the %s", c.proxy, e.Origin)
}

// checkAccessLog returns a step if the chain logs its calls.
func (c chainCall) checkAccessLog() Steps {
	router, _ := mesh.FilterOf[mesh.HTTPRouter](c.chain)
	proxy, _ := mesh.FilterOf[mesh.TCPProxy](c.chain)
	log := cmp.Or(router.AccessLog, proxy.AccessLog)
	if log == nil {
		return nil
	}
	if step, ok := leftOut(stepLog, c.proxy, "access log"); ok {
		return Steps{step}
	}
	return Steps{okStep(stepLog, "%s logs the call to %s", c.proxy, describeSink(*log))}
}

func describeSink(log mesh.AccessLog) string {
	if log.Stderr {
		return "its standard error"
	}
	return cmp.Or(log.Path, "its standard output")
}

// checkDenialLog returns a step if a chain logs the calls that it denies.
func checkDenialLog(callee resolvedProxy, chain mesh.Chain) Steps {
	log, ok := mesh.FilterOf[mesh.DenialLog](chain)
	if !ok {
		return nil
	}
	if step, ok := leftOut(stepLog, callee, "denial log"); ok {
		return Steps{step}
	}
	return Steps{okStep(stepLog, "%s logs the denial to %s", callee, describeSink(mesh.AccessLog{Path: log.Path}))}
}

// checkLocality returns a step if the source prefers some of a cluster's instances.
func (c proxyCall) checkLocality(target mesh.Target) Steps {
	if target.Near == (mesh.Locality{}) {
		return nil
	}
	healthy := map[mesh.Distance]int{}
	endpoints := resolve.Endpoints(c.view.state, mesh.Assignment{Targets: []mesh.Target{target}})
	for _, endpoint := range endpoints.Priorities[0] {
		if endpoint.Healthy {
			healthy[endpoint.Distance]++
		}
	}
	switch near := target.Near; {
	case healthy[mesh.SameZone] > 0:
		return Steps{okStep(stepLocality, "the %d in the zone %q take all calls", healthy[mesh.SameZone], near.Zone)}
	case healthy[mesh.SameRegion] > 0:
		const text = "none is in the caller's zone, so the %d in the region %q take all calls"
		return Steps{okStep(stepLocality, text, healthy[mesh.SameRegion], near.Region)}
	}
	return Steps{okStep(stepLocality, "none is in the caller's zone or region, so they share the calls")}
}
