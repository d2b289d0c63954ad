package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

const thisDatacenter = "this datacenter"

// checkGatewayHealth judges the mesh gateways of a place, such as a peer, by Consul's checks.
func (v meshView) checkGatewayHealth(place string, gateways resolve.Group) Step {
	failures := v.describeFailures(gateways.Failing, mesh.Target{})
	switch {
	case len(gateways.Healthy) > 0:
		const text = "%d of %d mesh gateways of %s are healthy"
		return okStep(stepGateway, text, len(gateways.Healthy), gateways.Total(), place).listing(failures)
	case len(failures) > 0:
		return brokenStep(stepGateway, "no mesh gateway of %s is healthy: %s", place, summarize(failures)).
			withFix("repair those gateways; their Consul has the checks' output: consul watch -type checks -state critical")
	case len(gateways.Problems) > 0:
		return brokenBy(stepGateway, gateways.Problems[0])
	}
	return unknownStep(stepGateway, "Consul has yet to list the mesh gateways of %s", place).withFix("ask again")
}

// checkLocalGateways judges whether the healthy mesh gateways of this datacenter pass the calls to a service, which
// come with an SNI. It returns those gateways.
func checkLocalGateways(view meshView, sni string, service mesh.ServiceID) ([]resolvedProxy, Steps) {
	group := view.resolved.Gateways("")
	steps := Steps{view.checkGatewayHealth(thisDatacenter, group)}
	gateways := view.proxiesAmong(group.Healthy)
	for i, gateway := range gateways {
		added := Steps{checkStream(view, stepGateway, gateway)}
		if !added.has(Broken) && !gateway.isLeftToConsul() {
			added.add(checkPassage(gateway, sni, service)...)
		}
		// The first gateway is always shown, and another only if something is wrong with it.
		if i == 0 || added.Result() != OK {
			steps.add(added...)
		}
		if steps.has(Broken) {
			break
		}
	}
	return gateways, steps
}

// passageOf returns the filter chain of a mesh gateway that takes an SNI. All its listeners have the same.
func passageOf(config mesh.Proxy, sni string) (mesh.Chain, bool) {
	matches := func(pattern string) bool { return resolve.MatchGlob(pattern, strings.ToLower(sni)) }
	for _, listener := range config.Listeners {
		for _, chain := range listener.Chains {
			if slices.ContainsFunc(chain.Match.ServerNames, matches) {
				return chain, true
			}
		}
	}
	return mesh.Chain{}, false
}

// checkPassage returns a step only if a gateway turns an SNI away.
func checkPassage(gateway resolvedProxy, sni string, service mesh.ServiceID) Steps {
	for _, listener := range gateway.config.Listeners {
		if step, ok := rejectedListener(stepGateway, gateway, listener.Name); ok {
			return Steps{step}
		}
	}
	if _, found := passageOf(gateway.config, sni); found {
		return nil
	}
	step := brokenStep(stepGateway, "%s has no passage for %s", gateway, describeService(service))
	if problem, ok := passageProblem(gateway, service); ok {
		step.Text += fmt.Sprintf(": %s: %s", problem.Subject, problem.Cause)
		return Steps{step.withFix(problem.Fix)}
	}
	switch {
	case service.Datacenter != "":
		return Steps{step.withFix(datacenterFix)}
	case service.IsLocal():
		return Steps{step.withFix("let the gateway's token read the service and its sidecars")}
	}
	return Steps{step.withFix(gateway.statusCommand())}
}

// passageProblem returns the Problem that cost a gateway its passage for a service, if there is one.
func passageProblem(gateway resolvedProxy, service mesh.ServiceID) (mesh.Problem, bool) {
	// Only the stream knows why a certificate was not signed.
	problems := slices.Concat(gateway.stream.Problems(), gateway.config.Problems)
	if len(gateway.config.Listeners) == 0 {
		return findProblem(problems, hasCode(mesh.NoListener, mesh.Conflict), isAbout(mesh.AboutGateway))
	}
	if problem, ok := findProblem(problems, hasReason(mesh.UnusableServerName), concerns(service)); ok {
		return problem, true
	}
	if !service.IsLocal() {
		return mesh.Problem{}, false
	}
	return findProblem(problems, hasCode(mesh.NoCertificate))
}
