// Package state holds the copy of Consul in go-memdb tables, and talks to nobody. Package catalog writes to a Store.
// The Store hands out immutable Views, and says which Keys each commit changed.
package state

import (
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"

	"github.com/xds/xds/internal/await"
)

// Store holds the mirrored state. It has one consumer of changes, and any number of readers.
type Store struct {
	db     *memdb.MemDB
	health consulHealth

	synced     chan struct{}
	markSynced func()

	changed        await.Signal
	namesChanged   await.Signal
	lookupsChanged await.Signal
	sweepRequested await.Signal

	mu sync.Mutex
	// pending holds the keys that changed since the last TakeChanges.
	pending map[Key]struct{}
	// demand counts the watchers of each key that steers the mirror.
	demand map[Key]int
}

// NewStore returns an empty Store.
func NewStore() *Store {
	db, err := memdb.NewMemDB(schema())
	must(err)
	synced := make(chan struct{})
	return &Store{
		db:             db,
		synced:         synced,
		markSynced:     sync.OnceFunc(func() { close(synced) }),
		changed:        await.NewSignal(),
		namesChanged:   await.NewSignal(),
		lookupsChanged: await.NewSignal(),
		sweepRequested: await.NewSignal(),
		pending:        map[Key]struct{}{},
		demand:         map[Key]int{},
	}
}

// MarkSynced declares the first full sync done. Until then, what is absent may just not be loaded.
func (s *Store) MarkSynced() { s.markSynced() }

// Synced is closed after the first full sync.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// View returns the current state.
func (s *Store) View() View { return View{txn: s.db.Txn(false)} }

// ActiveRoot returns the root certificate that signs new leaves, in PEM.
func (s *Store) ActiveRoot() string { return s.View().Reader().Roots().ActivePEM }

// Changed receives when TakeChanges has something new.
func (s *Store) Changed() <-chan struct{} { return s.changed }

// TakeChanges returns the current state and the keys that changed since the last call.
func (s *Store) TakeChanges() (View, []Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	keys := slices.Collect(maps.Keys(s.pending))
	if len(keys) > 0 {
		s.pending = map[Key]struct{}{}
	}
	return s.View(), keys
}

// SetCluster records the local datacenter and the default intention.
func (s *Store) SetCluster(c ConsulCluster) { s.setValue(Key{topic: topicCluster}, c) }

// SetRoots records the certificate authority.
func (s *Store) SetRoots(r Roots) { s.setValue(Key{topic: topicRoots}, r) }

// SetEntries replaces all config entries of the given kinds in one commit.
func (s *Store) SetEntries(kinds map[string][]api.ConfigEntry) {
	s.write(func(txn *memdb.Txn) {
		for kind, entries := range kinds {
			putEntries(txn, kind, entries)
		}
	})
}

// SetIntentions replaces all intentions, and records in the same commit whether ACLs hid some.
func (s *Store) SetIntentions(entries []api.ConfigEntry, filtered bool) {
	s.write(func(txn *memdb.Txn) {
		putEntries(txn, api.ServiceIntentions, entries)
		putValue(txn, Key{topic: topicIntentionsFiltered}, filtered)
	})
}

// SetLookup records the state of a lookup. T must be the type that the Reader returns for the key's Topic.
func SetLookup[T any](s *Store, key Key, lookup Lookup[T]) { s.setValue(key, lookup) }

// DeleteLookup forgets a lookup, so that its next reader waits for a new answer.
func (s *Store) DeleteLookup(key Key) { s.deleteValue(key) }

func (s *Store) setValue(key Key, value any) {
	s.write(func(txn *memdb.Txn) { putValue(txn, key, value) })
}

func (s *Store) deleteValue(key Key) {
	s.write(func(txn *memdb.Txn) { remove(txn, tableValues, key.id()) })
}

func putEntries(txn *memdb.Txn, kind string, entries []api.ConfigEntry) {
	kept := map[string]bool{}
	for _, entry := range entries {
		id := entryKey(kind, entry.GetName()).id()
		kept[id] = true
		put(txn, tableEntries, id, &entryRow{ID: id, Kind: kind, Entry: entry})
	}
	for _, old := range all[entryRow](txn, tableEntries, byKind, kind) {
		if !kept[old.ID] {
			must(txn.Delete(tableEntries, old))
		}
	}
}

func putValue(txn *memdb.Txn, key Key, value any) {
	put(txn, tableValues, key.id(), &valueRow{ID: key.id(), Key: key, Value: value})
}

// write runs change in a transaction. If any row changed, it commits and announces the keys.
func (s *Store) write(change func(*memdb.Txn)) {
	txn := s.db.Txn(true)
	defer txn.Abort()
	txn.TrackChanges()
	change(txn)
	var keys []Key
	for _, c := range txn.Changes() {
		keys = append(keys, changedKeys(c)...)
	}
	if len(keys) == 0 {
		return
	}
	// The commit and its keys become visible together, so that a view never runs ahead of its changes.
	s.mu.Lock()
	defer s.mu.Unlock()
	txn.Commit()
	for _, key := range keys {
		s.pending[key] = struct{}{}
		if key.listable() {
			s.pending[key.everyName()] = struct{}{}
		}
		if key.topic == topicService {
			s.namesChanged.Notify()
		}
	}
	s.changed.Notify()
}

// changedKeys returns the keys that the change of one row concerns.
func changedKeys(c memdb.Change) []Key {
	var keys []Key
	for _, side := range []any{c.Before, c.After} {
		if r, ok := side.(row); ok {
			keys = append(keys, r.keys()...)
		}
	}
	if len(keys) > 0 && keys[0].topic == topicRights {
		// One row holds all the rights of a scope, but readers depend on single answers.
		scope := keys[0].scope
		before, after := rightsIn(c.Before), rightsIn(c.After)
		keys = append(keys, rightsDifference(scope, before, after)...)
		keys = append(keys, rightsDifference(scope, after, before)...)
	}
	return keys
}
