package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// intention is one source of a service-intentions entry.
type intention struct {
	*api.SourceIntention
	entry *api.ServiceIntentionsConfigEntry
	// newerField names a field of the source or the entry that xds does not know.
	newerField string
}

func (i intention) subject() mesh.Subject {
	subject := mesh.Subject{Kind: mesh.AboutIntention, Service: mesh.Local(i.entry.Name), Name: i.Name}
	if i.Peer != "" {
		subject.Name = foldPeer(i.Peer) + "/" + i.Name
		return subject.Worded("the intention from %q of peer %q to %q", i.Name, i.Peer, i.entry.Name)
	}
	return subject.Worded("the intention from %q to %q", i.Name, i.entry.Name)
}

// isSourceIn reports whether a source names services of a peer, or with "" of this cluster, in the one namespace that
// xds knows.
func isSourceIn(peer string, source *api.SourceIntention) bool {
	return foldPeer(source.Peer) == peer &&
		source.SamenessGroup == "" &&
		isDefault(source.Partition) &&
		(isDefault(source.Namespace) || source.Namespace == wildcard)
}

// intentionEntry names a service-intentions entry in the store.
type intentionEntry struct{ kind, name string }

// entriesTo returns the entries that decide on calls to a service, strongest first: its own, the one for *, and in
// Consul Enterprise the one for */*.
func entriesTo(c *consul, service mesh.ServiceID) []intentionEntry {
	found := []intentionEntry{{api.ServiceIntentions, service.Name}, {api.ServiceIntentions, wildcard}}
	if c.cluster.Enterprise {
		found = append(found, intentionEntry{state.IntentionsToAllNamespaces, wildcard})
	}
	return found
}

func (e intentionEntry) read(c *consul) *api.ServiceIntentionsConfigEntry {
	return entry[api.ServiceIntentionsConfigEntry](c.state, e.kind, e.name)
}

// intentionsTo returns the local intentions for calls to a service, strongest first.
func intentionsTo(c *consul, service mesh.ServiceID) []intention {
	return intentionsFrom(c, "", service)
}

// intentionsFrom is intentionsTo for the callers of a peer. No source covers both a peer's callers and others.
func intentionsFrom(c *consul, peer string, service mesh.ServiceID) (intentions []intention) {
	for _, destination := range entriesTo(c, service) {
		e := destination.read(c)
		if e == nil {
			continue
		}
		newer := c.state.NewerFields(destination.kind, destination.name)
		for _, source := range rankSources(peer, e.Sources, e.Name == destination.name) {
			intentions = append(intentions, intention{source, e, state.NewerFieldOf(newer, source)})
		}
	}
	return intentions
}

// rankSources returns the sources of one entry that count: the named ones, then the wildcards.
func rankSources(peer string, sources []*api.SourceIntention, spelledRight bool) []*api.SourceIntention {
	var named, anyService, anyNamespace []*api.SourceIntention
	for _, source := range sources {
		// Consul finds an entry in any letter case, but the right to write one holds for one spelling only.
		// So a near miss can deny, and never allow.
		misspelledAllow := !spelledRight && source.Action == api.IntentionActionAllow
		switch {
		case misspelledAllow || !isSourceIn(peer, source):
		case source.Name != wildcard:
			named = append(named, source)
		case source.Namespace != wildcard:
			anyService = append(anyService, source)
		default:
			anyNamespace = append(anyNamespace, source)
		}
	}
	return slices.Concat(named, anyService, anyNamespace)
}

// Intention is the one that decides a caller's calls to a service.
type Intention struct {
	// Source and Destination are as written, so either may be *. They are empty for the default.
	Source      string
	Destination string
	// MayAllow is set unless it denies every call.
	MayAllow bool
	// Conditional is set when it has HTTP permissions or, for diagnosis, a JWT rule.
	Conditional bool
}

func decidingIntention(c *consul, caller, service mesh.ServiceID) Intention {
	for _, destination := range entriesTo(c, service) {
		if source, entryName := decidingSource(c, destination, caller); source != nil {
			conditional := len(source.Permissions) > 0
			return Intention{
				Source:      source.Name,
				Destination: entryName,
				MayAllow:    conditional || source.Action == api.IntentionActionAllow,
				Conditional: conditional,
			}
		}
	}
	return Intention{MayAllow: c.cluster.DefaultAllow}
}

// decidingSource returns the strongest source of one entry that covers a caller, or nil, and the entry's own name.
func decidingSource(c *consul, destination intentionEntry, caller mesh.ServiceID) (*api.SourceIntention, string) {
	// Going by the source, the answer does not depend on the intentions of other callers.
	named := c.state.Mentions(destination.kind, caller.Name)[state.Fold(destination.name)]
	wild := c.state.Mentions(destination.kind, wildcard)[state.Fold(destination.name)]
	entryName := cmp.Or(named.Entry, wild.Entry)
	sources := slices.Concat(named.Sources, wild.Sources)
	for _, source := range rankSources(caller.Peer, sources, entryName == destination.name) {
		if source.Name == caller.Name || source.Name == wildcard {
			return source, entryName
		}
	}
	return nil, ""
}

// entryProblems returns the parts of a service-intentions entry that do not do what they seem to.
func entryProblems(c *consul, destination intentionEntry) (problems mesh.Problems) {
	e := destination.read(c)
	if e == nil {
		return nil
	}
	entrySubject := aboutEntry(api.ServiceIntentions, e.Name)
	if e.Name != destination.name {
		problems.Report(mesh.MisspelledEntry, entrySubject,
			fmt.Sprintf("the service is spelled %q, so only the entry's denials hold", destination.name),
			"write the entry with the service's spelling")
	}
	aboutSource := func(source *api.SourceIntention) mesh.Subject {
		return intention{SourceIntention: source, entry: e}.subject().Worded("source %q of %s", source.Name, entrySubject)
	}
	for _, source := range e.Sources {
		if !isSourceIn(foldPeer(source.Peer), source) {
			problems.Add(unsupported(aboutSource(source), "callers from sameness groups, namespaces and partitions"))
			continue
		}
		if source.Name == wildcard || source.Peer != "" {
			continue
		}
		if spelling, differs := otherSpelling(c, mesh.Local(source.Name)); differs {
			problems.Report(mesh.MisspelledSource, aboutSource(source),
				fmt.Sprintf("the service is spelled %q, so this never matches it", spelling),
				"write the source with that spelling")
		}
	}
	return problems
}
