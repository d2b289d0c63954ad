package snapshot

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// followedInbound is one of an AccessWatch's Inbounds.
type followedInbound struct {
	inbound *nodes.Inbound
	watch   *Watch[accessRules]
	// rules are those in use. They may be of an earlier inbound with the same name, while watch is loading.
	rules *accessRules
	// rejectedVersion is that of the last resource of them that the client has refused, for rejectedReason.
	rejectedVersion string
	rejectedReason  string
}

// resources returns what the client should have.
func (f *followedInbound) resources() []*resource.Resource {
	switch {
	case f.rules == nil:
		return nil
	case f.rejected() != nil:
		return f.rules.denyAll.Resources
	}
	return f.rules.part.Resources
}

// rejected returns the resource of the rules that the client has refused, or nil.
func (f *followedInbound) rejected() *resource.Resource {
	for _, r := range f.rules.part.Resources {
		if r.Version == f.rejectedVersion {
			return r
		}
	}
	return nil
}

func (f *followedInbound) problems() mesh.Problems {
	if f.rules == nil {
		return nil
	}
	problems := slices.Clip(f.rules.problems)
	if r := f.rejected(); r != nil {
		problems.Report(mesh.IntentionsRejected, aboutResource(r),
			"Envoy rejected these intentions, so every caller is denied: "+f.rejectedReason,
			"correct the setting that Envoy names")
	}
	return problems
}

// AccessWatch follows the intentions that one client enforces. It is not safe for concurrent use.
type AccessWatch struct {
	cache  *Cache
	notify func()
	report func([]mesh.Problem)

	// inbounds is by name.
	inbounds map[string]*followedInbound

	// Refresh fills in the rest.
	resources map[resource.ID]accessResource
	problems  mesh.Problems
	loading   bool
}

type accessResource struct {
	*resource.Resource
	from *followedInbound
}

// WatchAccess returns an AccessWatch that follows nothing yet. The label names the client in Findings. Notify is called
// when Refresh has something to do.
func (c *Cache) WatchAccess(label string, notify func()) *AccessWatch {
	return &AccessWatch{cache: c, notify: notify, report: c.Reporter(label)}
}

// Follow adds an Inbound, in place of any other with its name. Call Refresh afterwards.
func (a *AccessWatch) Follow(inbound *nodes.Inbound) {
	f := a.inbounds[inbound.Name]
	if f == nil {
		f = &followedInbound{}
		if a.inbounds == nil {
			a.inbounds = map[string]*followedInbound{}
		}
		a.inbounds[inbound.Name] = f
	}
	if f.inbound != inbound {
		replaced := f.watch
		f.inbound = inbound
		f.watch = a.cache.watchRules(inbound, a.notify)
		replaced.Close()
	}
}

// KeepOnly stops following all other Inbounds, and reports whether there were any. Call Refresh afterwards.
func (a *AccessWatch) KeepOnly(inbounds []*nodes.Inbound) (dropped bool) {
	kept := make(map[string]bool, len(inbounds))
	for _, inbound := range inbounds {
		kept[inbound.Name] = true
	}
	for name, f := range a.inbounds {
		if !kept[name] {
			f.watch.Close()
			delete(a.inbounds, name)
			dropped = true
		}
	}
	return dropped
}

// Reject puts rules that deny everyone in place of those that a resource belongs to. Call Refresh afterwards.
func (a *AccessWatch) Reject(r *resource.Resource, reason string) {
	if current, ok := a.resources[r.ID()]; ok && current.Version == r.Version && current.from.rejected() == nil {
		current.from.rejectedVersion = r.Version
		current.from.rejectedReason = reason
	}
}

// Refresh moves to the latest rules, and calls changed for each resource that is new, different or gone.
func (a *AccessWatch) Refresh(changed func(resource.ID)) {
	previous := a.resources
	a.resources = make(map[resource.ID]accessResource, len(previous))
	a.problems = nil
	a.loading = false
	for _, name := range slices.Sorted(maps.Keys(a.inbounds)) {
		f := a.inbounds[name]
		latest := f.watch.Get()
		f.rules = cmp.Or(latest, f.rules)
		a.loading = a.loading || latest == nil
		a.problems.Add(f.problems()...)
		for _, r := range f.resources() {
			a.resources[r.ID()] = accessResource{Resource: r, from: f}
			if previous[r.ID()].Resource != r {
				changed(r.ID())
			}
			delete(previous, r.ID())
		}
	}
	for id := range previous {
		changed(id)
	}
	a.report(a.problems)
}

// IsLoading reports whether the rules of some Inbound have yet to be built.
func (a *AccessWatch) IsLoading() bool { return a.loading }

// Resource returns a resource, or nil.
func (a *AccessWatch) Resource(id resource.ID) *resource.Resource { return a.resources[id].Resource }

// IDs yields those of all resources.
func (a *AccessWatch) IDs() iter.Seq[resource.ID] { return maps.Keys(a.resources) }

// Changed returns when the mirror saw the change that caused a resource. There must be one with that ID.
func (a *AccessWatch) Changed(id resource.ID) time.Time { return a.resources[id].from.watch.Changed() }

// Problems returns those of the rules in use.
func (a *AccessWatch) Problems() mesh.Problems { return a.problems }

// Close ends the AccessWatch.
func (a *AccessWatch) Close() {
	a.KeepOnly(nil)
	a.report(nil)
}
