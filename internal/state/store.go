// Package state mirrors Consul into memory. A Mirror watches Consul and writes to a Store; the Store hands out
// immutable Views and says which Keys each commit changed.
package state

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// Store holds the mirrored state. It has one consumer of changes, and any number of readers.
type Store struct {
	db *memdb.MemDB
	// These each wake one listener. Unsettled asks for a sweep of the names that have no watch.
	changed, demanded, renamed, unsettled chan struct{}
	synced                                chan struct{}
	markSynced                            func()
	// contact is when the intentions were last confirmed, and failing counts the global queries that fail now.
	contact atomic.Pointer[time.Time]
	failing atomic.Int32
	trouble atomic.Pointer[string]

	mu      sync.Mutex
	pending map[Key]struct{}
	demand  map[Key]int
}

// NewStore returns an empty Store.
func NewStore() *Store {
	db, err := memdb.NewMemDB(schema())
	must(err)
	s := &Store{
		db:      db,
		changed: make(chan struct{}, 1), demanded: make(chan struct{}, 1), renamed: make(chan struct{}, 1),
		unsettled: make(chan struct{}, 1), synced: make(chan struct{}),
		pending: map[Key]struct{}{},
		demand:  map[Key]int{},
	}
	s.markSynced = sync.OnceFunc(func() { close(s.synced) })
	return s
}

// MarkSynced declares the first full sync done. Until then, what is absent may just not be loaded.
func (s *Store) MarkSynced() { s.markSynced() }

// Synced is closed after the first full sync.
func (s *Store) Synced() <-chan struct{} { return s.synced }

// View returns the current state.
func (s *Store) View() View { return View{txn: s.db.Txn(false)} }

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

// Want adjusts how many watchers depend on each key. The Mirror fetches hostnames, other datacenters and agents only
// while they are wanted, and gives its blocking queries to the names that are wanted most.
func (s *Store) Want(deltas map[Key]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, delta := range deltas {
		if !key.SteersMirror() || delta == 0 {
			continue
		}
		if s.demand[key] += delta; s.demand[key] <= 0 {
			delete(s.demand, key)
		}
		if key.topic >= topicHost {
			signal(s.demanded)
		}
		if key.topic == topicProxyID && s.demand[key] == delta && len(s.View().Reader().Proxies(key.name)) == 0 {
			signal(s.unsettled)
		}
		if key.topic == topicRemoteName {
			signal(s.renamed)
		}
	}
}

// Read calls look, and again until all that it reads is loaded. It is for a single question; a watcher uses Want.
func (s *Store) Read(ctx context.Context, look func(*Reader)) error {
	undo := map[Key]int{}
	defer func() { s.Want(undo) }()
	for {
		reader := s.View().Reader()
		if look(reader); !reader.Waiting() {
			return nil
		}
		for _, key := range reader.Keys() {
			if undo[key] == 0 {
				undo[key] = -1
				s.Want(map[Key]int{key: 1})
			}
		}
		if !sleep(ctx, 20*time.Millisecond) {
			return context.Cause(ctx)
		}
	}
}

// wanted returns the demand for a range of topics.
func (s *Store) wanted(from, to topic) map[Key]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	demand := map[Key]int{}
	for key, n := range s.demand {
		if from <= key.topic && key.topic <= to {
			demand[key] = n
		}
	}
	return demand
}

// SetCluster records the local datacenter and the default intention.
func (s *Store) SetCluster(c Cluster) { s.setValue(Key{topic: topicCluster}, c) }

// SetRoots records the certificate authority.
func (s *Store) SetRoots(r Roots) { s.setValue(Key{topic: topicRoots}, r) }

// ActiveRoot returns the root certificate that signs new leaves, in PEM.
func (s *Store) ActiveRoot() string { return s.View().Reader().Roots().ActivePEM }

// SetRights records what the tokens of one scope may read. Nil forgets the scope.
func (s *Store) SetRights(scope string, rights Rights) {
	if key := (Key{topic: topicRights, scope: scope}); rights == nil {
		s.deleteValue(key)
	} else {
		s.setValue(key, rights)
	}
}

// SetEntries replaces all config entries of the given kinds in one commit.
func (s *Store) SetEntries(kinds map[string][]api.ConfigEntry) {
	s.write(func(txn *memdb.Txn) {
		for kind, entries := range kinds {
			putEntries(txn, kind, entries)
		}
	})
}

func (s *Store) setIntentions(entries []api.ConfigEntry, filtered bool) {
	s.write(func(txn *memdb.Txn) {
		putEntries(txn, api.ServiceIntentions, entries)
		putValue(txn, Key{topic: topicIntentionsFiltered}, filtered)
	})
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

func (s *Store) setValue(key Key, value any) {
	s.write(func(txn *memdb.Txn) { putValue(txn, key, value) })
}

func (s *Store) deleteValue(key Key) {
	s.write(func(txn *memdb.Txn) { remove(txn, tableValues, key.id()) })
}

func putValue(txn *memdb.Txn, key Key, value any) {
	put(txn, tableValues, key.id(), &valueRow{ID: key.id(), Key: key, Value: value})
}

// put writes only what differs: Consul often wakes a query to give the same answer.
func put[R any](txn *memdb.Txn, table, id string, r *R) {
	if !reflect.DeepEqual(first[R](txn, table, id), r) {
		must(txn.Insert(table, r))
	}
}

func remove(txn *memdb.Txn, table, id string) {
	_, err := txn.DeleteAll(table, byID, id)
	must(err)
}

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
			signal(s.renamed)
		}
	}
	signal(s.changed)
}

func changedKeys(c memdb.Change) []Key {
	var keys []Key
	var rights [2]Rights
	for i, side := range []any{c.Before, c.After} {
		if r, ok := side.(row); ok {
			keys = append(keys, r.keys()...)
		}
		if r, ok := side.(*valueRow); ok {
			rights[i], _ = r.Value.(Rights)
		}
	}
	if len(keys) > 0 && keys[0].topic == topicRights {
		keys = append(keys, rightsDifference(keys[0].scope, rights[0], rights[1])...)
		keys = append(keys, rightsDifference(keys[0].scope, rights[1], rights[0])...)
	}
	return keys
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
