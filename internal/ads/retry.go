package ads

import (
	"time"

	"github.com/xds/xds/internal/resource"
)

// The delay before a rejected resource is sent again doubles between these bounds.
const (
	minRetryDelay = 500 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

// retrier sends again the listeners and clusters that Envoy has rejected, since a busy port may be free by now, or a
// missing file there. Envoy never tries again by itself.
type retrier struct {
	// unbound holds the listeners that could not be bound. The source knows what has a substitute.
	unbound set
	// dueAt is zero while nothing is to be tried again.
	dueAt   time.Time
	triedAt time.Time
	delay   time.Duration
}

// schedule makes sure that another try is due.
func (r *retrier) schedule(now time.Time) {
	if !r.dueAt.IsZero() {
		return
	}
	// A try that fails does so at once. Any later rejection is of something new.
	if now.Sub(r.triedAt) > maxRetryDelay/2 {
		r.delay = 0
	}
	r.delay = min(max(2*r.delay, minRetryDelay), maxRetryDelay)
	r.dueAt = now.Add(r.delay)
}

// retryIfDue starts a try if its time has come. It returns that time while one is still to come, and zero otherwise.
func (r *retrier) retryIfDue(subs *subscriptions, src *source, now time.Time) time.Time {
	if r.dueAt.IsZero() || now.Before(r.dueAt) {
		return r.dueAt
	}
	// Envoy names only so many culprits at a time. Until the rest are found, a try would bring back those that it has.
	if src.isLoading() || subs[resource.Listener].isSettling() || subs[resource.Cluster].isSettling() {
		r.dueAt = now.Add(minRetryDelay)
		return r.dueAt
	}
	for name := range r.unbound {
		subs[resource.Listener].mustResend(name)
	}
	src.retryRejected()
	r.unbound = nil
	r.dueAt = time.Time{}
	r.triedAt = now
	return time.Time{}
}
