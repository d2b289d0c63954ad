package ads

import (
	"slices"
	"sync"

	"github.com/xds/xds/internal/resource"
)

// inbox collects notifications. It has a lock of its own, since those come from the cache while it holds its lock.
type inbox struct {
	wake chan struct{}

	mu sync.Mutex
	// endpoints may repeat a name. A list is far cheaper than a set to add to, and the cache adds to every stream's.
	endpoints []string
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
	if len(i.endpoints) == cap(i.endpoints) && len(i.endpoints) >= 64 {
		// A stream that is blocked must not make the list grow without end.
		slices.Sort(i.endpoints)
		i.endpoints = slices.Compact(i.endpoints)
		i.endpoints = slices.Grow(i.endpoints, len(i.endpoints))
	}
	i.endpoints = append(i.endpoints, name)
}

func (i *inbox) leafChanged() {
	i.mu.Lock()
	i.leaves = true
	i.mu.Unlock()
	i.poke()
}

// drain marks what has changed since the last call, and reports whether any leaf has. With mayWait it leaves plain
// endpoints for a later call, and reports whether there are any.
func (i *inbox) drain(subs *[resource.NumTypes]subscription, mayWait bool) (leaves, waiting bool) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if !mayWait || i.urgent {
		for _, name := range i.endpoints {
			subs[resource.Endpoint].dirty.add(name)
		}
		i.endpoints = i.endpoints[:0]
	}
	leaves, i.leaves, i.urgent = i.leaves, false, false
	subs[resource.Secret].allDirty = subs[resource.Secret].allDirty || leaves
	return leaves, len(i.endpoints) > 0
}
