package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// registered is a client with a registration, laid over its service-defaults and those over proxy-defaults. An agent
// merges these itself, but a registration written straight to the catalog is not merged. Features only read it.
type registered struct {
	*client
	*state.Registration
	// spec is the registration's own part, and defaults its service's entry. Neither is nil.
	spec                *api.AgentServiceConnectProxyConfig
	defaults            *api.ServiceConfigEntry
	agentPaths          []mesh.AgentPath
	narrowing           *Narrowing
	mayRelay            bool
	envoyVersion        string
	missingCertificates map[string]mesh.Reason

	// The rest is merged.
	config       proxyConfig
	transparent  bool
	outboundPort int
	permissive   bool
	expose       api.ExposeConfig
	gatewayMode  api.MeshGatewayMode
	accessLog    *mesh.AccessLog
	// loopback is where the proxy and its app find each other by default.
	loopback netip.Addr
	// extensions is filled in by loadExtensions.
	extensions extensions
}

func newRegistered(c *client, registration *state.Registration, asker Asker) (*registered, mesh.Problems) {
	spec := cmp.Or(registration.Service.Proxy, &api.AgentServiceConnectProxyConfig{})
	service := c.consul.serviceDefaults(c.identity)
	global := c.consul.proxyDefaults
	logs := global.AccessLogs
	if orZero(spec.AccessLogs).Enabled {
		logs = spec.AccessLogs
	}
	var problems mesh.Problems
	p := &registered{
		client:              c,
		Registration:        registration,
		spec:                spec,
		defaults:            service,
		agentPaths:          asker.AgentPaths,
		narrowing:           asker.Narrowing,
		mayRelay:            asker.MayRelay,
		envoyVersion:        asker.EnvoyVersion,
		missingCertificates: asker.MissingCertificates,
		transparent:         cmp.Or(spec.Mode, service.Mode, global.Mode) == api.ProxyModeTransparent,
		outboundPort: cmp.Or(
			orZero(spec.TransparentProxy).OutboundListenerPort,
			orZero(service.TransparentProxy).OutboundListenerPort,
			orZero(global.TransparentProxy).OutboundListenerPort,
		),
		permissive:  cmp.Or(service.MutualTLSMode, global.MutualTLSMode) == api.MutualTLSModePermissive,
		expose:      mergeExpose(global.Expose, service.Expose, spec.Expose),
		gatewayMode: cmp.Or(spec.MeshGateway.Mode, service.MeshGateway.Mode, global.MeshGateway.Mode),
	}
	p.loopback = p.nodeLoopback()
	config := newSettings(&problems)
	own := withoutCopiedLimit(spec.Config, global.Config)
	config.addRegistered(c.consul, mesh.AboutProxy.Described("the registration's proxy config"), own)
	central := state.Once(c.consul.state, service, func() map[string]any { return asProxyConfig(service) })
	config.addLayer(aboutEntry(api.ServiceDefaults, service.Name), central)
	config.addLayer(aboutProxyDefaults(), global.Config)
	if asker.Relayed {
		maps.DeleteFunc(config.values, func(key string, _ []setting) bool { return strings.HasPrefix(key, "xds") })
	}
	p.config = readProxyConfig(config)
	p.config.upstreams = p.config.upstreams.in(p.dnsDomains())
	p.accessLog = accessLog(cmp.Or(p.config.accessLogs, logs), &problems)
	c.isRegistered = true
	c.leavesNewer = asker.MayRelay && !asker.ServesNewer && !p.config.servesNewer
	c.locality = ownLocality(p, &problems)
	problems.Add(unsupportedSettings(p)...)
	problems.Add(ownNewerProblems(p)...)
	return p, problems
}

// mergeExpose takes the weakest layer first. The paths of a stronger one replace those of a weaker.
func mergeExpose(layers ...api.ExposeConfig) (merged api.ExposeConfig) {
	for _, layer := range layers {
		merged.Checks = merged.Checks || layer.Checks
		if len(layer.Paths) > 0 {
			merged.Paths = layer.Paths
		}
	}
	return merged
}

// asProxyConfig gives the fields of service-defaults the keys that they stand for.
func asProxyConfig(service *api.ServiceConfigEntry) map[string]any {
	return asMap(map[string]any{
		"protocol":                    service.Protocol,
		"max_inbound_connections":     service.MaxInboundConnections,
		"local_connect_timeout_ms":    service.LocalConnectTimeoutMs,
		"local_request_timeout_ms":    service.LocalRequestTimeoutMs,
		"balance_inbound_connections": service.BalanceInboundConnections,
		"max_request_headers_kb":      service.MaxRequestHeadersKB,
		"xds_rate_limit":              asRateLimitConfig(service.RateLimits),
	})
}

func unsupportedSettings(p *registered) (problems mesh.Problems) {
	proxy := mesh.AboutProxy.Named(p.Service.ID)
	defaults := aboutEntry(api.ServiceDefaults, p.defaults.Name)
	if !isDefault(p.Service.Namespace, p.Service.Partition) {
		problems.Add(unsupported(proxy, "namespaces and partitions"))
	}
	if len(p.spec.LocalServicePorts) > 0 {
		problems.Add(unsupported(proxy, "services with several ports"))
	}
	if p.defaults.RateLimits != nil {
		problems.Add(p.leftToConsul(defaults, "RateLimits")...)
	}
	for _, override := range orZero(p.defaults.UpstreamConfig).Overrides {
		if !isDefault(override.Namespace, override.Partition) {
			subject := aboutUpstream(override.Name).Worded("the override for %q in %s", override.Name, defaults)
			problems.Add(unsupported(subject, "upstreams in namespaces and partitions"))
		}
	}
	problems.Add(failoverPolicyProblems(aboutProxyDefaults(), p.consul.proxyDefaults.FailoverPolicy)...)
	if p.consul.meshEntry.ValidateClusters {
		problems.Add(unsupported(aboutMeshEntry("ValidateClusters"), "rejecting a route table for one missing cluster"))
	}
	return problems
}

// serviceIP is where a proxy listens by default. A hostname says nothing about local interfaces, so it means all.
func (p *registered) serviceIP() netip.Addr {
	if ip, ok := parseIP(p.Service.Address); ok {
		return ip
	}
	if p.onIPv6Node() {
		return netip.IPv6Unspecified()
	}
	return netip.IPv4Unspecified()
}

// bindIP is where a sidecar takes calls from other hosts.
func (p *registered) bindIP() netip.Addr { return cmp.Or(p.config.bindAddress, p.serviceIP()) }

// app returns the registration of the app beside a sidecar, or nil.
func (p *registered) app() *state.Registration {
	return p.consul.state.Registration(p.Node, p.spec.DestinationServiceID)
}

// localAddress returns a port of the app beside a sidecar. It is the zero Address if that is unusable or not yet known.
func (p *registered) localAddress(port int, problems *mesh.Problems) mesh.Address {
	app := hostPort{host: cmp.Or(p.spec.LocalServiceAddress, p.loopback.String()), port: port}
	addresses, _ := app.lookUp(p.consul.state, aboutApp(), problems)
	if len(addresses) == 0 {
		return mesh.Address{}
	}
	return mesh.Address{IP: addresses[0]}
}

func aboutApp() mesh.Subject { return mesh.AboutApp.Described("the local app") }
