package ads

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/xds/xds/internal/await"
)

// compactFrom is the length from which a list of changed endpoints loses its repeats before it grows.
const compactFrom = 64

// pendingChanges collects what has changed for a stream since its last plan. It has a lock of its own, since the
// notifications come from the cache while that holds its lock.
type pendingChanges struct {
	// wake wakes the stream's sender.
	wake await.Signal
	// expedite lets the sender go ahead of other streams, since it may have a deny to send.
	expedite await.Signal
	// served is set once the stream has had a snapshot. Until then, its intentions are no change.
	served atomic.Bool

	mu sync.Mutex
	// endpoints names the endpoints that changed, perhaps more than once. A list is far cheaper than a set to add to,
	// and the cache adds to every stream's.
	endpoints []string
	// urgent is set when some of those endpoints carry intentions.
	urgent bool
	flags  changeFlags
}

// changeFlags says what has changed besides endpoints and the snapshot.
type changeFlags struct {
	// leaves is set when a leaf certificate, or the outcome of asking for one, has changed.
	leaves bool
	// access is set when intentions have.
	access bool
}

func (p *pendingChanges) endpointsChanged(name string, urgent bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.urgent = p.urgent || urgent
	// Only the first change wakes the sender. With others pending, it is about to wake, or is waiting for an ACK.
	if urgent {
		p.wakeUrgently()
	} else if len(p.endpoints) == 0 {
		p.wake.Notify()
	}
	if len(p.endpoints) == cap(p.endpoints) && len(p.endpoints) >= compactFrom {
		// A stream that is blocked must not make the list grow without end.
		slices.Sort(p.endpoints)
		p.endpoints = slices.Compact(p.endpoints)
		p.endpoints = slices.Grow(p.endpoints, len(p.endpoints))
	}
	p.endpoints = append(p.endpoints, name)
}

func (p *pendingChanges) leafChanged() {
	p.mu.Lock()
	p.flags.leaves = true
	p.mu.Unlock()
	p.wake.Notify()
}

func (p *pendingChanges) accessChanged() {
	p.mu.Lock()
	p.flags.access = true
	p.mu.Unlock()
	p.wakeUrgently()
}

func (p *pendingChanges) wakeUrgently() {
	if p.served.Load() {
		p.expedite.Notify()
	}
	p.wake.Notify()
}

// drain moves the changed endpoints into dirty, and returns what else has changed. With mayWait, and none that is
// urgent, it leaves the endpoints for a later call and reports whether there are any.
func (p *pendingChanges) drain(dirty *set, mayWait bool) (changed changeFlags, endpointsLeft bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !mayWait || p.urgent {
		for _, name := range p.endpoints {
			dirty.add(name)
		}
		p.endpoints = p.endpoints[:0]
	}
	changed = p.flags
	p.flags = changeFlags{}
	p.urgent = false
	return changed, len(p.endpoints) > 0
}
