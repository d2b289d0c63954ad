package ads

import (
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// Envoy starts to use an aggregate cluster at once, whether or not the clusters that it leads to are there and warm. So
// this file sends those along with it, and before it.

// coverMembers adds to the wildcard the members of the aggregates that the client has asked for on demand.
func (s *source) coverMembers(clusters *subscription) {
	if s.current == nil || len(clusters.dirty) == 0 && !clusters.allDirty {
		return
	}
	for name := range s.members {
		clusters.dirty.add(name)
	}
	s.members = nil
	for name := range clusters.names {
		if cluster := s.current.Resource(resource.Cluster, name); cluster != nil {
			for _, member := range cluster.Members {
				s.members.add(member)
				clusters.dirty.add(member)
			}
		}
	}
}

// mayUseRemovedMembers reports whether an aggregate may still serve, since what replaces it has yet to be warm.
func mayUseRemovedMembers(due changes, clusters *subscription) bool {
	isMember := func(name string) bool { return strings.Contains(name, mesh.FailoverPrefix) }
	return slices.ContainsFunc(due.removed, isMember) && (len(due.updated) > 0 || clusters.awaitsAnswer())
}

// withoutEarlyAggregates leaves out the aggregates among some updates until their new members are warm. A client that
// is starting gets all at once, since it takes no calls before all are warm.
func (p *planner) withoutEarlyAggregates(
	updated []*resource.Resource, clusters *subscription, now time.Time,
) []*resource.Resource {
	isAggregate := func(r *resource.Resource) bool { return len(r.Members) > 0 }
	isNew := func(member string) bool { return clusters.held[member] == nil }
	hasNewMember := func(r *resource.Resource) bool { return slices.ContainsFunc(r.Members, isNew) }

	stillWarming := !p.aggregatesHeldSince.IsZero() && clusters.awaitsAnswer()
	// Without a wildcard a client gets no member that it has not asked for.
	mustWarm := clusters.wildcard && len(clusters.held) > 0 && slices.ContainsFunc(updated, hasNewMember)
	if p.holdBack(&p.aggregatesHeldSince, now, stillWarming || mustWarm) {
		return slices.DeleteFunc(updated, isAggregate)
	}
	return updated
}
