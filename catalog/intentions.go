package catalog

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http/httptrace"
	"reflect"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// hiddenPollEvery paces the reads of the intentions while ACLs hide some. A blocking query would not see the repair.
const hiddenPollEvery = 500 * time.Millisecond

// intentionFollower copies intentions into the Store. Unlike other entries they do not stand still when ACLs hide some,
// since a deny that can still be read must land.
type intentionFollower struct {
	mirror *Mirror
	// kind is api.ServiceIntentions, or state.IntentionsToAllNamespaces.
	kind   string
	lister *entryLister
	rights failure

	// entries and filtered are the last answer, with what ACLs hide filled in from the Store.
	entries  []api.ConfigEntry
	filtered bool
	// readsSome is set if that answer had any entry.
	readsSome bool
	// wasWhole is set once an answer has hidden nothing.
	wasWhole bool
	// hidden holds the names of the Store's entries that ACLs are known to hide.
	hidden map[string]bool
}

func (m *Mirror) newIntentionFollower(kind string) *intentionFollower {
	return &intentionFollower{
		mirror: m,
		kind:   kind,
		lister: m.newEntryLister(api.ServiceIntentions),
		rights: failure{outage: m.outage, queryName: kind},
	}
}

// follow keeps the intentions current until ctx ends.
func (f *intentionFollower) follow(ctx context.Context, loaded func()) {
	defer f.rights.end(ctx)
	m := f.mirror
	m.watch(ctx, f.kind, f.fetch, func() {
		m.store.SetIntentions(f.kind, f.entries, f.filtered && !f.wasWhole)
		loaded()
		var lostAll error
		if f.filtered && f.wasWhole {
			lostAll = m.allRightsLost(ctx)
			f.rights.report(cmp.Or(lostAll, rightLost("all intentions")))
		} else {
			f.rights.end(ctx)
		}
		// Only a server that reads nothing turns stale. Any other must keep its streams, for the denies that it can read.
		if f.kind == api.ServiceIntentions && (lostAll == nil || f.readsSome) {
			m.store.MarkContact()
		}
	})
}

// fetch is the fetchFunc of the query.
func (f *intentionFollower) fetch(options *api.QueryOptions) (*api.QueryMeta, error) {
	ctx := options.Context()
	if f.filtered && options.WaitIndex != 0 {
		await.Sleep(ctx, hiddenPollEvery)
		options = withContext(ctx)
	}
	if options.WaitIndex != 0 {
		announce := &httptrace.ClientTrace{GotFirstResponseByte: f.mirror.store.ExpectIntentions}
		options = options.WithContext(httptrace.WithClientTrace(ctx, announce))
	}
	entries, meta, err := f.list(options)
	if err == nil && meta.ResultsFilteredByACLs && options.WaitIndex != 0 {
		// The query may have begun under rights that are whole again.
		entries, meta, err = f.list(withContext(ctx))
	}
	if err != nil {
		return nil, err
	}
	filtered := meta.ResultsFilteredByACLs
	f.readsSome = len(entries) > 0
	if f.wasWhole && f.mirror.mayBeFiltered(meta) {
		kept, err := f.hiddenEntries(ctx, entries)
		if err != nil {
			return nil, err
		}
		filtered = filtered || len(kept) > 0
		if filtered {
			entries = f.withoutNewWildcardAllows(slices.Concat(entries, kept))
		}
	}
	if !filtered {
		f.wasWhole = true
		f.hidden = nil
	}
	f.entries = entries
	f.filtered = filtered
	return meta, nil
}

func (f *intentionFollower) list(options *api.QueryOptions) ([]api.ConfigEntry, *api.QueryMeta, error) {
	if f.kind == api.ServiceIntentions {
		return f.lister.list(options)
	}
	options.Namespace = allNamespaces
	entries, meta, err := f.lister.list(options)
	entries = slices.DeleteFunc(entries, func(e api.ConfigEntry) bool { return e.GetNamespace() != allNamespaces })
	if len(entries) > 0 {
		// There is only one such entry, so whatever is hidden belongs to other namespaces.
		meta.ResultsFilteredByACLs = false
	}
	return entries, meta, err
}

// hiddenEntries returns those of the Store's entries that an answer lacks, and that are not known to be deleted.
func (f *intentionFollower) hiddenEntries(ctx context.Context, answer []api.ConfigEntry) ([]api.ConfigEntry, error) {
	held := f.mirror.store.View().Reader()
	missing := missingEntries(held.Entries(f.kind), answer)
	if len(missing) > 0 {
		// Rights can come back while other entries stay hidden. One question for each answer finds that out in time.
		delete(f.hidden, missing[rand.N(len(missing))].GetName())
	}
	hidden := map[string]bool{}
	var kept []api.ConfigEntry
	asked := 0
	for _, entry := range missing {
		name := entry.GetName()
		hidden[name] = f.hidden[name] || asked >= maxQuestions && len(kept) > 0
		exists := false
		if !hidden[name] {
			asked++
			options := &api.QueryOptions{Namespace: entry.GetNamespace()}
			var err error
			exists, err = f.mirror.readEntry(api.ServiceIntentions, name, options.WithContext(ctx))
			hidden[name] = acl.IsDenied(err)
			if err != nil && !hidden[name] {
				return nil, err
			}
		}
		if hidden[name] || exists {
			kept = append(kept, state.WithNewerFields(entry, held.NewerFields(f.kind, name)))
		}
	}
	f.hidden = hidden
	return kept, nil
}

// withoutNewWildcardAllows takes only the denials from a change to the entry for *, its deletion included. Any other
// entry outranks all that may be hidden. This one could allow a call that a hidden entry has come to deny.
func (f *intentionFollower) withoutNewWildcardAllows(answer []api.ConfigEntry) []api.ConfigEntry {
	held := f.mirror.store.View().Reader()
	last, _ := held.Entry(f.kind, "*").(*api.ServiceIntentionsConfigEntry)
	// A newer field denies, so those of both versions count.
	newer := slices.Clone(held.NewerFields(f.kind, "*"))
	var next api.ServiceIntentionsConfigEntry
	var before []*api.SourceIntention
	if last != nil {
		before = last.Sources
		next = *last
		next.Sources = nil
	}
	if i := slices.IndexFunc(answer, func(e api.ConfigEntry) bool { return e.GetName() == "*" }); i >= 0 {
		plain, fields := state.SplitEntry(answer[i])
		next = *plain.(*api.ServiceIntentionsConfigEntry)
		for _, field := range fields {
			if !slices.ContainsFunc(newer, func(known state.NewerField) bool { return reflect.DeepEqual(known, field) }) {
				newer = append(newer, field)
			}
		}
		answer = slices.Delete(answer, i, i+1)
	}
	denies := func(source *api.SourceIntention) bool {
		return source.Action == api.IntentionActionDeny || state.NewerFieldOf(newer, source) != ""
	}
	var sources []*api.SourceIntention
	for _, source := range next.Sources {
		if denies(source) {
			sources = append(sources, source)
		}
	}
	for _, source := range before {
		stillHolds := denies(source) || hasSource(next.Sources, source)
		if stillHolds && !hasSource(sources, source) {
			sources = append(sources, source)
		}
	}
	if len(sources) == 0 {
		return answer
	}
	next.Sources = sources
	return append(answer, state.WithNewerFields(&next, newer))
}

// hasSource reports whether a list has an intention for the same callers as source.
func hasSource(list []*api.SourceIntention, source *api.SourceIntention) bool {
	return slices.ContainsFunc(list, func(other *api.SourceIntention) bool { return state.SameCallers(other, source) })
}

// followAllNamespaces is the watchLoop of Consul Enterprise's intentions to */*, which no namespace lists.
func (m *Mirror) followAllNamespaces(ctx context.Context, loaded func()) {
	follower := m.newIntentionFollower(state.IntentionsToAllNamespaces)
	m.versions.kindWatches.repeat(ctx, func(ctx context.Context) {
		if m.transport.enterprise.Load() {
			follower.follow(ctx, loaded)
			return
		}
		m.store.SetIntentions(follower.kind, nil, false)
		loaded()
		<-ctx.Done()
	})
}
