package state

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
)

const (
	// policyWait is short so that a silent link or a restored snapshot shows within seconds.
	policyWait = 10 * time.Second
	// requestTimeout is allowed on top of a query's wait. Consul takes 7 s to say that it has no leader.
	requestTimeout = 10 * time.Second
)

// query is the state of one blocking query.
type query struct {
	mirror *Mirror
	what   string
	wait   time.Duration
	index  uint64
	// global marks a query whose index goes back only when Consul's state does.
	global bool
}

// fetchFunc makes one request, keeps the result for its caller and returns the metadata.
type fetchFunc func(*api.QueryOptions) (*api.QueryMeta, error)

// next calls fetch until it has an answer that can be believed. With block, it waits for a change first.
// It returns false when ctx ends.
func (q *query) next(ctx context.Context, block bool, fetch fetchFunc) bool {
	retry := newRetry()
	failing := false
	defer func() {
		if failing {
			q.mirror.outage.leave(ctx, q.mirror, q.global)
		}
	}()
	// A server that is still replaying its log answers ordinary reads with old state. Only a consistent read is
	// safe at the start, after an error, and against an index that went back.
	consistent := q.index == 0
	for {
		options := &api.QueryOptions{RequireConsistent: consistent}
		if block && !consistent {
			options.WaitIndex, options.WaitTime = q.index, q.wait
		}
		started := time.Now()
		meta, err := request(ctx, options, fetch)
		switch {
		case ctx.Err() != nil:
			return false
		case err != nil:
			if !failing {
				failing = true
				q.mirror.outage.enter(q.mirror, q.what, err, q.global)
			}
			sleep(ctx, retry.NextBackOff())
		case meta.LastIndex >= q.index || consistent:
			q.accept(ctx, max(meta.LastIndex, 1), block, started)
			return true
		}
		consistent = true
	}
}

func (q *query) accept(ctx context.Context, index uint64, blocked bool, started time.Time) {
	if index < q.index && q.global {
		q.mirror.startOver(q.what)
	}
	if index == q.index && blocked {
		// Something that does not honour the wait must not make us spin.
		sleep(ctx, 100*time.Millisecond-time.Since(started))
	}
	q.index = index
}

// watch calls commit with every answer of a global query until ctx ends.
func (m *Mirror) watch(ctx context.Context, what string, fetch fetchFunc, commit func()) {
	q := query{mirror: m, what: what, wait: min(policyWait, m.options.Wait), global: true}
	for ctx.Err() == nil {
		round, cancel := m.reread.until(ctx)
		for q.next(round, true, fetch) {
			commit()
		}
		cancel()
		q.index = 0
	}
}

// request makes one request, within the time that its wait allows.
func request(ctx context.Context, options *api.QueryOptions, fetch fetchFunc) (*api.QueryMeta, error) {
	// Consul adds up to a sixteenth to the wait.
	ctx, cancel := context.WithTimeout(ctx, options.WaitTime+options.WaitTime/16+requestTimeout)
	defer cancel()
	return fetch(options.WithContext(ctx))
}

// outage logs once when queries start to fail and once when they all work again.
type outage struct {
	mu      sync.Mutex
	failing int
}

func (o *outage) enter(m *Mirror, what string, err error, global bool) {
	if global {
		m.store.failing.Add(1)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failing++; o.failing > 1 {
		return
	}
	if _, lacksRights := errors.AsType[*obstacle](err); lacksRights || statusOf(err).Code == http.StatusForbidden {
		refusal := m.explain(err)
		m.store.trouble.Store(new(refusal.Error()))
		m.log.Warn("Consul refuses our reads; serving the last known state and retrying", "cause", refusal.cause, "fix", refusal.fix)
	} else {
		m.store.trouble.Store(new(fmt.Sprintf("Consul is not answering: %.300s", err)))
		m.log.Warn("Consul is not answering; serving the last known state and retrying", "query", what, "error", err)
	}
}

func (o *outage) leave(ctx context.Context, m *Mirror, global bool) {
	if global {
		m.store.failing.Add(-1)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.failing--; o.failing == 0 {
		m.store.trouble.Store(nil)
	}
	if o.failing == 0 && ctx.Err() == nil {
		m.log.Info("Consul is answering again")
	}
}

// broadcast ends all the contexts that it has handed out.
type broadcast struct {
	mu      sync.Mutex
	cancels map[context.Context]context.CancelFunc
}

func (b *broadcast) until(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.cancels == nil {
		b.cancels = map[context.Context]context.CancelFunc{}
	}
	b.cancels[ctx] = cancel
	return ctx, func() {
		cancel()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.cancels, ctx)
	}
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, cancel := range b.cancels {
		cancel()
	}
	b.cancels = nil
}

// newRetry stays near one second, so that changes flow again soon after Consul returns.
func newRetry() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, MaxInterval: 750 * time.Millisecond,
		Multiplier: 2, RandomizationFactor: 0.33,
	}
}

// sleep reports whether ctx is still live afterwards.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

func cancelled(ctx context.Context) bool { return errors.Is(ctx.Err(), context.Canceled) }

// statusOf returns the HTTP status and body behind an error of the Consul client, or zero.
func statusOf(err error) api.StatusError {
	var status api.StatusError
	errors.As(err, &status)
	return status
}
