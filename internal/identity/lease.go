package identity

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/mesh"
)

// Lease is a session's hold on a leaf certificate. It ends with the session.
type Lease struct {
	key    leafKey
	leaf   *leaf
	notify func()
	// required is set for the session's identity, whose refusal ends the session.
	required bool
}

// Leaf returns the current certificate, or nil while Consul has not signed one.
func (l *Lease) Leaf() *mesh.Leaf { return l.leaf.current.Load() }

// Outcome returns whether Consul has been asked yet, and why the last attempt failed, such as a *DeniedError.
func (l *Lease) Outcome() (asked bool, err error) {
	outcome := l.leaf.outcome.Load()
	if outcome == nil {
		return false, nil
	}
	return true, *outcome
}

// ActAs confirms that the token may write a service, now and from then on, and starts to keep its leaf. It waits for
// Consul's first answer, since only the signing is sure to be judged by the servers. Notify is called for each new
// leaf and must not block.
func (s *Session) ActAs(ctx context.Context, service string, notify func()) (*Lease, error) {
	if err := s.MayWrite(ctx, service); err != nil {
		return nil, err
	}
	lease := s.lease(leafKey{token: s.token, right: writeRight{service: service}}, true, notify)
	select {
	case <-lease.leaf.tried:
		return lease, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Hold starts to keep a further certificate, if the token may write its service, or read an inline one. Notify is
// also called when the Lease's Outcome changes.
func (s *Session) Hold(c mesh.Certificate, notify func()) *Lease {
	if c.Inline != "" {
		return s.lease(leafKey{token: s.token, inline: c.Inline}, false, notify)
	}
	key := leafKey{
		token:    s.token,
		right:    writeRight{service: c.Service.Name},
		hosts:    strings.Join(c.Hosts, "\n"),
		spiffeID: c.ID,
	}
	if c.OfMeshGateway {
		key.right = writeRight{ofMesh: true}
	}
	return s.lease(key, false, notify)
}

// Release ends a lease before its session ends.
func (s *Session) Release(lease *Lease) {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	i := slices.Index(s.leases, lease)
	if i >= 0 {
		s.leases = slices.Delete(s.leases, i, i+1)
		s.authority.releaseLocked(lease)
	}
}

// Expires returns when a lease's current certificate does, or zero if there is none.
func (s *Session) Expires(lease *Lease) time.Time {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	return lease.leaf.expires
}

func (s *Session) lease(key leafKey, required bool, notify func()) *Lease {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	return s.leaseLocked(key, required, notify)
}

// leaseLocked gives the session a lease on a leaf, and starts to keep that leaf if it is the first.
func (s *Session) leaseLocked(key leafKey, required bool, notify func()) *Lease {
	a := s.authority
	l := a.leaves[key]
	if l == nil {
		l = newLeaf()
		step := a.newLeafKeeper(key, l).step
		if key.inline != "" {
			step = func(ctx context.Context) time.Duration {
				a.readInline(ctx, key, l)
				return inlinePollEvery
			}
		}
		l.upkeep = a.repeat(0, step)
		a.leaves[key] = l
	}
	lease := &Lease{
		key:      key,
		leaf:     l,
		notify:   notify,
		required: required,
	}
	l.leases[lease] = struct{}{}
	s.leases = append(s.leases, lease)
	return lease
}

// releaseLocked takes a lease from its leaf, and forgets the leaf if it was the last.
func (a *Authority) releaseLocked(lease *Lease) {
	l := lease.leaf
	delete(l.leases, lease)
	if len(l.leases) == 0 {
		l.upkeep.stop()
		delete(a.leaves, lease.key)
	}
}
