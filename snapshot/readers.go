package snapshot

import (
	"iter"
	"slices"

	"github.com/xds/xds/internal/state"
)

// readerIndex finds the builds that read a key, and counts how much each key is wanted. scheduler.mu guards it.
type readerIndex struct {
	byKey map[state.Key]*keyReaders
	// demand is the change in each key's number of watchers since the Store was last told.
	demand map[state.Key]int
}

// keyReaders are the builds that read one key. They are a list, since a set for each key would be the largest part of
// a proxy's memory.
type keyReaders struct {
	key state.Key
	// readings also holds some that are over, and current counts the others.
	readings []*reading
	current  int
}

// reading is what one computation of a build has read.
type reading struct {
	// build is nil once the reading is over.
	build *build
	// keys are in the order of reading.
	keys []*keyReaders
}

func (r *reading) isOver() bool { return r.build == nil }

func newReaderIndex() readerIndex {
	return readerIndex{
		byKey:  map[state.Key]*keyReaders{},
		demand: map[state.Key]int{},
	}
}

// concernedBy returns the readers of a key, and those of its List. Either may be nil.
func (x *readerIndex) concernedBy(key state.Key) [2]*keyReaders {
	readers := [2]*keyReaders{x.byKey[key]}
	if list, ok := key.List(); ok {
		readers[1] = x.byKey[list]
	}
	return readers
}

// readersOf yields the builds that a change of a key concerns, some perhaps more than once.
func (x *readerIndex) readersOf(key state.Key) iter.Seq[*build] {
	return func(yield func(*build) bool) {
		for _, readers := range x.concernedBy(key) {
			if readers == nil {
				continue
			}
			for _, r := range readers.readings {
				if !r.isOver() && !yield(r.build) {
					return
				}
			}
		}
	}
}

// concerns reports whether readersOf yields a build.
func (x *readerIndex) concerns(key state.Key, b *build) bool {
	for _, readers := range x.concernedBy(key) {
		if readers != nil && slices.Contains(b.reads.keys, readers) {
			return true
		}
	}
	return false
}

// setReads replaces the keys that a build reads.
func (x *readerIndex) setReads(b *build, keys []state.Key) {
	old := b.reads
	// Most rebuilds read what they read before, in the same order.
	if slices.EqualFunc(old.keys, keys, func(r *keyReaders, key state.Key) bool { return r.key == key }) {
		return
	}
	x.addDemand(b, -len(b.watchers))
	b.reads = &reading{build: b, keys: make([]*keyReaders, len(keys))}
	for i, key := range keys {
		readers := x.byKey[key]
		if readers == nil {
			readers = &keyReaders{key: key}
			x.byKey[key] = readers
		}
		readers.readings = append(readers.readings, b.reads)
		readers.current++
		b.reads.keys[i] = readers
	}
	x.addDemand(b, len(b.watchers))
	x.end(old)
}

// end takes a reading out of the index.
func (x *readerIndex) end(r *reading) {
	keys := r.keys
	*r = reading{}
	for _, readers := range keys {
		readers.current--
		if readers.current == 0 {
			delete(x.byKey, readers.key)
		} else if len(readers.readings) > 2*readers.current {
			readers.readings = slices.Clone(slices.DeleteFunc(readers.readings, (*reading).isOver))
		}
	}
}

// addDemand records that a build has gained or lost watchers.
func (x *readerIndex) addDemand(b *build, watchers int) {
	for _, readers := range b.reads.keys {
		if readers.key.SteersMirror() {
			x.demand[readers.key] += watchers
		}
	}
}

// takeDemand returns what the Store has yet to be told.
func (x *readerIndex) takeDemand() map[state.Key]int {
	if len(x.demand) == 0 {
		return nil
	}
	demand := x.demand
	x.demand = map[state.Key]int{}
	return demand
}
