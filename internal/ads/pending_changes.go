package ads

import (
	"sync"
	"sync/atomic"
	"time"
)

// pendingChanges collects what has changed for a stream since its last plan, and wakes its sender. It has a lock of its
// own, since the notifications come from the cache while that holds its lock.
type pendingChanges struct {
	sender *sender
	// served is set once the stream has had a snapshot. Until then, its intentions are no change.
	served atomic.Bool
	// alarm is nil until it is first set. The protocol's lock guards it.
	alarm *time.Timer

	mu sync.Mutex
	// endpoints holds each watch that has changed, once. A list is far cheaper than a set to add to, and the cache adds
	// to every stream's.
	endpoints []*endpointsWatch
	flags     changeFlags
}

// changeFlags says what has changed besides endpoints.
type changeFlags struct {
	// needsPlan is set for any change that the fast path cannot take.
	needsPlan bool
	// leaves is set when a leaf certificate, or the outcome of asking for one, has changed.
	leaves bool
	// access is set when intentions have.
	access bool
	// urgentEndpoints is set when some of the endpoints carry intentions.
	urgentEndpoints bool
}

// replan is for any change that has no method of its own, such as a new snapshot or a request.
func (p *pendingChanges) replan() {
	p.mu.Lock()
	p.flags.needsPlan = true
	p.mu.Unlock()
	p.sender.wake(inOrder)
}

func (p *pendingChanges) endpointsChanged(w *endpointsWatch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.assignment.Revoke != nil {
		p.flags.needsPlan = true
		p.flags.urgentEndpoints = true
		p.wakeUrgently()
	} else if len(p.endpoints) == 0 {
		// With others pending, the sender is about to have a turn, or is waiting for an ACK.
		p.sender.wake(inOrder)
	}
	if !w.isPending {
		w.isPending = true
		p.endpoints = append(p.endpoints, w)
	}
}

func (p *pendingChanges) leafChanged() {
	p.mu.Lock()
	p.flags.needsPlan = true
	p.flags.leaves = true
	p.mu.Unlock()
	p.sender.wake(inOrder)
}

func (p *pendingChanges) accessChanged() {
	p.mu.Lock()
	p.flags.needsPlan = true
	p.flags.access = true
	p.mu.Unlock()
	p.wakeUrgently()
}

func (p *pendingChanges) wakeUrgently() {
	if p.served.Load() {
		p.sender.wake(atOnce)
	} else {
		p.sender.wake(inOrder)
	}
}

// wakeAt wakes the sender at a time, in place of any earlier one. With a zero time it does not.
func (p *pendingChanges) wakeAt(at time.Time) {
	switch {
	case p.alarm == nil && at.IsZero():
	case p.alarm == nil:
		p.alarm = time.AfterFunc(time.Until(at), func() { p.sender.wake(inOrder) })
	case at.IsZero():
		p.alarm.Stop()
	default:
		p.alarm.Reset(time.Until(at))
	}
}

// drain appends the changed endpoints to a list, and returns what else has changed. With mayWait, and none that is
// urgent, it leaves the endpoints for a later call and reports whether there are any.
func (p *pendingChanges) drain(
	list []*endpointsWatch, mayWait bool,
) (_ []*endpointsWatch, changed changeFlags, endpointsLeft bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	changed = p.flags
	p.flags = changeFlags{}
	if mayWait && !changed.urgentEndpoints {
		return list, changed, len(p.endpoints) > 0
	}
	for _, w := range p.endpoints {
		w.isPending = false
	}
	list = append(list, p.endpoints...)
	clear(p.endpoints)
	p.endpoints = p.endpoints[:0]
	return list, changed, false
}
