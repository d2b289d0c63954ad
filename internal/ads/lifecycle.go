package ads

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/xds/xds/internal/await"
)

const (
	// DefaultStaleAfter is how long Consul may be away before proxies are sent to look for a fresher replica.
	DefaultStaleAfter = 30 * time.Second
	// maxRebuildWait keeps intentions that never stop changing from prolonging a hold.
	maxRebuildWait = 5 * time.Second
	// These pace Run. Waking up is most of what an idle server spends, so it checks often only while streams wait for
	// Consul's return.
	checkEvery          = 500 * time.Millisecond
	checkEveryWhileAway = 100 * time.Millisecond
	// drainPace is the longest pause between two streams that Drain ends. It keeps a server with few streams from
	// spreading them over all of its drain time.
	drainPace = 20 * time.Millisecond
)

// Run follows the server's contact with Consul, and expires what it remembers of past streams, until ctx ends.
func (s *Server) Run(ctx context.Context) {
	s.recentAdmissions.open()
	defer s.recentAdmissions.close()
	wait := checkEveryWhileAway
	var roots string
	for await.Tick(ctx, wait) {
		away := s.checkConsul(ctx)
		roots = s.wakeOnNewRoots(roots)
		s.staleProxies.expire()
		s.refusals.expire()
		if away {
			wait = checkEveryWhileAway
		} else {
			wait = checkEvery
			s.recentAdmissions.expire()
			s.rootGate.expire()
			// Nothing could be relayed while Consul is away.
			s.followCanary()
		}
	}
}

// checkConsul reports whether Consul is away, and ends all streams when that has just become too long.
func (s *Server) checkConsul(ctx context.Context) (away bool) {
	stale := s.store.Age() > s.options.StaleAfter
	away = stale || s.store.Away()
	contact := s.store.LastContact()
	if s.consul.wouldRelease(away, contact) {
		// A held stream would otherwise be sent the rules from before the outage, until those are rebuilt.
		rebuilding, cancel := context.WithTimeout(ctx, maxRebuildWait)
		s.cache.AwaitAccess(rebuilding)
		cancel()
	}
	turnedStale := s.consul.set(away, stale, contact)
	if turnedStale {
		s.log.Warn("Consul has been away for too long; ending all streams so that they can find a fresher replica",
			"after", s.options.StaleAfter)
		for _, st := range s.streams.all() {
			st.end(errConsulLost)
		}
	}
	return away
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
	if s.store.LacksRights() {
		return errors.New("its token for Consul has lost rights")
	}
	if s.consul.isStale() {
		return fmt.Errorf("no contact with Consul's leader for over %s", s.options.StaleAfter)
	}
	return nil
}

// Drain refuses new streams and ends the open ones one by one, within a time, so that they do not all arrive at the
// other replicas at once.
func (s *Server) Drain(within time.Duration) {
	s.draining.Store(true)
	streams := s.streams.all()
	if len(streams) == 0 {
		return
	}
	pause := min(within/time.Duration(len(streams)), drainPace)
	next := time.Now()
	for _, st := range streams {
		st.end(errDraining)
		next = next.Add(pause)
		time.Sleep(time.Until(next))
	}
}
