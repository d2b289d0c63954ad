package catalog

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// readTries is how often the kinds are read in the hope of finding them all at one index.
const readTries = 3

// entriesByKind is what Store.SetEntries commits. A kind with no entries is emptied.
type entriesByKind = map[string][]api.ConfigEntry

// entryLoops returns the loops of the intentions, which wait for nothing, and one for all other kinds of config entry.
// That one starts again when the servers' versions add or remove a kind.
func (m *Mirror) entryLoops() []watchLoop {
	together := slices.DeleteFunc(slices.Clone(state.EntryKinds()), func(kind state.EntryKind) bool {
		return kind.Name == api.ServiceIntentions
	})
	followOthers := func(ctx context.Context, loaded func()) {
		m.versions.kindWatches.repeat(ctx, func(ctx context.Context) { m.watchTogether(ctx, together, loaded) })
	}
	return []watchLoop{m.newIntentionFollower(api.ServiceIntentions).follow, m.followAllNamespaces, followOthers}
}

// listEntries fails if ACLs hide an entry that the Store holds.
func (m *Mirror) listEntries(
	lister *entryLister, options *api.QueryOptions,
) ([]api.ConfigEntry, *api.QueryMeta, error) {
	kind := lister.kind
	return readWhole(m, options, lister.list, func(answer []api.ConfigEntry) (questions []question) {
		for _, entry := range missingEntries(m.store.View().Reader().Entries(kind), answer) {
			questions = append(questions, m.aboutEntry(kind, entry.GetName()))
		}
		return questions
	})
}

// isUnknownKind reports whether the agent or the leader is too old for a kind, as happens during an upgrade.
func isUnknownKind(err error) bool {
	return strings.Contains(acl.StatusOf(err).Body, "invalid config entry kind")
}

// missingEntries returns those of held that an answer lacks.
func missingEntries(held, answer []api.ConfigEntry) []api.ConfigEntry {
	listed := make(map[string]bool, len(answer))
	for _, entry := range answer {
		listed[state.Fold(entry.GetName())] = true
	}
	return slices.DeleteFunc(held, func(entry api.ConfigEntry) bool { return listed[state.Fold(entry.GetName())] })
}

// watchTogether rereads all the kinds when any one changes, so that a splitter never arrives before its resolver.
func (m *Mirror) watchTogether(ctx context.Context, kinds []state.EntryKind, loaded func()) {
	var running sync.WaitGroup
	defer running.Wait()
	changed := await.NewSignal()
	listers := map[string]*entryLister{}
	for _, kind := range kinds {
		listers[kind.Name] = m.newEntryLister(kind.Name)
		if m.versions.has(kind) {
			running.Go(func() { m.signalChanges(ctx, kind.Name, changed) })
		}
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		if entries, exportsHidden, ok := m.readTogether(ctx, kinds, listers); ok {
			// In between, exports that exist must not seem absent.
			if exportsHidden {
				m.store.SetExportsHidden(true)
			}
			m.store.SetEntries(entries)
			m.store.SetExportsHidden(exportsHidden)
			loaded()
		}
	}
}

// signalChanges signals whenever the entries of a kind change, and after each consistent read.
func (m *Mirror) signalChanges(ctx context.Context, kind string, changed await.Signal) {
	var entries []struct{ ModifyIndex uint64 }
	var index uint64
	var lastIndexes []uint64
	var hidden, wasHidden bool
	fetch := func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		if options.RequireConsistent {
			lastIndexes = nil
		}
		entries = nil
		meta, err = m.client.Raw().Query("/v1/config/"+kind, &entries, options)
		if isUnknownKind(err) {
			// Nothing tells of the upgrade of the agent or the leader, so it is asked again in a while.
			await.Sleep(options.Context(), options.WaitTime)
			meta, err = &api.QueryMeta{LastIndex: index}, nil
		}
		if err == nil {
			index = meta.LastIndex
		}
		hidden = err == nil && m.hidesExports(kind, meta)
		return meta, err
	}
	m.watch(ctx, kind, fetch, func() {
		// All kinds share one index, which moves on a timeout too, so only the entries tell of a change.
		indexes := make([]uint64, 0, len(entries))
		for _, entry := range entries {
			indexes = append(indexes, entry.ModifyIndex)
		}
		if lastIndexes == nil || !slices.Equal(lastIndexes, indexes) || hidden != wasHidden {
			changed.Notify()
		}
		wasHidden = hidden
		lastIndexes = indexes
	})
}

// readTogether reads the kinds at one index. Under constant writes it settles for the last try, since each of those
// writes causes another read. It returns false when ctx ends.
func (m *Mirror) readTogether(
	ctx context.Context, kinds []state.EntryKind, listers map[string]*entryLister,
) (entries entriesByKind, exportsHidden, ok bool) {
	entries = entriesByKind{}
	for range readTries {
		indexes := map[uint64]bool{}
		for _, kind := range kinds {
			if !m.versions.has(kind) {
				entries[kind.Name] = nil
				continue
			}
			unknown := false
			fetch := func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
				entries[kind.Name], meta, err = m.listEntries(listers[kind.Name], options)
				unknown = isUnknownKind(err)
				if unknown {
					// What a newer leader has given stays, while an older one leads.
					delete(entries, kind.Name)
					return &api.QueryMeta{}, nil
				}
				exportsHidden = exportsHidden || err == nil && m.hidesExports(kind.Name, meta)
				return meta, err
			}
			q := query{mirror: m, name: kind.Name}
			if !q.read(ctx, fetch) {
				return nil, false, false
			}
			if !unknown {
				indexes[q.index] = true
			}
		}
		if len(indexes) == 1 {
			break
		}
	}
	return entries, exportsHidden, true
}
