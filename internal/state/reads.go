package state

import (
	"hash/maphash"
	"reflect"
	"slices"
)

// Effect is what a change means for something that was built from a View.
type Effect uint8

// The Effects, weakest first.
const (
	Unaffected Effect = iota
	// MaybeOutdated is a change to what a Derive read. Reads.Recheck tells whether it matters.
	MaybeOutdated
	Outdated
)

// Derive returns compute's answer, and makes the Reader depend on that answer in place of all that compute read. It is
// for a short answer from a long list, such as the services that one proxy may call.
//
// Compute is kept, and called again after a change. It must hold on to no Reader, and its answer must not be changed.
func Derive[T any](r *Reader, compute func(*Reader) T) (answer T) {
	if r.deriving {
		return compute(r)
	}
	inner := View{txn: r.txn}.derivingReader()
	// Deferred, so that a change to what led to a panic is noticed too.
	defer func() {
		r.missing = append(r.missing, inner.missing...)
		r.derivations = append(r.derivations, derivation{
			read:  inner.keySet(),
			holds: func(r *Reader) bool { return reflect.DeepEqual(compute(r), answer) },
		})
	}()
	return compute(inner)
}

func (v View) derivingReader() *Reader {
	r := v.Reader()
	r.deriving = true
	return r
}

// derivation is one call of Derive.
type derivation struct {
	read keySet
	// holds reports whether the answer is still the same.
	holds func(*Reader) bool
}

// Reads is what a Reader has read, in the detail that its Keys lack. Nil stands for Keys that say it all.
type Reads struct {
	direct      keySet
	derivations []derivation
}

// Reads returns the keys to watch, and how to judge their changes. A change concerns the watchers of its key, and those
// of that key's List.
func (r *Reader) Reads() ([]Key, *Reads) {
	if len(r.derivations) == 0 && len(longLists(r.read)) == 0 {
		return r.read, nil
	}
	reads := &Reads{direct: newKeySet(r.read), derivations: r.derivations}
	return reads.keys(), reads
}

// Keys returns the keys to watch.
func (r *Reader) Keys() []Key {
	keys, _ := r.Reads()
	return keys
}

func (r *Reads) keys() []Key {
	keys := slices.Clip(r.direct.watched)
	for _, d := range r.derivations {
		keys = append(keys, d.read.watched...)
	}
	return keys
}

// Effect judges a change that concerns one of the watched keys.
func (r *Reads) Effect(changed Key) Effect {
	switch {
	case r == nil || r.direct.covers(changed):
		return Outdated
	case slices.ContainsFunc(r.derivations, func(d derivation) bool { return d.read.covers(changed) }):
		return MaybeOutdated
	}
	return Unaffected
}

// Recheck reports whether every Derive has its old answer in a View. If so, it also returns what Reader.Reads would.
func (r *Reads) Recheck(view View) (keys []Key, reads *Reads, unchanged bool) {
	reads = &Reads{direct: r.direct}
	for _, d := range r.derivations {
		reader := view.derivingReader()
		if !d.holds(reader) || reader.Waiting() {
			return nil, nil, false
		}
		d.read = reader.keySet()
		reads.derivations = append(reads.derivations, d)
	}
	return reads.keys(), reads, true
}

// manyNames is how many names of one list are watched singly. Past that it is cheaper to watch the whole list, and to
// tell by a hash whether a change concerns a name that was read.
const manyNames = 128

var keySeed = maphash.MakeSeed()

// keySet is a set of keys that takes 8 bytes for each name of a long list.
type keySet struct {
	watched []Key
	// hashes is sorted, and has every key.
	hashes []uint64
	// borrowed holds more keys, which other sets have too. Watched has those of theirs.
	borrowed []*keySet
}

// keySet returns all that a deriving Reader has read.
func (r *Reader) keySet() keySet {
	set := newKeySet(r.read)
	set.borrowed = r.borrowed
	for _, other := range r.borrowed {
		set.watched = append(set.watched, other.watched...)
	}
	return set
}

// longLists returns the lists of which there are over manyNames among some keys.
func longLists(keys []Key) (lists []Key) {
	if len(keys) <= manyNames {
		return nil
	}
	counts := map[Key]int{}
	for _, key := range keys {
		if list, ok := key.List(); ok {
			counts[list]++
			if counts[list] == manyNames+1 {
				lists = append(lists, list)
			}
		}
	}
	return lists
}

func newKeySet(keys []Key) keySet {
	lists := longLists(keys)
	set := keySet{watched: slices.Clip(lists), hashes: make([]uint64, len(keys))}
	for i, key := range keys {
		set.hashes[i] = maphash.Comparable(keySeed, key)
		if list, ok := key.List(); !ok || !slices.Contains(lists, list) {
			set.watched = append(set.watched, key)
		}
	}
	slices.Sort(set.hashes)
	return set
}

// covers reports whether a key was read, by itself or with its whole list.
func (s keySet) covers(key Key) bool {
	list, isListed := key.List()
	return s.has(key) ||
		isListed && s.has(list) ||
		slices.ContainsFunc(s.borrowed, func(other *keySet) bool { return other.covers(key) })
}

func (s keySet) has(key Key) bool {
	_, found := slices.BinarySearch(s.hashes, maphash.Comparable(keySeed, key))
	return found
}
