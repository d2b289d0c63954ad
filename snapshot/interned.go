package snapshot

import (
	"crypto/sha256"
	"maps"
	"sync"
	"weak"
)

// interned makes one value for each distinct input, and forgets it when nothing else holds it. It is safe for
// concurrent use.
type interned[T any] struct {
	// A shard stays locked while one of its values is made, so with several the workers seldom wait for each other.
	shards [32]internedShard[T]
}

type internedShard[T any] struct {
	mu       sync.Mutex
	byDigest map[[sha256.Size]byte]weak.Pointer[T]
	// sweepAt is the size at which the entries of collected values are next removed.
	sweepAt int
}

func (s *interned[T]) get(input any, build func() *T) *T {
	key := digest(input)
	return s.shards[int(key[0])%len(s.shards)].get(key, build)
}

func (s *internedShard[T]) get(key [sha256.Size]byte, build func() *T) *T {
	s.mu.Lock()
	defer s.mu.Unlock()
	if value := s.byDigest[key].Value(); value != nil {
		return value
	}
	if s.byDigest == nil {
		s.byDigest = map[[sha256.Size]byte]weak.Pointer[T]{}
	}
	if len(s.byDigest) > s.sweepAt {
		maps.DeleteFunc(s.byDigest, func(_ [sha256.Size]byte, w weak.Pointer[T]) bool { return w.Value() == nil })
		s.sweepAt = 2*len(s.byDigest) + 2
	}
	value := build()
	s.byDigest[key] = weak.Make(value)
	return value
}
