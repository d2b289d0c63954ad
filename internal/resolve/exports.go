package resolve

import (
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// exportsName is that of the one exported-services entry, which is named after its partition.
const exportsName = "default"

// export is one name that this cluster offers to one peer.
type export struct {
	service mesh.ServiceID
	peer    string
}

// sni is what the peer's callers send.
func (e export) sni(c *consul) string {
	return strings.ToLower(e.service.Name + ".default.default." + e.peer + ".external." + c.roots.TrustDomain)
}

// exportProtocol is the one that Consul tells peers, on which it depends whose certificate they expect. Versions of
// Consul differ on service-defaults that have no protocol, so in that case it is asked.
func exportProtocol(c *consul, service mesh.ServiceID) mesh.Protocol {
	protocol := chainProtocol(c, service)
	if protocol == c.protocolOf(service) {
		return protocol
	}
	if told, known := mesh.ParseProtocol(c.state.ChainIPs(service.Name).Protocol); known {
		return told
	}
	return protocol
}

// exportedServices returns the list in the entry, which is empty if there is none.
func exportedServices(c *consul) []api.ExportedService {
	return entryOrEmpty[api.ExportedServicesConfigEntry](c.state, api.ExportedServices, exportsName).Services
}

// consumersOf returns the sorted peers to which a local name is exported, by itself or by *.
func consumersOf(c *consul, name string, problems *mesh.Problems) (peers []string) {
	for _, exported := range exportedServices(c) {
		covers := strings.EqualFold(exported.Name, name) || exported.Name == wildcard && name != "consul"
		if !covers || !isDefault(exported.Namespace) && exported.Namespace != wildcard {
			continue
		}
		problems.Add(newerProblems(c, api.ExportedServices, exportsName)...)
		for _, consumer := range exported.Consumers {
			if consumer.Peer == "" {
				problems.Add(unsupported(aboutEntry(api.ExportedServices, exportsName), "partitions and sameness groups"))
			} else {
				peers = append(peers, foldPeer(consumer.Peer))
			}
		}
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}

// arrival is an export whose calls can end at a subset of some local service.
type arrival struct {
	export
	subset string
	// byFailover is set for a target that is trusted as in Consul, though a gateway follows no failover.
	byFailover bool
}

// arrivalsAt returns the exports whose calls can end at a service. Its own is not among them if it redirects them all.
func arrivalsAt(c *consul, service mesh.ServiceID, problems *mesh.Problems) (arrivals []arrival) {
	if len(exportedServices(c)) == 0 {
		return nil
	}
	for _, name := range namesLeadingTo(c, service) {
		from := mesh.Local(name)
		for _, route := range quietChain(c).compile(from) {
			for _, share := range route.shares {
				for i, target := range share.to.targets() {
					if target.broken || target.service.Folded() != service.Folded() {
						continue
					}
					for _, peer := range consumersOf(c, name, problems) {
						arrivals = append(arrivals, arrival{export: export{from, peer}, subset: target.subset, byFailover: i > 0})
					}
				}
			}
		}
	}
	return arrivals
}

// HiddenExports is the Problem of whatever an export may concern, while the token of xds cannot see those.
func HiddenExports() mesh.Problem {
	return needsConsul(mesh.ExportsHidden, mesh.AboutMesh.Described("the exported services"),
		"the token of xds may not read them, so calls from peers are refused",
		`give that token mesh = "read"`)
}
