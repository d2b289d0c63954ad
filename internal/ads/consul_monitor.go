package ads

import (
	"context"
	"sync/atomic"
	"time"
)

// consulMonitor holds the state of the server's contact with Consul, for streams to wait on. Only Server.Run sets it.
type consulMonitor struct {
	state atomic.Pointer[consulState]
}

// consulState is the contact with Consul at one time. It is immutable.
type consulState struct {
	// away is set while Consul does not answer, and stale once that has lasted for Options.StaleAfter.
	away  bool
	stale bool
	// contact is when Consul last confirmed the intentions. It is kept current only while away is set.
	contact time.Time
	// life ends, by a call of end, when another state takes its place.
	life context.Context
	end  context.CancelFunc
}

func newConsulState(away, stale bool, contact time.Time) *consulState {
	s := &consulState{away: away, stale: stale, contact: contact}
	s.life, s.end = context.WithCancel(context.Background())
	return s
}

func newConsulMonitor() *consulMonitor {
	m := &consulMonitor{}
	m.state.Store(newConsulState(false, false, time.Time{}))
	return m
}

// set records the current state, and reports whether it has just turned stale.
func (m *consulMonitor) set(away, stale bool, contact time.Time) (turnedStale bool) {
	last := m.state.Load()
	if away != last.away || stale != last.stale || away && !contact.Equal(last.contact) {
		m.state.Store(newConsulState(away, stale, contact))
		last.end()
	}
	return stale && !last.stale
}

// wouldRelease reports whether a state, once set, could let streams go on that wait for Consul's return.
func (m *consulMonitor) wouldRelease(away bool, contact time.Time) bool {
	last := m.state.Load()
	return last.away && (!away || contact.After(last.contact))
}

func (m *consulMonitor) isStale() bool { return m.state.Load().stale }

// awaitFresh returns once the state is not stale.
func (m *consulMonitor) awaitFresh(ctx context.Context) error {
	return m.await(ctx, func(s *consulState) bool { return !s.stale })
}

// onceAway calls f once Consul is away, unless stop is called first.
func (m *consulMonitor) onceAway(f func()) (stop func() bool) {
	state := m.state.Load()
	if state.away {
		f()
		return func() bool { return false }
	}
	// Only Consul's absence ends a state in which it is there.
	return context.AfterFunc(state.life, f)
}

// awaitBack returns once Consul is not away, or confirms the intentions while some other query keeps failing.
func (m *consulMonitor) awaitBack(ctx context.Context) error {
	since := time.Now()
	return m.await(ctx, func(s *consulState) bool { return !s.away || s.contact.After(since) })
}

func (m *consulMonitor) await(ctx context.Context, condition func(*consulState) bool) error {
	for {
		state := m.state.Load()
		if condition(state) {
			return nil
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-state.life.Done():
		}
	}
}
