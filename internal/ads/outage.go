package ads

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// DefaultStaleAfter is how long Consul may be away before proxies are sent to look for a fresher replica.
	DefaultStaleAfter = 30 * time.Second
	// Waking up is most of what an idle server spends, so it looks often only while streams wait for Consul's return.
	lookEvery, lookEveryWhileAway = 500 * time.Millisecond, 100 * time.Millisecond
	// drainPace keeps a server with few streams from spreading them over all of its drain time.
	drainPace = 20 * time.Millisecond
)

// consulState is immutable. Changed is closed when another takes its place.
type consulState struct {
	away, stale bool
	changed     chan struct{}
}

// Run follows the server's contact with Consul until ctx ends.
func (s *Server) Run(ctx context.Context) {
	s.spares.open()
	defer s.spares.close()
	for wait := lookEveryWhileAway; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		last := s.consul.Load()
		stale := s.store.Age() > s.options.StaleAfter
		state := &consulState{away: stale || s.store.Away(), stale: stale, changed: make(chan struct{})}
		if state.away != last.away || state.stale != last.stale {
			s.consul.Store(state)
			close(last.changed)
		}
		if state.stale && !last.stale {
			s.log.Warn("Consul has been away for too long; ending all streams so that they can find a fresher replica", "after", s.options.StaleAfter)
			for _, st := range s.streams.all() {
				st.end(status.Error(codes.Unavailable, "this server has lost contact with Consul"))
			}
		}
		s.stale.expire()
		s.refused.expire()
		if wait = lookEveryWhileAway; !state.away {
			wait = lookEvery
			s.spares.expire()
		}
	}
}

// await returns once Consul's state meets a condition.
func (s *Server) await(ctx context.Context, condition func(*consulState) bool) error {
	for state := s.consul.Load(); !condition(state); state = s.consul.Load() {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-state.changed:
		}
	}
	return nil
}

// Ready returns why the server should get no new streams, or nil.
func (s *Server) Ready() error {
	select {
	case <-s.store.Synced():
	default:
		return errors.New("waiting for the first full sync with Consul")
	}
	if s.draining.Load() {
		return errors.New("shutting down")
	}
	if s.consul.Load().stale {
		return fmt.Errorf("no contact with Consul's leader for over %s", s.options.StaleAfter)
	}
	return nil
}

// Drain refuses new streams and ends the open ones one by one, within a time, so that they do not all arrive at the
// other replicas at once.
func (s *Server) Drain(within time.Duration) {
	s.draining.Store(true)
	streams, started := s.streams.all(), time.Now()
	for i, st := range streams {
		st.end(errDraining())
		time.Sleep(time.Until(started.Add(time.Duration(i+1) * min(within/time.Duration(len(streams)), drainPace))))
	}
}

func errDraining() error { return status.Error(codes.Unavailable, "this server is shutting down") }
