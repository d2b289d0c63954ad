package identity

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"
)

const confirmDenialAfter = time.Second

// scope keeps the catalog told which services a group of tokens with equal rights may read. The servers filter a
// listing, so unlike the agent's own answers it cannot be misconfigured into saying yes.
type scope struct {
	wake   chan struct{}
	listed chan struct{}
	stop   context.CancelFunc
	// tokens is guarded by Authority.mu.
	tokens map[*token]struct{}
}

func (a *Authority) joinScope(t *token) <-chan struct{} {
	s := a.scopes[t.scope]
	if s == nil {
		s = &scope{wake: make(chan struct{}, 1), listed: make(chan struct{}), stop: func() {}, tokens: map[*token]struct{}{}}
		a.scopes[t.scope] = s
		if t.scope == "" {
			close(s.listed)
		} else {
			s.stop = a.start(func(ctx context.Context) { a.keepRights(ctx, t.scope, s) })
		}
	}
	s.tokens[t] = struct{}{}
	return s.listed
}

func (a *Authority) leaveScope(t *token) {
	s := a.scopes[t.scope]
	if delete(s.tokens, t); len(s.tokens) == 0 {
		s.stop()
		delete(a.scopes, t.scope)
		a.catalog.SetRights(t.scope, nil)
	}
}

func (a *Authority) keepRights(ctx context.Context, id string, s *scope) {
	listed := sync.OnceFunc(func() { close(s.listed) })
	retry := newRetry(retryUpTo)
	var rights map[string]map[string]bool
	var refreshAt time.Time
	for {
		refresh := !time.Now().Before(refreshAt)
		next, failed := map[string]map[string]bool{}, map[string]bool{}
		// The names are taken first, so that each was in the catalog before the listing that judges it.
		for datacenter, names := range a.catalog.Names() {
			var ok bool
			if next[datacenter], ok = a.judge(ctx, s, datacenter, names, rights[datacenter], refresh); !ok {
				failed[datacenter] = true
			}
		}
		doubtful := hasNewDenial(rights[""], next[""])
		rights = next
		a.publish(ctx, id, rights)
		// Another datacenter that does not answer holds back only its own clusters.
		if !failed[""] {
			listed()
			if refresh {
				refreshAt = time.Now().Add(a.options.RecheckEvery)
			}
		}
		// A service that was gone for just the moment of the listing looks like one that may not be read.
		if soon := time.Now().Add(confirmDenialAfter); doubtful && soon.Before(refreshAt) {
			refreshAt = soon
		}
		wait := retry.NextBackOff()
		if len(failed) == 0 {
			retry.Reset()
			wait = time.Until(refreshAt)
		}
		if !pause(ctx, wait, s.wake) {
			return
		}
	}
}

func hasNewDenial(before, after map[string]bool) bool {
	for name, allowed := range after {
		if was, known := before[name]; !allowed && (was || !known) {
			return true
		}
	}
	return false
}

// judge answers for each name. Without refresh it keeps the known answers, and lists only if some name is new.
func (a *Authority) judge(ctx context.Context, s *scope, datacenter string, names []string, known map[string]bool, refresh bool) (map[string]bool, bool) {
	answers := make(map[string]bool, len(names))
	for _, name := range names {
		if allowed, ok := known[name]; ok {
			answers[name] = allowed
		}
	}
	if !refresh && len(answers) == len(names) {
		return answers, true
	}
	readable, ok := a.list(ctx, s, datacenter)
	if !ok {
		return answers, false
	}
	for _, name := range names {
		if _, ok := answers[name]; refresh || !ok {
			answers[name] = readable[name]
		}
	}
	return answers, true
}

// list goes straight on to the scope's next token when one turns out to be no good, so that it delays no other.
func (a *Authority) list(ctx context.Context, s *scope, datacenter string) (map[string]bool, bool) {
	for t := a.liveToken(s); t != nil; t = a.liveToken(s) {
		readable, err := a.listWith(ctx, t, datacenter)
		if !a.refuse(t, "", err) {
			return readable, err == nil
		}
	}
	return nil, false
}

func (a *Authority) listWith(ctx context.Context, t *token, datacenter string) (map[string]bool, error) {
	readable, err := a.consul.readable(ctx, t.secret, datacenter)
	// A local token means nothing in another datacenter, so there it reads nothing.
	if err != nil && (datacenter == "" || !errors.Is(err, ErrUnknownToken)) {
		return nil, err
	}
	// A token that was given other policies no longer speaks for its old scope.
	if described, err := a.consul.describe(ctx, t.secret); err != nil || described != t.description {
		return nil, cmp.Or(err, ErrRightsChanged)
	}
	return readable, nil
}

// liveToken passes over the tokens that were ended, but whose sessions have yet to close.
func (a *Authority) liveToken(s *scope) *token {
	a.mu.Lock()
	defer a.mu.Unlock()
	for t := range s.tokens {
		if a.tokens[t.secret] == t {
			return t
		}
	}
	return nil
}

// publish holds the lock so that it cannot overtake the end of its scope.
func (a *Authority) publish(ctx context.Context, id string, rights map[string]map[string]bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ctx.Err() == nil {
		a.catalog.SetRights(id, rights)
	}
}
