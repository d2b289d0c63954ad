package diagnose_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// peer is a peering in a given. The zero value is active, and knows this cluster as "us".
type peer struct {
	State api.PeeringState
	// TrustDomain is NAME.consul unless it is set.
	TrustDomain string
	// Imports holds the protocol of each service that it exports.
	Imports map[string]string
	// GatewayFails makes the check of its one mesh gateway critical.
	GatewayFails bool
}

// borderRoutes answers what concerns peers and other datacenters, and leaves the rest to next.
func (c *stubConsul) borderRoutes(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		datacenter, peer := r.FormValue("dc"), r.FormValue("peer")
		switch path := r.URL.Path; {
		case path == "/v1/internal/acl/authorize":
			c.authorize(w, r, next)
		case path == "/v1/peerings":
			reply(w, c.peerings())
		case path == "/v1/internal/ui/services":
			reply(w, []any{})
		case peer != "":
			reply(w, c.imported(peer, path))
		case path == "/v1/catalog/datacenters":
			reply(w, c.given.datacenters())
		case path == "/v1/internal/federation-states/mesh-gateways":
			reply(w, state.Federation{})
		case datacenter == "" || datacenter == "dc1":
			next.ServeHTTP(w, r)
		case slices.Contains(c.given.Consul.Unreachable, datacenter):
			http.Error(w, "No path to datacenter", http.StatusInternalServerError)
		case slices.Contains(c.given.Consul.Anonymous, datacenter):
			reply(w, nil)
		case path == "/v1/catalog/service/consul":
			reply(w, []api.CatalogService{{Node: "server"}})
		case path == "/v1/catalog/services":
			reply(w, c.given.namesIn(datacenter, r.FormValue("filter") != ""))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// authorize grants mesh and peering unless the quirks withhold them.
func (c *stubConsul) authorize(w http.ResponseWriter, r *http.Request, next http.Handler) {
	body, _ := io.ReadAll(r.Body) // what is cut short does not parse
	var questions []struct{ Resource string }
	if json.Unmarshal(body, &questions) == nil && slices.Contains([]string{"mesh", "peering"}, questions[0].Resource) {
		reply(w, []map[string]bool{{"Allow": !slices.Contains(c.given.Consul.Lacks, questions[0].Resource)}})
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	next.ServeHTTP(w, r)
}

func (c *stubConsul) trustDomainOf(peer string) string {
	return cmp.Or(c.given.Peers[peer].TrustDomain, peer+".consul")
}

func (c *stubConsul) peerings() (list []api.Peering) {
	for i, name := range slices.Sorted(maps.Keys(c.given.Peers)) {
		p := c.given.Peers[name]
		peering := api.Peering{ID: name, Name: name, State: cmp.Or(p.State, api.PeeringStateActive), CreateIndex: uint64(i)}
		peering.StreamStatus.ImportedServices = slices.Collect(maps.Keys(p.Imports))
		if p.State != api.PeeringStatePending {
			peering.PeerCAPems = []string{c.Root()}
			peering.PeerServerName = "server.dc1.peering." + c.trustDomainOf(name)
		}
		list = append(list, peering)
	}
	return list
}

// imported returns the rows under a health path. The peer's datacenter has the name of ours.
func (c *stubConsul) imported(peer, path string) (rows []any) {
	type object = map[string]any
	p, trustDomain := c.given.Peers[peer], c.trustDomainOf(peer)
	for i, name := range slices.Sorted(maps.Keys(p.Imports)) {
		if path != "/v1/health/connect/"+name {
			continue
		}
		var checks api.HealthChecks
		if p.GatewayFails {
			checks = api.HealthChecks{{Name: "overall-check", Status: api.HealthCritical}}
		}
		rows = append(rows, object{"Node": api.Node{Node: "n1", Datacenter: "dc1"}, "Checks": checks, "Service": object{
			"Kind": api.ServiceKindConnectProxy, "ID": name + "-proxy", "Service": name + "-proxy", "PeerName": peer,
			"Address": "10.9.0.1", "Port": 8443, "Proxy": object{"DestinationServiceName": name},
			"TaggedAddresses": object{"consul-virtual": object{"Address": fmt.Sprintf("240.0.%d.%d", peer[0], i+1)}},
			"Connect": object{"PeerMeta": state.PeerMeta{
				SNI:       []string{name + ".default.default.us.external." + trustDomain},
				SPIFFEIDs: []string{"spiffe://" + trustDomain + "/ns/default/dc/dc1/svc/" + name},
				Protocol:  p.Imports[name],
			}},
		}})
	}
	return rows
}

// datacenters returns those that have an instance.
func (g *given) datacenters() []string {
	names := []string{"dc1"}
	for _, instance := range g.Instances {
		names = append(names, instance.Node.Datacenter)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// namesIn lists a datacenter's services as the catalog does, with those that only a sidecar names.
func (g *given) namesIn(datacenter string, onlyGateways bool) map[string][]string {
	names := map[string][]string{}
	for name, instances := range g.instancesIn(datacenter) {
		if !onlyGateways || state.IsMeshGateway(instances[0]) {
			names[name] = nil
			names[cmp.Or(state.Destination(instances[0].Service), name)] = nil
		}
	}
	return names
}
