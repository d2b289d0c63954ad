package translate

import (
	"path"
	"reflect"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// This file says what stands in for a resource that Envoy rejects. A substitute has the name of what it stands
// in for, so that this can be tried again without a gap.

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
	{"denial log", hasFilter[mesh.DenialLog], leaveOutFilter[mesh.DenialLog]},
	{"rate limit", hasFilter[mesh.RateLimit], leaveOutFilter[mesh.RateLimit]},
	{patchesName, hasPatches, func(input *listenerInput) { input.listener.Patches = nil }},
	{"override", hasHarmlessOverride, func(input *listenerInput) { input.withoutOverride = true }},
}

const patchesName = "property overrides"

// suspectsIn returns those that a listener has. Each extension that does not restrict is one.
func suspectsIn(l mesh.Listener) (present []suspect) {
	for _, s := range suspects {
		if s.isIn(l) {
			present = append(present, s)
		}
	}
	var seen []mesh.Extension
	for _, chain := range l.Chains {
		for _, e := range mesh.FiltersOf[mesh.Extension](chain) {
			if !e.Restricts && !slices.ContainsFunc(seen, func(s mesh.Extension) bool { return reflect.DeepEqual(s, e) }) {
				seen = append(seen, e)
				leaveOut := func(input *listenerInput) { leaveOutExtension(input, e) }
				present = append(present, suspect{name: e.Origin.Text, leaveOut: leaveOut})
			}
		}
	}
	return present
}

func (t translator) listenerPart(input listenerInput) Part {
	part := newPart(t, input, translator.listener)
	part.Overridden = hasOverride(input.listener)
	if len(suspectsIn(input.listener)) > 0 || restrictsAccess(input.listener) {
		part.Subject = aboutResource("listener", input.listener.Name)
		part.Substitute = later(input, func(input listenerInput) Part { return inTurn(t.listenerSubstitutes(input)) })
	}
	return part
}

// listenerSubstitutes returns them in the order in which to try them. Envoy does not say reliably
// what it dislikes, so each suspect is left out alone before any two are. One that restricts access denies in the end.
func (t translator) listenerSubstitutes(original listenerInput) (parts []Part) {
	for _, leftOut := range singlesPairsAndAll(suspectsIn(original.listener)) {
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

// singlesPairsAndAll returns those subsets, the smallest first.
func singlesPairsAndAll[T any](items []T) (subsets [][]T) {
	for _, item := range items {
		subsets = append(subsets, []T{item})
	}
	for j, second := range items {
		for _, first := range items[:j] {
			subsets = append(subsets, []T{first, second})
		}
	}
	if len(items) > 2 {
		subsets = append(subsets, items)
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
	if !part.Overridden && cluster.FileTLS == nil && len(cluster.Patches) == 0 {
		return part
	}
	part.Subject = aboutResource("cluster", cluster.Name)
	if len(cluster.Patches) > 0 {
		cluster.Patches = nil
		part.Substitute = later(cluster, func(cluster mesh.Cluster) Part { return lackingPatches(t.clusterPart(cluster)) })
		return part
	}
	part.Substitute = later(cluster, func(cluster mesh.Cluster) Part {
		substitute := newPart(t, rejectedCluster{cluster}, translator.clusterSubstitutes)
		substitute.Lazy = cluster.Lazy
		substitute.Lacks = "override"
		substitute.Denies = mustDeny(cluster)
		return substitute
	})
	return part
}

func (t translator) routeTablePart(table mesh.RouteTable) Part {
	part := newPart(t, table, translator.routeTable)
	if len(table.Patches) > 0 {
		table.Patches = nil
		part.Subject = aboutResource("route table", table.Name)
		part.Substitute = later(table, func(table mesh.RouteTable) Part { return lackingPatches(t.routeTablePart(table)) })
	}
	return part
}

// later makes a Substitute. A closure over the input would move it to the heap also for the many parts that have none.
func later[T any](input T, substitute func(T) Part) func() Part {
	return func() Part { return substitute(input) }
}

func lackingPatches(part Part) Part {
	part.Lacks = patchesName
	return part
}

// certificateFilesPart has Envoy try the files again until they are there. It ignores a secret that equals the last
// one, even if it rejected that, so every other try spells the path differently. The last substitute has no resource.
func (t translator) certificateFilesPart(files mesh.CertificateFiles) Part {
	files.CertFile, files.KeyFile = withFolder(files.CertFile), withFolder(files.KeyFile)
	part := newPart(t, files, translator.certificateFiles)
	part.Subject = aboutResource("certificate", files.Secret)
	part.Substitute = func() Part {
		dir, name := path.Split(files.CertFile)
		respelled := files
		respelled.CertFile = dir + "./" + name
		none := newPart(t, struct{}{}, func(translator, struct{}) []proto.Message { return nil })
		none.Lacks = "files"
		return inTurn([]Part{newPart(t, respelled, translator.certificateFiles), none})
	}
	return part
}

// withFolder spells out the current folder. Envoy watches the folder of a secret's file, and rejects a bare name.
func withFolder(file string) string {
	if dir, _ := path.Split(file); dir == "" {
		return "./" + file
	}
	return file
}

func hasPatches(l mesh.Listener) bool { return len(l.Patches) > 0 }

func aboutResource(kind, name string) mesh.Subject {
	return mesh.AboutResource.Named(name).Worded("%s %q", kind, name)
}

func hasOverride(l mesh.Listener) bool { return !l.Override.IsZero() }

func hasHarmlessOverride(l mesh.Listener) bool { return hasOverride(l) && !l.Override.Restricts }

func restrictsAccess(l mesh.Listener) bool {
	return l.Override.Restricts || slices.ContainsFunc(l.Chains, func(chain mesh.Chain) bool {
		restricts := func(e mesh.Extension) bool { return e.Restricts }
		return chain.TLS != nil || slices.ContainsFunc(mesh.FiltersOf[mesh.Extension](chain), restricts)
	})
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

func hasFilter[F mesh.Filter](l mesh.Listener) bool {
	return slices.ContainsFunc(l.Chains, func(chain mesh.Chain) bool {
		_, found := mesh.FilterOf[F](chain)
		return found
	})
}

func leaveOutFilter[F mesh.Filter](input *listenerInput) {
	leaveOutFilters(input, func(filter mesh.Filter) bool {
		_, found := filter.(F)
		return found
	})
}

func leaveOutFilters(input *listenerInput, unwanted func(mesh.Filter) bool) {
	input.listener.Chains = slices.Clone(input.listener.Chains)
	for i, chain := range input.listener.Chains {
		input.listener.Chains[i].Filters = slices.DeleteFunc(slices.Clone(chain.Filters), unwanted)
	}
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
