package ads

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/resource"
)

// gRPC opens a stream for each target, and an Envoy without ADS one for each resource. This file puts those together.

// mergeStreams gives one Status to the streams that have one ID, address, state and metadata.
func mergeStreams(streams []Status) (merged []Status) {
	type origin struct {
		id      string
		address netip.Addr
		state   State
	}
	indexes := map[origin][]int{}
	for _, s := range streams {
		if !s.isOneOfMany || !s.Node.IsOwn() {
			merged = append(merged, s)
			continue
		}
		from := origin{id: s.ID, address: client{peer: s.Peer}.address(), state: s.State}
		i := slices.IndexFunc(indexes[from], func(i int) bool { return merged[i].isSameClient(s) })
		if i >= 0 {
			merged[indexes[from][i]].add(s)
			continue
		}
		indexes[from] = append(indexes[from], len(merged))
		// The stream's own lists must stay as they are.
		s.Node.Asked = slices.Clone(s.Node.Asked)
		s.Node.Listeners = slices.Clone(s.Node.Listeners)
		merged = append(merged, s)
	}
	for _, sameOrigin := range indexes {
		for _, i := range sameOrigin {
			node := &merged[i].Node
			node.Asked, node.Listeners = sortedSet(node.Asked), sortedSet(node.Listeners)
		}
	}
	return merged
}

func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}

func (s Status) isSameClient(other Status) bool {
	return reflect.DeepEqual(s.Node.WithoutRequests(), other.Node.WithoutRequests())
}

// add takes in another stream of the same client. Each type shows the state of the stream that is worst off.
func (s *Status) add(other Status) {
	s.Peer = min(s.Peer, other.Peer)
	s.Unconfigured = s.Unconfigured && other.Unconfigured
	s.Node.Asked = append(s.Node.Asked, other.Node.Asked...)
	s.Node.Listeners = append(s.Node.Listeners, other.Node.Listeners...)
	s.Takes = Takes{
		AllClusters:    s.Takes.AllClusters || other.Takes.AllClusters,
		ClustersByName: s.Takes.ClustersByName || other.Takes.ClustersByName,
		ReadyRoutes:    s.Takes.ReadyRoutes || other.Takes.ReadyRoutes,
		Endpoints:      append(s.Takes.Endpoints, other.Takes.Endpoints...),
	}
	s.protocols = append(s.protocols, other.protocols...)
	types := map[string]Sync{}
	maps.Copy(types, s.Types)
	for name, sync := range other.Types {
		if known, ok := types[name]; !ok || sync.gravity() > known.gravity() {
			types[name] = sync
		}
	}
	s.Types = types
}

func (s Sync) gravity() int {
	gravity := slices.Index([]SyncState{InSync, Pending, Rejected}, s.State) * 2
	if s.Message != "" {
		gravity++
	}
	return gravity
}

// add takes in what another stream of the same client holds.
func (h *Holdings) add(other Holdings) {
	h.Expires = earliest(h.Expires, other.Expires)
	held := make(map[resource.ID]bool, len(h.Resources))
	for _, r := range h.Resources {
		held[r.ID()] = true
	}
	for _, r := range other.Resources {
		if !held[r.ID()] {
			h.Resources = append(h.Resources, r)
		}
	}
}
