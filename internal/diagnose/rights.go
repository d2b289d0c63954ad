package diagnose

import (
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// rightsSummary is state.Rights in short, for where Consul's own verdicts are not at hand: on another replica, and for
// a service that does not exist yet.
type rightsSummary map[string]mesh.RightsSummary

func summarizeRights(rights state.Rights) rightsSummary {
	summary := rightsSummary{"": {ReadsMost: true}}
	for datacenter, judged := range rights {
		summary[datacenter] = judged.Summary()
	}
	return summary
}

// addTo returns a scope that has these rights. Equal ones get the same.
func (s rightsSummary) addTo(scopes map[string]state.Rights) string {
	scope := fmt.Sprintf("summary/%x", xxhash.Sum64(fmt.Appendf(nil, "%#v", s)))
	if scopes[scope] == nil {
		scopes[scope] = state.Rights{}
		for datacenter, summary := range s {
			scopes[scope][datacenter] = summary.Rights()
		}
	}
	return scope
}
