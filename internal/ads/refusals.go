package ads

import (
	"maps"
	"sync"
	"time"
)

// maxRefusals bounds a table that any client can write to.
const maxRefusals = 1000

// refusals remembers the clients that were refused, for as long as they keep trying.
type refusals struct {
	mu       sync.Mutex
	statuses map[clientKey]Status
	lastTry  map[clientKey]time.Time
}

func (r *refusals) add(st *stream, reason string) {
	status, key := st.status()
	status.State, status.Reason, status.Types, status.stream = Refused, reason, nil, nil
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.statuses == nil {
		r.statuses, r.lastTry = map[clientKey]Status{}, map[clientKey]time.Time{}
	}
	if _, known := r.statuses[key]; known || len(r.statuses) < maxRefusals {
		r.statuses[key], r.lastTry[key] = status, time.Now()
	}
}

func (r *refusals) forget(key clientKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.statuses, key)
	delete(r.lastTry, key)
}

func (r *refusals) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, at := range r.lastTry {
		if time.Since(at) > staleFor {
			delete(r.statuses, key)
			delete(r.lastTry, key)
		}
	}
}

func (r *refusals) all() map[clientKey]Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.statuses)
}
