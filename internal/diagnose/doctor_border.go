package diagnose

import (
	"context"
	"fmt"

	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// checkBorder describes the peerings and the mesh gateways, if there are any. What is wrong with one is a warning: the
// proxies that it breaks have Problems.
func (d *Doctor) checkBorder(ctx context.Context, r *state.Reader) {
	d.steps.add(blindSpots(r)...)
	resolved := resolve.NewMesh(r)
	for _, row := range listPeerings(r, resolved.Exports()) {
		step := checkPeering(resolved.Peering(row.Name))
		if step.Result == OK {
			step.Text += fmt.Sprintf("; imports: %d", row.Imports)
			if row.Exports != nil {
				step.Text += fmt.Sprintf(", exports: %d", *row.Exports)
			}
		}
		d.steps.add(step.atMostWarning())
	}
	if len(r.MeshGateways()) == 0 {
		return
	}
	var steps Steps
	if err := d.store.Read(ctx, func(r *state.Reader) { steps = checkAllGateways(r) }); err != nil {
		steps = Steps{unknownStep(stepGateway, "Consul did not list the mesh gateways: %v", err).withFix(timeoutFix)}
	}
	d.steps.add(steps...)
}

func checkAllGateways(r *state.Reader) Steps {
	view, resolved := meshView{state: r}, resolve.NewMesh(r)
	steps := Steps{view.checkGatewayHealth(thisDatacenter, resolved.Gateways("")).atMostWarning()}
	for _, datacenter := range resolved.OtherDatacenters() {
		step := view.checkGatewayHealth(fmt.Sprintf("the datacenter %q", datacenter), resolved.Gateways(datacenter))
		if hidden := resolved.HiddenDatacenter(datacenter); len(hidden) > 0 {
			step = brokenBy(stepGateway, hidden[0])
		}
		steps.add(step.atMostWarning())
	}
	return steps
}
