package resolve

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// unusedProblems reports the extensions and patches that find nothing to change in a proxy. That is as it should be for
// those of proxy-defaults, which are for many.
func unusedProblems(p *registered, out *additions) (problems mesh.Problems) {
	var protocols []mesh.Protocol
	for _, l := range out.Listeners {
		for _, chain := range l.Chains {
			if !l.Inbound && !slices.Contains(protocols, chain.Protocol) {
				protocols = append(protocols, chain.Protocol)
			}
		}
	}
	for _, filter := range p.extensions.ownOutbound {
		if len(protocols) > 0 && !slices.ContainsFunc(protocols, filter.Fits) {
			problems.Report(mesh.ExtensionIgnored, filter.Origin,
				"none of this proxy's own calls has the protocol that it is for, so it is skipped, as in Consul",
				"change their protocol, or remove the extension")
		}
	}
	for _, override := range p.extensions.overrides {
		if !override.isOwn {
			continue
		}
		for i, patch := range override.patches {
			if why := whyUnused(p, patch, out); why != "" {
				problems.Report(mesh.ExtensionIgnored, override.origin,
					fmt.Sprintf("patch %d has nothing to change %s", i+1, why),
					"correct its ResourceFilter")
			}
		}
	}
	return problems
}

// whyUnused returns the end of a sentence, or "".
func whyUnused(p *registered, patch filteredPatch, out *additions) string {
	if patch.inbound && p.Service.Kind == api.ServiceKindAPIGateway {
		return "inbound, since all of a gateway is outbound"
	}
	for _, name := range patch.services {
		isUpstream := func(u mesh.Upstream) bool { return u.Service.Folded().Name == name }
		isTarget := func(a mesh.Assignment) bool {
			return slices.ContainsFunc(a.Targets, func(target mesh.Target) bool { return target.Service.Name == name })
		}
		if !slices.ContainsFunc(out.Upstreams, isUpstream) && !slices.ContainsFunc(out.Assignments, isTarget) {
			return fmt.Sprintf("for %q, which this proxy does not call", name)
		}
	}
	return ""
}
