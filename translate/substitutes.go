package translate

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// This file says what stands in for a listener or a cluster that Envoy rejects. A substitute has the name of what it
// stands in for, so that this can be tried again without a gap.

// suspect is something in a listener that a user wrote in Envoy's own terms, and that Envoy may therefore reject.
type suspect struct {
	name     string
	isIn     func(mesh.Listener) bool
	leaveOut func(*listenerInput)
}

// suspects has the ones first whose loss costs least.
var suspects = []suspect{
	{"tracing", hasTracing, leaveOutTracing},
	{"access log", hasAccessLog, leaveOutAccessLog},
	{"override", hasHarmlessOverride, func(input *listenerInput) { input.withoutOverride = true }},
}

func (t translator) listenerPart(input listenerInput) Part {
	part := newPart(t, input, translator.listener)
	part.Overridden = hasOverride(input.listener)
	hasSuspect := slices.ContainsFunc(suspects, func(s suspect) bool { return s.isIn(input.listener) })
	if hasSuspect || restrictsAccess(input.listener) {
		part.Subject = aboutResource("listener", input.listener.Name)
		part.Substitute = func() Part { return inTurn(t.listenerSubstitutes(input)) }
	}
	return part
}

// listenerSubstitutes returns them in the order in which to try them. Envoy does not say reliably
// what it dislikes, so each suspect is left out alone before any two are. One that restricts access denies in the end.
func (t translator) listenerSubstitutes(original listenerInput) (parts []Part) {
	present := slices.DeleteFunc(slices.Clone(suspects), func(s suspect) bool { return !s.isIn(original.listener) })
	for _, leftOut := range subsetsBySize(present) {
		input := original
		input.listener.Chains = slices.Clone(input.listener.Chains)
		var names []string
		for _, s := range leftOut {
			s.leaveOut(&input)
			names = append(names, s.name)
		}
		part := newPart(t, input, translator.listener)
		part.Overridden = hasOverride(input.listener) && !input.withoutOverride
		part.Lacks = strings.Join(names, " and ")
		parts = append(parts, part)
	}
	if restrictsAccess(original.listener) {
		original.denying = true
		denying := newPart(t, original, translator.listener)
		denying.Denies = true
		parts = append(parts, denying)
	}
	return parts
}

// subsetsBySize returns all subsets but the empty one, the smallest first.
func subsetsBySize[T any](items []T) (subsets [][]T) {
	var masks []uint
	for mask := uint(1); mask < 1<<len(items); mask++ {
		masks = append(masks, mask)
	}
	slices.SortStableFunc(masks, func(a, b uint) int { return cmp.Compare(bits.OnesCount(a), bits.OnesCount(b)) })
	for _, mask := range masks {
		var subset []T
		for i, item := range items {
			if mask&(1<<i) != 0 {
				subset = append(subset, item)
			}
		}
		subsets = append(subsets, subset)
	}
	return subsets
}

// inTurn returns the first of some parts, with each as the Substitute of the one before.
func inTurn(parts []Part) Part {
	first := parts[0]
	if len(parts) > 1 {
		first.Substitute = func() Part { return inTurn(parts[1:]) }
	}
	return first
}

func (t translator) clusterPart(cluster mesh.Cluster) Part {
	part := newPart(t, cluster, translator.clusters)
	part.Lazy = cluster.Lazy
	part.Overridden = !cluster.Override.IsZero()
	if !part.Overridden && cluster.FileTLS == nil {
		return part
	}
	part.Subject = aboutResource("cluster", cluster.Name)
	part.Substitute = func() Part {
		substitute := newPart(t, rejectedCluster{cluster}, translator.clusterSubstitutes)
		substitute.Lazy = cluster.Lazy
		substitute.Lacks = "override"
		substitute.Denies = mustDeny(cluster)
		return substitute
	}
	return part
}

func aboutResource(kind, name string) mesh.Subject {
	return mesh.AboutResource.Named(name).Worded("%s %q", kind, name)
}

func hasOverride(l mesh.Listener) bool { return !l.Override.IsZero() }

func hasHarmlessOverride(l mesh.Listener) bool { return hasOverride(l) && !l.Override.Restricts }

func restrictsAccess(l mesh.Listener) bool {
	return l.Override.Restricts || slices.ContainsFunc(l.Chains, func(chain mesh.Chain) bool { return chain.TLS != nil })
}

func hasTracing(l mesh.Listener) bool {
	return slices.ContainsFunc(l.Chains, func(chain mesh.Chain) bool {
		router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
		return !router.Tracing.IsZero()
	})
}

func leaveOutTracing(input *listenerInput) {
	editLastFilters(input.listener.Chains, func(router *mesh.HTTPRouter) { router.Tracing = mesh.Override{} })
}

// hasAccessLog need not look at the chains: a proxy has one log for all of them and for its listeners.
func hasAccessLog(l mesh.Listener) bool { return l.AccessLog != nil }

func leaveOutAccessLog(input *listenerInput) {
	input.listener.AccessLog = nil
	editLastFilters(input.listener.Chains, func(router *mesh.HTTPRouter) { router.AccessLog = nil })
	editLastFilters(input.listener.Chains, func(proxy *mesh.TCPProxy) { proxy.AccessLog = nil })
}

// editLastFilters changes, in each chain that ends in a filter of one type, a copy of that filter.
func editLastFilters[F mesh.Filter](chains []mesh.Chain, edit func(*F)) {
	for i, chain := range chains {
		last := len(chain.Filters) - 1
		if filter, ok := chain.Filters[last].(F); ok {
			edit(&filter)
			chains[i].Filters = append(slices.Clip(chain.Filters[:last]), filter)
		}
	}
}
