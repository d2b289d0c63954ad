package ads

import (
	"sync"

	"github.com/xds/xds/internal/snapshot"
)

// inbox collects notifications. It has a lock of its own, since those come from the cache while it holds its lock.
type inbox struct {
	wake chan struct{}

	mu        sync.Mutex
	endpoints set
	// urgent is set when some of those endpoints carry intentions.
	urgent, leaves bool
}

func (i *inbox) poke() {
	select {
	case i.wake <- struct{}{}:
	default:
	}
}

func (i *inbox) endpointsChanged(name string, urgent bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	// After the first, the stream has either yet to wake or chosen to wait.
	if i.urgent = i.urgent || urgent; urgent || len(i.endpoints) == 0 {
		i.poke()
	}
	i.endpoints.add(name)
}

func (i *inbox) leafChanged() {
	i.mu.Lock()
	i.leaves = true
	i.mu.Unlock()
	i.poke()
}

// drain marks what has changed since the last call, and reports whether any leaf has. With mayWait it leaves plain
// endpoints for a later call, and reports whether there are any.
func (i *inbox) drain(subs *[snapshot.NumTypes]subscription, mayWait bool) (leaves, waiting bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !mayWait || i.urgent {
		for name := range i.endpoints {
			subs[snapshot.Endpoint].dirty.add(name)
		}
		clear(i.endpoints)
	}
	leaves, i.leaves, i.urgent = i.leaves, false, false
	subs[snapshot.Secret].allDirty = subs[snapshot.Secret].allDirty || leaves
	return leaves, len(i.endpoints) > 0
}
