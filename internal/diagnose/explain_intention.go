package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// accessPolicy is how a callee decides on calls.
type accessPolicy struct {
	callee mesh.Callee
	// access is set by forCaller, unless it isForAll callers.
	access        mesh.Access
	isForAll      bool
	normalization mesh.Normalization
	// problems are the callee's. One of them may be why it denies a call.
	problems []mesh.Problem
	// streamProblems also say what its Envoy has rejected.
	streamProblems []mesh.Problem
	jwt            mesh.JWTCheck
}

// checkIntentions judges the call as each callee would. With no callee to look at, it goes by Consul's config entries.
func (c proxyCall) checkIntentions(call meshCall) Steps {
	callees := c.view.proxiesAmong(call.instances)
	if len(callees) == 0 {
		return c.checkPolicy(call, c.forCaller(c.view.centralPolicy(call.service)))
	}
	var steps Steps
	for _, callee := range callees {
		if callee.isUnadmitted() && !callee.stream.Unconfigured {
			const text = "%s goes by the intentions that it last had, not by those in Consul"
			step := unknownStep(stepIntention, text, callee)
			steps.add(step.withFix(callee.statusCommand()))
			continue
		}
		policy, chain, found := c.view.policyOf(callee, call.service)
		if !found {
			continue
		}
		steps.add(c.checkPolicy(call, c.forCaller(policy))...)
		if steps.has(Broken) {
			steps.add(checkDenialLog(callee, chain)...)
			break
		}
	}
	return steps
}

// centralPolicy goes by Consul's config entries alone.
func (v meshView) centralPolicy(service mesh.ServiceID) accessPolicy {
	return accessPolicy{
		callee:        mesh.Callee{Service: service, HTTP: v.resolved.Protocol(service).IsHTTP()},
		normalization: mesh.Normalization{Path: v.state.Cluster().SidecarsNormalize},
	}
}

// policyOf returns how a callee decides on the calls to a service, and the chain that does so.
func (v meshView) policyOf(callee resolvedProxy, service mesh.ServiceID) (accessPolicy, mesh.Chain, bool) {
	served, chain, found := inboundChain(callee.config, service)
	if !found || callee.isLeftToConsul() {
		return accessPolicy{}, chain, false
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
	policy := accessPolicy{
		callee:        served,
		normalization: router.Normalization,
		problems:      callee.config.Problems,
		jwt:           jwtCheckOf(callee.config, chain),
	}
	if len(policy.jwt.Providers) > 0 {
		policy.streamProblems = callee.stream.Problems()
	}
	return policy, chain, true
}

// forCaller completes a policy.
func (c proxyCall) forCaller(policy accessPolicy) accessPolicy {
	if policy.isForAll {
		return policy
	}
	access, problems := resolve.AccessFor(c.view.state, policy.callee, c.caller)
	policy.access = access
	policy.problems = append(slices.Clip(policy.problems), problems...)
	return policy
}

func (c proxyCall) checkPolicy(call meshCall, policy accessPolicy) Steps {
	steps := Steps{c.checkAccess(call, policy)}
	if !steps.has(Broken) {
		steps.add(c.checkJWT(call, policy)...)
	}
	return steps
}

func (c proxyCall) checkAccess(call meshCall, policy accessPolicy) Step {
	access := c.accessOfCaller(policy.access)
	req, refusal := call.request.normalized(policy.normalization)
	if refusal != "" {
		return brokenStep(stepIntention, "%s is refused: %s", call.request, refusal).withFix(normalizationFix)
	}

	verdict := c.verdictIn(policy.access)
	intention := c.view.resolved.Deciding(c.caller, call.service)
	subject := c.describeIntention(call.service)
	editFix := "edit the Permissions in: consul config read -kind service-intentions -name " +
		ShellQuote(intention.Destination)
	number := 0
	for _, rule := range verdict.Rules {
		if !rule.Guard {
			number++
		}
		if !req.matchesPermission(rule) {
			continue
		}
		if rule.Guard {
			const text = "%s is refused: %s limits the caller by path, and this spelling could slip past that"
			return brokenStep(stepIntention, text, req, subject).
				withFix("send the path without dot segments, repeated or escaped slashes and needless escapes")
		}
		permission := fmt.Sprintf("permission %d (%s) of %s", number, describeMatch(rule.Match), subject)
		if problem, ok := enforcementProblem(policy.problems, c.caller.Peer, intention); ok && rule.Unenforceable {
			return brokenBy(stepIntention, problem)
		}
		if rule.Allow {
			return okStep(stepIntention, "%s allows %s", permission, req)
		}
		return brokenStep(stepIntention, "%s denies %s", permission, req).withFix(editFix)
	}
	switch {
	case len(verdict.Rules) > 0 && verdict.Allow:
		return okStep(stepIntention, "no permission of %s matches %s, and the default allows it", subject, req)
	case len(verdict.Rules) > 0:
		return brokenStep(stepIntention, "no permission of %s matches %s, and the default denies it", subject, req).
			withFix(editFix)
	case verdict.Allow && access.RefusesByPrefix(c.caller.Name):
		problem, _ := findProblem(policy.problems, hasReason(mesh.TooManyDenials), concerns(call.service))
		return brokenBy(stepIntention, problem)
	case verdict.Allow:
		return okStep(stepIntention, "%s allows the call", subject)
	case !intention.MayAllow:
		return c.denied(call.service)
	}
	if problem, ok := enforcementProblem(policy.problems, c.caller.Peer, intention); ok {
		return brokenBy(stepIntention, problem)
	}
	return brokenStep(stepIntention, "%s cannot be enforced, so the call is denied", subject).withFix(editFix)
}

func (c proxyCall) verdictIn(access mesh.Access) mesh.Verdict {
	access = c.accessOfCaller(access)
	return access.VerdictFor(mesh.Caller{TrustDomain: access.TrustDomain, Name: c.caller.Name})
}

// accessOfCaller returns the part of an Access for the caller's trust domain. It denies a peer that has none.
func (c proxyCall) accessOfCaller(access mesh.Access) mesh.Access {
	if c.caller.Peer == "" {
		return access
	}
	trustDomain := c.view.resolved.Peering(c.caller.Peer).TrustDomain
	for _, peer := range access.Peers {
		if peer.TrustDomain == trustDomain {
			return peer
		}
	}
	return mesh.Access{}
}

// enforcementProblem returns the Problem for which a callee denies what an intention would allow.
func enforcementProblem(problems []mesh.Problem, peer string, intention resolve.Intention) (mesh.Problem, bool) {
	if problem, ok := findProblem(problems, hasCode(mesh.Unenforceable), isAboutIntention(peer, intention)); ok {
		return problem, true
	}
	deniesEveryone := hasReason(mesh.IntentionsHidden, mesh.RestrictingExtension, mesh.NewerSource, mesh.ProviderHidden)
	if problem, ok := findProblem(problems, deniesEveryone); ok {
		return problem, true
	}
	needsToken := hasReason(mesh.UnusableProvider, mesh.JWTOnTCP, mesh.JWTOnClassicEnvoy, mesh.JWTOnGRPC)
	if problem, ok := findProblem(problems, needsToken); ok || peer == "" {
		return problem, ok
	}
	return findProblem(problems, hasReason(mesh.SamenessGroupDenies, mesh.NotOnGRPCServer))
}

// describeIntention names what decides the source's calls to a service, as the subject of a sentence.
func (c proxyCall) describeIntention(service mesh.ServiceID) string {
	intention := c.view.resolved.Deciding(c.caller, service)
	// An intention names a peer, and never a datacenter.
	source := describeService(mesh.ServiceID{Peer: c.caller.Peer, Name: cmp.Or(intention.Source, c.caller.Name)})
	if intention.Source == "" {
		return fmt.Sprintf("with no intention from %s to %q, the default", source, service.Name)
	}
	return fmt.Sprintf("the intention from %s to %q", source, intention.Destination)
}

// denied returns the step of a call that an intention or the default denies.
func (c proxyCall) denied(service mesh.ServiceID) Step {
	return brokenStep(stepIntention, "%s denies the call", c.describeIntention(service)).
		withFix(allowFix(c.view.state, c.caller, service))
}
