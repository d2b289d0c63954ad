package snapshot

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/translate"
)

// accessRules are the resources that enforce one Inbound's intentions. All proxies with that Inbound share them.
type accessRules struct {
	part *nodes.Part
	// denyAll stands in for a part that Envoy rejects.
	denyAll  *nodes.Part
	problems mesh.Problems
}

// watchRules leaves the Problems to the watchers, which know whose they are.
func (c *Cache) watchRules(inbound *nodes.Inbound, notify func()) *Watch[accessRules] {
	build := func(access mesh.Access, problems mesh.Problems) *accessRules {
		part := translate.Intentions(inbound.Inbound, access, inbound.Profile)
		rules := &accessRules{part: c.accessParts.get(part), denyAll: c.accessParts.get(part.Substitute())}
		problems.Add(rules.part.Problems...)
		rules.problems = problems
		if rules.part.Invalid {
			// Sending nothing would leave the last intentions in force, which may allow too much.
			rules.part = rules.denyAll
		}
		return rules
	}
	compute := func(r *state.Reader, last *accessRules) (*accessRules, []mesh.Problem) {
		rules := build(resolve.Access(r, inbound.Callee))
		if last != nil && last.part == rules.part && slices.Equal(last.problems, rules.problems) {
			return last, nil
		}
		return rules, nil
	}
	denyAll := func(last any) any {
		if rules, ok := last.(*accessRules); ok {
			return &accessRules{part: rules.denyAll, denyAll: rules.denyAll}
		}
		return last
	}
	return watch(c.accessScheduler, buildSpec[accessRules]{
		key:        buildKey{accessBuild, inbound.Digest},
		label:      inbound.Service.Name,
		compute:    compute,
		afterPanic: denyAll,
	}, notify)
}
