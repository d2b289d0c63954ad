package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/xds/xds/internal/acl"
)

// freshFor is how long an answer about a token is reused, so that the streams that open together with it share one.
const freshFor = 2 * time.Second

// token is an ACL token in use. The sessions that presented its secret share it.
type token struct {
	secret string
	description
	rechecks *chore

	// These are guarded by Authority.mu.
	sessions map[*Session]struct{}
	// checkedAt is when Consul last described the token to a new session.
	checkedAt time.Time
	// writableAt holds when the token was last found to have each right.
	writableAt map[writeRight]time.Time
}

// writeRight is what a token needs for a leaf.
type writeRight struct {
	service string
	// ofMesh takes the place of a service for a mesh gateway's leaf, which speaks for the callers of every peer.
	ofMesh bool
}

func (t *token) lacks(right writeRight) error {
	if right.ofMesh {
		return &DeniedError{Accessor: t.accessor, Permission: "mesh:write"}
	}
	return &DeniedError{Accessor: t.accessor, Permission: fmt.Sprintf("service:write on %q", right.service)}
}

// recentDescription returns what Consul has said about a secret, if that is fresh.
func (a *Authority) recentDescription(secret string) (description, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t, ok := a.tokens[secret]; ok && time.Since(t.checkedAt) < freshFor {
		return t.description, true
	}
	return description{}, false
}

// joinToken gives a session its token, which is new if the secret or its description is. It returns a channel that is
// closed once the token's readable services are known.
func (a *Authority) joinToken(s *Session, secret string, described description, justChecked bool) <-chan struct{} {
	a.mu.Lock()
	defer a.mu.Unlock()
	t := a.tokens[secret]
	if t != nil && t.description != described {
		a.endTokenLocked(t, ErrRightsChanged)
		t = nil
	}
	if t == nil {
		t = &token{
			secret:      secret,
			description: described,
			sessions:    map[*Session]struct{}{},
			writableAt:  map[writeRight]time.Time{},
		}
		t.rechecks = a.startRechecks(t)
		a.tokens[secret] = t
	}
	if justChecked {
		t.checkedAt = time.Now()
	}
	s.token = t
	t.sessions[s] = struct{}{}
	return a.joinScopeLocked(t)
}

// leaveTokenLocked takes a session from its token, and forgets the token if it was the last.
func (a *Authority) leaveTokenLocked(s *Session) {
	t := s.token
	delete(t.sessions, s)
	if len(t.sessions) > 0 {
		return
	}
	t.rechecks.stop()
	a.leaveScopeLocked(t)
	if a.isLiveLocked(t) {
		delete(a.tokens, t.secret)
	}
}

// endTokenLocked ends a token's sessions and keeps new ones from joining them.
func (a *Authority) endTokenLocked(t *token, cause error) {
	if a.isLiveLocked(t) {
		delete(a.tokens, t.secret)
	}
	for s := range t.sessions {
		s.refuseLocked(cause)
	}
}

// isLiveLocked is false for a token that was ended, whose sessions may have yet to close.
func (a *Authority) isLiveLocked(t *token) bool { return a.tokens[t.secret] == t }

func (a *Authority) recentlyWritable(t *token, right writeRight) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(t.writableAt[right]) < freshFor
}

// checkWrite asks Consul once, and returns a *DeniedError if the token lacks a right.
func (a *Authority) checkWrite(ctx context.Context, t *token, right writeRight) error {
	if !t.agentJudges() {
		return nil
	}
	permission := acl.Permission{Resource: "service", Segment: right.service, Access: "write"}
	if right.ofMesh {
		permission = acl.Permission{Resource: "mesh", Access: "write"}
	}
	allowed, err := a.consul.allows(ctx, t.secret, permission)
	if err != nil {
		return err
	}
	if !allowed {
		return t.lacks(right)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	// Only recent answers are of use, and a caller chooses the names.
	maps.DeleteFunc(t.writableAt, func(_ writeRight, at time.Time) bool { return time.Since(at) >= freshFor })
	t.writableAt[right] = time.Now()
	return nil
}

// checkUnchanged asks Consul once, and returns ErrRightsChanged if it describes the token differently now. Otherwise it
// returns the rights that need no question of their own.
func (a *Authority) checkUnchanged(ctx context.Context, t *token) (evident []writeRight, err error) {
	described, evident, err := a.consul.describeWithRights(ctx, t.secret)
	if err == nil && described != t.description {
		return nil, ErrRightsChanged
	}
	return evident, err
}

func (a *Authority) startRechecks(t *token) *chore {
	every := a.options.RecheckEvery
	// A random start spreads the tokens that arrived together.
	first := every/2 + rand.N(every/2+1)
	return a.repeat(alignToBatch(first, every), func(ctx context.Context) time.Duration {
		return alignToBatch(a.recheck(ctx, t), every)
	})
}

// recheck ends the sessions of a token if it has been deleted or narrowed. While Consul is away they go on. It returns
// when to check again.
func (a *Authority) recheck(ctx context.Context, t *token) time.Duration {
	evident, err := a.checkUnchanged(ctx, t)
	if err != nil {
		a.enforce(ctx, t, writeRight{}, err)
		return min(a.options.RecheckEvery, slowRetry)
	}
	for right := range a.rightsOf(t) {
		if !slices.Contains(evident, right) {
			a.enforce(ctx, t, right, a.checkWrite(ctx, t, right))
		}
	}
	return a.options.RecheckEvery
}

// alignToBatch shortens a wait a little, so that tokens are checked in batches. Waking up costs more than a check.
func alignToBatch(wait, recheckEvery time.Duration) time.Duration {
	batchEvery := min(recheckEvery/25, wait/2)
	return time.Until(time.Now().Add(wait).Truncate(batchEvery))
}

// rightsOf returns the rights that a token's sessions cannot go on without.
func (a *Authority) rightsOf(t *token) map[writeRight]bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	rights := map[writeRight]bool{}
	for s := range t.sessions {
		for _, right := range s.rightsLocked() {
			rights[right] = true
		}
	}
	return rights
}

// confirmed checks with a consistent read that a token is unknown or has changed, and returns any other error as it is.
// A server that is replaying its log knows only the tokens that it has reached so far.
func (a *Authority) confirmed(ctx context.Context, t *token, err error) error {
	isGone := errors.Is(err, ErrUnknownToken) || errors.Is(err, ErrRightsChanged)
	if !isGone || !t.agentJudges() {
		return err
	}
	const consistent = true
	read, readErr := a.consul.readToken(ctx, t.secret, consistent)
	switch {
	case acl.IsOff(readErr):
		return err
	case readErr != nil:
		return readErr
	case descriptionOf(read) != t.description:
		return ErrRightsChanged
	}
	return nil
}

// enforce ends the sessions that an error concerns, if it is Consul's refusal rather than a failure to reach it, and
// reports whether it is. A *DeniedError concerns only those that need the right.
func (a *Authority) enforce(ctx context.Context, t *token, right writeRight, err error) (refused bool) {
	err = a.confirmed(ctx, t, err)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case errors.Is(err, ErrUnknownToken), errors.Is(err, ErrRightsChanged):
		a.endTokenLocked(t, err)
		return true
	case IsDenied(err):
		delete(t.writableAt, right)
		for s := range t.sessions {
			if slices.Contains(s.rightsLocked(), right) {
				s.refuseLocked(err)
			}
		}
		return true
	}
	return false
}
