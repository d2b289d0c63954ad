package snapshot

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xds/xds/internal/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/translate"
)

// Node is the key of a snapshot. Envoy's node.id is no such key, since anyone can send any ID. Get one from OwnEnvoy
// or from a Proxy.
type Node struct {
	// Scope names what the node's token may read, as in catalog.Store.SetRights. Empty is everything.
	Scope string
	// Asked holds the sorted names that a user-run Envoy has asked for.
	Asked []string
	// Refused holds the sorted services, among a snapshot's Certificates, that the node's token may not write.
	Refused []string
	// Rejected holds what the node's Envoy has refused.
	Rejected []Rejection

	proxy Proxy
	own   *resolve.OwnEnvoy
	// known is where to start from if the proxy has been deregistered.
	known *catalog.Registration
}

// Rejection is a version of a resource that an Envoy refused, with its reason.
type Rejection struct{ Version, Reason string }

// After returns the node for a watch that takes over from another, whose last snapshot is given.
func (n Node) After(last *Snapshot) Node {
	if last != nil {
		n.known = last.registration
	}
	return n
}

// OwnEnvoy returns the Node of a user-run Envoy, from the value of its node.metadata.xds.
func OwnEnvoy(metadata any) Node { return Node{own: new(resolve.ParseOwnEnvoy(metadata))} }

func (n Node) key() string {
	n.known = nil
	return keyOf(n)
}

// IsOwn reports whether the node is a user-run Envoy.
func (n Node) IsOwn() bool { return n.own != nil }

// Identity returns the service that the node acts as, if any.
func (n Node) Identity() string {
	if n.own != nil {
		return n.own.Identity
	}
	return n.proxy.Identity
}

// Resolve returns what the node does, and its registration if it has one. It returns false when the proxy's ID has gone
// to another service or kind.
func (n Node) Resolve(r *catalog.Reader) (mesh.Proxy, *catalog.Registration, bool) {
	if n.IsOwn() {
		return resolve.Own(r, *n.own, n.Asked, n.Scope), nil, true
	}
	// The Envoy of a deregistered proxy may still be draining, and must keep getting intentions.
	registration := cmp.Or(r.Registration(n.proxy.ConsulNode, n.proxy.ID), n.known)
	if registration == nil || ProxyOf(registration).Node().proxy != n.proxy || !n.proxy.Served {
		return mesh.Proxy{}, nil, false
	}
	return resolve.Registered(r, registration, n.Scope, n.Refused...), registration, true
}

// Proxy is a sidecar or gateway in the catalog.
type Proxy struct {
	ConsulNode, ID string
	// Identity is the service that it acts as.
	Identity string
	// Kind is Consul's, such as connect-proxy. Served is false for the kinds that have no snapshot.
	Kind   string
	Served bool
	// Address is the proxy's own, if it has one.
	Address, NodeAddress string
}

// Node returns the proxy's key.
func (p Proxy) Node() Node {
	p.Address, p.NodeAddress = "", ""
	return Node{proxy: p}
}

// ProxyOf describes a registration.
func ProxyOf(r *catalog.Registration) Proxy {
	return Proxy{
		ConsulNode: r.Node, ID: r.Service.ID, Identity: resolve.Identity(r),
		Kind: string(r.Service.Kind), Served: resolve.Served(r.Service.Kind), Address: r.Service.Address, NodeAddress: r.NodeAddress,
	}
}

// WatchProxies follows the proxies that have a service ID. IDs are unique only per Consul node.
func (c *Cache) WatchProxies(id string, notify func()) *Watch[[]Proxy] {
	return watch(c, lookupBuild, id, "", notify, func(r *catalog.Reader, last *[]Proxy) (*[]Proxy, []mesh.Problem) {
		var proxies []Proxy
		for _, registration := range r.Proxies(id) {
			proxies = append(proxies, ProxyOf(registration))
		}
		if last != nil && slices.Equal(*last, proxies) {
			return last, nil
		}
		return &proxies, nil
	})
}

// WatchNode follows a node's snapshot. Notify is called after each change; it must not block or call the Cache.
func (c *Cache) WatchNode(node Node, notify func()) *Watch[Snapshot] {
	label := "user-run Envoy"
	if !node.IsOwn() {
		label = node.proxy.ID + " on " + node.proxy.ConsulNode
	}
	return watch(c, proxyBuild, node.key(), label, notify, func(r *catalog.Reader, last *Snapshot) (*Snapshot, []mesh.Problem) {
		s := c.buildSnapshot(r, node.After(last))
		if s.equal(last) {
			s = last
		}
		return s, s.problems
	})
}

// WatchNeed follows the first of a proxy's Problems that Consul's own xDS would not have. It is zero if there is none.
// Nothing is translated or reported.
func (c *Cache) WatchNeed(node Node, notify func()) *Watch[mesh.Problem] {
	return watch(c, lookupBuild, node.key(), "", notify, func(r *catalog.Reader, last *mesh.Problem) (*mesh.Problem, []mesh.Problem) {
		var need mesh.Problem
		proxy, _, registered := node.Resolve(r)
		if i := slices.IndexFunc(proxy.Problems, func(p mesh.Problem) bool { return p.NeedsConsul }); i >= 0 {
			need = proxy.Problems[i]
		}
		if last != nil && (*last == need || !registered) {
			return last, nil
		}
		return &need, nil
	})
}

func (c *Cache) buildSnapshot(r *catalog.Reader, node Node) *Snapshot {
	proxy, registration, ok := node.Resolve(r)
	if !ok {
		return &Snapshot{replaced: true}
	}
	s := c.parts.snapshot(proxy, node.Rejected)
	s.registration = registration
	if !node.IsOwn() && r.Registration(node.proxy.ConsulNode, node.proxy.ID) == nil {
		s.addProblems(mesh.Problem{
			Code: mesh.Deregistered, Subject: fmt.Sprintf("proxy %q on node %q", node.proxy.ID, node.proxy.ConsulNode),
			Cause: "it is connected but no longer in the catalog, so it keeps its last registration", Fix: "stop its Envoy, or register it again",
		})
	}
	return s
}

// WatchEndpoints follows the endpoints of a cluster. All watchers of equal assignments share one resource.
func (c *Cache) WatchEndpoints(assignment *Assignment, notify func()) *Watch[Resource] {
	return watch(c, endpointsBuild, assignment.key, assignment.Name, notify, func(r *catalog.Reader, last *Resource) (*Resource, []mesh.Problem) {
		endpoints := resolve.Endpoints(r, assignment.Assignment)
		built, err := NewResource(translate.Endpoints(endpoints))
		if err != nil {
			return last, append(endpoints.Problems, invalid(err))
		}
		c.parts.marshalled.Inc()
		// After one complete answer, a slow lookup concerns only an instance that no proxy has yet.
		built.Partial = endpoints.Partial && (last == nil || last.Partial)
		if last != nil && last.Hash == built.Hash && last.Partial == built.Partial {
			built = last
		}
		return built, endpoints.Problems
	})
}

func keyOf(values ...any) string {
	sum := digest(values...)
	return string(sum[:])
}
