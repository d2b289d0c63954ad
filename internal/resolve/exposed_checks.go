package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// checksToExpose prefers the node's agent to the catalog, which learns a check's port and path minutes later. It
// also returns where that agent shows the checks' local ports.
func checksToExpose(p *registered, problems *mesh.Problems) (checks []mesh.CheckToExpose, agentXDS string) {
	app := p.app()
	if app == nil || len(app.Probes) == 0 {
		return nil, ""
	}
	probes := app.Probes
	agent := p.consul.state.AgentProbes(p.Node, p.NodeAddress)
	if agent.Answered {
		probes = slices.DeleteFunc(slices.Clone(agent.Value), func(probe state.Probe) bool {
			return probe.ServiceID != app.Service.ID
		})
	}
	node := mesh.AboutNode.Named(p.Node)
	if agent.Err != "" && agent.Answered {
		problems.Report(mesh.NoAnswer, node.Worded("the agent of %s", node),
			"its exposed checks stay as it last gave them: "+agent.Err,
			"check that the agent runs")
	} else if agent.Err != "" {
		problems.Report(mesh.ChecksFromCatalog, node.Worded("Expose.Checks on %s", node),
			"its checks come from the catalog, which can lag by minutes: "+agent.Err,
			"run xds beside that agent, add the agent's address to --agent-cidr, or list the paths in Expose.Paths")
	}
	for _, probe := range probes {
		agentXDS = probe.AgentXDS
		checks = append(checks, mesh.CheckToExpose{
			ID:            probe.ID,
			Name:          probe.Name,
			GRPC:          probe.GRPC,
			ExposedPort:   probe.ExposedPort,
			LastTarget:    probe.LastTarget,
			DefinedTarget: probe.DefinedTarget,
			NoOutput:      probe.NoOutput,
		})
	}
	return checks, agentXDS
}
