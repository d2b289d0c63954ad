package snapshot

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/translate"
)

// This file has the values that can be watched. Each notify is called after a change, and must neither block nor call
// the Cache.

// WatchProxies follows the proxies that have a service ID. IDs are unique only per Consul node.
func (c *Cache) WatchProxies(id string, notify func()) *Watch[[]nodes.Proxy] {
	compute := func(r *state.Reader, last *[]nodes.Proxy) (*[]nodes.Proxy, []mesh.Problem) {
		var proxies []nodes.Proxy
		for _, registration := range r.Proxies(id) {
			proxies = append(proxies, nodes.ProxyOf(registration))
		}
		if last != nil && slices.Equal(*last, proxies) {
			return last, nil
		}
		return &proxies, nil
	}
	return watch(c.scheduler, buildSpec[[]nodes.Proxy]{key: buildKey{lookupBuild, id}, compute: compute}, notify)
}

// WatchServerProblems follows the Problems that the mirror has found, and makes them a part of the Findings.
func (c *Cache) WatchServerProblems(notify func()) *Watch[[]mesh.Problem] {
	compute := func(r *state.Reader, _ *[]mesh.Problem) (*[]mesh.Problem, []mesh.Problem) {
		problems := r.Problems()
		return &problems, problems
	}
	// No proxy's ID is empty.
	spec := buildSpec[[]mesh.Problem]{key: buildKey{kind: lookupBuild}, label: "this server", compute: compute}
	return watch(c.scheduler, spec, notify)
}

// WatchNode follows a node's snapshot.
func (c *Cache) WatchNode(node nodes.Key, notify func()) *Watch[nodes.Snapshot] {
	compute := func(r *state.Reader, last *nodes.Snapshot) (*nodes.Snapshot, []mesh.Problem) {
		s := c.buildSnapshot(r, node.After(last))
		if s.Equal(last) {
			s = last
		}
		return s, s.Problems
	}
	spec := buildSpec[nodes.Snapshot]{key: nodeKey(proxyBuild, node), label: node.String(), compute: compute}
	return watch(c.scheduler, spec, notify)
}

func nodeKey(kind buildKind, node nodes.Key) buildKey {
	return buildKey{kind, digestText(node.WithoutHistory())}
}

func (c *Cache) buildSnapshot(r *state.Reader, node nodes.Key) *nodes.Snapshot {
	halves := halves{parts: c.parts, node: node}
	proxy, registration, ok := node.ResolveBy(r, halves.resolve)
	if !ok {
		return &nodes.Snapshot{Replaced: true}
	}
	s := c.parts.assemble(proxy, node)
	halves.addUpstreams(s)
	c.parts.shareMaps(s)
	s.Registration = registration
	return s
}

// WatchRelayCause follows the first of a proxy's Problems that Consul's own xDS would not have. It is zero if there is
// none. Nothing is translated or reported.
func (c *Cache) WatchRelayCause(node nodes.Key, notify func()) *Watch[mesh.Problem] {
	compute := func(r *state.Reader, last *mesh.Problem) (*mesh.Problem, []mesh.Problem) {
		var cause mesh.Problem
		proxy, _, registered := node.Resolve(r)
		if i := slices.IndexFunc(proxy.Problems, func(p mesh.Problem) bool { return p.NeedsConsul }); i >= 0 {
			cause = proxy.Problems[i]
		}
		if last != nil && (*last == cause || !registered) {
			return last, nil
		}
		return &cause, nil
	}
	return watch(c.scheduler, buildSpec[mesh.Problem]{key: nodeKey(lookupBuild, node), compute: compute}, notify)
}

// WatchEndpoints follows the endpoints of a cluster. All watchers of equal assignments share one resource.
func (c *Cache) WatchEndpoints(assignment *nodes.Assignment, notify func()) *Watch[resource.Resource] {
	compute := func(r *state.Reader, last *resource.Resource) (*resource.Resource, []mesh.Problem) {
		endpoints := resolve.Endpoints(r, assignment.Assignment)
		built, err := c.parts.marshal(translate.Endpoints(endpoints, assignment.Profile))
		if err != nil {
			return last, append(endpoints.Problems, invalidResource(err))
		}
		built.Urgent = assignment.Revoke != nil
		// After one complete answer, a slow lookup concerns only an instance that no proxy has yet.
		built.Partial = endpoints.Partial && (last == nil || last.Partial)
		if last != nil && last.Hash == built.Hash && last.Partial == built.Partial {
			built = last
		}
		return built, endpoints.Problems
	}
	spec := buildSpec[resource.Resource]{
		key:     buildKey{endpointsBuild, assignment.Digest},
		label:   assignment.Name,
		compute: compute,
	}
	if assignment.Revoke != nil {
		return watch(c.accessScheduler, spec, notify)
	}
	return watch(c.scheduler, spec, notify)
}
