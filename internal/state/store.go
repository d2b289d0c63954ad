// Package state holds the copy of Consul in go-memdb tables, and talks to nobody. Package catalog writes to a Store.
// The Store hands out immutable Views, and says which Keys each commit changed.
package state

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"

	"github.com/xds/xds/internal/await"
)

// Store holds the mirrored state. It has any number of readers, and a Feed for each consumer of changes.
type Store struct {
	db     *memdb.MemDB
	health consulHealth

	synced     chan struct{}
	markSynced func()

	namesChanged       await.Signal
	lookupsChanged     await.Signal
	sweepRequested     await.Signal
	unknownProxyWanted await.Signal

	names       localNames
	remoteNames remoteNames
	departed    departedServices
	// arrival is nil while no intentions are expected.
	arrival atomic.Pointer[arrival]

	mu    sync.Mutex
	feeds []*Feed
	// demand counts the watchers of each key that steers the mirror.
	demand map[Key]int
}

// NewStore returns an empty Store.
func NewStore() *Store {
	db, err := memdb.NewMemDB(schema())
	must(err)
	synced := make(chan struct{})
	return &Store{
		db:                 db,
		synced:             synced,
		markSynced:         sync.OnceFunc(func() { close(synced) }),
		namesChanged:       await.NewSignal(),
		lookupsChanged:     await.NewSignal(),
		sweepRequested:     await.NewSignal(),
		unknownProxyWanted: await.NewSignal(),
		demand:             map[Key]int{},
	}
}

// MarkSynced declares the first full sync done. Until then, what is absent may just not be loaded.
func (s *Store) MarkSynced() { s.markSynced() }

// Synced is closed after the first full sync.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// View returns the current state.
func (s *Store) View() View { return viewOf(s.db) }

// ActiveRoot returns the root certificate that signs new leaves, in PEM.
func (s *Store) ActiveRoot() string { return s.View().Reader().Roots().ActivePEM }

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
		s.departed.restore(txn)
	})
}

// SetIntentions replaces all intentions of a kind, which is api.ServiceIntentions or IntentionsToAllNamespaces. It
// records in the same commit whether ACLs hid some, in which case none can be relied on.
func (s *Store) SetIntentions(kind string, entries []api.ConfigEntry, filtered bool) {
	defer s.replaceArrival(nil)
	s.write(func(txn *memdb.Txn) {
		putEntries(txn, kind, entries)
		putValue(txn, Key{topic: topicIntentionsFiltered, scope: kind}, filtered)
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

func putValue(txn *memdb.Txn, key Key, value any) {
	put(txn, tableValues, key.id(), &valueRow{ID: key.id(), Key: key, Value: value})
}

// write runs change in a transaction. If any row changed, it commits and announces the keys.
func (s *Store) write(change func(*memdb.Txn)) {
	txn := s.db.Txn(true)
	defer txn.Abort()
	txn.TrackChanges()
	change(txn)
	changes := txn.Changes()
	s.departed.record(changes)
	keys := keysOf(changes)
	if len(keys) == 0 {
		return
	}
	recordHistory(txn, keys)
	// The commit and its keys become visible together, so that a view never runs ahead of its changes.
	s.mu.Lock()
	defer s.mu.Unlock()
	txn.Commit()
	for _, feed := range s.feeds {
		feed.addLocked(keys)
	}
	if slices.ContainsFunc(keys, func(key Key) bool { return key.topic == topicService }) {
		s.names.outdated.Store(true)
		s.namesChanged.Notify()
	}
}

func keysOf(changes memdb.Changes) (keys []Key) {
	for _, c := range changes {
		keys = append(keys, changedKeys(c)...)
	}
	return keys
}

// changedKeys returns the keys that the change of one row concerns.
func changedKeys(c memdb.Change) []Key {
	if differsOnlyInTags(c) {
		// Only Reader.Services shows tags.
		return []Key{{topic: topicService}}
	}
	var keys []Key
	for _, side := range []any{c.Before, c.After} {
		if r, ok := side.(row); ok {
			keys = append(keys, r.keys()...)
		}
	}
	if len(keys) > 0 && keys[0].topic == topicRights {
		// One row holds all the rights of a scope, but readers depend on single answers.
		keys = append(keys, rightsDifference(keys[0].scope, rightsIn(c.Before), rightsIn(c.After))...)
	}
	return keys
}
