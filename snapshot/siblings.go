package snapshot

import (
	"maps"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// This file has what the instances of one service share, beyond their parts.

// sharedUpstreams is the half of a sidecar that is built once for all of them. The zero value adds nothing.
type sharedUpstreams struct {
	memo *state.Memo[*nodes.Snapshot]
	// built is nil if they do not stand alone.
	built *nodes.Snapshot
}

func (t *partTable) upstreamsOf(r *state.Reader, upstreams *resolve.Upstreams, node nodes.Key) sharedUpstreams {
	memo := t.upstreams.get(upstreams, func() *state.Memo[*nodes.Snapshot] { return &state.Memo[*nodes.Snapshot]{} })
	built := memo.Get(r, func(r *state.Reader) *nodes.Snapshot {
		half, standsAlone := upstreams.Resolve(r)
		if !standsAlone {
			return nil
		}
		all := t.assemble(half, node)
		return &nodes.Snapshot{Parts: all.Parts, Assignments: all.Assignments, Problems: all.Problems}
	})
	return sharedUpstreams{memo: memo, built: built}
}

func (u sharedUpstreams) addTo(s *nodes.Snapshot) {
	if u.built == nil {
		return
	}
	s.Shared = append(s.Shared, u.memo)
	s.Parts = slices.Concat(s.Parts, u.built.Parts)
	s.Problems.Add(u.built.Problems...)
	maps.Copy(s.Assignments, u.built.Assignments)
	for _, part := range u.built.Parts {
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
