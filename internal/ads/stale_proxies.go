package ads

import (
	"sync"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/snapshot"
)

// staleProxies reports a Problem for each Envoy that lost its stream with its token, and so goes on with its last
// intentions.
type staleProxies struct {
	cache *snapshot.Cache

	mu   sync.Mutex
	byID map[staleKey]*staleProxy
}

type staleKey struct {
	id  string
	own bool
}

func staleKeyOf(c client) staleKey { return staleKey{id: shorten(c.id), own: c.own != nil} }

type staleProxy struct {
	// report replaces the proxy's Problems in the cache's Findings.
	report      func([]mesh.Problem)
	lastAttempt time.Time
}

func newStaleProxies(cache *snapshot.Cache) *staleProxies {
	return &staleProxies{cache: cache, byID: map[staleKey]*staleProxy{}}
}

// refused records the refusal of a client's token. The client becomes stale if it was being served, or says that it
// holds resources, as after a restart of ours. Anyone can say that, so those are bounded.
func (s *staleProxies) refused(c client, wasServed, holdsResources bool, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := staleKeyOf(c)
	if p, ok := s.byID[key]; ok {
		p.lastAttempt = time.Now()
		return
	}
	if wasServed || (holdsResources && len(s.byID) < maxRefusals) {
		p := &staleProxy{report: s.cache.Reporter(key.id), lastAttempt: time.Now()}
		p.report([]mesh.Problem{staleProblem(c, cause)})
		s.byID[key] = p
	}
}

func staleProblem(c client, cause error) mesh.Problem {
	return mesh.NewProblem(mesh.TokenRefused, mesh.AboutProxy.Named(shorten(c.id)),
		"it keeps its last intentions and endpoints until its certificate expires, because "+cause.Error(),
		"stop its Envoy, or restart it with a valid token")
}

// served records that a client has a stream again.
func (s *staleProxies) served(c client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.removeLocked(staleKeyOf(c))
}

// expire forgets the clients that have stopped trying.
func (s *staleProxies) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range s.byID {
		if time.Since(p.lastAttempt) > refusalLife {
			s.removeLocked(key)
		}
	}
}

func (s *staleProxies) removeLocked(key staleKey) {
	if p, ok := s.byID[key]; ok {
		p.report(nil)
		delete(s.byID, key)
	}
}
