package diagnose

import (
	"maps"
	"slices"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// draftProxy is one proxy on a side. It has only the resources that may differ from the other side's.
type draftProxy struct {
	resolvedProxy
	side *planSide
	// isNew is set on the side before a registration, where the configuration is empty.
	isNew bool
	// accesses has one for each of the config's Inbounds.
	accesses  []mesh.Access
	endpoints []*draftEndpoints
	// unloaded holds the sorted names of the clusters that it gets only if it asks.
	unloaded  []string
	resources map[resource.ID]*resource.Resource
	problems  mesh.Problems
}

// translationProblems takes from a proxy's stream those that only a translation would find.
func (p *draftProxy) translationProblems() mesh.Problems {
	return filter(p.stream.Problems(), hasReason(
		mesh.InvalidExtension, mesh.RestrictingExtension, mesh.NoSuchFilter, mesh.UnknownVariable,
		mesh.InvalidOverride, mesh.OverrideDenies, mesh.OverrideFieldIgnored, mesh.OverrideHidesSettings,
		mesh.ResourceNameTaken,
	))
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

// addResources gives the proxy its endpoints, and the resources of some or all of its configuration.
func (p *draftProxy) addResources(parts mesh.Proxy) {
	p.resources = make(map[resource.ID]*resource.Resource, 2*len(p.endpoints))
	for _, e := range p.endpoints {
		if e.resource == nil {
			e.resource = p.side.draft.Endpoints(p.side.resolve(e), e.profile)
		}
		p.resources[e.resource.ID()] = e.resource
	}
	built := p.side.draft.Snapshot(parts, p.stream.Node)
	p.problems.Add(built.Problems...)
	for _, ofType := range built.Resources {
		for _, r := range ofType {
			if p.takes(r.ID()) {
				p.resources[r.ID()] = r
			}
		}
	}
}

func (p *draftProxy) addIntentions(withCallers bool) {
	for i, inbound := range p.config.Inbounds {
		access := p.accesses[i]
		if !withCallers {
			access.Callers = nil
		}
		part := p.side.draft.Intentions(inbound, access, p.stream.Node.Profile)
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

// needsWhole reports a proxy whose parts cannot be compared one by one. A user's JSON decides which resources it asks
// for, it asks for no roots, or its translation has Problems.
func (p *draftProxy) needsWhole() bool {
	return slices.ContainsFunc(p.config.Clusters, func(c mesh.Cluster) bool { return !c.Override.IsZero() }) ||
		slices.ContainsFunc(p.config.Listeners, func(l mesh.Listener) bool { return !l.Override.IsZero() }) ||
		!slices.ContainsFunc(p.config.Clusters, func(c mesh.Cluster) bool { return len(c.Servers) > 0 }) ||
		p.Kind == grpcKind ||
		len(p.translationProblems()) > 0
}

// dropUnnamed takes out of a registered proxy what none of its listeners and clusters names.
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
