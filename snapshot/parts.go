package snapshot

import (
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// partTable assembles snapshots from parts, and builds the parts that proxies have in common only once. Only one
// scheduler's goroutine uses it.
type partTable struct {
	parts       interned[nodes.Part]
	assignments interned[nodes.Assignment]
	inbounds    interned[nodes.Inbound]
	marshalled  prometheus.Counter
}

func newMarshalledCounter(metrics promauto.Factory) prometheus.Counter {
	return metrics.NewCounter(prometheus.CounterOpts{
		Name: "xds_resources_marshalled_total",
		Help: "Envoy resources that were validated and marshalled.",
	})
}

func (t *partTable) assemble(proxy mesh.Proxy, node nodes.Key) *nodes.Snapshot {
	s := &nodes.Snapshot{
		Assignments:  make(map[string]*nodes.Assignment, len(proxy.Assignments)),
		Certificates: proxy.Certificates,
		Problems:     proxy.Problems,
	}
	for _, assignment := range proxy.Assignments {
		wanted := nodes.Assignment{Assignment: assignment, Profile: node.Profile}
		s.Assignments[assignment.Name] = t.assignments.get(wanted, func() *nodes.Assignment {
			return withDigest(wanted)
		})
	}
	for _, inbound := range proxy.Inbounds {
		wanted := nodes.Inbound{Inbound: inbound, Profile: node.Profile}
		s.Inbounds = append(s.Inbounds, t.inbounds.get(wanted, func() *nodes.Inbound {
			wanted.Digest = digestText(wanted)
			return &wanted
		}))
	}
	for _, part := range translate.Parts(proxy, node.Profile) {
		built := t.get(part)
		if problem, rejected := rejectionOf(built, node.Rejected); rejected {
			s.Problems.Add(problem)
			// The rejected part stays referenced, so that it is not built again for each change.
			s.Parts = append(s.Parts, built)
			built = t.get(*part.Substitute)
		}
		addPart(s, built)
	}
	return s
}

func withDigest(assignment nodes.Assignment) *nodes.Assignment {
	assignment.Digest = digestText(assignment)
	return &assignment
}

func (t *partTable) get(part translate.Part) *nodes.Part {
	return t.parts.get(part.Input, func() *nodes.Part { return t.build(part) })
}

func (t *partTable) build(part translate.Part) *nodes.Part {
	messages, problems := part.Build()
	built := &nodes.Part{Problems: problems}
	for _, message := range messages {
		r, err := t.marshal(message)
		if err != nil {
			built.Problems = append(built.Problems, invalidResource(err))
			built.Invalid = true
			continue
		}
		r.Lazy = part.Lazy
		r.Urgent = part.Urgent
		r.HasSubstitute = part.Substitute != nil
		built.Resources = append(built.Resources, r)
	}
	return built
}

func (t *partTable) marshal(message proto.Message) (*resource.Resource, error) {
	r, err := resource.New(message)
	if err == nil {
		t.marshalled.Inc()
	}
	return r, err
}

// addPart puts a part's resources into a snapshot. Of two resources with one name, the first stays.
func addPart(s *nodes.Snapshot, part *nodes.Part) {
	s.Parts = append(s.Parts, part)
	s.Problems.Add(part.Problems...)
	for _, r := range part.Resources {
		if s.Resources[r.Type] == nil {
			s.Resources[r.Type] = map[string]*resource.Resource{}
		}
		namesake := s.Resources[r.Type][r.Name]
		if namesake == nil {
			s.Resources[r.Type][r.Name] = r
		} else if namesake.Hash != r.Hash {
			s.Problems.Report(mesh.ResourceNameTaken, aboutResource(r),
				"two have this name, and the first is served",
				"change the name in the envoy_*_json override")
		}
	}
}

// rejectionOf returns a Problem if Envoy has rejected a part that has a substitute.
func rejectionOf(part *nodes.Part, rejections []nodes.Rejection) (mesh.Problem, bool) {
	for _, rejection := range rejections {
		for _, r := range part.Resources {
			if r.HasSubstitute && r.Version == rejection.Version {
				return rejectedResource(r, rejection.Reason), true
			}
		}
	}
	return mesh.Problem{}, false
}

func rejectedResource(r *resource.Resource, reason string) mesh.Problem {
	cause := "Envoy rejected it, so it is served without its overrides, tracing and access logs: "
	if r.Urgent {
		cause = "Envoy rejected these intentions, so every caller is denied: "
	}
	return mesh.NewProblem(mesh.EnvoyRejected, aboutResource(r), cause+reason, "correct the setting that Envoy names")
}

func aboutResource(r *resource.Resource) mesh.Subject {
	return mesh.AboutResource.Named(r.Name).Worded("%s %q", r.Type, r.Name)
}

func invalidResource(err error) mesh.Problem {
	return mesh.NewProblem(mesh.FailedValidation, mesh.AboutResource.Described("an Envoy resource"),
		fmt.Sprintf("it is not sent: %.400s", err),
		"correct the setting that the cause names, and report this as a bug in xds")
}
