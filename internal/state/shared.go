package state

import (
	"maps"
	"sync"
	"weak"
)

// Shared is Once with a Memo that the Store holds, for one of the few questions that take a look at the whole catalog.
func Shared[T any](r *Reader, question any, compute func(*Reader) T) T {
	return Once(r, question, func() T {
		history := first[historyRow](r.txn, tableHistory, historyID)
		if history == nil {
			return compute(r)
		}
		return history.shared.of(question).Get(r, func(r *Reader) any { return compute(r) }).(T)
	})
}

// sharedMemos holds a Memo for each question, until the collector next finds it unused.
type sharedMemos struct {
	mu         sync.Mutex
	byQuestion map[any]weak.Pointer[Memo[any]]
}

func (s *sharedMemos) of(question any) *Memo[any] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if memo := s.byQuestion[question].Value(); memo != nil {
		return memo
	}
	if s.byQuestion == nil {
		s.byQuestion = map[any]weak.Pointer[Memo[any]]{}
	}
	maps.DeleteFunc(s.byQuestion, func(_ any, w weak.Pointer[Memo[any]]) bool { return w.Value() == nil })
	memo := &Memo[any]{}
	s.byQuestion[question] = weak.Make(memo)
	return memo
}
