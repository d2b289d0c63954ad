package ads

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

// Report is a Status that can travel to another replica, as JSON. It has no Holdings.
type Report struct {
	Exported Status
	Node     nodes.Portable
	// Rejected names the resources that the client has refused, by type.
	Rejected map[string][]string `json:",omitempty"`
	Problems []mesh.WholeProblem `json:",omitempty"`
}

// Report returns what another replica needs to know of the client.
func (s Status) Report() Report {
	report := Report{Exported: s, Node: s.Node.Portable(s.metadata), Rejected: map[string][]string{}}
	for name, sync := range s.Types {
		if sync.rejected != nil {
			report.Rejected[name] = sync.rejected
		}
	}
	for _, problem := range s.Problems() {
		report.Problems = append(report.Problems, problem.Whole())
	}
	return report
}

// IsValid is false for a Report that no replica of this version would send.
func (r Report) IsValid() bool {
	isOwn := r.Node.Key().IsOwn()
	isEnvoy := r.Node.Exported.Profile == mesh.CurrentEnvoy || r.Node.Exported.Profile == mesh.ClassicEnvoy
	return slices.Contains([]State{Waiting, Serving, Relayed, Refused}, r.Exported.State) &&
		(isEnvoy || isOwn && r.Node.Exported.Profile == mesh.Proxyless) &&
		r.Node.Exported.Narrowing == nil
}

// Status undoes Status.Report.
func (r Report) Status() Status {
	s := r.Exported
	s.Node = r.Node.Key()
	for name, sync := range s.Types {
		sync.rejected = r.Rejected[name]
		s.Types[name] = sync
	}
	for _, problem := range r.Problems {
		s.reported = append(s.reported, problem.Problem())
	}
	return s
}
