package ads

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// expiryMargin is how long before an old leaf expires its wait ends.
const expiryMargin = 10 * time.Second

// noteRoots tells the gate which roots the client has, once it has answered for all that were sent.
func (p *protocol) noteRoots() {
	sub := &p.subs[resource.Secret]
	if sub.awaitsAnswer() {
		return
	}
	var roots string
	for _, r := range sub.held {
		if r.Roots == "" {
			continue
		}
		// Secrets that are built apart get new roots one after the other.
		if roots != "" && r.Roots != roots || sub.hasRejected(r) {
			return
		}
		roots = r.Roots
	}
	if roots != "" {
		p.trusts(roots)
	}
}

// joinRootGate makes the stream count as a served one. It holds the lock, so that no ACK falls between the two states.
func (st *stream) joinRootGate(a *admission) *rootHolder {
	st.mu.Lock()
	defer st.mu.Unlock()
	holder := st.server.rootGate.join(st.client, a.proxy, st.pending.leafChanged)
	st.protocol.trusts = holder.trusts
	return holder
}

// keepsBack reports whether a client should keep the secret that it holds for now, because next is a leaf that some
// proxies could not verify yet.
func (s *streamSecrets) keepsBack(next, held *resource.Resource) bool {
	leaf := s.leaves[next.Name]
	// A certificate with hosts, or an inline one, is for clients outside the mesh.
	if leaf == nil || len(leaf.certificate.Hosts) > 0 || leaf.certificate.Inline != "" {
		return false
	}
	now := time.Now()
	var until time.Time
	if held != nil && held.Version != next.Version {
		until = s.roots.waitEnds(next.Chain, now)
	}
	if until.IsZero() {
		leaf.waitEnds = time.Time{}
		return false
	}
	// Further rotations do not make the wait longer.
	leaf.waitEnds = earliest(leaf.waitEnds, until)
	// The expiry of a leaf from an earlier stream is not known.
	if expiry := identity.Expiry(held.Chain); !expiry.IsZero() {
		leaf.waitEnds = earliest(leaf.waitEnds, expiry.Add(-expiryMargin))
	}
	if !now.Before(leaf.waitEnds) {
		leaf.waitEnds = time.Time{}
		return false
	}
	s.releaseAt = earliest(s.releaseAt, leaf.waitEnds)
	return true
}

// takeRelease reports, once, that the wait of some leaf has ended.
func (s *streamSecrets) takeRelease(now time.Time) bool {
	if s.releaseAt.IsZero() || now.Before(s.releaseAt) {
		return false
	}
	s.releaseAt = time.Time{}
	return true
}

// sendRoots gives a running Envoy the current roots while it waits for its registration. Its callers would otherwise be
// refused when that comes, for leaves that it cannot verify. It is sent them even if it has them: its ACK tells the
// gate, and only a response resets Envoy's back-off between streams. The stream must have no sender yet.
func (st *stream) sendRoots() {
	pem := st.server.store.View().Reader().Roots().PEM
	if pem == "" {
		return
	}
	for _, r := range st.protocol.rootsDue(pem) {
		if err := st.wire.send(r); err != nil {
			st.fail(transportError(err))
			return
		}
		st.server.metrics.pushes[r.typ].Inc()
	}
}

// rootsDue returns the response for the roots, if the client wants them and has not had them on this stream.
func (p *protocol) rootsDue(pem string) []response {
	p.mu.Lock()
	defer p.mu.Unlock()
	sub := &p.subs[resource.Secret]
	var due []*resource.Resource
	for _, name := range slices.Sorted(maps.Keys(sub.names)) {
		// Its peers are trusted again once it is known whose proxy it is.
		isRoots := name == mesh.RootsSecret || strings.HasPrefix(name, mesh.ClientsSecret)
		if held := sub.held[name]; !isRoots || held != nil && held.Roots == pem {
			continue
		}
		if secret, err := resource.New(translate.Roots(name, pem)); err == nil {
			due = append(due, secret)
		}
	}
	if len(due) == 0 {
		return nil
	}
	out := &p.planner.responses
	out.reset(time.Now())
	out.addAlone(resource.Secret, &p.subs, nil, due)
	return out.built
}

// wakeOnNewRoots wakes all streams if the roots differ from last, and returns the current ones. Those that are served
// hear of them sooner, from their snapshots.
func (s *Server) wakeOnNewRoots(last string) string {
	pem := s.store.View().Reader().Roots().PEM
	if pem != last {
		for _, st := range s.streams.all() {
			st.pending.replan()
		}
	}
	return pem
}
