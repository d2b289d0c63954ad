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
	e := entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, name)
	intention.Conditional = intention.Conditional || hasJWTRule(e)
	return intention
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

// Protocol returns what central configuration says that a service speaks.
func (m Mesh) Protocol(service mesh.ServiceID) mesh.Protocol {
	return m.client.consul.protocolOf(service)
}

// NamesLeadingTo returns the lower-case names whose calls may end at one of some local services, with their own.
func (m Mesh) NamesLeadingTo(services []string) map[string]bool {
	return allNamesLeadingTo(m.client.consul, services)
}

// Caller returns a proxy whose only upstream is a service, as central configuration alone would have it.
func (m Mesh) Caller(service mesh.ServiceID) mesh.Proxy {
	var out additions
	config := upstreamConfig{protocol: m.Protocol(service)}
	withRoots := *m.client
	withRoots.consul = m.withRoots()
	routes := newClusterBuilder(&withRoots, newReservations(), &out).routesTo(service, config)
	return mesh.Proxy{
		Clusters:    out.Clusters,
		Assignments: distinctAssignments(out.Assignments),
		Upstreams:   []mesh.Upstream{{Service: service, Dial: service.Name, Protocol: config.protocol, Routes: routes}},
		Problems:    out.Problems,
	}
}

// Instances returns a local service's sidecars and native instances, and those behind a terminating gateway. For a
// service that has none, it returns those of the local services to which its config entries lead.
func (m Mesh) Instances(service mesh.ServiceID) Group {
	group := m.ownInstances(mesh.Target{Service: service.Folded()})
	if group.Total() > 0 || !m.client.consul.hasChain(service) {
		return group
	}
	seen := map[*api.ServiceEntry]bool{}
	for _, assignment := range m.Caller(service).Assignments {
		for _, target := range assignment.Targets {
			if !target.Service.IsLocal() {
				continue
			}
			found := m.ownInstances(target)
			for i, instance := range slices.Concat(found.Healthy, found.Failing) {
				if !seen[instance] {
					seen[instance] = true
					group.add(instance, i < len(found.Healthy))
				}
			}
		}
	}
	return group
}

// ownInstances counts the instances behind terminating gateways, and not the gateways.
func (m Mesh) ownInstances(target mesh.Target) Group {
	target.Mesh = true
	group := m.BehindGateways(target)
	total := group.Total()
	group.Healthy = slices.DeleteFunc(group.Healthy, isTerminating)
	group.Failing = slices.DeleteFunc(group.Failing, isTerminating)
	if group.Total() == 0 && total > 0 {
		target.Mesh = false
		return m.BehindGateways(target)
	}
	return group
}

// WrittenIntention is one source of a service-intentions entry. Either name may be *.
type WrittenIntention struct {
	Call
	// Action is empty if it has Rules.
	Action string
	Rules  []mesh.Rule
}

// IntentionsAround returns the intentions to a service and from it, in the order of Consul's precedence.
func (m Mesh) IntentionsAround(service mesh.ServiceID) (found []WrittenIntention) {
	for _, e := range entries[api.ServiceIntentionsConfigEntry](m.client.consul.state, api.ServiceIntentions) {
		isToIt := service.Peer == "" && (e.Name == wildcard || strings.EqualFold(e.Name, service.Name))
		for _, source := range e.Sources {
			from := serviceOfPeer(source.Peer, source.Name)
			isFromIt := from.Peer == service.Peer && (from.Name == wildcard || strings.EqualFold(from.Name, service.Name))
			if !isToIt && !isFromIt {
				continue
			}
			written := WrittenIntention{Call: Call{From: from, To: mesh.Local(e.Name)}, Action: string(source.Action)}
			for _, permission := range source.Permissions {
				rule, _ := ruleOf(permission) // an invalid one denies, and is a Problem of the callee
				written.Rules = append(written.Rules, rule)
			}
			found = append(found, written)
		}
	}
	weakness := func(i WrittenIntention) (n int) {
		if i.To.Name == wildcard {
			n += 2
		}
		if i.From.Name == wildcard {
			n++
		}
		return n
	}
	slices.SortStableFunc(found, func(a, b WrittenIntention) int { return cmp.Compare(weakness(a), weakness(b)) })
	return found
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

// ReadCluster reads such a name. Any other gives the zero value.
func (m Mesh) ReadCluster(name string) NamedCluster {
	n, ok := parseClusterName(name, m.client.consul.dnsDomains())
	if !ok {
		return NamedCluster{}
	}
	n.domain = consulDomain
	return NamedCluster{
		Service:   n.serviceID(m.client.consul),
		InMesh:    n.virtual,
		IsPart:    n.tag != "" || n.subset != "",
		Canonical: n.String(),
	}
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

// DeclaredCalls passes to add the calls that upstreams, ingress entries, routes and intentions name, some more
// than once. One end of each is local.
func (m Mesh) DeclaredCalls(add func(Call)) {
	c := m.client.consul
	for _, registration := range c.state.AllProxies() {
		for _, u := range orZero(registration.Service.Proxy).Upstreams {
			if hasBind(u) && !isForeign(u) && !isQuery(u) {
				add(Call{From: Identity(registration), To: upstreamService(c, u)})
			}
		}
	}
	speaking := m.servicesSpeakingOnce()
	for _, gateway := range entries[api.IngressGatewayConfigEntry](c.state, api.IngressGateway) {
		for _, listener := range gateway.Listeners {
			protocol := mesh.Protocol(strings.ToLower(listener.Protocol))
			services := ingressServices(listener.Services, protocol, speaking, mesh.Subject{}, new(mesh.Problems))
			for _, service := range services {
				add(Call{From: mesh.Local(gateway.Name), To: service.id()})
			}
		}
	}
	for _, routed := range m.RoutedCalls() {
		add(routed.Call)
	}
	for _, e := range entries[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions) {
		for _, source := range e.Sources {
			if e.Name != wildcard && source.Name != wildcard && isSourceIn(foldPeer(source.Peer), source) {
				add(Call{From: serviceOfPeer(source.Peer, source.Name), To: mesh.Local(e.Name)})
			}
		}
	}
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
