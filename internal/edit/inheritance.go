package edit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// inheritance is what an agent copies from proxy-defaults and service-defaults into one proxy.
type inheritance struct {
	config      map[string]any
	mode        api.ProxyMode
	transparent api.TransparentProxyConfig
	gatewayMode api.MeshGatewayMode
	expose      api.ExposeConfig
	// accessLogs and extensions are copied only by a newer Consul.
	accessLogs *api.AccessLogsConfig
	extensions []api.EnvoyExtension

	central   *central
	upstreams api.UpstreamConfiguration
}

// upstreamInheritance is the same for one upstream.
type upstreamInheritance struct {
	config      map[string]any
	gatewayMode api.MeshGatewayMode
}

// identityOf returns the service whose defaults a proxy or a gateway takes.
func identityOf(proxy *api.AgentService) string {
	return cmp.Or(state.Destination(proxy), proxy.Service)
}

func (c *central) inheritanceOf(service string) *inheritance {
	defaults := c.serviceDefaults(service)
	own, global := orZero(defaults.TransparentProxy), orZero(c.global.TransparentProxy)
	config := map[string]any{}
	maps.Copy(config, c.global.Config)
	putSet(config, "protocol", defaults.Protocol)
	putSet(config, "max_inbound_connections", float64(defaults.MaxInboundConnections))
	putSet(config, "local_connect_timeout_ms", float64(defaults.LocalConnectTimeoutMs))
	putSet(config, "local_request_timeout_ms", float64(defaults.LocalRequestTimeoutMs))
	putSet(config, "balance_inbound_connections", defaults.BalanceInboundConnections)
	putSet(config, "max_request_headers_kb", float64(orZero(defaults.MaxRequestHeadersKB)))
	expose := api.ExposeConfig{Checks: defaults.Expose.Checks || c.global.Expose.Checks, Paths: defaults.Expose.Paths}
	if len(expose.Paths) == 0 {
		expose.Paths = c.global.Expose.Paths
	}
	return &inheritance{
		config: config,
		mode:   cmp.Or(defaults.Mode, c.global.Mode),
		transparent: api.TransparentProxyConfig{
			OutboundListenerPort: cmp.Or(own.OutboundListenerPort, global.OutboundListenerPort),
			DialedDirectly:       own.DialedDirectly || global.DialedDirectly,
		},
		gatewayMode: cmp.Or(defaults.MeshGateway.Mode, c.global.MeshGateway.Mode),
		expose:      expose,
		accessLogs:  c.global.AccessLogs,
		extensions:  slices.Concat(c.global.EnvoyExtensions, defaults.EnvoyExtensions),
		central:     c,
		upstreams:   orZero(defaults.UpstreamConfig),
	}
}

func putSet[T comparable](config map[string]any, key string, value T) {
	var zero T
	if value != zero {
		config[key] = value
	}
}

// forUpstream takes the mesh gateway mode that the proxy's own definition sets, if any.
func (i *inheritance) forUpstream(u api.Upstream, ownMode api.MeshGatewayMode) upstreamInheritance {
	if i.central == nil || u.DestinationType == api.UpstreamDestTypePreparedQuery {
		return upstreamInheritance{}
	}
	config := map[string]any{}
	if u.DestinationPeer == "" {
		putSet(config, "protocol", i.central.upstreamProtocol(u.DestinationName))
	}
	defaults := orZero(i.upstreams.Defaults)
	putUpstreamConfig(config, &defaults)
	var overriddenMode api.MeshGatewayMode
	for _, override := range i.upstreams.Overrides {
		if override.Name == u.DestinationName && override.Peer == u.DestinationPeer {
			putUpstreamConfig(config, override)
			overriddenMode = override.MeshGateway.Mode
		}
	}
	mode := cmp.Or(overriddenMode, ownMode, defaults.MeshGateway.Mode, i.gatewayMode)
	return upstreamInheritance{config: config, gatewayMode: mode}
}

// upstreamProtocol is stricter about letter case than a discovery chain is, and has no default.
func (c *central) upstreamProtocol(service string) string {
	global, _ := c.global.Config["protocol"].(string)
	if defaults := entryOf[api.ServiceConfigEntry](c, api.ServiceDefaults, service); defaults != nil {
		if defaults.Name == service {
			return cmp.Or(defaults.Protocol, global)
		}
	}
	return global
}

func putUpstreamConfig(config map[string]any, from *api.UpstreamConfig) {
	putSet(config, "protocol", from.Protocol)
	putSet(config, "connect_timeout_ms", float64(from.ConnectTimeoutMs))
	putSet(config, "envoy_listener_json", from.EnvoyListenerJSON)
	putSet(config, "envoy_cluster_json", from.EnvoyClusterJSON)
	putSet(config, "balance_outbound_connections", from.BalanceOutboundConnections)
	if from.Limits != nil {
		config["limits"] = asJSON(from.Limits)
	}
	if from.PassiveHealthCheck != nil {
		config["passive_health_check"] = asJSON(from.PassiveHealthCheck)
	}
}

// centralUpstreams returns those that an agent adds to a transparent proxy: one for each override that the definition
// has no upstream for, and * for all other services.
func (i *inheritance) centralUpstreams(declared []api.Upstream, ownMode api.MeshGatewayMode) (added []api.Upstream) {
	for _, override := range append(slices.Clone(i.upstreams.Overrides), &api.UpstreamConfig{Name: wildcard}) {
		u := api.Upstream{
			DestinationPartition: "default",
			DestinationNamespace: "default",
			DestinationPeer:      override.Peer,
			DestinationName:      override.Name,
			CentrallyConfigured:  true,
		}
		isDeclared := slices.ContainsFunc(declared, func(other api.Upstream) bool {
			return other.DestinationName == u.DestinationName && other.DestinationPeer == u.DestinationPeer
		})
		inherited := i.forUpstream(u, ownMode)
		u.Config = inherited.config
		u.MeshGateway.Mode = inherited.gatewayMode
		if inherited.gatewayMode != "" {
			u.Config["mesh_gateway"] = map[string]any{"Mode": string(inherited.gatewayMode)}
		}
		if !isDeclared && len(u.Config) > 0 {
			added = append(added, u)
		}
	}
	return added
}
