package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

const (
	defaultConnectTimeout = 5 * time.Second
	// These are Envoy's.
	defaultRequestTimeout = 15 * time.Second
	defaultStreamIdle     = 5 * time.Minute
)

// sidecar adds listeners in the order in which they win a contested port.
func (b *builder) sidecar(p *registered) {
	b.inbound(p)
	outbound := b.outboundAddress(p)
	b.explicitUpstreams(p)
	b.implicitUpstreams(p, outbound)
	b.exposedPaths(p)
	b.checkHostPort(p)
}

func (p *registered) bindIP() netip.Addr { return cmp.Or(p.config.bindAddress, p.serviceIP()) }

func (b *builder) inbound(p *registered) {
	protocol := cmp.Or(p.config.protocol, mesh.TCP)
	limits := p.config.localLimits
	limits.Connections = cmp.Or(limits.Connections, p.config.maxInbound)
	app := mesh.Cluster{
		Name: mesh.AppCluster, Protocol: protocol, Limits: limits, Keepalive: p.config.keepalive,
		ConnectTimeout: cmp.Or(p.config.localConnectTimeout, defaultConnectTimeout),
		Override:       p.config.localCluster,
	}
	b.proxy.Clusters = append(b.proxy.Clusters, app)
	b.proxy.Inbound = &mesh.Inbound{
		Access: b.access(b.proxy.Identity, p.extensions, protocol),
		App:    b.localApp(p),
		Route:  mesh.Route{Splits: []mesh.Split{{Cluster: mesh.AppCluster}}, IdleTimeout: p.config.streamIdle},
	}
	if protocol.IsHTTP() {
		setTimeout(&b.proxy.Inbound.Route, b.inboundTimeout(p, b.proxy.Identity))
	}
	b.publicListener(p, protocol, &app)
}

func (b *builder) publicListener(p *registered, protocol mesh.Protocol, app *mesh.Cluster) {
	const subject = "the public listener"
	port := cmp.Or(int(p.config.bindPort), p.Service.Port)
	if !isPort(port) {
		b.report(mesh.NoListener, subject, "the proxy is registered without a port", "register it with a port, or set bind_port")
		return
	}
	address := ipAddress(p.bindIP(), uint16(port))
	b.bind(subject, address)
	handler := p.handler("public_listener", protocol)
	if handler.Revoking = app; protocol.IsHTTP() {
		handler.Routes, handler.Paths = mesh.PublicRoutes, b.pathRules()
	} else {
		handler.Cluster, handler.IdleTimeout = mesh.AppCluster, p.config.idleTimeout
	}
	public := &mesh.Public{
		Listener: mesh.Listener{
			Name: "public_listener:" + address.String(), Address: address, Inbound: true, Handler: handler,
			ExactBalance: p.config.exactBalance, Keepalive: p.config.keepalive, Override: p.config.publicListener,
		},
		TLS:            b.directionalTLS("mesh TLS.Incoming", orZero(b.meshEntry.TLS).Incoming),
		MaxConnections: p.config.maxInbound,
		DropClientCert: orZero(b.meshEntry.HTTP).SanitizeXForwardedClientCert,
	}
	if p.permissive && p.transparent && isPort(p.spec.LocalServicePort) {
		public.PlainPort = uint16(p.spec.LocalServicePort)
	} else if p.permissive {
		b.report(mesh.BadValue, "MutualTLSMode permissive", "it works only for a transparent proxy whose app has a port, so mTLS stays strict",
			"set the proxy's mode to transparent, or MutualTLSMode to strict")
	}
	b.proxy.Public = public
}

func (b *builder) localApp(p *registered) *mesh.Address {
	const subject = "the local app"
	switch {
	case p.spec.LocalServiceSocketPath != "":
		address, err := socketAddress(p.spec.LocalServiceSocketPath)
		if err != nil {
			b.report(mesh.BadAddress, subject, err.Error(), "use a shorter path")
			return nil
		}
		return &address
	case p.spec.LocalServicePort == 0:
		// A service that only makes calls has no port.
		return nil
	}
	return b.localAddress(p, p.spec.LocalServicePort)
}

func (b *builder) localAddress(p *registered, port int) *mesh.Address {
	addresses, _ := locate(b.r, b.problems, "the local app", cmp.Or(p.spec.LocalServiceAddress, "127.0.0.1"), port)
	if len(addresses) == 0 {
		return nil
	}
	return &mesh.Address{IP: addresses[0]}
}

// inboundTimeout keeps this hop's default of 15 s from cutting a longer timeout that callers were given.
func (b *builder) inboundTimeout(p *registered, service string) *time.Duration {
	own := p.config.requestTimeout
	longest, origin := b.longestTimeoutTo(service, cmp.Or(own, new(defaultRequestTimeout)))
	if longest == nil {
		return own
	}
	if own == nil {
		return longest
	}
	b.report(mesh.TimeoutCut, "the hop from "+named("sidecar", p.Service.ID)+" to its app",
		fmt.Sprintf("local_request_timeout_ms ends requests after %s, but %s allows them longer", own, origin),
		"raise local_request_timeout_ms, or remove it to follow the routes")
	return own
}

// setTimeout also keeps Envoy's idle timeout from ending a request that is still within its time.
func setTimeout(route *mesh.Route, timeout *time.Duration) {
	route.Timeout = timeout
	if route.IdleTimeout == nil && orZero(timeout) > defaultStreamIdle {
		route.IdleTimeout = timeout
	}
}

// checkHostPort spots a Nomad job in bridge mode whose service port is a label. Nomad then registers the host's port
// as the local one, and the label's "to" port nowhere, so this can only be a suspicion.
func (b *builder) checkHostPort(p *registered) {
	const firstDynamic, lastDynamic = 20000, 32000
	port := p.spec.LocalServicePort
	if p.Service.Meta["external-source"] != "nomad" || port < firstDynamic || port > lastDynamic || p.config.hostPortOK {
		return
	}
	app := b.r.Registration(p.Node, p.spec.DestinationServiceID)
	if app == nil || app.Service.Kind != api.ServiceKindTypical || app.Service.Port != port || app.Service.Address != p.Service.Address {
		return
	}
	b.report(mesh.HostPort, "the local app",
		fmt.Sprintf("its port %d is one that Nomad published on the host; if that port label has a \"to\", nothing listens on it beside the sidecar and mesh calls are reset", port),
		`give the service the app's port as a number, or set address_mode = "alloc"; if the app does listen there, set xds_host_port_ok = true`)
}
