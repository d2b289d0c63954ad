package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// subsetID names a service, or one subset of it.
type subsetID struct {
	service mesh.ServiceID
	subset  string
}

// chainTarget is where a subsetID leads, after redirects and the default subset.
type chainTarget struct {
	subsetID
	// resolver is never nil.
	resolver *api.ServiceResolverConfigEntry
	// broken marks a target that must get no endpoints.
	broken bool
}

// unresolved is a target to which no resolver applies.
func unresolved(at subsetID) chainTarget {
	return chainTarget{subsetID: at, resolver: &api.ServiceResolverConfigEntry{}}
}

func deadEnd(at subsetID) chainTarget {
	target := unresolved(at)
	target.broken = true
	return target
}

// connectTimeout returns the resolver's, if it has one.
func (t chainTarget) connectTimeout(otherwise time.Duration) time.Duration {
	return cmp.Or(max(t.resolver.ConnectTimeout, 0), otherwise)
}

// destination is where calls end up: one cluster.
type destination struct {
	chainTarget
	failover []chainTarget
}

// targets returns them in the order in which they are tried.
func (d destination) targets() []chainTarget {
	return append([]chainTarget{d.chainTarget}, d.failover...)
}

// destination applies the resolvers, with their failover.
func (d discoveryChain) destination(from subsetID) destination {
	to := destination{chainTarget: d.followRedirects(from)}
	failover, ok := to.resolver.Failover[to.subset]
	if !ok {
		failover, ok = to.resolver.Failover[wildcard]
	}
	if !ok || to.broken {
		return to
	}
	subject := aboutEntry(api.ServiceResolver, to.resolver.Name)
	subject = subject.Worded("the failover of %s", subject)
	if failover.SamenessGroup != "" {
		d.problems.Add(unsupported(subject, "sameness groups"))
	}
	d.problems.Add(failoverPolicyProblems(subject, failover.Policy)...)
	for _, target := range failoverTargets(failover) {
		if !isDefault(target.Namespace, target.Partition) {
			d.problems.Add(unsupported(subject, "namespaces and partitions"))
			continue
		}
		// A failover target's own failover does not apply.
		next := d.followRedirects(d.redirected(to.subsetID, api.ServiceResolverRedirect{
			Service:       target.Service,
			ServiceSubset: target.ServiceSubset,
			Datacenter:    target.Datacenter,
			Peer:          target.Peer,
		}))
		listed := slices.ContainsFunc(to.targets(), func(t chainTarget) bool { return t.subsetID == next.subsetID })
		if !next.broken && !listed {
			to.failover = append(to.failover, next)
		}
	}
	return to
}

// failoverPolicyProblems stays quiet about a policy that only spells out the default.
func failoverPolicyProblems(subject mesh.Subject, failover *api.ServiceResolverFailoverPolicy) mesh.Problems {
	policy := orZero(failover)
	isSequential := policy.Mode == "" || policy.Mode == "sequential"
	if isSequential && len(policy.Regions) == 0 {
		return nil
	}
	return mesh.Problems{unsupported(subject, "failover by locality")}
}

// failoverTargets gives the older form of failover, with Datacenters, as Targets.
func failoverTargets(failover api.ServiceResolverFailover) (targets []api.ServiceResolverFailoverTarget) {
	if len(failover.Targets) > 0 || failover.SamenessGroup != "" {
		return failover.Targets
	}
	datacenters := failover.Datacenters
	if len(datacenters) == 0 {
		datacenters = []string{""}
	}
	for _, datacenter := range datacenters {
		targets = append(targets, api.ServiceResolverFailoverTarget{
			Service:       failover.Service,
			ServiceSubset: failover.ServiceSubset,
			Namespace:     failover.Namespace,
			Datacenter:    datacenter,
		})
	}
	return targets
}

// followRedirects applies redirects until there is none left.
func (d discoveryChain) followRedirects(at subsetID) chainTarget {
	visited := []subsetID{at}
	for {
		if at.service.Peer != "" {
			return unresolved(at)
		}
		d.problems.Add(serviceNewerProblems(d.consul, at.service)...)
		resolver := d.consul.serviceResolver(at.service)
		redirect := orZero(resolver.Redirect)
		if redirect.SamenessGroup != "" || !isDefault(redirect.Namespace, redirect.Partition) {
			const what = "redirects to sameness groups, namespaces and partitions"
			d.problems.Add(unsupported(aboutResolver(resolver, at), what))
			return deadEnd(at)
		}
		next := d.redirected(at, redirect)
		if next == at {
			d.problems.Add(lambdaProblems(d.consul, at.service)...)
			return d.chooseSubset(at, resolver)
		}
		if slices.Contains(visited, next) {
			d.problems.Report(mesh.RedirectLoop, aboutResolver(resolver, at), "its redirect leads back to it", "break the loop")
			return deadEnd(at)
		}
		visited = append(visited, next)
		at = next
	}
}

// aboutResolver also names one that does not exist.
func aboutResolver(resolver *api.ServiceResolverConfigEntry, of subsetID) mesh.Subject {
	return aboutEntry(api.ServiceResolver, cmp.Or(resolver.Name, of.service.Name))
}

// chooseSubset applies a resolver's default subset, and checks that the subset can be used.
func (d discoveryChain) chooseSubset(at subsetID, resolver *api.ServiceResolverConfigEntry) chainTarget {
	at.subset = cmp.Or(at.subset, resolver.DefaultSubset)
	subset, defined := resolver.Subsets[at.subset]
	if !defined && at.subset != "" {
		d.problems.Report(mesh.NoSuchSubset, aboutResolver(resolver, at),
			fmt.Sprintf("it has no subset %q", at.subset),
			"define the subset, or stop referring to it")
		return deadEnd(at)
	}
	if _, err := parseFilter(subset.Filter); err != nil {
		d.problems.Report(mesh.InvalidSubsetFilter, aboutResolver(resolver, at),
			fmt.Sprintf("the filter of subset %q is invalid: %v", at.subset, err),
			"correct the filter")
		return deadEnd(at)
	}
	return chainTarget{subsetID: at, resolver: resolver}
}

// redirected changes the parts that are given. A subset belongs to its service, so it does not carry over to another.
func (d discoveryChain) redirected(from subsetID, redirect api.ServiceResolverRedirect) subsetID {
	name := cmp.Or(redirect.Service, from.service.Name)
	if redirect.Peer != "" {
		return subsetID{service: serviceOfPeer(redirect.Peer, name)}
	}
	to := from
	if name != from.service.Name {
		to.service.Name = name
		to.subset = ""
	}
	to.subset = cmp.Or(redirect.ServiceSubset, to.subset)
	if redirect.Datacenter != "" {
		to.service = d.consul.serviceIn(redirect.Datacenter, name)
	}
	return to
}
