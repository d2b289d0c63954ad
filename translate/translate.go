// Package translate builds Envoy's protobufs from plain values. A mesh.Proxy, mesh.Endpoints, mesh.Leaf or
// mesh.Bootstrap goes in; xDS resources come out. It is pure, and never sees Consul.
package translate

import (
	"slices"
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
	// Substitute, if set, stands in for a part that is invalid or that Envoy rejects: intentions that deny everyone,
	// or the same thing without what the user wrote in Envoy's own terms.
	Substitute *Part
}

// Parts splits a proxy into its parts, for clients of one Profile. The Intentions of its Inbounds, the Endpoints of
// its Assignments and its leaves are not among them.
func Parts(proxy mesh.Proxy, profile mesh.Profile) []Part {
	t := translator{profile: profile, fetchTimeout: proxy.FetchTimeout}
	parts := make([]Part, 0, len(proxy.Listeners)+len(proxy.Routes)+len(proxy.Clusters)+2)
	for _, listener := range transparentFirst(proxy.Listeners) {
		parts = append(parts, t.listenerPart(listener))
	}
	for _, table := range proxy.Routes {
		parts = append(parts, newPart(t, table, translator.routeTable))
	}
	for _, context := range proxy.ValidationContexts {
		parts = append(parts, newPart(t, context, translator.validationContext))
	}
	for _, cluster := range proxy.Clusters {
		parts = append(parts, t.clusterPart(cluster))
	}
	return parts
}

// transparentFirst moves the listener that takes all of an app's calls to the front. Of two listeners with one name
// the first is served, and an override may give itself any name.
func transparentFirst(listeners []mesh.Listener) []mesh.Listener {
	i := slices.IndexFunc(listeners, func(l mesh.Listener) bool { return l.Dispatch == mesh.ByDestination })
	if i <= 0 {
		return listeners
	}
	return slices.Concat(listeners[i:i+1], listeners[:i], listeners[i+1:])
}

// translator holds what applies to all parts of a proxy, and collects the Problems of one.
type translator struct {
	profile      mesh.Profile
	fetchTimeout *time.Duration
	// problems is nil outside of Part.Build.
	problems *mesh.Problems
}

// newPart makes a Part of an input. Each type of input must always have the same build.
func newPart[T any](t translator, input T, build func(translator, T) []proto.Message) Part {
	return Part{
		Input: []any{t, input},
		Build: func() ([]proto.Message, []mesh.Problem) {
			building := t
			building.problems = new(mesh.Problems)
			messages := build(building, input)
			return messages, *building.problems
		},
	}
}

func (t translator) listenerPart(listener mesh.Listener) Part {
	part := newPart(t, listener, translator.listener)
	if hasUserConfig(listener) {
		part.Substitute = new(newPart(t, withoutUserConfig(listener), translator.listener))
	}
	return part
}

func (t translator) clusterPart(cluster mesh.Cluster) Part {
	part := newPart(t, cluster, translator.clusters)
	part.Lazy = cluster.Lazy
	if cluster.Override.JSON != "" {
		cluster.Override = mesh.Override{}
		part.Substitute = new(t.clusterPart(cluster))
	}
	return part
}

// hasUserConfig reports whether a listener holds anything that a user wrote in Envoy's own terms, and that Envoy may
// therefore reject: an override, tracing or an access log.
func hasUserConfig(listener mesh.Listener) bool {
	if listener.Override.JSON != "" || listener.AccessLog != nil {
		return true
	}
	return slices.ContainsFunc(listener.Chains, func(chain mesh.Chain) bool {
		proxy, _ := mesh.FilterOf[mesh.TCPProxy](chain)
		router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
		return proxy.AccessLog != nil || router.AccessLog != nil || router.Tracing.JSON != ""
	})
}

func withoutUserConfig(listener mesh.Listener) mesh.Listener {
	listener.Override = mesh.Override{}
	listener.AccessLog = nil
	listener.Chains = slices.Clone(listener.Chains)
	for i := range listener.Chains {
		chain := &listener.Chains[i]
		chain.Filters = slices.Clone(chain.Filters)
		last := &chain.Filters[len(chain.Filters)-1]
		switch filter := (*last).(type) {
		case mesh.TCPProxy:
			filter.AccessLog = nil
			*last = filter
		case mesh.HTTPRouter:
			filter.AccessLog = nil
			filter.Tracing = mesh.Override{}
			*last = filter
		}
	}
	return listener
}
