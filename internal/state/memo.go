package state

import (
	"slices"
	"sync"
)

// Memo keeps the answer to one question for all Readers of a Store, for as long as nothing of the sort that it read has
// changed. It is safe for concurrent use, and the zero value has no answer.
type Memo[T any] struct {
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

// Get returns compute's answer, and makes the Reader depend on all that this has read. Compute must depend on nothing but
// the question and the Reader that it is given, and its answer must not be changed.
func (m *Memo[T]) Get(r *Reader, compute func(*Reader) T) T {
	history := first[historyRow](r.txn, tableHistory, historyID)
	// A Survey must count its own reads.
	if history == nil || r.changed != nil {
		return compute(r)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.last != nil && history.agreesWith(m.last.changes) {
		m.last.lendTo(r)
		return m.last.value
	}
	m.last = nil
	inner := View{txn: r.txn}.Reader()
	inner.deriving = r.deriving
	answer := &memoAnswer[T]{}
	// Deferred, so that a change to what led to a panic is noticed too.
	defer func() {
		read := slices.Clone(inner.read)
		answer.read = read
		answer.readSet = sync.OnceValue(func() *keySet { return new(newKeySet(read)) })
		answer.lendTo(r)
		r.missing = append(r.missing, inner.missing...)
		r.derivations = append(r.derivations, inner.derivations...)
		r.borrowed = append(r.borrowed, inner.borrowed...)
	}()
	answer.value = compute(inner)
	if isAllInRead := len(inner.derivations)+len(inner.borrowed) == 0; isAllInRead && !inner.Waiting() {
		answer.changes = history.changesOf(inner.read)
		m.last = answer
	}
	return answer.value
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
