package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// border is what a world knows of other clusters.
type border struct {
	// Peers are active, with the trust domain NAME.consul, unless they say otherwise.
	Peers          []state.Peering
	PeeringsHidden bool
	ExportsHidden  bool
	Imports        []importCase
	// Copied holds the addresses of the gateways of other datacenters as our own servers know them, and Sites what those
	// datacenters answer.
	Copied map[string][]string
	Sites  map[string]siteCase
}

type importCase struct {
	Peer, Name, Protocol, VirtualIP string
	// Domain replaces the peer's trust domain in its names.
	Domain string
}

type siteCase struct {
	Hidden   bool
	Err      string
	Gateways []string
	// Health has the status of the one instance of each of its services.
	Health map[string]string
}

// answer stores what a lookup gives.
func answer[T any](store *state.Store, ask func(*state.Reader), value T, err string) {
	asking := store.View().Reader()
	ask(asking)
	state.SetLookup(store, asking.Keys()[0], state.Lookup[T]{Value: value, Answered: true, Err: err})
}

func gatewaysAt(addresses ...string) (gateways []*api.ServiceEntry) {
	for _, address := range addresses {
		service := &api.AgentService{Kind: api.ServiceKindMeshGateway, ID: address, Address: address, Port: 8443}
		gateways = append(gateways, &api.ServiceEntry{Node: &api.Node{}, Service: service})
	}
	return gateways
}

func (b border) fill(store *state.Store) {
	peerings := state.Peerings{Hidden: b.PeeringsHidden}
	for _, peering := range b.Peers {
		peering.State = cmp.Or(peering.State, api.PeeringStateActive)
		if peering.State != api.PeeringStatePending {
			peering.TrustDomain = cmp.Or(peering.TrustDomain, peering.Name+".consul")
			peering.RootPEM = "roots of " + peering.Name
		}
		peerings.List = append(peerings.List, peering)
	}
	imports := state.Imports{}
	for _, i := range b.Imports {
		imports[i.Peer] = append(imports[i.Peer], i.Name)
		domain := cmp.Or(i.Domain, i.Peer+".consul")
		ip, _ := netip.ParseAddr(i.VirtualIP)
		imported := state.Import{Instances: gatewaysAt("203.0.113.1"), VirtualIP: ip, PeerMeta: state.PeerMeta{
			SNI:       []string{i.Name + ".default.default.us.external." + domain},
			SPIFFEIDs: []string{mesh.SPIFFEID(domain, "dc1", i.Name)},
			Protocol:  i.Protocol,
		}}
		answer(store, func(r *state.Reader) { r.Import(mesh.ServiceID{Peer: i.Peer, Name: i.Name}) }, imported, "")
	}
	answer(store, func(r *state.Reader) { r.AnyImport() }, len(imports) > 0, "")
	store.SetPeerings(peerings, imports)
	store.SetExportsHidden(b.ExportsHidden)

	copied := state.Federation{}
	for datacenter, addresses := range b.Copied {
		copied[datacenter] = gatewaysAt(addresses...)
	}
	answer(store, func(r *state.Reader) { r.Federation() }, copied, "")
	answer(store, func(r *state.Reader) { r.Datacenters() }, slices.Sorted(maps.Keys(b.Sites)), "")
	for datacenter, site := range b.Sites {
		remote := func(name string, inMesh bool) func(*state.Reader) {
			return func(r *state.Reader) { r.Remote(mesh.ServiceID{Datacenter: datacenter, Name: name}, inMesh) }
		}
		answer(store, func(r *state.Reader) { r.Site(datacenter) }, state.Site{Hidden: site.Hidden, Gateways: []string{"border"}}, site.Err)
		answer(store, remote("border", false), gatewaysAt(site.Gateways...), site.Err)
		for name, status := range site.Health {
			instance := &api.ServiceEntry{Node: &api.Node{}, Service: sidecarOf(name, "10.9.9.9"), Checks: api.HealthChecks{{Status: status}}}
			answer(store, remote(name, true), []*api.ServiceEntry{instance}, site.Err)
		}
	}
}
