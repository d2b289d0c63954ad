package ads

import (
	"maps"
	"sync"
	"time"
)

const (
	// maxRefusals bounds a table that any client can write to. A full one takes no new client, so that a flood of them
	// pushes out nobody.
	maxRefusals = 1000
	// refusalLife is how long after its last attempt a refused Envoy counts as running. It tries at least once a
	// minute.
	refusalLife = 2 * time.Minute
)

// refusals remembers the clients that were refused, for as long as they keep trying. The zero value is empty.
type refusals struct {
	mu       sync.Mutex
	byClient map[clientKey]refusal
}

type refusal struct {
	status      Status
	lastAttempt time.Time
}

func (r *refusals) add(key clientKey, status Status) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byClient == nil {
		r.byClient = map[clientKey]refusal{}
	}
	_, known := r.byClient[key]
	if known || len(r.byClient) < maxRefusals {
		r.byClient[key] = refusal{status: status, lastAttempt: time.Now()}
	}
}

func (r *refusals) forget(key clientKey) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byClient, key)
}

func (r *refusals) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byClient, func(_ clientKey, old refusal) bool {
		return time.Since(old.lastAttempt) > refusalLife
	})
}

func (r *refusals) all() map[clientKey]Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	statuses := make(map[clientKey]Status, len(r.byClient))
	for key, refusal := range r.byClient {
		statuses[key] = refusal.status
	}
	return statuses
}
