package state

import (
	"context"
	"time"

	"github.com/xds/xds/internal/await"
)

// readRetryEvery is how often Read looks again for what is not loaded yet.
const readRetryEvery = 20 * time.Millisecond

// Want adjusts how many watchers depend on each key. The mirror fetches hostnames, other datacenters and agents only
// while they are wanted, and gives its blocking queries to the names that are wanted most.
func (s *Store) Want(deltas map[Key]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, delta := range deltas {
		if !key.SteersMirror() || delta == 0 {
			continue
		}
		newlyWanted := s.demand[key] == 0 && delta > 0
		s.demand[key] += delta
		if s.demand[key] <= 0 {
			delete(s.demand, key)
		}
		switch {
		case key.isLookup():
			s.lookupsChanged.Notify()
		case key.topic == topicRemoteName:
			s.namesChanged.Notify()
		case key.topic == topicProxyID && newlyWanted && len(s.View().Reader().Proxies(key.name)) == 0:
			// The proxy may be registered under a name that has no watch.
			s.RequestSweep()
			s.unknownProxyWanted.Notify()
		}
	}
}

// Read calls look, and again until all that it reads is loaded. It is for a single question; a watcher uses Want.
func (s *Store) Read(ctx context.Context, look func(*Reader)) error {
	return s.ReadWith(ctx, Changes{}, look)
}

// ReadWith is Read of the state as it would be after some changes.
func (s *Store) ReadWith(ctx context.Context, changes Changes, look func(*Reader)) error {
	undo := map[Key]int{}
	defer func() { s.Want(undo) }()
	for {
		view, _ := s.View().With(changes)
		reader := view.Survey()
		look(reader)
		if !reader.Waiting() {
			return nil
		}
		for _, key := range reader.Keys() {
			if undo[key] == 0 {
				undo[key] = -1
				s.Want(map[Key]int{key: 1})
			}
		}
		if !await.Sleep(ctx, readRetryEvery) {
			return context.Cause(ctx)
		}
	}
}

// Load fetches some lookups, and keeps them until release is called. It returns when all have an answer or ctx ends.
func (s *Store) Load(ctx context.Context, keys []Key) (release func()) {
	want, undo := map[Key]int{}, map[Key]int{}
	for _, key := range keys {
		want[key], undo[key] = 1, -1
	}
	s.Want(want)
	isPending := func(key Key) bool {
		lookup, stored := optional[any](s.View().Reader(), key)
		slow, isLookup := lookup.(interface{ isPending() bool })
		return !stored || isLookup && slow.isPending()
	}
	for key := range want {
		for isPending(key) && ctx.Err() == nil {
			await.Sleep(ctx, readRetryEvery)
		}
	}
	return func() { s.Want(undo) }
}

// LookupsChanged receives when WantedLookups may have a new answer. It has one receiver.
func (s *Store) LookupsChanged() <-chan struct{} { return s.lookupsChanged }

// WantedLookups returns the number of watchers of each lookup that has any.
func (s *Store) WantedLookups() map[Key]int { return s.wanted(Key.isLookup) }

// WantedInstances returns the number of watchers of each service's instances, by lower-case name.
func (s *Store) WantedInstances() map[string]int { return s.wantedNames(topicInstances) }

// WantedProxyIDs returns the number of watchers of each proxy ID.
func (s *Store) WantedProxyIDs() map[string]int { return s.wantedNames(topicProxyID) }

// UnknownProxyWanted receives when something has begun to watch a proxy ID that the Store lacks. It has one receiver.
func (s *Store) UnknownProxyWanted() <-chan struct{} { return s.unknownProxyWanted }

// RequestSweep asks the mirror to look for changes to the service names that have no watch.
func (s *Store) RequestSweep() { s.sweepRequested.Notify() }

// SweepRequested receives after RequestSweep. It has one receiver.
func (s *Store) SweepRequested() <-chan struct{} { return s.sweepRequested }

// wanted returns a copy of the demand for the keys that match.
func (s *Store) wanted(match func(Key) bool) map[Key]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	demand := map[Key]int{}
	for key, watchers := range s.demand {
		if match(key) {
			demand[key] = watchers
		}
	}
	return demand
}

// wantedNames returns the demand for a topic that has no scope.
func (s *Store) wantedNames(topic Topic) map[string]int {
	demand := map[string]int{}
	for key, watchers := range s.wanted(func(key Key) bool { return key.topic == topic }) {
		demand[key.name] = watchers
	}
	return demand
}
