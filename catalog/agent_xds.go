package catalog

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/xds/xds/internal/state"
)

// xdsPortFreshFor is how long an agent's gRPC port is taken to stay. Changing it takes a restart.
const xdsPortFreshFor = time.Minute

// grpcPorts are an agent's. One that is not positive is closed.
type grpcPorts struct{ Plaintext, TLS int }

var usualGRPCPorts = grpcPorts{Plaintext: 8502, TLS: 8503}

// xdsAddress returns where the polled agent serves its own xDS, as HOST:PORT or https://HOST:PORT, or "" if nowhere.
// The host is the one that already gets our token.
func (p *agentPoller) xdsAddress(ctx context.Context) string {
	if time.Since(p.xdsFoundAt) < xdsPortFreshFor {
		return p.xds
	}
	config := p.mirror.config
	host := p.address
	if p.client == p.mirror.client {
		host = agentHost(config.Address)
	}
	p.xds = p.grpcPorts(ctx).address(config.Scheme, host)
	p.xdsFoundAt = time.Now()
	return p.xds
}

// address chooses the port that is as safe as the scheme of the agent's HTTP API, or returns "".
func (ports grpcPorts) address(scheme, host string) string {
	mayBePlain := scheme != "https" || net.ParseIP(host).IsLoopback()
	switch {
	case ports.TLS > 0 && (scheme == "https" || ports.Plaintext <= 0):
		return "https://" + net.JoinHostPort(host, strconv.Itoa(ports.TLS))
	case ports.Plaintext > 0 && mayBePlain:
		return net.JoinHostPort(host, strconv.Itoa(ports.Plaintext))
	}
	return ""
}

// agentHost returns the host in the address of our own agent, which may lack a port or be the path of a socket.
func agentHost(address string) string {
	if strings.Contains(address, "/") {
		return "127.0.0.1"
	}
	return cmp.Or((&url.URL{Host: address}).Hostname(), "127.0.0.1")
}

// grpcPorts asks the agent, which needs agent:read. Without that, a server shows its ports in the catalog, and a client
// is taken to have the usual ones.
func (p *agentPoller) grpcPorts(ctx context.Context) grpcPorts {
	var self struct{ XDS struct{ Ports grpcPorts } }
	if _, err := p.client.Raw().Query("/v1/agent/self", &self, withContext(ctx)); err == nil {
		return self.XDS.Ports
	}
	servers, _, _ := p.mirror.servers(ctx) // the usual ports are a guess anyway
	for _, server := range servers {
		if state.Fold(server.Node.Node) == p.node {
			plain, _ := strconv.Atoi(server.Service.Meta["grpc_port"])
			secure, _ := strconv.Atoi(server.Service.Meta["grpc_tls_port"])
			return grpcPorts{Plaintext: plain, TLS: secure}
		}
	}
	return usualGRPCPorts
}
