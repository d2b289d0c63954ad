package snapshot

import (
	"maps"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// This file has what the instances of one service share, beyond their parts.

// halves builds one sidecar, with the upstreams that are built once for all of them.
type halves struct {
	parts *partTable
	node  nodes.Key

	// These are set by resolve, if it leaves the upstreams out.
	memo      *state.Memo[*nodes.Snapshot]
	upstreams *nodes.Snapshot
}

// resolve stands in for resolve.Registered.
func (h *halves) resolve(r *state.Reader, registration *state.Registration, asker resolve.Asker) mesh.Proxy {
	// What stands in for a rejected resource differs between instances.
	if len(h.node.Rejected) > 0 {
		return resolve.Registered(r, registration, asker)
	}
	own, rest := resolve.InHalves(r, registration, asker)
	if rest == nil {
		return own
	}
	h.memo = h.parts.upstreams.get(rest, func() *state.Memo[*nodes.Snapshot] { return &state.Memo[*nodes.Snapshot]{} })
	h.upstreams = h.memo.Get(r, func(r *state.Reader) *nodes.Snapshot {
		half, standsAlone := rest.Resolve(r)
		if !standsAlone {
			return nil
		}
		built := h.parts.assemble(half, h.node)
		return &nodes.Snapshot{Parts: built.Parts, Assignments: built.Assignments, Problems: built.Problems}
	})
	if h.upstreams == nil {
		return resolve.Registered(r, registration, asker)
	}
	return own
}

// addUpstreams adds to a snapshot what resolve has left out.
func (h *halves) addUpstreams(s *nodes.Snapshot) {
	if h.upstreams == nil {
		return
	}
	s.Shared = append(s.Shared, h.memo)
	s.Parts = slices.Concat(s.Parts, h.upstreams.Parts)
	s.Problems.Add(h.upstreams.Problems...)
	maps.Copy(s.Assignments, h.upstreams.Assignments)
	for _, part := range h.upstreams.Parts {
		addResources(s, part)
	}
}

// sharedMaps are those of all snapshots with the same clusters.
type sharedMaps struct {
	clusters    map[string]*resource.Resource
	assignments map[string]*nodes.Assignment
}

// shareMaps gives a snapshot the maps of any other that has the same clusters and endpoints.
func (t *partTable) shareMaps(s *nodes.Snapshot) {
	own := sharedMaps{clusters: s.Resources[resource.Cluster], assignments: s.Assignments}
	// Equal items are shared already, and an address is not used again while the maps hold it.
	addresses := make([]uintptr, 0, len(own.clusters)+len(own.assignments))
	for _, cluster := range own.clusters {
		addresses = append(addresses, reflect.ValueOf(cluster).Pointer())
	}
	for _, assignment := range own.assignments {
		addresses = append(addresses, reflect.ValueOf(assignment).Pointer())
	}
	slices.Sort(addresses)
	shared := t.maps.get(addresses, func() *sharedMaps { return &own })
	s.Shared = append(s.Shared, shared)
	s.Resources[resource.Cluster] = shared.clusters
	s.Assignments = shared.assignments
}
