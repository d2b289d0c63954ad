package diagnose

import (
	"maps"
	"slices"

	"github.com/xds/xds/internal/ads"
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
	problems  problemIndex
}

type draftEndpoints struct {
	assignment mesh.Assignment
	profile    mesh.Profile
	// resource is made only for a proxy that the edits may affect.
	resource *resource.Resource
}

func newPlanSide(view meshView, draft *snapshot.Draft) *planSide {
	s := &planSide{view: view, draft: draft, endpoints: map[string][]*draftEndpoints{}, problems: problemIndex{}}
	for _, finding := range withExportFindings(nil, view.state, view.resolved.Exports()) {
		s.problems[identityOf(finding.Problem)] = &finding
	}
	return s
}

// draftProxy is one proxy on a side. It has only the resources that may differ from the other side's.
type draftProxy struct {
	resolvedProxy
	side *planSide
	// accesses has one for each of the config's Inbounds.
	accesses  []mesh.Access
	endpoints []*draftEndpoints
	// unloaded holds the sorted names of the clusters that it gets only if it asks.
	unloaded  []string
	resources map[resource.ID]*resource.Resource
	problems  mesh.Problems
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

// addEndpoints starts the proxy's resources.
func (p *draftProxy) addEndpoints() {
	p.resources = make(map[resource.ID]*resource.Resource, len(p.endpoints))
	for _, e := range p.endpoints {
		if e.resource == nil {
			e.resource = p.side.draft.Endpoints(p.side.resolve(e), e.profile)
		}
		p.resources[e.resource.ID()] = e.resource
	}
}

// keepTranslationProblems takes from a proxy's stream the Problems that only a translation would find.
func (p *draftProxy) keepTranslationProblems() {
	isFromTranslation := hasReason(mesh.InvalidExtension, mesh.RestrictingExtension, mesh.NoSuchFilter, mesh.UnknownVariable,
		mesh.InvalidOverride, mesh.OverrideDenies, mesh.OverrideFieldIgnored, mesh.OverrideHidesSettings, mesh.ResourceNameTaken)
	p.problems.Add(filter(p.stream.Problems(), isFromTranslation)...)
}

// takes reports whether a client subscribes to a resource, if another one names it.
func (p *draftProxy) takes(id resource.ID) bool {
	takes := p.stream.Takes
	_, isUnloaded := slices.BinarySearch(p.unloaded, id.Name)
	isAsked := slices.Contains(p.stream.Node.Asked, id.Name) || slices.Contains(takes.Endpoints, id.Name)
	switch {
	case p.Kind == grpcKind || isAsked && id.Type != resource.Cluster:
		return true
	case !p.isOwn():
		return !isUnloaded || id.Type > resource.Endpoint
	case id.Type == resource.Route:
		return takes.ReadyRoutes
	}
	return takes.AllClusters && !isUnloaded || takes.ClustersByName && isAsked
}

func (p *draftProxy) addSnapshot() {
	built := p.side.draft.Snapshot(p.config, p.stream.Node)
	p.problems.Add(built.Problems...)
	for _, ofType := range built.Resources {
		for _, r := range ofType {
			if p.takes(r.ID()) {
				p.resources[r.ID()] = r
			}
		}
	}
}

func (p *draftProxy) addIntentions() {
	for i, inbound := range p.config.Inbounds {
		part := p.side.draft.Intentions(inbound, p.accesses[i], p.stream.Node.Profile)
		p.problems.Add(part.Problems...)
		for _, r := range part.Resources {
			// The part has the rules for both protocols, and Envoy asks only for those that its listener names.
			isUnused := r.Type == resource.Extension && inbound.HTTP || r.Type == resource.Route && !inbound.HTTP
			if !isUnused || !inbound.Override.IsZero() {
				p.resources[r.ID()] = r
			}
		}
	}
}

// hasOverrides reports whether a user's JSON decides which resources the proxy asks for.
func (p *draftProxy) hasOverrides() bool {
	return slices.ContainsFunc(p.config.Clusters, func(c mesh.Cluster) bool { return !c.Override.IsZero() }) ||
		slices.ContainsFunc(p.config.Listeners, func(l mesh.Listener) bool { return !l.Override.IsZero() })
}

// dropUnnamed takes out of a registered proxy what none of its listeners and clusters names. It needs addSnapshot.
func (p *draftProxy) dropUnnamed() {
	if p.isOwn() {
		return
	}
	var naming []*resource.Resource
	needed := map[string]bool{}
	for _, r := range p.resources {
		if r.Type == resource.Listener || r.Type == resource.Cluster {
			naming = append(naming, r)
			for _, name := range r.Needs {
				needed[name] = true
			}
		}
	}
	maps.DeleteFunc(p.resources, func(id resource.ID, _ *resource.Resource) bool {
		switch id.Type {
		case resource.Endpoint, resource.Route:
			return !needed[id.Name]
		case resource.Extension, resource.Secret:
			return !slices.ContainsFunc(naming, func(r *resource.Resource) bool { return r.Mentions(id.Name) })
		default:
			return false
		}
	})
}

// relayReason returns why Consul would serve the proxy, or "".
func (p *draftProxy) relayReason() string {
	if p.State == ads.Relayed || p.State == Absent && p.stream.Reason != "" {
		return p.stream.Reason
	}
	problem, found := findProblem(p.problems, func(problem mesh.Problem) bool { return problem.NeedsConsul })
	if found && p.stream.Node.MayRelay {
		return problem.Subject.Text + ": " + problem.Cause
	}
	return ""
}

// report adds a proxy's Problems to the side's. One that is relayed has none of ours.
func (s *planSide) report(p *draftProxy) {
	if p.relayReason() != "" {
		return
	}
	for _, problem := range p.problems {
		finding := s.problems[identityOf(problem)]
		if finding == nil {
			finding = &mesh.Finding{Problem: problem}
			s.problems[identityOf(problem)] = finding
		}
		finding.Count++
		if len(finding.For) < maxNamed {
			finding.For = append(finding.For, p.label())
		}
	}
}

// problemIdentity leaves out a Problem's wording, in which a count or a name may change while it stays the same one.
type problemIdentity struct {
	reason  mesh.Reason
	subject mesh.Subject
}

func identityOf(problem mesh.Problem) problemIdentity {
	return problemIdentity{problem.Reason, problem.Subject}
}

type problemIndex map[problemIdentity]*mesh.Finding

func (x problemIndex) without(other problemIndex) []mesh.Finding {
	var findings []mesh.Finding
	for identity, finding := range x {
		if other[identity] == nil {
			findings = append(findings, *finding)
		}
	}
	return mergeFindings(findings)
}
