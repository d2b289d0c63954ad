package edit

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// fork is the state as the writes so far have left it.
type fork struct {
	view    state.View
	changed []state.Key
}

func (f *fork) commit(changes state.Changes) {
	view, keys := f.view.With(changes)
	f.view = view
	f.changed = append(f.changed, keys...)
}

// writeEntries returns the writes in an order that works, with the refused ones last. Consul judges each by the state
// at its time, so one that is refused may go in after others.
func (f *fork) writeEntries(ctx context.Context, pending []*write) (done []*write) {
	for {
		var refused []*write
		for _, w := range pending {
			if ctx.Err() != nil {
				return nil
			}
			if err := f.writeEntry(w); err != nil {
				w.refuse(err)
				refused = append(refused, w)
			} else {
				w.Refusal = ""
				done = append(done, w)
			}
		}
		if len(refused) == len(pending) {
			return append(done, refused...)
		}
		pending = refused
	}
}

// writeEntry returns why Consul would refuse a write, and then changes nothing.
func (f *fork) writeEntry(w *write) error {
	r := f.view.Reader()
	if err := checkRelease(r.Cluster(), w); err != nil {
		return err
	}
	if err := checkEntry(w.entry); err != nil {
		return err
	}
	old := r.Entry(w.Kind, w.Name)
	switch {
	case !isMirrored(w.Kind):
		w.leaveOut("xds keeps no copy of " + w.Kind + " entries")
	case w.entry != nil && !inDefaultTenant(w.entry):
		w.leaveOut("xds reads only the default namespace and partition")
	case w.entry == nil && old == nil:
		w.Effect = Unchanged
		w.note("there is no such entry%s", didYouMean(w.Name, namesOf(r.Entries(w.Kind))))
	case w.entry == nil:
		w.Effect = Delete
		return f.commitIfValid(w, state.Changes{Deleted: []api.ConfigEntry{old}})
	case old != nil && sameEntry(old, w.entry) && len(r.NewerFields(w.Kind, w.Name)) == 0:
		w.Effect = Unchanged
	default:
		w.Effect = Update
		if old == nil {
			w.Effect = Create
		}
		assumeAccepted(w)
		noteLostIDs(w, old)
		noteNull(w, r.Cluster().Version)
		return f.commitIfValid(w, state.Changes{Entries: []api.ConfigEntry{w.entry}})
	}
	return nil
}

func (f *fork) commitIfValid(w *write, changes state.Changes) error {
	next := *f
	next.commit(changes)
	if err := checkDependents(newCentral(next.view.Reader()), w.Kind, w.Name); err != nil {
		return err
	}
	*f = next
	return nil
}

// leaveOut is for an entry that the state does not show, so that it is not known whether it exists.
func (w *write) leaveOut(reason string) {
	w.Effect = Update
	if w.isDeletion() {
		w.Effect = Delete
	}
	w.note("%s, so this has no effect on the plan", reason)
}

// assumeAccepted stands in for Consul's controllers, which give an API gateway or a route its Status after the write.
func assumeAccepted(w *write) {
	accepted := api.ConfigEntryStatus{
		Conditions: []api.Condition{{Type: string(api.RouteConditionAccepted), Status: api.ConditionStatusTrue}},
	}
	switch entry := w.entry.(type) {
	case *api.APIGatewayConfigEntry:
		entry.Status = accepted
	case *api.HTTPRouteConfigEntry:
		entry.Status = accepted
	case *api.TCPRouteConfigEntry:
		entry.Status = accepted
	default:
		return
	}
	w.note("Consul is assumed to mark it as accepted, which it decides only after the write")
}

func noteLostIDs(w *write, old api.ConfigEntry) {
	intentions, _ := old.(*api.ServiceIntentionsConfigEntry)
	hasID := func(source *api.SourceIntention) bool { return source.LegacyID != "" }
	if slices.ContainsFunc(orZero(intentions).Sources, hasID) {
		w.note("Consul drops the IDs that its older intention API gave to these intentions")
	}
}

func noteNull(w *write, version string) {
	global, _ := w.entry.(*api.ProxyConfigEntry)
	if isBefore(version, 15) && slices.Contains(slices.Collect(maps.Values(orZero(global).Config)), nil) {
		w.note("remove the null from Config: Consul 1.14.5 crashes when it is written")
	}
}

func namesOf(entries []api.ConfigEntry) (names []string) {
	for _, entry := range entries {
		names = append(names, entry.GetName())
	}
	return names
}
