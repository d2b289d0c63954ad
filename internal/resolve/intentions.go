package resolve

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// intention is one source of a service-intentions entry.
type intention struct {
	*api.SourceIntention
	entry *api.ServiceIntentionsConfigEntry
}

func (i intention) subject() mesh.Subject {
	return mesh.Subject{
		Kind:    mesh.AboutIntention,
		Service: mesh.Local(i.entry.Name),
		Name:    i.Name,
		Text:    fmt.Sprintf("the intention from %q to %q", i.Name, i.entry.Name),
	}
}

// isLocalSource reports whether a source names services of this cluster, in the one namespace that xds knows.
func isLocalSource(source *api.SourceIntention) bool {
	return source.Peer == "" &&
		source.SamenessGroup == "" &&
		isDefault(source.Partition) &&
		(isDefault(source.Namespace) || source.Namespace == wildcard)
}

// intentionsTo returns the local intentions for calls to a service, strongest first: those of its own entry, then
// those of the entry for *.
func intentionsTo(c *consul, service mesh.ServiceID) []intention {
	return append(intentionsOfEntry(c, service.Name), intentionsOfEntry(c, wildcard)...)
}

// intentionsOfEntry returns the named sources of an entry, then the wildcard sources.
func intentionsOfEntry(c *consul, destination string) []intention {
	e := entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, destination)
	if e == nil {
		return nil
	}
	var named, anyService, anyNamespace []intention
	for _, source := range e.Sources {
		// Consul finds an entry in any letter case, but the right to write one holds for one spelling only.
		// So a near miss can deny, and never allow.
		misspelledAllow := e.Name != destination && source.Action == api.IntentionActionAllow
		if misspelledAllow || !isLocalSource(source) {
			continue
		}
		switch i := (intention{source, e}); {
		case source.Name != wildcard:
			named = append(named, i)
		case source.Namespace != wildcard:
			anyService = append(anyService, i)
		default:
			anyNamespace = append(anyNamespace, i)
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
	// Conditional is set when it has HTTP permissions.
	Conditional bool
}

func decidingIntention(c *consul, caller, service mesh.ServiceID) Intention {
	if caller.Peer != "" {
		// Only local intentions are read, and those must not let in a peer's service of the same name.
		return Intention{}
	}
	for _, i := range intentionsTo(c, service) {
		if i.Name == caller.Name || i.Name == wildcard {
			conditional := len(i.Permissions) > 0
			return Intention{
				Source:      i.Name,
				Destination: i.entry.Name,
				MayAllow:    conditional || i.Action == api.IntentionActionAllow,
				Conditional: conditional,
			}
		}
	}
	return Intention{MayAllow: c.cluster.DefaultAllow}
}

// entryProblems returns the parts of a service-intentions entry that do not do what they seem to.
func entryProblems(c *consul, destination string) (problems mesh.Problems) {
	e := entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, destination)
	if e == nil {
		return nil
	}
	entrySubject := aboutEntry(api.ServiceIntentions, e.Name)
	if e.Name != destination {
		problems.Report(mesh.MisspelledEntry, entrySubject,
			fmt.Sprintf("the service is spelled %q, so only the entry's denials hold", destination),
			"write the entry with the service's spelling")
	}
	aboutSource := func(source *api.SourceIntention) mesh.Subject {
		return intention{source, e}.subject().Worded("source %q of %s", source.Name, entrySubject)
	}
	for _, source := range e.Sources {
		if !isLocalSource(source) {
			problems.Add(unsupported(aboutSource(source),
				"callers from peers, sameness groups, namespaces and partitions"))
			continue
		}
		if source.Name == wildcard {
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
