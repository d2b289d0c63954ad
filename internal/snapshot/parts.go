package snapshot

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"weak"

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

// partTable builds each distinct part once, and forgets it when no snapshot holds it. Only Cache.Run uses it.
type partTable struct {
	byInput    map[[sha256.Size]byte]weak.Pointer[part]
	sweepAt    int
	marshalled prometheus.Counter
}

func (t *partTable) get(p translate.Part) *part {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(p.Input); err != nil {
		panic(err) // a Part's input is plain data
	}
	key := [sha256.Size]byte(hash.Sum(nil))
	if built := t.byInput[key].Value(); built != nil {
		return built
	}
	if len(t.byInput) > t.sweepAt {
		maps.DeleteFunc(t.byInput, func(_ [sha256.Size]byte, w weak.Pointer[part]) bool { return w.Value() == nil })
		t.sweepAt = 2*len(t.byInput) + 64
	}
	built := t.build(p)
	t.byInput[key] = weak.Make(built)
	return built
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
		assignments: make(map[string]mesh.Assignment, len(proxy.Assignments)), problems: proxy.Problems,
		certificates: proxy.Certificates,
	}
	for _, assignment := range proxy.Assignments {
		s.assignments[assignment.Name] = assignment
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
