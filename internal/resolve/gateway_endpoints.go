package resolve

import (
	"cmp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// throughGateways returns the mesh gateways that stand in for some instances. A gateway takes calls only while it and
// all that lies beyond it are healthy, which is what starts a failover.
func (b *endpointsBuilder) throughGateways(instances []*api.ServiceEntry, target mesh.Target) []mesh.Endpoint {
	takesCalls := target.Service.IsZero() || anyHealthy(instances, target)
	first := target.Service.Datacenter
	if target.Via == mesh.ViaLocalGateway {
		if target.Service.Datacenter != "" {
			second := b.gatewaysOf(target.Service.Datacenter, target)
			takesCalls = takesCalls && (!second.Answered || anyHealthy(second.Value, mesh.Target{}))
		}
		first = ""
	}
	gateways := b.gatewaysOf(first, target)
	b.result.Partial = b.result.Partial || !gateways.Answered
	endpoints := b.endpoints(gateways.Value, mesh.Target{Service: mesh.ServiceID{Datacenter: first}})
	if takesCalls {
		return endpoints
	}
	if b.forOwnEnvoy {
		return nil
	}
	for i := range endpoints {
		endpoints[i].Healthy = false
	}
	return endpoints
}

func anyHealthy(instances []*api.ServiceEntry, target mesh.Target) bool {
	// The proxy's build has reported an invalid filter, and left its target empty.
	filter, _ := parseFilter(target.Filter)
	return slices.ContainsFunc(instances, func(instance *api.ServiceEntry) bool {
		_, healthy := weigh(instance.Checks, instance.Service.Weights, target.OnlyPassing)
		return healthy && (filter(instance) || isTerminating(instance))
	})
}

// gatewaysOf is findGateways, and reports a datacenter that has none for a service's calls.
func (b *endpointsBuilder) gatewaysOf(datacenter string, target mesh.Target) instanceLookup {
	gateways := findGateways(b.state, datacenter, &b.result.Problems)
	if gateways.Answered && len(gateways.Value) == 0 && !target.Service.IsZero() {
		b.result.Problems.Add(noGateway(b.state, datacenter))
	}
	return gateways
}

func noGateway(r *state.Reader, datacenter string) mesh.Problem {
	if datacenter == "" {
		return mesh.NewProblem(mesh.NoLocalGateway, mesh.AboutDatacenter.Named(r.Cluster().Datacenter),
			"it has no mesh gateway, so calls that must leave it in the mode local fail",
			"register a mesh gateway here, or choose another mode")
	}
	return mesh.NewProblem(mesh.NoRemoteGateway, mesh.AboutDatacenter.Named(datacenter),
		"it has no mesh gateway, so calls to it in the modes local and remote fail",
		"register a mesh gateway there, or choose the mode none")
}

// findGateways returns the mesh gateways of a datacenter, which is "" for the local one. What another datacenter says
// itself is the most current. The copy that our own servers keep counts while it does not answer, unless that is older.
func findGateways(r *state.Reader, datacenter string, problems *mesh.Problems) instanceLookup {
	if datacenter == "" {
		return instanceLookup{Value: r.MeshGateways(), Answered: true}
	}
	copied, isCopied := r.Federation().Value[datacenter]
	var own instanceLookup
	if isCopied {
		// That answer may have to cross the very gateway that waits for this one.
		r.WithoutWaiting(func() { own = askForGateways(r, datacenter) })
	} else {
		own = askForGateways(r, datacenter)
	}
	if own.Err != "" {
		problems.Add(datacenterAway(datacenter, own.Err))
	}
	useOwn := own.Answered && (own.Err == "" || lastChange(own.Value) > lastChange(copied))
	if useOwn || !isCopied {
		return own
	}
	return instanceLookup{Value: copied, Answered: true}
}

func askForGateways(r *state.Reader, datacenter string) instanceLookup {
	site := r.Site(datacenter)
	found := instanceLookup{Answered: site.Answered && !site.Value.Hidden, Err: site.Err}
	for _, name := range site.Value.Gateways {
		named := r.Remote(mesh.ServiceID{Datacenter: datacenter, Name: name}, false)
		found.Answered = found.Answered && named.Answered
		found.Err = cmp.Or(found.Err, named.Err)
		for _, instance := range named.Value {
			if state.IsMeshGateway(instance) {
				found.Value = append(found.Value, instance)
			}
		}
	}
	return found
}

func lastChange(instances []*api.ServiceEntry) (index uint64) {
	for _, instance := range instances {
		index = max(index, instance.Service.ModifyIndex)
	}
	return index
}

// unresolvedGatewayProblems reports the hostnames of other clusters' gateways and servers that have never resolved
// here. Consul leaves those to Envoy, where they may.
func unresolvedGatewayProblems(c *client, assignments []mesh.Assignment) (problems mesh.Problems) {
	var targets []mesh.Target
	for _, assignment := range assignments {
		for _, target := range assignment.Targets {
			dialsPeer := target.Service.Peer != "" && target.Via == mesh.Directly
			if dialsPeer || target.Via == mesh.ViaRemoteGateway || target.Addresses != "" {
				targets = append(targets, target)
			}
		}
	}
	if len(targets) == 0 {
		return nil
	}
	for _, host := range derive(c, targets, unresolvedHosts) {
		problems.Add(needsConsul(mesh.NoAnswer, mesh.AboutHostname.Named(host),
			"it leads to another cluster, and has never resolved where xds runs",
			"make it resolve there"))
	}
	return problems
}

func unresolvedHosts(c *client, targets []mesh.Target) (hosts []string) {
	r := c.consul.state
	for _, problem := range Endpoints(r, mesh.Assignment{Targets: targets}).Problems {
		if host := problem.Subject; host.Kind == mesh.AboutHostname && isUnresolved(r, host.Name) {
			hosts = append(hosts, host.Name)
		}
	}
	return hosts
}
