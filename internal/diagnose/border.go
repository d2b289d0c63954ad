package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// This file has what Status and the Doctor both say of mesh gateways and peers.

// Gateway is a mesh gateway, with its health in Consul.
type Gateway struct {
	ID         string `json:"id"`
	Node       string `json:"node"`
	Datacenter string `json:"datacenter"`
	Healthy    bool   `json:"healthy"`
	// Reason is why it is not healthy.
	Reason string `json:"reason,omitempty"`
}

// Peering is a cluster that this one is peered with.
type Peering struct {
	Name string `json:"name"`
	// State is Consul's, such as ACTIVE.
	State string `json:"state"`
	// Trusted is set if calls may cross it.
	Trusted bool `json:"trusted"`
	// Reason is why it is not trusted, or that it is out of touch.
	Reason string `json:"reason,omitempty"`
	// Imports and Exports count services. Exports is nil while the server's token hides them.
	Imports int  `json:"imports"`
	Exports *int `json:"exports,omitempty"`
}

// listGateways has the local ones first. Those of other datacenters are known only while a proxy needs them.
func listGateways(r *state.Reader) (rows []Gateway) {
	resolved := resolve.NewMesh(r)
	view := meshView{state: r}
	for _, datacenter := range append([]string{""}, resolved.OtherDatacenters()...) {
		group := resolved.Gateways(datacenter)
		add := func(instance *api.ServiceEntry, reason string) {
			rows = append(rows, Gateway{
				ID:         instance.Service.ID,
				Node:       instance.Node.Node,
				Datacenter: cmp.Or(datacenter, r.Cluster().Datacenter),
				Healthy:    reason == "",
				Reason:     reason,
			})
		}
		for _, instance := range group.Failing {
			add(instance, "it "+view.whyFailing(instance, mesh.Target{}))
		}
		for _, instance := range group.Healthy {
			add(instance, "")
		}
	}
	return rows
}

func listPeerings(r *state.Reader, exports map[string][]mesh.ServiceID) (rows []Peering) {
	resolved := resolve.NewMesh(r)
	for _, listed := range r.Peerings().List {
		peering := resolved.Peering(listed.Name)
		row := Peering{
			Name:    peering.Name,
			State:   string(peering.State),
			Trusted: peering.Trusted,
			Imports: len(r.Imports()[peering.Name]),
		}
		if len(peering.Problems) > 0 {
			row.Reason = peering.Problems[0].Cause
		}
		if !r.ExportsHidden() {
			row.Exports = new(len(exports[peering.Name]))
		}
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b Peering) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

// blindSpots returns warnings about what the server's token cannot see. A mesh without peers needs none of it.
func blindSpots(r *state.Reader) (notes Steps) {
	if r.Cluster().LacksMeshRead && !r.ExportsHidden() {
		notes.add(warningStep(stepExport, "exports cannot be seen, since the token of xds lacks mesh:read").
			withFix(`before you export a service to a peer, give that token mesh = "read"`))
	}
	switch peerings := r.Peerings(); {
	case peerings.Hidden:
		notes.add(warningStep(stepPeering, "peerings cannot be seen, since the token of xds lacks peering:read").
			withFix(`if this cluster has a peer or a mesh gateway, give that token peering = "read"`))
	case peerings.Err != "":
		notes.add(warningStep(stepPeering, "peerings cannot be seen: %s", peerings.Err).
			withFix("if this cluster has a peer or a mesh gateway, let xds reach /v1/peerings"))
	}
	return notes
}

// withExportFindings adds what is wrong with the exports, whichever proxies are connected.
func withExportFindings(findings []mesh.Finding, r *state.Reader, exports map[string][]mesh.ServiceID) []mesh.Finding {
	isHidden := func(finding mesh.Finding) bool { return finding.Reason == mesh.ExportsHidden }
	if r.ExportsHidden() && !slices.ContainsFunc(findings, isHidden) {
		findings = append(findings, mesh.Finding{Problem: resolve.HiddenExports(), For: []string{thisServer}, Count: 1})
	}
	if len(exports) == 0 {
		return findings
	}
	resolved := resolve.NewMesh(r)
	gateways := resolved.Gateways("")
	if len(gateways.Healthy) > 0 {
		return findings
	}
	// A service outside the mesh is exported only to be looked up, which takes no gateway.
	stranded := map[string]bool{}
	for peer, services := range exports {
		if resolved.Peering(peer).Trusted {
			for _, service := range filter(services, resolved.Callable) {
				stranded[service.Name] = true
			}
		}
	}
	if len(stranded) == 0 {
		return findings
	}
	lack, fix := "no mesh gateway", registerGatewayFix
	if len(r.MeshGateways()) > 0 {
		lack, fix = "no healthy mesh gateway", "repair the gateways: consul watch -type checks -state critical"
	}
	problem := mesh.NewProblem(mesh.NoLocalGateway, mesh.AboutMesh.Described("the exported services"),
		fmt.Sprintf("this datacenter has %s, so no peer can call them", lack), fix)
	names := slices.Sorted(maps.Keys(stranded))
	return append(findings, mesh.Finding{Problem: problem, For: names[:min(len(names), maxNamed)], Count: len(names)})
}
