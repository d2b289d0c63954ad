package ads

import (
	"context"
	"runtime"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/resource"
)

// turns lets a few streams plan at a time, and only after all other work that is ready. Otherwise one change puts every
// stream into Go's run queue, and each step of mirroring the next change waits behind them all.
type turns chan struct{}

func newTurns() turns { return make(turns, 4*runtime.GOMAXPROCS(0)) }

func (t turns) take() {
	t <- struct{}{}
	runtime.Gosched()
}

func (t turns) give() { <-t }

func (st *stream) push(ctx context.Context) {
	retry := time.NewTimer(0)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-st.inbox.wake:
		case <-retry.C:
		}
		st.server.turns.take()
		responses, retryAt, err := st.due()
		st.server.turns.give()
		for _, r := range responses {
			if ctx.Err() != nil {
				return
			}
			if err := st.wire.send(r); err != nil {
				st.end(transportError(err))
				return
			}
			st.server.metrics.pushes[r.typ].Inc()
		}
		if clear(responses); err != nil {
			st.end(err)
			return
		}
		if !retryAt.IsZero() {
			retry.Reset(time.Until(retryAt))
		}
	}
}

// due returns the responses to send now, and when to look again if nothing happens. An error ends the stream after them.
func (st *stream) due() (responses []response, retryAt time.Time, err error) {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.source
	if s == nil {
		return nil, retryAt, nil
	}
	if st.namesChanged && s.node.IsOwn() {
		s.ask(&st.subs)
	}
	st.namesChanged = false
	now, until := time.Now(), st.subs[resource.Endpoint].busyUntil()
	leavesChanged, waiting := st.inbox.drain(&st.subs, now.Before(until))
	if s.refresh(leavesChanged) {
		for t := range st.subs {
			st.subs[t].allDirty = true
		}
	}
	if s.current == nil {
		return nil, retryAt, nil
	}
	if s.current.Replaced {
		return nil, retryAt, status.Error(codes.Unavailable, "the proxy's registration was replaced")
	}
	if needed, denies := s.current.NeedsConsul(); needed && st.mayRelay() {
		// What would only break calls is not sent. A denial is, in case Consul cannot be reached.
		if err = errChoiceChanged(); !denies {
			return nil, retryAt, err
		}
	}
	st.out = st.out[:0]
	if st.plan(now); waiting {
		st.retryBy(until)
	}
	return st.out, st.retryAt, err
}
