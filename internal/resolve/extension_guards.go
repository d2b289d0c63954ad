package resolve

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// An extension that may refuse calls is never just left out. This file closes what it would have guarded.

func mayRestrict(extension api.EnvoyExtension) bool {
	switch extension.Name {
	case api.BuiltinExtAuthzExtension:
		return true
	case api.BuiltinAWSLambdaExtension, api.BuiltinOTELAccessLoggingExtension, api.BuiltinPropertyOverrideExtension:
		return false
	}
	// Scripts can refuse requests, and so may an extension that is newer than xds. But only Required says that the
	// service must not run without them.
	return extension.Required
}

// guards reports whether an extension may restrict the calls to a proxy, and its own calls. A ListenerType that is not
// known means both.
func (u unapplied) guards() (inbound, outbound bool) {
	if !mayRestrict(u.EnvoyExtension) {
		return false, false
	}
	sides := sidesOf(u.EnvoyExtension)
	inbound = len(sides) == 0
	for _, side := range sides {
		inbound = inbound || side != "outbound"
		outbound = outbound || side != "inbound"
	}
	return inbound, outbound
}

// closedFor returns the Problem of what is closed for the lack of an extension.
func closedFor(why mesh.Problem, reason mesh.Reason, outcome string) mesh.Problem {
	problem := mesh.NewProblem(reason, why.Subject, outcome+": "+why.Cause, why.Fix)
	problem.NeedsConsul = why.NeedsConsul
	return problem
}

// deniesCallers reports whether one of some extensions would guard the calls to a service behind a proxy.
func deniesCallers(lacking []unapplied, problems *mesh.Problems) bool {
	for _, u := range lacking {
		if inbound, _ := u.guards(); inbound {
			problems.Add(closedFor(u.why, mesh.RestrictingExtension, "it may restrict access, so every caller is denied"))
			return true
		}
	}
	return false
}

// linkedExtensions returns those that a terminating gateway would run for a service.
func linkedExtensions(p *registered, service mesh.ServiceID, problems *mesh.Problems) []unapplied {
	lacking := slices.Clip(p.extensions.unapplied)
	for _, e := range forTheseVersions(p, extensionsOf(p.consul, p.Service.Kind, service, nil), problems) {
		lacking = append(lacking, unapplied{EnvoyExtension: e, why: notOnThisGateway(e)})
		problems.Add(notOnThisGateway(e))
	}
	return lacking
}

// needsHTTP reports whether a filter would have to judge connections, and can only judge requests.
func needsHTTP(filter mesh.Extension) bool { return filter.Authz != nil && filter.Authz.HTTP != nil }

// closeUnguardedOutbound makes the listeners for a proxy's own calls refuse those that an extension cannot judge.
func closeUnguardedOutbound(p *registered, out *additions) {
	refuse := func(l *mesh.Listener) {
		l.Chains = refusingSpec(p, "upstream.refused").onlyChain()
		l.Dispatch = mesh.BySocket
		l.Override = mesh.Override{}
	}
	closesAll := refusesOwnCalls(p, &out.Problems)
	for i := range out.Listeners {
		switch l := &out.Listeners[i]; {
		case l.Inbound:
		case closesAll || overrideHidesGuard(p, l.Override, &out.Problems):
			refuse(l)
		default:
			closeUnguardedChains(p, l, &out.Problems)
		}
	}
}

// refusesOwnCalls reports whether the proxy lacks an extension that would guard them all.
func refusesOwnCalls(p *registered, problems *mesh.Problems) bool {
	kind := p.Service.Kind
	hasOneSide := kind != api.ServiceKindConnectProxy && kind != api.ServiceKindTerminatingGateway
	for _, u := range p.extensions.unapplied {
		if inbound, outbound := u.guards(); outbound || inbound && hasOneSide {
			const outcome = "it may restrict this proxy's own calls, so they are all refused"
			problems.Add(closedFor(u.why, mesh.OutboundExtension, outcome))
			return true
		}
	}
	return false
}

// overrideHidesGuard reports the extensions that an upstream's own listener lacks, and whether any may restrict.
func overrideHidesGuard(p *registered, override mesh.Override, problems *mesh.Problems) (hides bool) {
	if override.IsZero() {
		return false
	}
	for _, filter := range p.extensions.outbound {
		why := notInOverride(filter, override)
		if filter.Restricts {
			why = closedFor(why, mesh.OverrideDenies, "it may restrict that upstream's calls, so they are refused")
			hides = true
		}
		problems.Add(why)
	}
	return hides
}

// closeUnguardedChains refuses the TCP connections that an HTTP authorization service was to judge.
func closeUnguardedChains(p *registered, l *mesh.Listener, problems *mesh.Problems) {
	guard := slices.IndexFunc(p.extensions.outbound, needsHTTP)
	if guard < 0 {
		return
	}
	for i, chain := range l.Chains {
		if proxy, isTCP := mesh.FilterOf[mesh.TCPProxy](chain); isTCP && proxy.Cluster != "" {
			l.Chains[i].Filters = refusingSpec(p, proxy.StatPrefix).filters()
			problems.Report(mesh.AuthzOnTCP, p.extensions.outbound[guard].Origin,
				"an HttpService cannot judge connections, so this proxy's own TCP calls are refused",
				"use a GrpcService")
		}
	}
}
