package resolve

import (
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file has what ingress and API gateways share.

// entrance is a listener of a gateway's entry, by which calls enter the mesh.
type entrance struct {
	subject  mesh.Subject
	port     uint16
	protocol mesh.Protocol
}

// gatewayIPs returns where such a gateway binds. The ports come from its entry.
func gatewayIPs(p *registered, problems *mesh.Problems) (ips []netip.Addr) {
	for _, address := range gatewayAddresses(p, problems) {
		ips = append(ips, address.Addr())
	}
	// Nomad repeats one address for each backend.
	return slices.Compact(ips)
}

// openOn returns a listener on each of some addresses, with its upstreams. The listener's Name is the start of theirs.
func (e entrance) openOn(
	p *registered, reserved *reservations, ips []netip.Addr, listener mesh.Listener, upstreams []mesh.Upstream,
) (out additions) {
	prefix := listener.Name
	listener.ProxyProtocol = p.config.gateway.proxyProtocol
	listener.Keepalive = p.config.keepalive
	listener.AccessLog = p.accessLog
	for i, ip := range ips {
		address := ipAddress(ip, e.port)
		covered := slices.ContainsFunc(ips[:i], func(earlier netip.Addr) bool {
			return ipAddress(earlier, e.port).Overlaps(address)
		})
		if covered || !reserved.bind(address, e.subject, &out.Problems) {
			continue
		}
		listener.Name = listenerName(prefix, address)
		listener.Address = address
		out.Listeners = append(out.Listeners, listener)
		for _, upstream := range upstreams {
			upstream.Listener = listener.Name
			upstream.Dial = address.String()
			upstream.Protocol = e.protocol
			out.Upstreams = append(out.Upstreams, upstream)
		}
	}
	return out
}

// entranceUpstreamConfig is how such a gateway calls a service, but for what its entries say.
func entranceUpstreamConfig(p *registered) upstreamConfig {
	return upstreamConfig{
		defaultConnectTimeout: p.config.gateway.connectTimeout,
		gatewayMode:           p.gatewayMode,
		keepalive:             p.config.keepalive,
		onGateway:             true,
	}
}

// mergeChecks takes each field from the first check that sets it. It returns nil if none sets any.
func mergeChecks(
	entry mesh.Subject, problems *mesh.Problems, checks ...*api.PassiveHealthCheck,
) *mesh.OutlierDetection {
	merged := newSettings(problems)
	for _, check := range checks {
		merged.addLayer(entry.Worded("PassiveHealthCheck in %s", entry), asMap(check))
	}
	if len(merged.values) == 0 {
		return nil
	}
	return readOutlierDetection(merged)
}

func notInMeshProblems(c *consul, service mesh.ServiceID, subject mesh.Subject) (problems mesh.Problems) {
	if !c.inMesh(c.state.Service(service.Name)) && !c.hasChain(service) {
		problems.Report(mesh.NotInMesh, subject,
			"it has no sidecar, native instance or terminating gateway, so calls to it fail",
			"register the service with a sidecar")
	}
	return problems
}
