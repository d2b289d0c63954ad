package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Mesh answers the questions of diagnosis that concern no one proxy, with the same code that resolves proxies.
type Mesh struct{ client *client }

// NewMesh returns a Mesh that reads from r.
func NewMesh(r *state.Reader) Mesh {
	anyone, _ := newClient(r, mesh.ServiceID{}, "", mesh.CurrentEnvoy)
	return Mesh{client: anyone}
}

// Deciding returns the strongest intention from one service to another.
func (m Mesh) Deciding(caller, service mesh.ServiceID) Intention {
	c := m.client.consul
	intention := decidingIntention(c, caller, service)
	name := cmp.Or(intention.Destination, service.Name)
	rule := entryOrEmpty[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, name).JWT
	intention.Conditional = intention.Conditional || len(orZero(rule).Providers) > 0
	return intention
}

// Access returns what Consul's central configuration says of who may call a service. Its TrustDomain is empty.
func (m Mesh) Access(service mesh.ServiceID) mesh.Access {
	c := m.client.consul
	return accessTo(c, mesh.Callee{Service: service, HTTP: c.protocolOf(service).IsHTTP()}, new(mesh.Problems))
}

// InMesh reports whether a local service has a sidecar, a native instance or a terminating gateway.
func (m Mesh) InMesh(service mesh.ServiceID) bool {
	c := m.client.consul
	return c.inMesh(c.state.Service(service.Name))
}

// Callable reports whether a local service takes mTLS calls, or has config entries that pass them on.
func (m Mesh) Callable(service mesh.ServiceID) bool {
	return m.InMesh(service) || m.client.consul.hasChain(service)
}

// Health describes where the mesh's calls to a service can end.
type Health struct {
	// Services are those of this cluster, in any datacenter, and Imports those of peers.
	Services []mesh.ServiceID
	Imports  []mesh.ServiceID
	// Healthy and Total count local instances.
	Healthy int
	Total   int
	// Elsewhere is set if calls can go to another datacenter.
	Elsewhere bool
}

// Health follows a service's routers, splitters and resolvers.
func (m Mesh) Health(service mesh.ServiceID) (health Health) {
	c := m.client.consul
	var out additions
	clusters := newClusterBuilder(m.client, newReservations(), &out)
	config := upstreamConfig{protocol: c.protocolOf(service)}
	routesOver(clusters.compile(service, config), func(to destination) string {
		for _, target := range to.targets() {
			if target.service.Peer != "" {
				health.Imports = append(health.Imports, target.service)
			}
		}
		return clusters.add(clusters.meshCluster(c.sni(to.subsetID), to, config))
	})
	var local mesh.Assignment
	for _, assignment := range distinctAssignments(out.Assignments) {
		for _, target := range assignment.Targets {
			if target.Service.Peer != "" {
				continue
			}
			if target.Service.IsLocal() {
				local.Targets = append(local.Targets, target)
			} else {
				health.Elsewhere = true
			}
			if end := target.Service; !end.IsZero() {
				end.Name = c.state.Service(end.Name).Name
				health.Services = append(health.Services, end)
			}
		}
	}
	for _, endpoint := range slices.Concat(Endpoints(c.state, local).Priorities...) {
		health.Total++
		if endpoint.Healthy {
			health.Healthy++
		}
	}
	return health
}

// NamedCluster is what a name such as api.virtual.consul says.
type NamedCluster struct {
	// Service is in lower case.
	Service mesh.ServiceID
	InMesh  bool
	// IsPart is set when it has a tag or a subset.
	IsPart bool
	// Canonical is equal for the spellings of one name in any domain.
	Canonical string
}

// ReadCluster reads such a name.
func (m Mesh) ReadCluster(name string) (NamedCluster, bool) {
	n, ok := parseClusterName(name, m.client.consul.dnsDomains())
	if !ok {
		return NamedCluster{}, false
	}
	n.domain = consulDomain
	return NamedCluster{
		Service:   n.serviceID(m.client.consul),
		InMesh:    n.virtual,
		IsPart:    n.tag != "" || n.subset != "",
		Canonical: n.String(),
	}, true
}

// ClusterName returns the name by which a user-run client calls a service.
func ClusterName(service mesh.ServiceID, inMesh bool) string {
	return nameOf(subsetID{service: service}, inMesh).String()
}

// RoutingEntry returns the kind of the first entry that only routes can apply to a service, or "".
func (m Mesh) RoutingEntry(service mesh.ServiceID) string {
	for _, kind := range []string{api.ServiceRouter, api.ServiceSplitter} {
		if m.client.consul.hasEntry(kind, service) {
			return kind
		}
	}
	return ""
}

// Call is a caller and the service that it calls.
type Call struct {
	From mesh.ServiceID
	To   mesh.ServiceID
}

// DeclaredCalls returns the calls that upstreams, ingress entries, routes and intentions name. One end of each is
// local.
func (m Mesh) DeclaredCalls() (calls []Call) {
	c := m.client.consul
	for _, registration := range c.state.AllProxies() {
		for _, u := range orZero(registration.Service.Proxy).Upstreams {
			if hasBind(u) && !isForeign(u) && !isQuery(u) {
				calls = append(calls, Call{From: Identity(registration), To: upstreamService(c, u)})
			}
		}
	}
	speaking := m.servicesSpeakingOnce()
	for _, gateway := range entries[api.IngressGatewayConfigEntry](c.state, api.IngressGateway) {
		for _, listener := range gateway.Listeners {
			protocol := mesh.Protocol(strings.ToLower(listener.Protocol))
			services := ingressServices(listener.Services, protocol, speaking, mesh.Subject{}, new(mesh.Problems))
			for _, service := range services {
				calls = append(calls, Call{From: mesh.Local(gateway.Name), To: service.id()})
			}
		}
	}
	for _, routed := range m.RoutedCalls() {
		calls = append(calls, routed.Call)
	}
	for _, e := range entries[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions) {
		for _, source := range e.Sources {
			if e.Name != wildcard && source.Name != wildcard && isSourceIn(foldPeer(source.Peer), source) {
				calls = append(calls, Call{From: serviceOfPeer(source.Peer, source.Name), To: mesh.Local(e.Name)})
			}
		}
	}
	return calls
}

// servicesSpeakingOnce looks through the services once for each protocol, however many listeners have a *.
func (m Mesh) servicesSpeakingOnce() func(mesh.Protocol) []string {
	known := map[mesh.Protocol][]string{}
	return func(protocol mesh.Protocol) []string {
		if _, ok := known[protocol]; !ok {
			known[protocol] = servicesSpeaking(m.client, protocol)
		}
		return known[protocol]
	}
}

// RoutedCall is a call of an API gateway, with the name of the route that asks for it.
type RoutedCall struct {
	Call
	Route string
}

// RoutedCalls returns those of all routes, served or not.
func (m Mesh) RoutedCalls() (calls []RoutedCall) {
	add := func(route string, parents []api.ResourceReference, service string) {
		for _, parent := range parents {
			calls = append(calls, RoutedCall{Call: Call{From: mesh.Local(parent.Name), To: mesh.Local(service)}, Route: route})
		}
	}
	r := m.client.consul.state
	for _, route := range entries[api.HTTPRouteConfigEntry](r, api.HTTPRoute) {
		for _, rule := range route.Rules {
			for _, service := range rule.Services {
				add(route.Name, route.Parents, service.Name)
			}
		}
	}
	for _, route := range entries[api.TCPRouteConfigEntry](r, api.TCPRoute) {
		for _, service := range route.Services {
			add(route.Name, route.Parents, service.Name)
		}
	}
	return calls
}
