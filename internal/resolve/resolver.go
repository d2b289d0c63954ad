package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// ref names a part of a service. An empty datacenter is the local one.
type ref struct{ service, subset, datacenter string }

// place is a ref after its redirects and default subset.
type place struct {
	ref
	// resolver is never nil.
	resolver *api.ServiceResolverConfigEntry
	// broken marks a place that must get no endpoints.
	broken bool
}

// destination is where calls end up: one cluster.
type destination struct {
	place
	failover []place
}

func (d destination) places() []place { return append([]place{d.place}, d.failover...) }

func (d destination) reaches(service string) bool {
	return slices.ContainsFunc(d.places(), func(p place) bool { return strings.EqualFold(p.service, service) })
}

func (b *builder) nowhere(at ref) destination {
	return destination{place: place{ref: at, resolver: &api.ServiceResolverConfigEntry{}, broken: true}}
}

func (b *builder) destination(from ref) destination {
	d := destination{place: b.follow(from)}
	failover, ok := d.resolver.Failover[d.subset]
	if !ok {
		failover, ok = d.resolver.Failover[wildcard]
	}
	if !ok || d.broken {
		return d
	}
	subject := "the failover of " + named(api.ServiceResolver, d.resolver.Name)
	if failover.SamenessGroup != "" {
		b.unsupported(subject, "sameness groups")
	}
	b.reviewLocality(subject, failover.Policy, nil)
	for _, target := range failoverTargets(failover) {
		if target.Peer != "" || !isDefault(target.Namespace, target.Partition) {
			b.unsupported(subject, "peers, namespaces and partitions")
			continue
		}
		// A failover target's own failover does not apply.
		next := b.follow(b.redirected(d.ref, target.Service, target.ServiceSubset, target.Datacenter))
		if !next.broken && !slices.ContainsFunc(d.places(), func(p place) bool { return p.ref == next.ref }) {
			d.failover = append(d.failover, next)
		}
	}
	return d
}

// reviewLocality stays quiet about the modes that only spell out the default.
func (p *problems) reviewLocality(subject string, failover *api.ServiceResolverFailoverPolicy, priority *api.ServiceResolverPrioritizeByLocality) {
	if f := orZero(failover); f.Mode != "" && f.Mode != "sequential" || len(f.Regions) > 0 {
		p.unsupported(subject, "failover by locality")
	}
	if mode := orZero(priority).Mode; mode != "" && mode != "none" {
		p.unsupported(subject, "PrioritizeByLocality")
	}
}

func failoverTargets(f api.ServiceResolverFailover) []api.ServiceResolverFailoverTarget {
	if len(f.Targets) > 0 || f.SamenessGroup != "" {
		return f.Targets
	}
	datacenters := f.Datacenters
	if len(datacenters) == 0 {
		datacenters = []string{""}
	}
	var targets []api.ServiceResolverFailoverTarget
	for _, datacenter := range datacenters {
		targets = append(targets, api.ServiceResolverFailoverTarget{
			Service: f.Service, ServiceSubset: f.ServiceSubset, Namespace: f.Namespace, Datacenter: datacenter,
		})
	}
	return targets
}

// follow applies redirects until there is none left.
func (b *builder) follow(at ref) place {
	for visited := []ref{at}; ; {
		resolver := entryOrEmpty[api.ServiceResolverConfigEntry](b.r, api.ServiceResolver, at.service)
		subject := named(api.ServiceResolver, cmp.Or(resolver.Name, at.service))
		redirect := orZero(resolver.Redirect)
		if redirect.Peer != "" || redirect.SamenessGroup != "" || !isDefault(redirect.Namespace, redirect.Partition) {
			b.unsupported(subject, "redirects to peers, sameness groups, namespaces and partitions")
			return b.nowhere(at).place
		}
		next := b.redirected(at, redirect.Service, redirect.ServiceSubset, redirect.Datacenter)
		if next == at {
			return b.settle(subject, at, resolver)
		}
		if slices.Contains(visited, next) {
			b.report(mesh.BadChain, subject, "its redirect leads back to it", "break the loop")
			return b.nowhere(at).place
		}
		at, visited = next, append(visited, next)
	}
}

func (b *builder) settle(subject string, at ref, resolver *api.ServiceResolverConfigEntry) place {
	at.subset = cmp.Or(at.subset, resolver.DefaultSubset)
	b.reviewLocality(subject, nil, resolver.PrioritizeByLocality)
	subset, ok := resolver.Subsets[at.subset]
	if !ok && at.subset != "" {
		b.report(mesh.BadChain, subject, fmt.Sprintf("it has no subset %q", at.subset), "define the subset, or stop referring to it")
		return b.nowhere(at).place
	}
	if _, err := parseFilter(subset.Filter); err != nil {
		b.report(mesh.BadChain, subject, fmt.Sprintf("the filter of subset %q is invalid: %v", at.subset, err), "correct the filter")
		return b.nowhere(at).place
	}
	return place{ref: at, resolver: resolver}
}

// redirected changes the parts of a ref that are given. A subset belongs to its service, so it does not carry over.
func (b *builder) redirected(from ref, service, subset, datacenter string) ref {
	if service != "" && service != from.service {
		from.service, from.subset = service, ""
	}
	from.subset = cmp.Or(subset, from.subset)
	if datacenter != "" {
		from.datacenter = b.remote(datacenter)
	}
	return from
}

// remote returns a datacenter's name, or "" for the local one.
func (b *builder) remote(datacenter string) string {
	if datacenter = strings.ToLower(strings.TrimSpace(datacenter)); datacenter != b.cluster.Datacenter {
		return datacenter
	}
	return ""
}

func (b *builder) balancer(resolver *api.ServiceResolverConfigEntry) mesh.Balancer {
	lb := orZero(resolver.LoadBalancer)
	subject := "the load balancer of " + named(api.ServiceResolver, resolver.Name)
	balancer := mesh.Balancer{
		Policy:  b.oneOf(subject, lb.Policy, "random", "round_robin", "least_request", "ring_hash", "maglev"),
		Choices: orZero(lb.LeastRequestConfig).ChoiceCount,
		MinRing: orZero(lb.RingHashConfig).MinimumRingSize, MaxRing: orZero(lb.RingHashConfig).MaximumRingSize,
	}
	// These are Envoy's bounds and defaults. Consul does not check them.
	const defaultMinRing, largestRing = 1024, 8 << 20
	if balancer.Choices == 1 {
		balancer.Choices = 0
		b.report(mesh.BadValue, subject, "a ChoiceCount of 1 is no choice, so 2 is used", "use 2 or more, or the random policy")
	}
	if balancer.MaxRing > largestRing || cmp.Or(balancer.MinRing, defaultMinRing) > cmp.Or(balancer.MaxRing, largestRing) {
		balancer.MinRing, balancer.MaxRing = 0, 0
		b.report(mesh.BadValue, subject, "the ring sizes are out of order or too large, so the defaults are used",
			fmt.Sprintf("keep the minimum (%d by default) at most the maximum, and that at most %d", defaultMinRing, largestRing))
	}
	return balancer
}

func (b *builder) hashes(resolver *api.ServiceResolverConfigEntry) []mesh.Hash {
	var hashes []mesh.Hash
	for _, policy := range orZero(resolver.LoadBalancer).HashPolicies {
		hash := mesh.Hash{SourceIP: policy.SourceIP, Terminal: policy.Terminal}
		subject := "a hash policy of " + named(api.ServiceResolver, resolver.Name)
		value := strings.TrimSpace(policy.FieldValue)
		switch b.oneOf(subject, policy.Field, "header", "cookie", "query_parameter") {
		case "header":
			hash.Header = value
		case "query_parameter":
			hash.Query = value
		case "cookie":
			cookie := orZero(policy.CookieConfig)
			hash.Cookie, hash.CookiePath = value, cookie.Path
			if cookie.Session {
				hash.CookieTTL = new(time.Duration(0))
			} else if cookie.TTL > 0 {
				hash.CookieTTL = &cookie.TTL
			}
		}
		if hash.SourceIP || hash.Header+hash.Query+hash.Cookie != "" && !strings.ContainsAny(value, "\x00\r\n") {
			hashes = append(hashes, hash)
		} else {
			b.report(mesh.BadValue, subject, "it names nothing to hash, so it is skipped", "set Field and FieldValue, or SourceIP")
		}
	}
	return hashes
}
