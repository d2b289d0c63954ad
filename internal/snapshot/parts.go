package snapshot

import (
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/translate"
)

// part is a translate.Part that has been built.
type part struct {
	resources []*Resource
	problems  []mesh.Problem
	// unsafe is set when resources that enforce intentions were invalid.
	unsafe bool
}

// partTable holds what proxies have in common.
type partTable struct {
	parts       shared[part]
	assignments shared[Assignment]
	marshalled  prometheus.Counter
}

func (t *partTable) get(p translate.Part) *part {
	return t.parts.get(p.Input, func() *part { return t.build(p) })
}

func (t *partTable) build(p translate.Part) *part {
	messages, problems := p.Build()
	built := &part{problems: problems}
	for _, message := range messages {
		r, err := NewResource(message)
		if err != nil {
			built.problems, built.unsafe = append(built.problems, invalid(err)), p.Urgent
			continue
		}
		r.Lazy, r.Urgent, r.HasFallback = p.Lazy, p.Urgent, p.Fallback != nil
		built.resources = append(built.resources, r)
		t.marshalled.Inc()
	}
	return built
}

func invalid(err error) mesh.Problem {
	return mesh.Problem{
		Code: mesh.InvalidResource, Subject: "an Envoy resource", Cause: fmt.Sprintf("it is not sent: %.400s", err),
		Fix: "correct the setting that the cause names, and report this as a bug in xds",
	}
}

func (t *partTable) snapshot(proxy mesh.Proxy, rejected []Rejection) *Snapshot {
	s := &Snapshot{
		assignments: make(map[string]*Assignment, len(proxy.Assignments)), problems: proxy.Problems,
		certificates: proxy.Certificates,
	}
	for _, assignment := range proxy.Assignments {
		a := t.assignments.get(assignment, func() *Assignment { return NewAssignment(assignment) })
		s.assignments[a.Name] = a
	}
	for _, p := range translate.Parts(proxy) {
		built := t.get(p)
		if problem, ok := built.rejection(rejected); ok {
			s.addProblems(problem)
			// The part stays referenced, so that it is not built again for each change.
			s.parts, built = append(s.parts, built), t.get(*p.Fallback)
		}
		if s.add(built); built.unsafe && p.Fallback != nil {
			// Sending nothing would leave the last intentions in force, which may allow too much.
			s.add(t.get(*p.Fallback))
		}
	}
	return s
}

func (p *part) rejection(rejected []Rejection) (mesh.Problem, bool) {
	for _, rejection := range rejected {
		for _, r := range p.resources {
			if !r.HasFallback || r.Version != rejection.Version {
				continue
			}
			problem := mesh.Problem{
				Code: mesh.Rejected, Subject: fmt.Sprintf("%s %q", r.Type, r.Name),
				Cause: "Envoy rejected it, so it is served without its overrides, tracing and access logs: " + rejection.Reason,
				Fix:   "correct the setting that Envoy names",
			}
			if r.Urgent {
				problem.Cause = "Envoy rejected these intentions, so every caller is denied: " + rejection.Reason
			}
			return problem, true
		}
	}
	return mesh.Problem{}, false
}

func (s *Snapshot) add(p *part) {
	s.parts = append(s.parts, p)
	s.addProblems(p.problems...)
	if p.unsafe {
		return
	}
	for _, r := range p.resources {
		if s.resources[r.Type] == nil {
			s.resources[r.Type] = map[string]*Resource{}
		}
		if other := s.resources[r.Type][r.Name]; other == nil {
			s.resources[r.Type][r.Name] = r
		} else if other.Hash != r.Hash {
			s.addProblems(mesh.Problem{
				Code: mesh.Conflict, Subject: fmt.Sprintf("%s %q", r.Type, r.Name), Cause: "two have this name, and the first is served",
				Fix: "change the name in the envoy_*_json override",
			})
		}
	}
}

func (s *Snapshot) addProblems(problems ...mesh.Problem) {
	for _, problem := range problems {
		if !slices.Contains(s.problems, problem) {
			s.problems = append(s.problems, problem)
		}
	}
}
