package resolve

import (
	"fmt"

	"github.com/xds/xds/internal/mesh"
)

// readDenialLog returns nil unless xds_denial_log is set.
func readDenialLog(s *settings) *mesh.DenialLog {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	return &mesh.DenialLog{Path: s.text("path")}
}

// denialLog returns the filter that logs the denied calls to a service, or nil.
func (p *registered) denialLog(callee mesh.Callee, problems *mesh.Problems) *mesh.DenialLog {
	if !callee.LogsDenials {
		return nil
	}
	if callee.DenyAtHandshake {
		problems.Report(mesh.DenialsNotLogged, mesh.AboutKey.Named("xds_denial_log"),
			"it misses the callers that xds_deny_at_handshake refuses",
			"remove one of the two keys")
	}
	return &mesh.DenialLog{Path: p.config.denialLog.Path, Destination: callee.Service.Name}
}

// defaultOrigin is that of the callers which no intention covers.
const defaultOrigin = "default"

// withOrigin names an intention, as Consul prints it, in its verdict and in each rule of that.
func withOrigin(verdict mesh.Verdict, i intention) mesh.Verdict {
	name := i.subject().Name + " => " + i.entry.Name
	verdict.Origin = name
	number := 0
	for n, rule := range verdict.Rules {
		verdict.Rules[n].Origin = name + ", ambiguous path"
		if !rule.Guard {
			number++
			verdict.Rules[n].Origin = fmt.Sprintf("%s, permission %d", name, number)
		}
	}
	return verdict
}
