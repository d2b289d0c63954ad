package catalog

import (
	"context"
	"net"
	"strconv"
)

// Check tries once what Run would keep trying. It returns why Consul cannot be mirrored and what to do, or nothing.
func (m *Mirror) Check(ctx context.Context) (cause, fix string) {
	if _, err := m.describeCluster(ctx); err != nil {
		failure := explainError(m.config, err)
		return failure.cause, failure.fix
	}
	return "", ""
}

// Agent is what the agent that a Mirror talks to says about itself.
type Agent struct {
	// HTTP2 is set if the agent has answered over HTTP/2.
	HTTP2 bool
	// ConnectionLimit is per address. Zero is none.
	ConnectionLimit int
	// NewestEnvoy is the latest version that this Consul claims to support.
	NewestEnvoy string
	// HTTPS is the URL of its API, and XDS the address of its gRPC port. They are empty if those are off.
	HTTPS string
	XDS   string
}

// Agent asks the agent about itself, which needs agent:read. With an error, only HTTP2 is known, and XDS has the usual
// port.
func (m *Mirror) Agent(ctx context.Context) (Agent, error) {
	var self struct {
		DebugConfig struct{ HTTPMaxConnsPerClient, HTTPSPort int }
		XDS         struct {
			SupportedProxies struct{ Envoy []string }
			Ports            grpcPorts
		}
	}
	_, err := m.client.Raw().Query("/v1/agent/self", &self, withContext(ctx))
	if err != nil {
		self.XDS.Ports = usualGRPCPorts
	}
	host := agentHost(m.config.Address)
	agent := Agent{
		HTTP2:           m.transport.http2.Load(),
		ConnectionLimit: self.DebugConfig.HTTPMaxConnsPerClient,
		XDS:             self.XDS.Ports.address(m.config.Scheme, host),
	}
	if port := self.DebugConfig.HTTPSPort; port > 0 {
		agent.HTTPS = "https://" + net.JoinHostPort(host, strconv.Itoa(port))
	}
	versions := self.XDS.SupportedProxies.Envoy
	if len(versions) > 0 {
		agent.NewestEnvoy = versions[0]
	}
	return agent, err
}

// HiddenByACLs reports whether ACLs leave any service or node out of what the token is shown.
func (m *Mirror) HiddenByACLs(ctx context.Context) bool {
	options := withContext(ctx)
	// An error counts as nothing hidden: if Consul does not answer, Run says so.
	_, services, err := m.client.Catalog().Services(options)
	hidesServices := err == nil && services.ResultsFilteredByACLs
	_, nodes, err := m.client.Catalog().Nodes(options)
	hidesNodes := err == nil && nodes.ResultsFilteredByACLs
	return hidesServices || hidesNodes
}
