package state

import (
	"context"

	"github.com/hashicorp/consul/api"
)

// Check tries once what Run would keep trying. It returns why Consul cannot be mirrored and what to do, or nothing.
func (m *Mirror) Check(ctx context.Context) (cause, fix string) {
	if _, err := m.describeCluster(ctx); err != nil {
		o := m.explain(err)
		return o.cause, o.fix
	}
	return "", ""
}

// Agent is what the agent that a Mirror talks to says about itself.
type Agent struct {
	HTTP2 bool
	// ConnectionLimit is per address. Zero is none.
	ConnectionLimit int
	// NewestEnvoy is the latest version that this Consul claims to support.
	NewestEnvoy string
}

// Agent needs agent:read. With an error, only HTTP2 is set.
func (m *Mirror) Agent(ctx context.Context) (Agent, error) {
	var self struct {
		DebugConfig struct{ HTTPMaxConnsPerClient int }
		XDS         struct{ SupportedProxies struct{ Envoy []string } }
	}
	_, err := m.client.Raw().Query("/v1/agent/self", &self, new(api.QueryOptions).WithContext(ctx))
	agent := Agent{HTTP2: m.transport.http2.Load(), ConnectionLimit: self.DebugConfig.HTTPMaxConnsPerClient}
	if versions := self.XDS.SupportedProxies.Envoy; len(versions) > 0 {
		agent.NewestEnvoy = versions[0]
	}
	return agent, err
}

// Hides reports whether ACLs leave any service or node out of what the token is shown.
func (m *Mirror) Hides(ctx context.Context) bool {
	options := new(api.QueryOptions).WithContext(ctx)
	// If Consul does not answer, the mirror says so.
	_, services, servicesErr := m.client.Catalog().Services(options)
	_, nodes, nodesErr := m.client.Catalog().Nodes(options)
	return servicesErr == nil && services.ResultsFilteredByACLs || nodesErr == nil && nodes.ResultsFilteredByACLs
}
