package resolve

import (
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file has the questions of diagnosis that concern mesh gateways, other datacenters and peers.

// DNSName names a service of a peer or another datacenter as Consul's DNS does. A local one keeps its own name.
func DNSName(service mesh.ServiceID) string {
	switch {
	case service.Peer != "":
		return escapeLabel(service.Name) + ".virtual." + service.Peer + ".peer.consul"
	case service.Datacenter != "":
		return escapeLabel(service.Name) + ".virtual." + service.Datacenter + ".consul"
	}
	return service.Name
}

// ServicesNamed reads a name such as api.virtual.east.consul, and returns none for any other. Where the name does not
// say whether it means a peer or a datacenter, it returns both, the likelier first.
func (m Mesh) ServicesNamed(name string) []mesh.ServiceID {
	n, ok := parseClusterName(name, m.client.consul.dnsDomains())
	if !ok {
		return nil
	}
	c := m.client.consul
	service := n.spelledServiceID(c)
	label, _, _ := strings.Cut(name, ".")
	if typed, _ := url.PathUnescape(label); !service.IsLocal() && strings.EqualFold(typed, service.Name) {
		// Intentions tell letter case apart, and our catalog does not know another cluster's spelling.
		service.Name = typed
	}
	if service.Datacenter == "" || n.siteKind != "" || !n.virtual {
		return []mesh.ServiceID{service}
	}
	ofPeer := serviceOfPeer(n.site, service.Name)
	if slices.Contains(c.state.Datacenters().Value, n.site) {
		return []mesh.ServiceID{service, ofPeer}
	}
	// The peering may be hidden or gone.
	return []mesh.ServiceID{ofPeer, service}
}

// withRoots returns a consul that can write SNIs. The other questions must not wait for the certificate authority.
func (m Mesh) withRoots() *consul {
	c := *m.client.consul
	c.roots = c.state.Roots()
	return &c
}

// ServicesBehind returns the service of each Target of one of an upstream's clusters, also where that Target is empty.
func (m Mesh) ServicesBehind(upstream mesh.ServiceID, cluster string) (services []mesh.ServiceID) {
	c := m.withRoots()
	to := quietChain(c).destination(subsetID{service: upstream})
	for _, route := range quietChain(c).compile(upstream) {
		for _, share := range route.shares {
			if strings.Contains("~"+cluster, "~"+c.sni(share.to.subsetID)) {
				to = share.to
			}
		}
	}
	for _, target := range to.targets() {
		services = append(services, target.service)
	}
	return services
}

// Peering is one as proxies see it.
type Peering struct {
	Name        string
	State       api.PeeringState
	TrustDomain string
	// Trusted is set if calls may cross it. Problems then may still say that it is out of touch.
	Trusted  bool
	Problems mesh.Problems
}

// Peering also describes one that is missing or hidden.
func (m Mesh) Peering(name string) Peering {
	p := m.client.consul.peer(name)
	return Peering{Name: name, State: p.State, TrustDomain: p.TrustDomain, Trusted: p.isTrusted(), Problems: p.problems()}
}

// Import returns a trusted peer's own name for this cluster, or else why its service cannot be called.
func (m Mesh) Import(service mesh.ServiceID) (ourName string, _ mesh.Problems) {
	c := m.client.consul
	found := importOf(c, service)
	// The SNI is SERVICE.NAMESPACE.PARTITION.CALLER.external.TRUST_DOMAIN.
	start, _, _ := strings.Cut(found.sni, ".external.")
	return start[strings.LastIndex(start, ".")+1:], importProblems(service, c.peer(service.Peer), found)
}

// Exports returns the local services that mesh gateways offer to each peer, whether or not that peer is trusted.
func (m Mesh) Exports() map[string][]mesh.ServiceID {
	exports := map[string][]mesh.ServiceID{}
	for _, service := range exportedNames(m.client, struct{}{}) {
		for _, peer := range consumersOf(m.client.consul, service.Name, new(mesh.Problems)) {
			exports[peer] = append(exports[peer], service)
		}
	}
	return exports
}

// IsExported reports whether the exported-services entry offers a local name to a peer.
func (m Mesh) IsExported(service mesh.ServiceID, peer string) bool {
	return slices.Contains(consumersOf(m.client.consul, service.Name, new(mesh.Problems)), peer)
}

// IsReachedBy reports whether a local service is exported to a peer, or is a target of one that is.
func (m Mesh) IsReachedBy(peer string, service mesh.ServiceID) bool {
	isFromPeer := func(a arrival) bool { return a.peer == peer }
	return m.IsExported(service, peer) ||
		slices.ContainsFunc(arrivalsAt(m.client.consul, service, new(mesh.Problems)), isFromPeer)
}

// ExportSNI returns what a peer's callers send for a local service.
func (m Mesh) ExportSNI(service mesh.ServiceID, peer string) string {
	return export{service: service, peer: peer}.sni(m.withRoots())
}

// Entrance returns the one cluster by which another datacenter's callers reach a local service. It is named as its SNI.
func (m Mesh) Entrance(service mesh.ServiceID) mesh.Proxy {
	c := m.withRoots()
	sni := c.sni(subsetID{service: service})
	target := subsetTargets(c, service, new(mesh.Problems))[sni]
	target.Mesh = true
	return mesh.Proxy{
		Clusters:    []mesh.Cluster{{Name: sni, Servers: []mesh.ServerIdentity{{SNI: sni}}}},
		Assignments: []mesh.Assignment{{Name: sni, Targets: []mesh.Target{target}}},
	}
}

// OtherDatacenters returns those to which a mesh gateway has a passage.
func (m Mesh) OtherDatacenters() []string { return otherDatacenters(m.client, struct{}{}) }

// HiddenDatacenter returns the Problem of a datacenter in which the server's token reads nothing, if it is one.
func (m Mesh) HiddenDatacenter(name string) mesh.Problems {
	return hiddenDatacenterProblems(m.client.consul, name)
}

// Group is some instances, by their health.
type Group struct {
	Healthy []*api.ServiceEntry
	Failing []*api.ServiceEntry
	// Partial is set while Consul has yet to answer.
	Partial  bool
	Problems mesh.Problems
}

// Total counts them all.
func (g Group) Total() int { return len(g.Healthy) + len(g.Failing) }

func (g *Group) add(instance *api.ServiceEntry, healthy bool) {
	if healthy {
		g.Healthy = append(g.Healthy, instance)
	} else {
		g.Failing = append(g.Failing, instance)
	}
}

// Gateways returns the mesh gateways of a datacenter, which is "" for the local one. If there is none, Problems say so.
func (m Mesh) Gateways(datacenter string) Group {
	target := mesh.Target{Via: mesh.ViaLocalGateway}
	if datacenter != "" {
		target = mesh.Target{Service: mesh.ServiceID{Datacenter: datacenter}, Via: mesh.ViaRemoteGateway}
	}
	gateways := m.dialled(target)
	if gateways.Total() == 0 && !gateways.Partial {
		gateways.Problems.Add(noGateway(m.client.consul.state, datacenter))
	}
	return gateways
}

// PeerGateways returns the mesh gateways at which a peer offers a service.
func (m Mesh) PeerGateways(service mesh.ServiceID) Group {
	return m.dialled(mesh.Target{Service: service.Folded(), Mesh: true})
}

func (m Mesh) dialled(target mesh.Target) Group {
	endpoints, instanceAt := Instances(m.client.consul.state, mesh.Assignment{Targets: []mesh.Target{target}})
	group := Group{Partial: endpoints.Partial, Problems: endpoints.Problems}
	for _, endpoint := range endpoints.Priorities[0] {
		group.add(instanceAt[endpoint.Address], endpoint.Healthy)
	}
	return group
}

// BehindGateways returns the instances for which a target's gateways stand in. Their addresses do not matter here.
func (m Mesh) BehindGateways(target mesh.Target) (group Group) {
	found := findInstances(m.client.consul.state, target, &group.Problems)
	group.Partial = !found.Answered
	// The proxy's build has reported an invalid filter, and left its target empty.
	filter, _ := parseFilter(target.Filter)
	for _, instance := range found.Value {
		if filter(instance) || isTerminating(instance) {
			_, healthy := weigh(instance.Checks, instance.Service.Weights, target.OnlyPassing)
			group.add(instance, healthy)
		}
	}
	return group
}

// ImportsNamed returns the services of a name that peers export to this cluster.
func (m Mesh) ImportsNamed(name string) (services []mesh.ServiceID) {
	imports := m.client.consul.state.Imports()
	for _, peer := range sortedKeys(imports) {
		service := serviceOfPeer(peer, name).Folded()
		if _, found := slices.BinarySearch(imports[peer], service.Name); found {
			services = append(services, service)
		}
	}
	return services
}
