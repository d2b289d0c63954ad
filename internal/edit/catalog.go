package edit

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// agentCheck is the check that Consul gives to each node that runs an agent.
const agentCheck = "serfHealth"

// serverID is that of the service which each of Consul's servers has.
const serverID = "consul"

// futureIndex is above any index of Consul's, since the state lets the latest write win.
const futureIndex = 1 << 52

// catalog holds all instances while some are being changed. It replaces an instance, and never changes one.
type catalog struct {
	byName map[string][]*api.ServiceEntry
	byID   map[string][]*api.ServiceEntry
	hosts  map[string]*host
	// names holds the keys of byName as they were at first, in order.
	names   []string
	changed map[string]bool
}

// host is a node, as its instances show it.
type host struct {
	*api.Node
	// checks are the node's own.
	checks api.HealthChecks
	// usedPorts holds the ports that its services use.
	usedPorts map[int]bool
	isServer  bool
}

func newCatalog(r *state.Reader) *catalog {
	services := r.Services()
	c := &catalog{
		byName:  make(map[string][]*api.ServiceEntry, len(services)),
		byID:    make(map[string][]*api.ServiceEntry, len(services)),
		hosts:   map[string]*host{},
		changed: map[string]bool{},
	}
	for _, service := range services {
		c.names = append(c.names, state.Fold(service.Name))
		for _, instance := range r.Instances(service.Name) {
			c.index(instance)
		}
	}
	return c
}

func (c *catalog) index(instance *api.ServiceEntry) {
	name := state.Fold(instance.Service.Service)
	id := state.Fold(instance.Service.ID)
	node := state.Fold(instance.Node.Node)
	c.byName[name] = append(c.byName[name], instance)
	c.byID[id] = append(c.byID[id], instance)
	if c.hosts[node] == nil {
		ofService := func(check *api.HealthCheck) bool { return check.ServiceID != "" }
		c.hosts[node] = newHost(instance.Node, slices.DeleteFunc(slices.Clone(instance.Checks), ofService))
	}
	c.hosts[node].usedPorts[instance.Service.Port] = true
	if id == serverID {
		c.hosts[node].isServer = true
	}
}

func newHost(node *api.Node, checks api.HealthChecks) *host {
	return &host{Node: node, checks: checks, usedPorts: map[int]bool{}}
}

// hasAgent tells the checks of an agent's node from those of one that was written straight to the catalog. An agent
// removes from its node whatever it has not registered itself.
func hasAgent(checks api.HealthChecks) bool {
	return slices.ContainsFunc(checks, func(check *api.HealthCheck) bool { return check.CheckID == agentCheck })
}

// find returns an instance, or nil.
func (c *catalog) find(node *host, id string) *api.ServiceEntry {
	for _, instance := range c.byID[state.Fold(id)] {
		if c.hostOf(instance) == node {
			return instance
		}
	}
	return nil
}

func (c *catalog) hostOf(instance *api.ServiceEntry) *host {
	return c.hosts[state.Fold(instance.Node.Node)]
}

// replace takes nil for either instance.
func (c *catalog) replace(old, next *api.ServiceEntry) {
	if old != nil {
		name := state.Fold(old.Service.Service)
		id := state.Fold(old.Service.ID)
		isOld := func(instance *api.ServiceEntry) bool { return instance == old }
		c.byName[name] = slices.DeleteFunc(c.byName[name], isOld)
		c.byID[id] = slices.DeleteFunc(c.byID[id], isOld)
		c.changed[name] = true
	}
	if next != nil {
		c.index(next)
		c.changed[state.Fold(next.Service.Service)] = true
	}
}

// update replaces the service of each instance of a name for which a function returns another.
func (c *catalog) update(name string, change func(*api.ServiceEntry) *api.AgentService) {
	for i, instance := range c.byName[name] {
		service := change(instance)
		if service == instance.Service {
			continue
		}
		next := &api.ServiceEntry{Node: instance.Node, Service: service, Checks: instance.Checks}
		withID := c.byID[state.Fold(service.ID)]
		withID[slices.Index(withID, instance)] = next
		c.byName[name][i] = next
		c.changed[name] = true
	}
}

// changes returns copies of the instances of each changed name, since the state writes to what it is given.
func (c *catalog) changes() map[string][]*api.ServiceEntry {
	lists := make(map[string][]*api.ServiceEntry, len(c.changed))
	for name := range c.changed {
		lists[name] = nil
		for _, instance := range c.byName[name] {
			lists[name] = append(lists[name], copyOf(instance))
		}
	}
	return lists
}

func copyOf(instance *api.ServiceEntry) *api.ServiceEntry {
	copied := &api.ServiceEntry{Node: new(*instance.Node), Service: new(*instance.Service)}
	if proxy := instance.Service.Proxy; proxy != nil {
		copied.Service.Proxy = new(*proxy)
	}
	copied.Checks = slices.Clone(instance.Checks)
	for i, check := range copied.Checks {
		copied.Checks[i] = new(*check)
	}
	return copied
}
