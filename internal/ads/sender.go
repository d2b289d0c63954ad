package ads

import (
	"context"
	"runtime"
	"time"

	"github.com/xds/xds/internal/await"
)

// sender writes a stream's responses as they become due.
type sender struct {
	wire     *wire
	protocol *protocol
	// wake receives when something may have become due.
	wake await.Signal
	// expedite receives when that may be a deny.
	expedite await.Signal
	slots    planningSlots
	metrics  *metrics
}

// run returns why the stream must end, or nil once ctx has ended.
func (s *sender) run(ctx context.Context) error {
	retry := time.NewTimer(0)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.wake:
		case <-retry.C:
		}
		hasSlot := s.slots.acquire(s.expedite)
		responses, retryAt, endAfter := s.protocol.due()
		if hasSlot {
			s.slots.release()
		}
		for _, r := range responses {
			if ctx.Err() != nil {
				return nil
			}
			if err := s.wire.send(r); err != nil {
				return transportError(err)
			}
			s.metrics.pushes[r.typ].Inc()
		}
		// The slice is reused, and must not keep old resources alive.
		clear(responses)
		if endAfter != nil {
			return endAfter
		}
		if !retryAt.IsZero() {
			retry.Reset(time.Until(retryAt))
		}
	}
}

// planningSlots is a semaphore that lets a few streams plan at a time, and only after all other work that is ready.
// Otherwise one change puts every stream into Go's run queue, and each step of mirroring the next change waits behind
// them all. It is a channel because waiting for one allocates nothing.
type planningSlots chan struct{}

func newPlanningSlots() planningSlots { return make(planningSlots, 4*runtime.GOMAXPROCS(0)) }

// acquire returns false, with no slot, if expedite receives first.
func (s planningSlots) acquire(expedite await.Signal) bool {
	select {
	case s <- struct{}{}:
		runtime.Gosched()
		return true
	case <-expedite:
		return false
	}
}

func (s planningSlots) release() { <-s }
