package resolve

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// Of Consul Enterprise, xds knows only the default namespace and partition. This file finds the proxies for which that
// is not enough.

// otherNamespaceProblems reports a service that callers outside the default namespace may call without being named.
// They are all denied. One that an intention names has a Problem of its own.
func otherNamespaceProblems(c *consul, service mesh.ServiceID) (problems mesh.Problems) {
	if !c.cluster.Enterprise {
		return nil
	}
	intentions := intentionsTo(c, service)
	i := slices.IndexFunc(intentions, func(i intention) bool { return i.Name == wildcard && i.Namespace == wildcard })
	allowedByWildcard := i >= 0 && intentions[i].Action != api.IntentionActionDeny
	// No wildcard covers another partition, so there the default decides.
	if allowedByWildcard || c.cluster.DefaultAllow {
		subject := mesh.AboutService.Of(service)
		problems.Add(needsConsul(mesh.OtherNamespaces, subject.Worded("the callers of %s", subject),
			"Consul Enterprise may allow some from other namespaces or partitions, and xds denies them all",
			"deny by default and allow the callers by name"))
	}
	return problems
}

// implicitUpstreamProblems reports a proxy that Consul would also let call other namespaces. One that names its
// upstreams in xds_upstreams wants none of those.
func implicitUpstreamProblems(p *registered) (problems mesh.Problems) {
	if p.consul.cluster.Enterprise && p.transparent && !p.config.upstreams.narrowed {
		problems.Add(needsConsul(mesh.OtherNamespaces, mesh.AboutOutboundListener.Described("transparent mode"),
			"in Consul Enterprise it reaches only the services of the default namespace",
			"list its upstreams in xds_upstreams"))
	}
	return problems
}
