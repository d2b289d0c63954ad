package ads

import (
	"fmt"
	"sync"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/snapshot"
)

// staleFor is how long after its last attempt a refused Envoy counts as running. It tries at least once a minute.
const staleFor = 2 * time.Minute

// staleProxies reports the Envoys that lost their stream with their token, and so go on with the last intentions.
type staleProxies struct {
	cache *snapshot.Cache

	mu   sync.Mutex
	byID map[staleKey]*staleProxy
}

type staleKey struct {
	id  string
	own bool
}

func staleKeyOf(c client) staleKey { return staleKey{c.key().id, c.own != nil} }

type staleProxy struct {
	report  func([]mesh.Problem)
	lastTry time.Time
}

// refused records a refusal. A client becomes stale if it was being served, or says that it holds resources, as after a
// restart of ours. Anyone can say that, so those are bounded.
func (s *staleProxies) refused(c client, wasServed, holdsSome bool, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := staleKeyOf(c)
	if s.byID[key] == nil && (wasServed || holdsSome && len(s.byID) < maxRefusals) {
		s.byID[key] = &staleProxy{report: s.cache.Reporter(key.id)}
		s.byID[key].report([]mesh.Problem{{
			Code: mesh.Stale, Subject: fmt.Sprintf("proxy %.256q", c.id),
			Cause: "it keeps its last intentions and endpoints until its certificate expires, because " + cause.Error(),
			Fix:   "stop its Envoy, or restart it with a valid token",
		}})
	}
	if p := s.byID[key]; p != nil {
		p.lastTry = time.Now()
	}
}

func (s *staleProxies) served(c client) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clear(staleKeyOf(c))
}

func (s *staleProxies) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, p := range s.byID {
		if time.Since(p.lastTry) > staleFor {
			s.clear(key)
		}
	}
}

func (s *staleProxies) clear(key staleKey) {
	if p := s.byID[key]; p != nil {
		p.report(nil)
		delete(s.byID, key)
	}
}
