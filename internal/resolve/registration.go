package resolve

import (
	"cmp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// registered is a proxy's registration over its service-defaults over proxy-defaults. An agent merges these itself,
// but a registration written straight to the catalog is not merged.
type registered struct {
	*state.Registration
	// spec is the registration's own part, never nil.
	spec     *api.AgentServiceConnectProxyConfig
	defaults *api.ServiceConfigEntry
	config   proxyConfig

	transparent  bool
	outboundPort int
	permissive   bool
	expose       api.ExposeConfig
	gatewayMode  api.MeshGatewayMode
	accessLog    *mesh.AccessLog
	extensions   []api.EnvoyExtension
}

func (b *builder) merge(registration *state.Registration) *registered {
	spec := cmp.Or(registration.Service.Proxy, &api.AgentServiceConnectProxyConfig{})
	service, global := b.serviceDefaults(b.proxy.Identity), b.defaults
	p := &registered{
		Registration: registration, spec: spec, defaults: service,
		transparent: cmp.Or(spec.Mode, service.Mode, global.Mode) == api.ProxyModeTransparent,
		outboundPort: cmp.Or(
			orZero(spec.TransparentProxy).OutboundListenerPort,
			orZero(service.TransparentProxy).OutboundListenerPort,
			orZero(global.TransparentProxy).OutboundListenerPort,
		),
		permissive:  cmp.Or(service.MutualTLSMode, global.MutualTLSMode) == api.MutualTLSModePermissive,
		gatewayMode: cmp.Or(spec.MeshGateway.Mode, service.MeshGateway.Mode, global.MeshGateway.Mode),
		extensions:  slices.Concat(spec.EnvoyExtensions, service.EnvoyExtensions, global.EnvoyExtensions),
	}
	for _, expose := range []api.ExposeConfig{global.Expose, service.Expose, spec.Expose} {
		p.expose.Checks = p.expose.Checks || expose.Checks
		if len(expose.Paths) > 0 {
			p.expose.Paths = expose.Paths
		}
	}
	logs := global.AccessLogs
	if orZero(spec.AccessLogs).Enabled {
		logs = spec.AccessLogs
	}
	p.accessLog = b.accessLog(logs)
	p.config = readProxyConfig(newSettings(b.problems).
		under("the registration's proxy config", spec.Config).
		under(named(api.ServiceDefaults, service.Name), asMap(map[string]any{
			"protocol":                    service.Protocol,
			"max_inbound_connections":     service.MaxInboundConnections,
			"local_connect_timeout_ms":    service.LocalConnectTimeoutMs,
			"local_request_timeout_ms":    service.LocalRequestTimeoutMs,
			"balance_inbound_connections": service.BalanceInboundConnections,
			"max_request_headers_kb":      service.MaxRequestHeadersKB,
		})).
		under(api.ProxyDefaults, global.Config))
	b.reportUnsupported(p)
	return p
}

func (b *builder) reportUnsupported(p *registered) {
	subject := named("proxy", p.Service.ID)
	if !isDefault(p.Service.Namespace, p.Service.Partition) {
		b.unsupported(subject, "namespaces and partitions")
	}
	if len(p.spec.LocalServicePorts) > 0 {
		b.unsupported(subject, "services with several ports")
	}
	for _, extension := range p.extensions {
		b.unsupported(named("Envoy extension", extension.Name), "Envoy extensions")
	}
	if p.defaults.RateLimits != nil {
		b.unsupported(named(api.ServiceDefaults, p.defaults.Name), "RateLimits")
	}
	for _, override := range orZero(p.defaults.UpstreamConfig).Overrides {
		if !isLocalOverride(override) {
			b.unsupported(named("the override for", override.Name)+" in "+named(api.ServiceDefaults, p.defaults.Name),
				"upstreams in peers, namespaces and partitions")
		}
	}
	b.reviewLocality(api.ProxyDefaults, b.defaults.FailoverPolicy, b.defaults.PrioritizeByLocality)
	if b.meshEntry.ValidateClusters {
		b.unsupported("mesh ValidateClusters", "rejecting a route table for one missing cluster")
	}
}

// handler returns what all of a proxy's listeners have in common.
func (p *registered) handler(statPrefix string, protocol mesh.Protocol) mesh.Handler {
	h := mesh.Handler{StatPrefix: statPrefix, Protocol: protocol, AccessLog: p.accessLog}
	if protocol.IsHTTP() {
		h.MaxHeadersKB, h.Tracing, h.Upgrades = p.config.maxHeadersKB, p.config.tracing, p.config.upgrades
	}
	return h
}
