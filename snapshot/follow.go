package snapshot

import (
	"context"
	"errors"
	"maps"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// Follow calls update with a node's snapshot, once it is known and after each change, until ctx ends. The snapshot
// holds the plain clusters, endpoints and route table of a user-run Envoy. The list node.metadata.xds.services selects
// the clusters; without it, the node gets all. An identity is an error, since no token is checked here.
func (c *Cache) Follow(ctx context.Context, node *corev3.Node, update func(cache.ResourceSnapshot)) error {
	key := nodes.OwnEnvoy(node.GetMetadata().GetFields()["xds"].AsInterface())
	if !key.Identity().IsZero() {
		return errors.New("node.metadata.xds.identity needs a certificate, which only xds serve hands out")
	}
	c.FollowNode(ctx, key, func(s *nodes.Snapshot) { update(s) })
	return nil
}

// FollowNode is Follow for any node. Unlike WatchNode, it gives snapshots with their endpoints and intentions
// filled in.
func (c *Cache) FollowNode(ctx context.Context, node nodes.Key, update func(*nodes.Snapshot)) {
	changed := await.NewSignal()
	snapshots := c.WatchNode(node, changed.Notify)
	defer snapshots.Close()
	endpoints := endpointWatches{
		cache:   c,
		notify:  changed.Notify,
		watches: map[*nodes.Assignment]*Watch[resource.Resource]{},
	}
	defer endpoints.keepOnly(nil)
	access := c.WatchAccess(node.String(), changed.Notify)
	defer access.Close()
	for ctx.Err() == nil {
		if s := snapshots.Get(); s != nil {
			if filled, loaded := endpoints.fill(s); loaded && fillAccess(filled, access) {
				update(filled)
			}
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
	}
}

// fillAccess adds the intentions to a copy of a snapshot, and reports whether all of those are loaded.
func fillAccess(s *nodes.Snapshot, access *AccessWatch) bool {
	access.KeepOnly(s.Inbounds)
	for _, inbound := range s.Inbounds {
		access.Follow(inbound)
	}
	access.Refresh(func(resource.ID) {})
	s.Problems = slices.Concat(s.Problems, access.Problems())
	var added [resource.NumTypes]map[string]*resource.Resource
	for id := range access.IDs() {
		if added[id.Type] == nil {
			added[id.Type] = map[string]*resource.Resource{}
			maps.Copy(added[id.Type], s.Resources[id.Type])
			s.Resources[id.Type] = added[id.Type]
		}
		added[id.Type][id.Name] = access.Resource(id)
	}
	return !access.IsLoading()
}

// endpointWatches follows the endpoints of one node's clusters.
type endpointWatches struct {
	cache   *Cache
	notify  func()
	watches map[*nodes.Assignment]*Watch[resource.Resource]
}

// fill returns a copy of a snapshot with its endpoints, and whether all of those are loaded.
func (e endpointWatches) fill(s *nodes.Snapshot) (*nodes.Snapshot, bool) {
	e.keepOnly(s.Assignments)
	endpoints := make(map[string]*resource.Resource, len(s.Assignments))
	for name, assignment := range s.Assignments {
		if e.watches[assignment] == nil {
			e.watches[assignment] = e.cache.WatchEndpoints(assignment, e.notify)
		}
		if r := e.watches[assignment].Get(); r != nil {
			endpoints[name] = r
		}
	}
	if len(endpoints) < len(s.Assignments) {
		return nil, false
	}
	maps.Copy(endpoints, s.Resources[resource.Endpoint])
	filled := *s
	filled.Resources[resource.Endpoint] = endpoints
	return &filled, true
}

// keepOnly closes the watches of all other assignments.
func (e endpointWatches) keepOnly(assignments map[string]*nodes.Assignment) {
	for assignment, watch := range e.watches {
		if assignments[assignment.Name] != assignment {
			watch.Close()
			delete(e.watches, assignment)
		}
	}
}
