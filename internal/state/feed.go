package state

import (
	"maps"
	"slices"

	"github.com/xds/xds/internal/await"
)

// Feed tells one consumer which keys have changed.
type Feed struct {
	store   *Store
	changed await.Signal
	// pending holds the keys that changed since the last Take. Store.mu guards it.
	pending map[Key]struct{}
}

// NewFeed returns a Feed of the changes from now on.
func (s *Store) NewFeed() *Feed {
	s.mu.Lock()
	defer s.mu.Unlock()
	feed := &Feed{store: s, changed: await.NewSignal(), pending: map[Key]struct{}{}}
	s.feeds = append(s.feeds, feed)
	return feed
}

// Changed receives when Take has something new.
func (f *Feed) Changed() <-chan struct{} { return f.changed }

// Take returns the current state and the keys that changed since the last call.
func (f *Feed) Take() (View, []Key) {
	f.store.mu.Lock()
	defer f.store.mu.Unlock()
	keys := slices.Collect(maps.Keys(f.pending))
	if len(keys) > 0 {
		f.pending = map[Key]struct{}{}
	}
	return f.store.View(), keys
}

func (f *Feed) addLocked(keys []Key) {
	for _, key := range keys {
		f.pending[key] = struct{}{}
	}
	f.changed.Notify()
}
