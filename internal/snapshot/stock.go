package snapshot

import (
	"context"
	"maps"
	"strconv"

	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
)

// Follow calls update with a node's snapshot, its endpoints filled in, now and after each change, until ctx ends.
// Such a snapshot is a cache.ResourceSnapshot that go-control-plane's stock server can serve.
func (c *Cache) Follow(ctx context.Context, node Node, update func(*Snapshot)) {
	changed := make(chan struct{}, 1)
	notify := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	main := c.WatchNode(node, notify)
	defer main.Close()
	followed := followedEndpoints{}
	defer func() { followed.sync(c, nil, nil) }()
	for ctx.Err() == nil {
		if s := main.Get(); s != nil {
			if endpoints, loaded := followed.sync(c, s.assignments, notify); loaded {
				filled := *s
				maps.Copy(endpoints, s.resources[Endpoint])
				filled.resources[Endpoint] = endpoints
				update(&filled)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

type followedEndpoints map[string]struct {
	assignment *Assignment
	watch      *Watch[Resource]
}

func (f followedEndpoints) sync(c *Cache, assignments map[string]*Assignment, notify func()) (endpoints map[string]*Resource, loaded bool) {
	for name, e := range f {
		if e.assignment != assignments[name] {
			e.watch.Close()
			delete(f, name)
		}
	}
	endpoints = make(map[string]*Resource, len(assignments))
	for name, assignment := range assignments {
		e, ok := f[name]
		if !ok {
			e.assignment, e.watch = assignment, c.WatchEndpoints(assignment, notify)
			f[name] = e
		}
		if r := e.watch.Get(); r != nil {
			endpoints[name] = r
		}
	}
	return endpoints, len(endpoints) == len(assignments)
}

func (s *Snapshot) ofType(typeURL string) map[string]*Resource {
	if t, ok := TypeOf(typeURL); ok {
		return s.resources[t]
	}
	return nil
}

func mapResources[V any](s *Snapshot, typeURL string, value func(*Resource) V) map[string]V {
	values := map[string]V{}
	for name, r := range s.ofType(typeURL) {
		values[name] = value(r)
	}
	return values
}

// GetVersion implements cache.ResourceSnapshot.
func (s *Snapshot) GetVersion(typeURL string) string {
	var digest uint64
	for _, r := range s.ofType(typeURL) {
		digest ^= r.Hash
	}
	return strconv.FormatUint(digest, 16)
}

// GetResources implements cache.ResourceSnapshot.
func (s *Snapshot) GetResources(typeURL string) map[string]types.Resource {
	return mapResources(s, typeURL, func(r *Resource) types.Resource { return r.Message() })
}

// GetResourcesAndTTL implements cache.ResourceSnapshot.
func (s *Snapshot) GetResourcesAndTTL(typeURL string) map[string]types.ResourceWithTTL {
	return mapResources(s, typeURL, func(r *Resource) types.ResourceWithTTL { return types.ResourceWithTTL{Resource: r.Message()} })
}

// ConstructVersionMap implements cache.ResourceSnapshot. There is nothing to do: each Resource has its version.
func (*Snapshot) ConstructVersionMap() error { return nil }

// GetVersionMap implements cache.ResourceSnapshot.
func (s *Snapshot) GetVersionMap(typeURL string) map[string]string {
	return mapResources(s, typeURL, func(r *Resource) string { return r.Version })
}
