package state

import (
	"context"
	"time"
)

// longestArrival bounds the wait for an answer that stalls or fails.
const longestArrival = 200 * time.Millisecond

// arrival is an answer with intentions that the mirror has begun to read.
type arrival struct {
	over <-chan struct{}
	end  context.CancelFunc
}

// ExpectIntentions announces a call of SetIntentions. It never blocks.
func (s *Store) ExpectIntentions() {
	ctx, end := context.WithTimeout(context.Background(), longestArrival)
	s.replaceArrival(&arrival{over: ctx.Done(), end: end})
}

// YieldToIntentions waits while intentions are expected. Work that fills all cores calls it between its steps, since
// reading megabytes of them beside that work would hold up a deny.
func (s *Store) YieldToIntentions() {
	if a := s.arrival.Load(); a != nil {
		<-a.over
	}
}

func (s *Store) replaceArrival(next *arrival) {
	if last := s.arrival.Swap(next); last != nil {
		last.end()
	}
}
