package diagnose

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// planSide builds what the proxies would be sent on one side of a fork.
type planSide struct {
	view  meshView
	draft *snapshot.Draft
	// endpoints is by cluster name.
	endpoints map[string][]*draftEndpoints
}

type draftEndpoints struct {
	assignment mesh.Assignment
	profile    mesh.Profile
	// resource is made only for a proxy that the edits may affect.
	resource *resource.Resource
}

func newPlanSide(view meshView, draft *snapshot.Draft) *planSide {
	return &planSide{view: view, draft: draft, endpoints: map[string][]*draftEndpoints{}}
}

// begin reads all that a proxy depends on, and translates nothing.
func (s *planSide) begin(proxy resolvedProxy) *draftProxy {
	config := proxy.config
	p := &draftProxy{
		resolvedProxy: proxy,
		side:          s,
		problems:      slices.Clip(config.Problems),
	}
	for _, inbound := range config.Inbounds {
		access, problems := resolve.Access(s.view.state, inbound.Callee)
		p.accesses = append(p.accesses, access)
		p.problems.Add(problems...)
	}
	for _, cluster := range config.Clusters {
		// A sidecar is taken to have loaded all of its upstreams, but none of their older names.
		if cluster.Lazy && (cluster.Alias || proxy.isOwn()) {
			p.unloaded = append(p.unloaded, cluster.Name)
		}
	}
	slices.Sort(p.unloaded)
	isAggregate := func(name string) bool { return len(clusterNamed(config, name).Members) > 0 }
	for _, assignment := range config.Assignments {
		isAskedFor := len(assignment.Targets) < 2 || proxy.isOwn() || !isAggregate(assignment.Name)
		if isAskedFor && p.takes(resource.ID{Type: resource.Endpoint, Name: assignment.Name}) {
			found := s.endpointsOf(assignment, proxy.stream.Node.Profile)
			p.endpoints = append(p.endpoints, found)
			p.problems.Add(s.resolve(found).Problems...)
		}
	}
	return p
}

func (s *planSide) endpointsOf(assignment mesh.Assignment, profile mesh.Profile) *draftEndpoints {
	for _, known := range s.endpoints[assignment.Name] {
		if known.profile == profile && known.assignment.Equal(assignment) {
			return known
		}
	}
	found := &draftEndpoints{assignment: assignment, profile: profile}
	s.endpoints[assignment.Name] = append(s.endpoints[assignment.Name], found)
	return found
}

func (s *planSide) resolve(e *draftEndpoints) mesh.Endpoints {
	return state.Once(s.view.state, e, func() mesh.Endpoints { return resolve.Endpoints(s.view.state, e.assignment) })
}
