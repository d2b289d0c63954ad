package snapshot

import (
	"crypto/sha256"
	"maps"
	"weak"
)

// interned makes one value for each distinct input, and forgets it when nothing else holds it.
type interned[T any] struct {
	digester digester
	byDigest map[[sha256.Size]byte]weak.Pointer[T]
	// sweepAt is the size at which the entries of collected values are next removed.
	sweepAt int
}

func (s *interned[T]) get(input any, build func() *T) *T {
	key := s.digester.digest(input)
	if value := s.byDigest[key].Value(); value != nil {
		return value
	}
	if s.byDigest == nil {
		s.byDigest = map[[sha256.Size]byte]weak.Pointer[T]{}
	}
	if len(s.byDigest) > s.sweepAt {
		maps.DeleteFunc(s.byDigest, func(_ [sha256.Size]byte, w weak.Pointer[T]) bool { return w.Value() == nil })
		s.sweepAt = 2*len(s.byDigest) + 64
	}
	value := build()
	s.byDigest[key] = weak.Make(value)
	return value
}
