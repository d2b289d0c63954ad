package diagnose

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// This file follows a local caller to another datacenter or a peer.

// leg is one of the targets of a source's cluster.
type leg struct {
	// target is zero where the proxy gets no endpoints for the service.
	target  mesh.Target
	service mesh.ServiceID
	sni     string
}

func (l leg) crossesBorder() bool {
	isPlain := !l.target.Service.IsZero() && !l.target.Mesh
	return !l.service.IsLocal() && !isPlain && l.target.Query == ""
}

// legsOf returns a cluster's targets in the order of failover.
func (c proxyCall) legsOf(call clusterCall) (legs []leg) {
	servers := clusterNamed(c.source.config, call.cluster).Servers
	for i, target := range assignmentOf(c.source.config, call.cluster).Targets {
		next := leg{target: target, service: target.Service}
		if target.Service.IsZero() && i < len(call.services) {
			next.service = call.services[i]
		}
		if i < len(servers) {
			next.sni = servers[i].SNI
		}
		legs = append(legs, next)
	}
	return legs
}

// checkLegs follows the leg that takes the calls, or else the first. Those that are passed over become warnings.
func (c proxyCall) checkLegs(call clusterCall, legs []leg) (activeTarget, Steps) {
	endpoints, _ := resolve.Instances(c.view.state, assignmentOf(c.source.config, call.cluster))
	taken := slices.IndexFunc(endpoints.Priorities, func(endpoints []mesh.Endpoint) bool {
		return slices.ContainsFunc(endpoints, func(endpoint mesh.Endpoint) bool { return endpoint.Healthy })
	})
	passedOver, format := legs[1:], "the failover to %s cannot help: %s"
	if taken >= 0 {
		passedOver, format = legs[:taken], "calls fail over from %s: %s"
	}
	var steps Steps
	for _, other := range passedOver {
		_, found := c.checkLeg(call, other)
		last := found[len(found)-1]
		steps.add(warningStep(last.Name, format, describeService(other.service), last.Text).withFix(last.Fix))
	}
	followed := legs[max(taken, 0)]
	healthy, found := c.checkLeg(call, followed)
	steps.add(found...)
	return activeTarget{target: followed.target, healthy: healthy}, steps
}

// checkLeg returns at least one step, and the healthy instances if this side can see them.
func (c proxyCall) checkLeg(call clusterCall, l leg) ([]*api.ServiceEntry, Steps) {
	switch {
	case !l.crossesBorder():
		active, step := c.checkTargets(stepInstances, c.source.config, call, l.target)
		return active.healthy, Steps{step}
	case l.service.Peer != "":
		return nil, c.checkPeerLeg(call, l)
	}
	return c.checkDatacenterLeg(call, l)
}

func (c proxyCall) checkPeerLeg(call clusterCall, l leg) Steps {
	steps := checkImport(c.view, l.service)
	switch {
	case steps.has(Broken):
		return steps
	case l.target.Service.IsZero():
		return append(steps, c.explainEmptyLeg(l))
	case l.target.Via == mesh.ViaLocalGateway:
		steps.add(c.checkWayOut(l)...)
	}
	if !steps.has(Broken) {
		place := fmt.Sprintf("the peer %q", l.service.Peer)
		gateways := c.view.checkGatewayHealth(place, c.view.resolved.PeerGateways(l.service))
		gateways.Text = call.textPrefix + gateways.Text
		steps.add(gateways)
	}
	return steps
}

// checkPeering judges whether calls may cross a peering.
func checkPeering(peering resolve.Peering) Step {
	switch {
	case !peering.Trusted:
		return brokenBy(stepPeering, peering.Problems[0])
	case len(peering.Problems) > 0:
		return doubtedBy(stepPeering, peering.Problems[0])
	}
	return okStep(stepPeering, "the peering with %q is %s", peering.Name, peering.State)
}

// checkImport judges whether a peer offers a service to this cluster.
func checkImport(view meshView, service mesh.ServiceID) Steps {
	steps := Steps{checkPeering(view.resolved.Peering(service.Peer))}
	if steps.has(Broken) {
		return steps
	}
	if _, problems := view.resolved.Import(service); len(problems) > 0 {
		return append(steps, brokenBy(stepExport, problems[0]))
	}
	return append(steps, okStep(stepExport, "the peer %q exports %q to this cluster", service.Peer, service.Name))
}

// beyondPeering is the last step of a call to a peer.
func (c proxyCall) beyondPeering(service mesh.ServiceID) Step {
	ourName, _ := c.view.resolved.Import(service)
	caller := resolve.DNSName(mesh.ServiceID{Peer: ourName, Name: c.caller.Name})
	const text = "this side cannot see the intentions, sidecars or health of %s"
	return unknownStep(stepCallee, text, describeService(service)).
		withFix(fmt.Sprintf("in that cluster, run xds explain %s %s", ShellQuote(caller), ShellQuote(service.Name)))
}

func (c proxyCall) checkDatacenterLeg(call clusterCall, l leg) ([]*api.ServiceEntry, Steps) {
	datacenter := l.service.Datacenter
	isEmpty := l.target.Service.IsZero()
	target := l.target
	if isEmpty {
		target = mesh.Target{Service: l.service.Folded(), Mesh: true}
	}
	instances := c.view.resolved.BehindGateways(target)
	if instances.Total() == 0 {
		causes := slices.Concat(instances.Problems, c.view.resolved.HiddenDatacenter(datacenter))
		if len(causes) > 0 {
			return nil, c.explainSilentDatacenter(l, causes[0])
		}
	}
	if isEmpty {
		return nil, Steps{c.explainEmptyLeg(l)}
	}

	var steps Steps
	if len(instances.Problems) > 0 {
		const text = "the datacenter %q does not answer, so what follows is its last known state: %s"
		steps.add(unknownStep(stepInstances, text, datacenter, instances.Problems[0].Cause).withFix(datacenterFix))
	}
	if target.Via == mesh.Directly {
		active, step := c.checkTargets(stepInstances, c.source.config, call, target)
		return active.healthy, append(steps, step)
	}
	steps.add(c.checkGatewaysTo(l)...)
	if !steps.has(Broken) {
		steps.add(c.view.checkRemoteHealth(call, target, instances))
	}
	return instances.Healthy, steps
}

const datacenterFix = "check that the servers reach those of that datacenter: consul members -wan"

// explainSilentDatacenter looks at the gateways first, since the servers' own requests may have to cross them.
func (c proxyCall) explainSilentDatacenter(l leg, cause mesh.Problem) Steps {
	if cause.Reason == mesh.NoAnswer && l.target.Via == mesh.ViaLocalGateway {
		if steps := c.checkWayOut(l); steps.has(Broken) {
			return steps
		}
	}
	return Steps{brokenBy(stepInstances, cause)}
}

// checkGatewaysTo judges the gateways between the source and another datacenter's instances.
func (c proxyCall) checkGatewaysTo(l leg) (steps Steps) {
	if l.target.Via == mesh.ViaLocalGateway {
		steps = c.checkWayOut(l)
	}
	if steps.has(Broken) {
		return steps
	}
	datacenter := l.service.Datacenter
	place := fmt.Sprintf("the datacenter %q", datacenter)
	gateways := c.view.resolved.Gateways(datacenter)
	if len(gateways.Problems) > 0 && gateways.Problems[0].Reason == mesh.NoRemoteGateway {
		// The Problem speaks of the mode remote, but the mode local needs them too.
		step := brokenStep(stepGateway, "%s has no mesh gateway", place)
		return append(steps, step.withFix(gateways.Problems[0].Fix))
	}
	return append(steps, c.view.checkGatewayHealth(place, gateways))
}

// checkWayOut judges the local gateways of a call in the mode local.
func (c proxyCall) checkWayOut(l leg) Steps {
	_, steps := checkLocalGateways(c.view, l.sni, l.service)
	return steps
}

// checkRemoteHealth judges the instances behind another datacenter's gateways.
func (v meshView) checkRemoteHealth(call clusterCall, target mesh.Target, instances resolve.Group) Step {
	failures := v.describeFailures(instances.Failing, target)
	switch {
	case len(instances.Healthy) > 0:
		return someHealthy(stepInstances, call, target, len(instances.Healthy), instances.Total()).listing(failures)
	case len(failures) > 0:
		return noneHealthy(stepInstances, call, target, failures)
	case instances.Partial:
		return brokenStep(stepInstances, "Consul has yet to list the instances of %s", describeTarget(target)).
			withFix(datacenterFix)
	}
	return noInstance(stepInstances, call, target)
}

// explainEmptyLeg says why the source gets no endpoints for a service that is within reach.
func (c proxyCall) explainEmptyLeg(l leg) Step {
	problems := c.source.config.Problems
	if problem, ok := findProblem(problems, hasCode(mesh.Unreadable), concerns(l.service)); ok {
		if l.service.Datacenter != "" {
			problem.Fix += "; in another datacenter, only a global token counts"
		}
		return brokenBy(stepInstances, problem)
	}
	isUnusable := hasReason(mesh.UnusableValue, mesh.TagBehindGateway)
	if problem, ok := findProblem(problems, isUnusable, isAbout(mesh.AboutUpstream), concerns(l.service)); ok {
		return brokenBy(stepInstances, problem)
	}
	if problem, ok := findProblem(problems, hasCode(mesh.BadChain, mesh.Unsupported), concerns(l.service)); ok {
		return brokenBy(stepInstances, problem)
	}
	return brokenStep(stepInstances, "%s has no endpoints for %s", c.source, describeService(l.service)).
		withFix(c.source.statusCommand())
}
