package edit

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

const (
	// unknownAddress is reserved for documentation, so that no real node has it.
	unknownAddress = "192.0.2.1"
	unknownNode    = "new-node"
	maxShownNodes  = 3
)

// place chooses the node of each service. The one that a Request names may be empty.
func (a *agents) place(services []*write, named string) (mistakes []error) {
	var node *host
	var assumption string
	if named != "" {
		node, assumption = a.hostNamed(named)
	}
	for _, w := range services {
		existing := a.catalog.byID[state.Fold(w.Name)]
		switch {
		case node != nil:
			w.node = node
			if assumption != "" {
				w.note("%s", assumption)
			}
		case len(existing) == 1:
			w.node = a.catalog.hostOf(existing[0])
		case len(existing) > 1:
			mistakes = append(mistakes, w.mistake("the service ID %q is on %d nodes, such as %s; pass --node",
				w.Name, len(existing), someNodesOf(existing)))
		case !w.isDeletion():
			w.node = a.likelyHost(w.service.Name)
			w.note("it is assumed to run on the node %q; pass --node for another", w.node.Node.Node)
		}
	}
	return mistakes
}

func someNodesOf(instances []*api.ServiceEntry) string {
	var names []string
	for _, instance := range instances[:min(len(instances), maxShownNodes)] {
		names = append(names, instance.Node.Node)
	}
	return strings.Join(names, ", ")
}

// hostNamed makes up a node that has no service yet, since the state shows only those that do.
func (a *agents) hostNamed(name string) (node *host, assumption string) {
	if known := a.catalog.hosts[state.Fold(name)]; known != nil {
		return known, ""
	}
	hint := didYouMean(name, slices.Sorted(maps.Keys(a.catalog.hosts)))
	return a.addHost(name),
		fmt.Sprintf("no service runs on the node %q, so it is assumed to be healthy and at %s%s", name, unknownAddress, hint)
}

func (a *agents) addHost(name string) *host {
	node := newHost(
		&api.Node{Node: name, Address: unknownAddress, Datacenter: a.before.state.Cluster().Datacenter},
		api.HealthChecks{{Node: name, CheckID: agentCheck, Name: "Serf Health Status", Status: api.HealthPassing}},
	)
	a.catalog.hosts[state.Fold(name)] = node
	return node
}

// likelyHost returns a healthy node with an agent, by preference one that has an instance of the service.
func (a *agents) likelyHost(service string) *host {
	fits := func(node *host) bool {
		return hasAgent(node.checks) && node.checks.AggregatedStatus() == api.HealthPassing
	}
	for _, instance := range a.catalog.byName[state.Fold(service)] {
		if node := a.catalog.hostOf(instance); fits(node) {
			return node
		}
	}
	if a.anyHost != nil {
		return a.anyHost
	}
	for _, name := range slices.Sorted(maps.Keys(a.catalog.hosts)) {
		if fits(a.catalog.hosts[name]) {
			a.anyHost = a.catalog.hosts[name]
			return a.anyHost
		}
	}
	a.anyHost = a.addHost(unknownNode)
	return a.anyHost
}
