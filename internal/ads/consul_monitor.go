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
	// replaced is closed when another state takes its place.
	replaced chan struct{}
}

func newConsulMonitor() *consulMonitor {
	m := &consulMonitor{}
	m.state.Store(&consulState{replaced: make(chan struct{})})
	return m
}

// set records the current state, and reports whether it has just turned stale.
func (m *consulMonitor) set(away, stale bool, contact time.Time) (turnedStale bool) {
	last := m.state.Load()
	if away != last.away || stale != last.stale || away && !contact.Equal(last.contact) {
		m.state.Store(&consulState{away: away, stale: stale, contact: contact, replaced: make(chan struct{})})
		close(last.replaced)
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

// awaitAway returns once Consul is away.
func (m *consulMonitor) awaitAway(ctx context.Context) error {
	return m.await(ctx, func(s *consulState) bool { return s.away })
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
		case <-state.replaced:
		}
	}
}
