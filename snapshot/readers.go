package snapshot

import (
	"slices"

	"github.com/xds/xds/internal/state"
)

// readerIndex finds the builds that read a key, and counts how much each key is wanted. scheduler.mu guards it.
type readerIndex struct {
	byKey map[state.Key]*keyReaders
	// demand is the change in each key's number of watchers since the Store was last told.
	demand map[state.Key]int
}

// keyReaders are the builds that read one key.
type keyReaders struct {
	key    state.Key
	builds map[*build]struct{}
}

func newReaderIndex() readerIndex {
	return readerIndex{
		byKey:  map[state.Key]*keyReaders{},
		demand: map[state.Key]int{},
	}
}

func (x *readerIndex) readersOf(key state.Key) map[*build]struct{} {
	if readers := x.byKey[key]; readers != nil {
		return readers.builds
	}
	return nil
}

// setReads replaces the keys that a build reads.
func (x *readerIndex) setReads(b *build, keys []state.Key) {
	// Most rebuilds read what they read before, in the same order.
	if slices.EqualFunc(b.reads, keys, func(r *keyReaders, key state.Key) bool { return r.key == key }) {
		return
	}
	x.addDemand(b, -len(b.watchers))
	for _, readers := range b.reads {
		delete(readers.builds, b)
		if len(readers.builds) == 0 {
			delete(x.byKey, readers.key)
		}
	}
	b.reads = make([]*keyReaders, len(keys))
	for i, key := range keys {
		readers := x.byKey[key]
		if readers == nil {
			readers = &keyReaders{key: key, builds: map[*build]struct{}{}}
			x.byKey[key] = readers
		}
		readers.builds[b] = struct{}{}
		b.reads[i] = readers
	}
	x.addDemand(b, len(b.watchers))
}

// addDemand records that a build has gained or lost watchers.
func (x *readerIndex) addDemand(b *build, watchers int) {
	for _, readers := range b.reads {
		if readers.key.SteersMirror() {
			x.demand[readers.key] += watchers
		}
	}
}

// flushDemand tells the Store what has changed.
func (x *readerIndex) flushDemand(store *state.Store) {
	if len(x.demand) > 0 {
		store.Want(x.demand)
		x.demand = map[state.Key]int{}
	}
}
