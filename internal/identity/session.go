package identity

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// MaxSecretBytes is far above the 36 of a SecretID.
const MaxSecretBytes = 1024

// Session is one stream's use of a token.
type Session struct {
	authority *Authority
	token     *token
	end       func(error)

	// These are guarded by Authority.mu.
	refused bool
	leases  []*Lease
}

// Open checks a token, waiting while Consul is away. End is called, perhaps more than once, when the token stops being
// good enough; it must not block.
func (a *Authority) Open(ctx context.Context, secret string, end func(error)) (*Session, error) {
	secret, err := cleanSecret(secret)
	if err != nil {
		return nil, err
	}
	described, recent := a.recentDescription(secret)
	if !recent {
		err = untilAnswered(ctx, func() (err error) {
			described, err = a.consul.describe(ctx, secret)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	s := &Session{authority: a, end: end}
	listed := a.joinToken(s, secret, described, !recent)
	select {
	case <-listed:
		return s, nil
	case <-ctx.Done():
		s.Close()
		return nil, context.Cause(ctx)
	}
}

// cleanSecret returns a client's token in the form that is safe to present to Consul.
func cleanSecret(secret string) (string, error) {
	// With an empty token Consul would use ours, or the agent's default.
	secret = cmp.Or(strings.TrimSpace(secret), "anonymous")
	if len(secret) > MaxSecretBytes {
		return "", fmt.Errorf("%w: it is longer than %d bytes", ErrUnknownToken, MaxSecretBytes)
	}
	if !httpguts.ValidHeaderFieldValue(secret) {
		return "", ErrUnknownToken
	}
	return secret, nil
}

// Resume returns a new session with the token and identity of s, without asking Consul, and the lease of that identity
// if it has one. It returns nil if s has been closed or refused.
func (s *Session) Resume(end func(error), notify func()) (*Session, *Lease) {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	if !s.isOpenLocked() || s.refused {
		return nil, nil
	}
	resumed := &Session{authority: s.authority, token: s.token, end: end}
	s.token.sessions[resumed] = struct{}{}
	for _, lease := range s.leases {
		if lease.required {
			return resumed, resumed.leaseLocked(lease.key, true, notify)
		}
	}
	return resumed, nil
}

// Scope names what the token may read, for nodes.Key.
func (s *Session) Scope() string { return s.token.scope }

// Secret returns the token in the form that is safe to present to Consul.
func (s *Session) Secret() string { return s.token.secret }

// MayWrite returns a *DeniedError unless the token may act as a service. It waits while Consul is away.
func (s *Session) MayWrite(ctx context.Context, service string) error {
	right := writeRight{service: service}
	if s.authority.recentlyWritable(s.token, right) {
		return nil
	}
	return untilAnswered(ctx, func() error { return s.authority.checkWrite(ctx, s.token, right) })
}

// Close releases the session and its leases. It does nothing on a closed one.
func (s *Session) Close() {
	a := s.authority
	a.mu.Lock()
	defer a.mu.Unlock()
	if !s.isOpenLocked() {
		return
	}
	for _, lease := range s.leases {
		a.releaseLocked(lease)
	}
	s.leases = nil
	a.leaveTokenLocked(s)
}

func (s *Session) isOpenLocked() bool {
	_, open := s.token.sessions[s]
	return open
}

// refuseLocked tells the session's owner that it must end.
func (s *Session) refuseLocked(cause error) {
	s.refused = true
	s.end(cause)
}

// rightsLocked returns those that the session cannot go on without: the right to its identity, and to any other whose
// key it has been given.
func (s *Session) rightsLocked() (rights []writeRight) {
	for _, lease := range s.leases {
		if lease.required || lease.Leaf() != nil && lease.key.inline == "" {
			rights = append(rights, lease.key.right)
		}
	}
	return rights
}
