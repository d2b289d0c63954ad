package ads

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/xds/xds/internal/mesh"
)

const (
	// spareLife covers the time that it can take to notice that Consul is away. While it is, spares do not expire.
	spareLife = 30 * time.Second
	maxSpares = 20_000
)

// spares keeps the admissions of streams that have ended, so that an Envoy which restarts while Consul is away can be
// served on the strength of the check that its token has already passed.
type spares struct {
	mu sync.Mutex
	// kept is nil while Server.Run is not running.
	kept map[spareKey]spare
}

type spareKey struct {
	token                     mesh.Secret
	id, nodeName, address, as string
	own                       bool
}

type spare struct {
	*admission
	since time.Time
}

func (c client) spareKey() spareKey {
	if c.own != nil {
		return spareKey{token: c.token, own: true, as: c.own.Identity().Name}
	}
	return spareKey{token: c.token, id: c.id, nodeName: c.nodeName, address: c.address().String()}
}

func (s *spares) open() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kept = map[spareKey]spare{}
}

// keep takes over an admission.
func (s *spares) keep(c client, a *admission) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kept == nil || len(s.kept) >= maxSpares {
		a.close()
		return
	}
	a.proxies.Close()
	if old, ok := s.kept[c.spareKey()]; ok {
		old.close()
	}
	s.kept[c.spareKey()] = spare{a, time.Now()}
}

func (s *spares) get(c client) *admission {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.kept[c.spareKey()].admission
}

func (s *spares) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, spare := range s.kept {
		if time.Since(spare.since) > spareLife {
			spare.close()
			delete(s.kept, key)
		}
	}
}

func (s *spares) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, spare := range s.kept {
		spare.close()
	}
	s.kept = nil
}

var errAway = errors.New("no answer from Consul")

// admitOrResume gives old state only to a client that holds nothing. Any other may hold something newer.
func (st *stream) admitOrResume(ctx context.Context, holdsNothing bool) (*admission, error) {
	if !holdsNothing || st.client.version.tooOld() {
		return st.admit(ctx)
	}
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		if st.server.await(attempt, func(s *consulState) bool { return s.away }) == nil && st.server.spares.get(st.client) != nil {
			cancel(errAway)
		}
	}()
	a, err := st.admit(attempt)
	if !errors.Is(err, errAway) {
		return a, err
	}
	a.close()
	if spare := st.server.spares.get(st.client); spare != nil {
		a = &admission{node: spare.node, proxy: spare.proxy}
		if st.client.own != nil {
			a.node = *st.client.own
			a.node.Scope = spare.node.Scope
		}
		if a.session, a.lease = spare.session.Resume(st.end, st.inbox.leafChanged); a.session != nil {
			st.identified(a.proxy)
			return a, nil
		}
	}
	return st.admit(ctx)
}
