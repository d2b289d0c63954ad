package snapshot

import (
	"cmp"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/translate"
)

// partTable assembles snapshots from parts, and builds the parts that proxies have in common only once. It is safe
// for concurrent use.
type partTable struct {
	parts       interned[nodes.Part]
	assignments interned[nodes.Assignment]
	inbounds    interned[nodes.Inbound]
	upstreams   interned[state.Memo[*nodes.Snapshot]]
	maps        interned[sharedMaps]
	// marshalled is nil in a Draft, whose resources are neither validated nor counted.
	marshalled prometheus.Counter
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
		AgentXDS:     proxy.AgentXDS,
		Problems:     proxy.Problems,
	}
	for _, assignment := range proxy.Assignments {
		wanted := nodes.Assignment{Assignment: assignment, Profile: node.Profile}
		shared := t.assignments.get(wanted, func() *nodes.Assignment { return withDigest(wanted) })
		s.Assignments[shared.Name] = shared
	}
	for _, inbound := range proxy.Inbounds {
		wanted := nodes.Inbound{Inbound: inbound, Profile: node.Profile}
		s.Inbounds = append(s.Inbounds, t.inbounds.get(wanted, func() *nodes.Inbound {
			wanted.Digest = digestText(wanted)
			return &wanted
		}))
	}
	t.addParts(s, proxy, node)
	return s
}

func (t *partTable) addParts(s *nodes.Snapshot, proxy mesh.Proxy, node nodes.Key) {
	parts := translate.Parts(proxy, node.Profile)
	s.Parts = make([]*nodes.Part, 0, len(parts))
	for _, part := range parts {
		addResources(s, t.choose(s, part, node.Rejected))
	}
}

// choose returns what to serve of a part and its substitutes: the first that the client has not rejected, or is to try
// again. It gives the snapshot the Problems of the first that it has not rejected, so that they do not come and go.
func (t *partTable) choose(s *nodes.Snapshot, part translate.Part, rejected map[string]nodes.Rejection) *nodes.Part {
	subject := part.Subject
	var retried *nodes.Part
	var reason string
	for {
		built := t.get(part)
		// A rejected part stays referenced too, so that it is not built again for each change.
		s.Parts = append(s.Parts, built)
		rejection, isRejected := rejectionOf(built, rejected)
		if !isRejected || part.Substitute == nil {
			s.Problems.Add(built.Problems...)
			if part.Denies || part.Lacks != "" {
				s.Problems.Add(substitutedProblem(subject, part, reason))
			}
			return cmp.Or(retried, built)
		}
		// The last reason is the one that was left when all else had been taken out.
		reason = rejection.Reason
		if rejection.Retrying {
			retried = cmp.Or(retried, built)
		}
		part = part.Substitute()
	}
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
		r.Overridden = part.Overridden
		built.Resources = append(built.Resources, r)
	}
	return built
}

func (t *partTable) marshal(message proto.Message) (*resource.Resource, error) {
	if t.marshalled == nil {
		return resource.Unchecked(message)
	}
	r, err := resource.New(message)
	if err == nil {
		t.marshalled.Inc()
	}
	return r, err
}

// addResources puts a part's into a snapshot. Of two resources with one name, the first stays.
func addResources(s *nodes.Snapshot, part *nodes.Part) {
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

// rejectionOf returns the client's refusal of any resource of a part. One that is not being retried comes first.
func rejectionOf(part *nodes.Part, rejected map[string]nodes.Rejection) (found nodes.Rejection, isRejected bool) {
	if len(rejected) == 0 {
		return found, false
	}
	for _, r := range part.Resources {
		if rejection, ok := rejected[r.Version]; ok && (!isRejected || found.Retrying) {
			found = rejection
			isRejected = true
		}
	}
	return found, isRejected
}

func substitutedProblem(subject mesh.Subject, substitute translate.Part, reason string) mesh.Problem {
	const fix = "correct what Envoy names; it is tried again every 30 s at most"
	if substitute.Denies {
		return mesh.NewProblem(mesh.RejectedAndDenied, subject,
			"Envoy rejected it and it may restrict access, so all calls through it are denied: "+reason, fix)
	}
	return mesh.NewProblem(mesh.EnvoyRejected, subject,
		"Envoy rejected it, so it is served without its "+substitute.Lacks+": "+reason, fix)
}

func aboutResource(r *resource.Resource) mesh.Subject {
	return mesh.AboutResource.Named(r.Name).Worded("%s %q", r.Type, r.Name)
}

func invalidResource(err error) mesh.Problem {
	return mesh.NewProblem(mesh.FailedValidation, mesh.AboutResource.Described("an Envoy resource"),
		fmt.Sprintf("it is not sent: %.400s", err),
		"correct the setting that the cause names, and report this as a bug in xds")
}
