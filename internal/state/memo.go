package state

import (
	"slices"
	"sync"
	"sync/atomic"
)

// Memo keeps the answer to one question for all Readers of a Store, for as long as nothing of the sort that it read has
// changed. It is safe for concurrent use, and the zero value has no answer.
type Memo[T any] struct {
	// isUseless is set once an answer has used Derive or another Memo, whose reads cannot be lent.
	isUseless atomic.Bool

	// mu is held while an answer is computed, so that the others who want it wait.
	mu   sync.Mutex
	last *memoAnswer[T]
}

type memoAnswer[T any] struct {
	value T
	read  []Key
	// readSet has the same keys, for the Readers inside a Derive.
	readSet func() *keySet
	// changes is that of the historyRow, for the sorts that were read.
	changes map[Key]uint64
}

var spareReaders = sync.Pool{New: func() any { return View{}.Reader() }}

// Get returns compute's answer, and makes the Reader depend on all that this has read. Compute must depend on nothing
// but the question and the Reader that it is given, and its answer must not be changed.
func (m *Memo[T]) Get(r *Reader, compute func(*Reader) T) T {
	history := first[historyRow](r.txn, tableHistory, historyID)
	// A Survey must count its own reads.
	if history == nil || r.changed != nil || m.isUseless.Load() {
		return compute(r)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last != nil && history.agreesWith(m.last.changes) {
		m.last.lendTo(r)
		return m.last.value
	}
	m.last = nil
	inner := spareReaders.Get().(*Reader)
	inner.txn = r.txn
	inner.deriving = r.deriving
	// Deferred, so that a change to what led to a panic is noticed too.
	defer func() {
		if m.last != nil {
			m.last.lendTo(r)
		} else {
			r.takeOver(inner)
		}
		inner.Reset()
		spareReaders.Put(inner)
	}()
	value := compute(inner)
	if len(inner.derivations)+len(inner.borrowed) > 0 {
		m.isUseless.Store(true)
	} else if !inner.Waiting() {
		m.last = newMemoAnswer(value, slices.Clone(inner.read), history)
	}
	return value
}

func newMemoAnswer[T any](value T, read []Key, history *historyRow) *memoAnswer[T] {
	return &memoAnswer[T]{
		value:   value,
		read:    read,
		readSet: sync.OnceValue(func() *keySet { return new(newKeySet(read)) }),
		changes: history.changesOf(read),
	}
}

// takeOver makes a Reader depend on all that another has read.
func (r *Reader) takeOver(other *Reader) {
	for _, key := range other.read {
		r.record(key)
	}
	r.missing = append(r.missing, other.missing...)
	r.derivations = append(r.derivations, other.derivations...)
	r.borrowed = append(r.borrowed, other.borrowed...)
}

// lendTo makes a Reader depend on what the answer has read.
func (a *memoAnswer[T]) lendTo(r *Reader) {
	if r.deriving {
		r.borrowed = append(r.borrowed, a.readSet())
		return
	}
	for _, key := range a.read {
		r.record(key)
	}
}
