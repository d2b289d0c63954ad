package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"
)

const (
	// tokenPatience is how long an unknown token is retried: Nomad starts a sidecar before its token has replicated.
	tokenPatience = 10 * time.Second
	// freshFor lets the streams that open together with one token share an answer.
	freshFor  = 2 * time.Second
	retryUpTo = 600 * time.Millisecond
)

// token is shared by the sessions that presented one secret.
type token struct {
	secret string
	description
	stop context.CancelFunc

	// These are guarded by Authority.mu.
	sessions   map[*Session]struct{}
	checkedAt  time.Time
	writableAt map[string]time.Time
}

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
	described, fresh := a.recentDescription(secret)
	if !fresh {
		if err := persist(ctx, func() (err error) {
			described, err = a.consul.describe(ctx, secret)
			return err
		}); err != nil {
			return nil, err
		}
	}
	s := &Session{authority: a, end: end}
	listed := a.join(s, secret, described, !fresh)
	select {
	case <-listed:
		return s, nil
	case <-ctx.Done():
		s.Close()
		return nil, context.Cause(ctx)
	}
}

func cleanSecret(secret string) (string, error) {
	// With an empty token Consul would use ours, or the agent's default.
	if secret = cmp.Or(strings.TrimSpace(secret), "anonymous"); !httpguts.ValidHeaderFieldValue(secret) {
		return "", ErrUnknownToken
	}
	return secret, nil
}

// Resume returns a new session with the token and identity of s, without asking Consul, and the lease of that identity
// if it has one. It returns nil if s has been closed or refused.
func (s *Session) Resume(end func(error), notify func()) (resumed *Session, lease *Lease) {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	if _, open := s.token.sessions[s]; !open || s.refused {
		return nil, nil
	}
	resumed = &Session{authority: s.authority, token: s.token, end: end}
	s.token.sessions[resumed] = struct{}{}
	if i := slices.IndexFunc(s.leases, func(l *Lease) bool { return l.required }); i >= 0 {
		lease = resumed.leaseLocked(s.leases[i].key, true, notify)
	}
	return resumed, lease
}

func (s *Session) refuse(cause error) {
	s.refused = true
	s.end(cause)
}

// persist retries for as long as Consul gives no answer, and for tokenPatience when it does not know the token.
func persist(ctx context.Context, attempt func() error) error {
	retry := newRetry(retryUpTo)
	var unknownSince time.Time
	for {
		err := attempt()
		if errors.Is(err, ErrUnknownToken) {
			if unknownSince.IsZero() {
				unknownSince = time.Now()
			}
			if time.Since(unknownSince) >= tokenPatience {
				return err
			}
		}
		if err == nil {
			return nil
		}
		if !pause(ctx, retry.NextBackOff(), nil) {
			return context.Cause(ctx)
		}
	}
}

func (a *Authority) recentDescription(secret string) (description, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := a.tokens[secret]; t != nil && time.Since(t.checkedAt) < freshFor {
		return t.description, true
	}
	return description{}, false
}

// join returns a channel that is closed once the token's readable services are known.
func (a *Authority) join(s *Session, secret string, described description, justChecked bool) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.tokens[secret]
	if t != nil && t.description != described {
		a.endToken(t, ErrRightsChanged)
		t = nil
	}
	if t == nil {
		t = &token{secret: secret, description: described, sessions: map[*Session]struct{}{}, writableAt: map[string]time.Time{}}
		t.stop = a.start(func(ctx context.Context) { a.recheck(ctx, t) })
		a.tokens[secret] = t
	}
	if justChecked {
		t.checkedAt = time.Now()
	}
	s.token, t.sessions[s] = t, struct{}{}
	return a.joinScope(t)
}

// endToken ends a token's sessions and keeps new ones from joining them.
func (a *Authority) endToken(t *token, cause error) {
	if a.tokens[t.secret] == t {
		delete(a.tokens, t.secret)
	}
	for s := range t.sessions {
		s.refuse(cause)
	}
}

// Scope names what the token may read, for nodes.Key.
func (s *Session) Scope() string { return s.token.scope }

// Secret returns the token in the form that is safe to present to Consul.
func (s *Session) Secret() string { return s.token.secret }

// MayWrite returns a *DeniedError unless the token may act as a service.
func (s *Session) MayWrite(ctx context.Context, service string) error {
	a := s.authority
	if a.recentlyWritable(s.token, service) {
		return nil
	}
	var denied *DeniedError
	err := persist(ctx, func() error {
		err := a.checkWrite(ctx, s.token, service)
		if errors.As(err, &denied) {
			return nil
		}
		return err
	})
	if denied != nil {
		return denied
	}
	return err
}

func (a *Authority) recentlyWritable(t *token, service string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(t.writableAt[service]) < freshFor
}

// services returns those that the session cannot go on without: its identity, and any whose key it has been given.
func (s *Session) services() (services []string) {
	for _, lease := range s.leases {
		if lease.required || lease.Leaf() != nil {
			services = append(services, lease.key.service)
		}
	}
	return services
}

func (a *Authority) checkWrite(ctx context.Context, t *token, service string) error {
	if t.accessor == "" {
		return nil
	}
	allowed, err := a.consul.allows(ctx, t.secret, "service", service, "write")
	if err != nil {
		return err
	}
	if !allowed {
		return t.lacksWrite(service)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// Only recent answers are of use, and a caller chooses the names.
	maps.DeleteFunc(t.writableAt, func(_ string, at time.Time) bool { return time.Since(at) >= freshFor })
	t.writableAt[service] = time.Now()
	return nil
}

func (t *token) lacksWrite(service string) error {
	return &DeniedError{Accessor: t.accessor, Permission: fmt.Sprintf("service:write on %q", service)}
}

// Close releases the session and its leases. It does nothing on a closed one.
func (s *Session) Close() {
	a, t := s.authority, s.token
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, open := t.sessions[s]; !open {
		return
	}
	for _, lease := range s.leases {
		a.release(lease)
	}
	s.leases = nil
	if delete(t.sessions, s); len(t.sessions) > 0 {
		return
	}
	t.stop()
	a.leaveScope(t)
	if a.tokens[t.secret] == t {
		delete(a.tokens, t.secret)
	}
}

// recheck ends the sessions of a token that was deleted or narrowed. While Consul is away they go on.
func (a *Authority) recheck(ctx context.Context, t *token) {
	// A random start spreads the tokens that arrived together.
	for wait := a.options.RecheckEvery/2 + rand.N(a.options.RecheckEvery/2+1); pause(ctx, a.toBatch(wait), nil); {
		wait = a.options.RecheckEvery
		described, err := a.consul.describe(ctx, t.secret)
		if err == nil && described != t.description {
			err = ErrRightsChanged
		}
		a.refuse(t, "", err)
		for _, service := range a.servicesOf(t) {
			if err == nil {
				a.refuse(t, service, a.checkWrite(ctx, t, service))
			}
		}
		if err != nil {
			wait = min(wait, 5*time.Second)
		}
	}
}

// toBatch shortens a wait a little, so that tokens are checked in batches. Waking up costs more than a check.
func (a *Authority) toBatch(wait time.Duration) time.Duration {
	return time.Until(time.Now().Add(wait).Truncate(min(a.options.RecheckEvery/25, wait/2)))
}

func (a *Authority) servicesOf(t *token) (services []string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for s := range t.sessions {
		services = append(services, s.services()...)
	}
	slices.Sort(services)
	return slices.Compact(services)
}

// refuse ends the sessions that err concerns, if it is Consul's verdict rather than a failure to reach it.
func (a *Authority) refuse(t *token, service string, err error) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrRightsChanged) {
		a.endToken(t, err)
		return true
	}
	_, denied := errors.AsType[*DeniedError](err)
	if denied {
		delete(t.writableAt, service)
		for s := range t.sessions {
			if slices.Contains(s.services(), service) {
				s.refuse(err)
			}
		}
	}
	return denied
}
