package ads

import (
	"context"

	"github.com/xds/xds/internal/await"
)

// sender writes a stream's responses as they become due. It has no goroutine while nothing is: a senderPool gives it
// turns.
type sender struct {
	// These never change.
	pool     *senderPool
	wire     *wire
	protocol *protocol
	metrics  *metrics
	// fail ends the stream.
	fail func(error)
	// wokeEarly receives the wakes that come before the start.
	wokeEarly await.Signal

	// ctx is set at the start, and ends with the stream.
	ctx context.Context
	// The pool's lock guards these.
	state senderState
	// next is the most pressing wake that has come during a turn.
	next urgency
}

// urgency says how soon a sender must have a turn.
type urgency uint8

const (
	notDue urgency = iota
	inOrder
	// atOnce is for what may be a deny.
	atOnce
)

// start lets the sender have turns, the first of them now.
func (s *sender) start(ctx context.Context) {
	s.ctx = ctx
	s.pool.admit(s)
}

// wake asks for a turn. It never blocks.
func (s *sender) wake(how urgency) { s.pool.wake(s, how) }

// takeTurn plans, and writes what is due. It does not wait for the client.
func (s *sender) takeTurn() {
	if s.ctx.Err() != nil {
		return
	}
	out := s.protocol.due()
	if out.mayBlock {
		go s.write(out)
	} else {
		s.write(out)
	}
}

// write ends a turn. After a failure there is no other.
func (s *sender) write(out outgoing) {
	for _, r := range out.responses {
		if s.ctx.Err() != nil {
			return
		}
		if err := s.wire.send(r); err != nil {
			s.fail(transportError(err))
			return
		}
		s.metrics.pushes[r.typ].Inc()
	}
	// The slice is reused, and must not keep old resources alive.
	clear(out.responses)
	if out.endAfter != nil {
		s.fail(out.endAfter)
		return
	}
	s.pool.endTurn(s)
}
