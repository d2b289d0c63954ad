package state

import (
	"maps"
	"sync"
	"weak"

	"github.com/hashicorp/go-memdb"
)

// Shared is Once for an answer that takes a look at the whole catalog, inside a Derive. All Readers of a Store then get
// the same answer for as long as nothing of the sort that it read has changed.
//
// Compute must depend on nothing but the question and the Reader that it is given, and must not call Shared.
func Shared[T any](r *Reader, question any, compute func(*Reader) T) T {
	return Once(r, question, func() T {
		history := first[historyRow](r.txn, tableHistory, historyID)
		// A Survey must count its own reads.
		if history == nil || !r.deriving || r.changed != nil {
			return compute(r)
		}
		return history.answers.get(r, history, question, func(r *Reader) any { return compute(r) }).(T)
	})
}

const historyID = "history"

// historyRow says how far each sort of key has come. A fork has none.
type historyRow struct {
	ID string
	// changes counts the commits that changed each sort.
	changes map[Key]uint64
	answers *sharedAnswers
}

// sort returns a key that stands for all of k's topic, or for config entries all of k's kind.
func (k Key) sort() Key {
	if k.topic == topicEntry || k.topic == topicMention {
		return Key{topic: k.topic, scope: k.scope}
	}
	return Key{topic: k.topic}
}

// recordHistory counts a commit of some keys.
func recordHistory(txn *memdb.Txn, keys []Key) {
	last := first[historyRow](txn, tableHistory, historyID)
	if last == nil {
		last = &historyRow{changes: map[Key]uint64{}, answers: &sharedAnswers{}}
	}
	next := &historyRow{ID: historyID, changes: maps.Clone(last.changes), answers: last.answers}
	for _, key := range keys {
		next.changes[key.sort()] = last.changes[key.sort()] + 1
	}
	must(txn.Insert(tableHistory, next))
}

// sharedAnswers holds the last answer to each question, until the collector next runs.
type sharedAnswers struct {
	// mu is held while an answer is computed, so that the others who want it wait.
	mu         sync.Mutex
	byQuestion map[any]weak.Pointer[sharedAnswer]
}

type sharedAnswer struct {
	value any
	read  *keySet
	// changes is that of the historyRow, for the sorts that were read.
	changes map[Key]uint64
}

func (a *sharedAnswer) holdsAt(history *historyRow) bool {
	for sort, changes := range a.changes {
		if history.changes[sort] != changes {
			return false
		}
	}
	return true
}

// get returns an answer, and makes a Reader depend on what that has read.
func (s *sharedAnswers) get(r *Reader, history *historyRow, question any, compute func(*Reader) any) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.byQuestion[question].Value(); known != nil && known.holdsAt(history) {
		r.borrowed = append(r.borrowed, known.read)
		return known.value
	}
	inner := View{txn: r.txn}.derivingReader()
	answer := &sharedAnswer{read: &keySet{}, changes: map[Key]uint64{}}
	// Deferred, so that a change to what led to a panic is noticed too.
	defer func() {
		*answer.read = newKeySet(inner.read)
		r.borrowed = append(r.borrowed, answer.read)
		r.missing = append(r.missing, inner.missing...)
	}()
	answer.value = compute(inner)
	if inner.Waiting() {
		return answer.value
	}
	for _, key := range inner.read {
		answer.changes[key.sort()] = history.changes[key.sort()]
	}
	if s.byQuestion == nil {
		s.byQuestion = map[any]weak.Pointer[sharedAnswer]{}
	}
	maps.DeleteFunc(s.byQuestion, func(_ any, w weak.Pointer[sharedAnswer]) bool { return w.Value() == nil })
	s.byQuestion[question] = weak.Make(answer)
	return answer.value
}
