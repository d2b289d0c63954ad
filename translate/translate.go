// Package translate builds Envoy's protobufs from plain values. A mesh.Proxy, mesh.Endpoints, mesh.Leaf or
// mesh.Bootstrap goes in; xDS resources come out. It is pure, and never sees Consul.
package translate

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// Part is a piece of a proxy that becomes resources on its own. Many proxies have equal parts, so a caller can build
// each once.
type Part struct {
	// Input is all that Build depends on. It is plain data.
	Input any
	Build func() ([]proto.Message, []mesh.Problem)
	// Lazy resources are sent only when asked for by name.
	Lazy bool
	// Urgent resources enforce intentions. They must wait for nothing, and share no response with others.
	Urgent bool
	// Overridden is set when an override makes its resources.
	Overridden bool
	// Subject is what the part is, for a Problem. It is set where Substitute is.
	Subject mesh.Subject
	// Substitute, if set, gives the part to try when Envoy rejects this one. Envoy keeps the last version of whatever
	// it rejects, and that may allow more than this one.
	Substitute func() Part
	// Lacks says what a substitute goes without, unless it Denies the calls that would pass it.
	Lacks  string
	Denies bool
}

// Parts splits a proxy into its parts, for clients of one Profile. The Intentions of its Inbounds, the Endpoints of
// its Assignments and its leaves are not among them.
func Parts(proxy mesh.Proxy, profile mesh.Profile) []Part {
	t := translator{profile: profile, fetchTimeout: proxy.FetchTimeout}
	if profile == mesh.Proxyless {
		return t.grpcParts(proxy)
	}
	parts := make([]Part, 0, len(proxy.Listeners)+len(proxy.Routes)+len(proxy.Clusters)+2)
	for _, listener := range proxy.Listeners {
		parts = append(parts, t.listenerPart(newListenerInput(listener, proxy)))
	}
	for _, table := range proxy.Routes {
		parts = append(parts, t.routeTablePart(table))
	}
	for _, check := range proxy.JWTChecks {
		parts = append(parts, t.jwtPart(check))
	}
	for _, files := range proxy.CertificateFiles {
		parts = append(parts, t.certificateFilesPart(files))
	}
	for _, context := range proxy.ValidationContexts {
		parts = append(parts, newPart(t, context, translator.validationContext))
	}
	// Of two clusters with one name the first is served, and an override may give itself any name.
	var overridden []Part
	for _, cluster := range proxy.Clusters {
		if part := t.clusterPart(cluster); part.Overridden {
			overridden = append(overridden, part)
		} else {
			parts = append(parts, part)
		}
	}
	return append(parts, overridden...)
}

// translator holds what applies to all parts of a proxy, and collects the Problems of one.
type translator struct {
	profile      mesh.Profile
	fetchTimeout *time.Duration
	// problems is nil outside of Part.Build.
	problems *mesh.Problems
}

type partInput[T any] struct {
	translator translator
	input      T
}

// newPart makes a Part of an input. Each type of input must always have the same build.
func newPart[T any](t translator, input T, build func(translator, T) []proto.Message) Part {
	// Inputs are large, so Input and Build share one copy.
	all := &partInput[T]{t, input}
	return Part{
		Input: all,
		Build: func() ([]proto.Message, []mesh.Problem) {
			building := all.translator
			building.problems = new(mesh.Problems)
			messages := build(building, all.input)
			return messages, *building.problems
		},
	}
}
