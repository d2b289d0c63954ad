package harness

import (
	"reflect"

	"github.com/hashicorp/consul/api"
)

// SyncProxies makes the catalog agree with the agent about its proxies. A busy Consul 1.14 agent now and then takes a
// registration for synced when it is not, and sends it only with its next full sync, which can be a minute later.
// It does nothing while the catalog cannot be read.
func (c *Consul) SyncProxies() {
	c.t.Helper()
	agent := c.Client.Agent()
	proxies, err := agent.ServicesWithFilter(`Kind != ""`)
	if err != nil || len(proxies) == 0 {
		return
	}
	node, _, err := c.Client.Catalog().Node(c.Node, &api.QueryOptions{Filter: `Kind != ""`})
	if err != nil || node == nil {
		return
	}
	for id, proxy := range proxies {
		if listed := node.Services[id]; listed != nil && isSameProxy(listed, proxy) {
			continue
		}
		// The agent sends a check together with its service. The proxy may have gone meanwhile.
		check := &api.AgentCheckRegistration{Name: "sync-" + id, ServiceID: id}
		check.TTL = "1h"
		check.Status = api.HealthPassing
		if agent.CheckRegister(check) == nil {
			_ = agent.CheckDeregister(check.Name)
		}
	}
}

func isSameProxy(a, b *api.AgentService) bool {
	return a.Service == b.Service && a.Address == b.Address && a.Port == b.Port && reflect.DeepEqual(a.Proxy, b.Proxy)
}
