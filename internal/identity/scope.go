package identity

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
)

const (
	// confirmDenialAfter is how soon a listing that leaves out a new name is repeated.
	confirmDenialAfter = time.Second
	// localDatacenter is the key of our own datacenter in Catalog's maps.
	localDatacenter = ""
	// unrestrictedScope is the scope of every token when ACLs are off.
	unrestrictedScope = ""
)

// scope is a group of tokens with equal rights. Its goroutine tells the catalog which services they may read, from a
// listing made with one of them. The servers filter a listing, so unlike the agent's own answers it cannot be
// misconfigured into saying yes.
type scope struct {
	// namesChanged receives when the catalog has other names to judge.
	namesChanged await.Signal
	// listed is closed once the rights in the local datacenter are known.
	listed chan struct{}
	// stop ends the goroutine.
	stop context.CancelFunc

	// These are guarded by Authority.mu.
	tokens map[*token]struct{}
	// rights is by datacenter. The catalog shares it, so it is replaced and never changed.
	rights map[string]mesh.Rights
}

// joinScopeLocked adds a token to its scope, which starts if it is the first. It returns the scope's listed.
func (a *Authority) joinScopeLocked(t *token) <-chan struct{} {
	s := a.scopes[t.scope]
	if s == nil {
		s = &scope{
			namesChanged: await.NewSignal(),
			listed:       make(chan struct{}),
			stop:         func() {},
			tokens:       map[*token]struct{}{},
		}
		a.scopes[t.scope] = s
		if t.scope == unrestrictedScope {
			close(s.listed)
		} else {
			s.stop = a.start(func(ctx context.Context) { a.keepRights(ctx, t.scope, s) })
		}
	}
	s.tokens[t] = struct{}{}
	return s.listed
}

// leaveScopeLocked takes a token from its scope, and forgets the scope if it was the last.
func (a *Authority) leaveScopeLocked(t *token) {
	s := a.scopes[t.scope]
	delete(s.tokens, t)
	if len(s.tokens) == 0 {
		s.stop()
		delete(a.scopes, t.scope)
		a.catalog.SetRights(t.scope, nil)
	}
}

// keepRights gives each datacenter a goroutine, so that one which does not answer holds back only its own clusters.
func (a *Authority) keepRights(ctx context.Context, id string, s *scope) {
	type follower struct {
		namesChanged await.Signal
		stop         context.CancelFunc
	}
	followers := map[string]follower{}
	for {
		names := a.catalog.Names()
		for datacenter := range names {
			if _, running := followers[datacenter]; !running {
				ctx, stop := context.WithCancel(ctx)
				f := follower{namesChanged: await.NewSignal(), stop: stop}
				followers[datacenter] = f
				a.running.Go(func() { a.keepRightsIn(ctx, id, s, datacenter, f.namesChanged) })
			}
		}
		for datacenter, f := range followers {
			if _, wanted := names[datacenter]; !wanted {
				f.stop()
				delete(followers, datacenter)
				a.publishRights(ctx, id, s, datacenter, mesh.Rights{})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-s.namesChanged:
		}
		for _, f := range followers {
			f.namesChanged.Notify()
		}
	}
}

// keepRightsIn judges each new name of a datacenter at once, and all names again every RecheckEvery, until ctx ends.
func (a *Authority) keepRightsIn(ctx context.Context, id string, s *scope, datacenter string, wake await.Signal) {
	isLocal := datacenter == localDatacenter
	markListed := sync.OnceFunc(func() { close(s.listed) })
	retry := newBackOff()
	var rights mesh.Rights
	var refreshAt time.Time
	for {
		refresh := !time.Now().Before(refreshAt)
		// The names are taken first, so that each was in the catalog before the listing that judges it.
		next, answered := a.judge(ctx, s, datacenter, a.catalog.Names()[datacenter], rights, refresh)
		newDenial := hasNewDenial(rights, next)
		rights = next
		a.publishRights(ctx, id, s, datacenter, rights)
		if answered && isLocal {
			markListed()
		}
		if answered && refresh {
			refreshAt = time.Now().Add(a.options.RecheckEvery)
		}
		// A service that was gone for just the moment of the listing looks like one that may not be read.
		// In another datacenter, so does one that is not there yet, and any before the token has been replicated.
		confirmAt := refreshAt
		if newDenial {
			confirmAt = time.Now().Add(confirmDenialAfter)
		} else if !isLocal && hasNewDenial(mesh.Rights{}, rights) {
			confirmAt = time.Now().Add(slowRetry)
		}
		if confirmAt.Before(refreshAt) {
			refreshAt = confirmAt
		}
		wait := retry.NextBackOff()
		if answered {
			retry.Reset()
			wait = time.Until(refreshAt)
		}
		if !wake.Wait(ctx, wait) {
			return
		}
	}
}

// hasNewDenial reports whether a name is denied that was allowed or unknown before.
func hasNewDenial(before, after mesh.Rights) bool {
	return slices.ContainsFunc(before.Differences(after), func(name string) bool {
		allowed, known := after.MayRead(name)
		return known && !allowed
	})
}

// judge returns whether a scope may read each name in one datacenter. Without refresh it keeps the known answers, and
// lists only if some name is new. If the listing fails, it returns the known answers and false.
func (a *Authority) judge(
	ctx context.Context, s *scope, datacenter string, names []string, last mesh.Rights, refresh bool,
) (mesh.Rights, bool) {
	isNew := func(name string) bool {
		_, known := last.MayRead(name)
		return !known
	}
	var readable map[string]bool
	if refresh || slices.ContainsFunc(names, isNew) {
		var ok bool
		readable, ok = a.list(ctx, s, datacenter, names)
		if !ok {
			return last, false
		}
	}
	return mesh.NewRights(names, func(name string) bool {
		if allowed, known := last.MayRead(name); known && !refresh {
			return allowed
		}
		return readable[name]
	}), true
}

// list returns the names that a scope may read in a datacenter. It goes straight on to the scope's next token when one
// turns out to be no good, so that this one delays no other.
func (a *Authority) list(ctx context.Context, s *scope, datacenter string, wanted []string) (map[string]bool, bool) {
	for {
		t := a.liveToken(s)
		if t == nil {
			return nil, false
		}
		readable, err := a.listWith(ctx, t, datacenter, wanted)
		refused := a.enforce(ctx, t, writeRight{}, err)
		if !refused {
			return readable, err == nil
		}
	}
}

func (a *Authority) listWith(
	ctx context.Context, t *token, datacenter string, wanted []string,
) (map[string]bool, error) {
	readable, err := a.consul.readable(ctx, t.secret, datacenter, wanted)
	// A local token means nothing in another datacenter, so there it reads nothing.
	unknownThere := datacenter != localDatacenter && errors.Is(err, ErrUnknownToken)
	if err != nil && !unknownThere {
		return nil, err
	}
	// A token that was given other policies no longer speaks for its old scope.
	if _, err := a.checkUnchanged(ctx, t); err != nil {
		return nil, err
	}
	return readable, nil
}

// liveToken returns any of a scope's tokens that has not been ended, or nil.
func (a *Authority) liveToken(s *scope) *token {
	a.mu.Lock()
	defer a.mu.Unlock()
	for t := range s.tokens {
		if a.isLiveLocked(t) {
			return t
		}
	}
	return nil
}

// publishRights gives the catalog a scope's rights in one datacenter. It holds the lock so that it cannot overtake the
// end of the scope.
func (a *Authority) publishRights(ctx context.Context, id string, s *scope, datacenter string, rights mesh.Rights) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	all := map[string]mesh.Rights{}
	maps.Copy(all, s.rights)
	all[datacenter] = rights
	if len(rights.Names()) == 0 && datacenter != localDatacenter {
		delete(all, datacenter)
	}
	s.rights = all
	a.catalog.SetRights(id, all)
}
