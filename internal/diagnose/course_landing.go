package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// knownLanding is the landing of all ordinary sources' clusters with one name and these targets.
type knownLanding struct {
	targets []mesh.Target
	*landing
}

func (f *courseFinder) lane(source *courseSource, to mesh.ServiceID, upstream mesh.Upstream, split mesh.Split) lane {
	c := &source.proxyCall
	targets := source.targets[split.Cluster]
	known := f.landings[split.Cluster]
	i := slices.IndexFunc(known, func(k knownLanding) bool { return slices.Equal(k.targets, targets) })
	// A peer's call goes no further than this datacenter.
	isShared := source.isOrdinary && c.caller.IsLocal()
	l := lane{Split: split}
	if isShared && i >= 0 {
		l.landing = known[i].landing
	} else {
		l.landing = source.callTo(to).land(c.callTo(upstreamCall{Upstream: upstream}, split, plainRequest()), targets)
	}
	if isShared && i < 0 {
		f.landings[split.Cluster] = append(known, knownLanding{targets, l.landing})
	}
	for _, of := range l.calleePolicies {
		policy := c.forCaller(of.policy)
		if c.caller.Peer != "" && c.view.hidesPeers() {
			// No Access has the peer then, so only the intention itself can tell.
			allows := mesh.Verdict{Allow: c.view.resolved.Deciding(c.caller, l.service).MayAllow}
			trustDomain := c.view.resolved.Peering(c.caller.Peer).TrustDomain
			policy.access.Peers = []mesh.Access{{TrustDomain: trustDomain, Others: allows}}
		}
		verdict := c.verdictIn(policy.access)
		if !verdict.AllowsConnection() || policy.access.Handshake != nil {
			l.guards = append(l.guards, guard{calleePolicy{policy, of.callee}, verdict})
		}
	}
	if !l.primary.IsZero() && !c.view.resolved.Deciding(c.caller, l.primary).MayAllow {
		l.afterRecovery = fate{denied, "once the failover ends, " + c.denied(l.primary).Text}
	}
	return l
}

// land follows the calls to a cluster. It also finds the intentions of one that is down, since a deny outlasts that.
func (c proxyCall) land(call clusterCall, targets []mesh.Target) *landing {
	first := mesh.Target{Service: c.to.service, Mesh: !c.source.isOwn() || c.view.readCluster(call.cluster).InMesh}
	if len(call.services) > 0 {
		first.Service = call.services[0]
	}
	if len(targets) > 0 && !targets[0].Service.IsZero() {
		first = targets[0]
	}
	missing := len(c.view.state.Missing())
	inMesh, active, steps := c.followCluster(call)
	found := &landing{way: fateOf(steps, blocked), target: describeTarget(cmp.Or(active, first))}
	if active != (mesh.Target{}) && active != first && first.Mesh && first.Service.Peer == "" {
		found.primary = registeredID(c.view.state, first.Service.Name)
	}
	if inMesh != nil {
		groups := c.view.groupsAmong(inMesh.instances)
		if len(groups) == 0 && c.view.isLocal(inMesh.instances[0]) {
			found.way = found.way.worse(fateOf(Steps{c.explainMissingCallee(*inMesh)}, down))
		}
		found.callees = c.sharesOf(*inMesh, groups, found.way)
		for _, callee := range found.callees {
			found.way = found.way.worse(callee.way)
		}
		found.service, found.calleePolicies = inMesh.service, c.policiesOf(inMesh.service, groups)
		return found
	}
	endpoints, instanceAt := resolve.Instances(c.view.state, mesh.Assignment{Targets: targets})
	isHiddenPeer := first.Service.Peer != "" && !c.view.state.Peerings().Known()
	switch {
	case found.way.grade == passes:
	case len(c.view.state.Missing()) > missing || endpoints.Partial || isHiddenPeer:
		found.way = fate{unseen, "this server has not been shown the instances of " + found.target}
	case !found.way.works() && len(instanceAt) > 0:
		found.way.grade = dead
	}
	// That a service does not exist says more than that no intention allows it.
	end := cmp.Or(active, first)
	if end.Mesh && end.Service.Peer == "" && (!end.Service.IsLocal() || c.view.exists(end.Service)) {
		found.service = registeredID(c.view.state, end.Service.Name)
		groups := c.view.groupsAmong(slices.Collect(maps.Values(instanceAt)))
		found.calleePolicies = c.policiesOf(found.service, groups)
	}
	return found
}

// sharesOf has one for each group. SoFar is the fate of the calls before they reach any.
func (c proxyCall) sharesOf(call meshCall, groups []twinGroup, soFar fate) (shares []calleeShare) {
	total := 0
	for _, group := range groups {
		total += group.count
	}
	for _, group := range groups {
		way := soFar.worse(fateOf(c.checkCallee(call, c.view.resolveCallee(group.first)), down))
		shares = append(shares, calleeShare{share: float64(group.count) / float64(total), way: way})
	}
	return shares
}

// policiesOf returns how some proxies decide on calls to a service.
func (c proxyCall) policiesOf(service mesh.ServiceID, groups []twinGroup) (policies []calleePolicy) {
	for i, group := range groups {
		if policy, _, found := c.view.policyOf(c.view.resolveCallee(group.first), service); found {
			policies = append(policies, calleePolicy{policy, i})
		}
	}
	if len(policies) == 0 {
		policies = []calleePolicy{{c.view.centralPolicy(service), none}}
	}
	for i := 0; i < len(policies) && resolve.IsCheapAccess(c.view.state); i++ {
		policy := &policies[i].policy
		access, problems := resolve.Access(c.view.state, policy.callee)
		policy.access, policy.isForAll = access, true
		policy.problems = append(slices.Clip(policy.problems), problems...)
	}
	return policies
}
