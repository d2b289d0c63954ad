package resolve

import (
	"cmp"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// upstreamConfig says how one proxy calls one service.
type upstreamConfig struct {
	// protocol and connectTimeout override the service's own when they are set.
	protocol       mesh.Protocol
	connectTimeout time.Duration
	// defaultConnectTimeout counts only when the resolver sets none.
	defaultConnectTimeout time.Duration
	limits                mesh.Limits
	outlierDetection      *mesh.OutlierDetection
	exactBalance          bool
	listenerOverride      mesh.Override
	clusterOverride       mesh.Override
	gatewayMode           api.MeshGatewayMode
	tag                   string
	idleTimeout           *time.Duration
	keepalive             *mesh.Keepalive
	// onGateway is set when the settings are a gateway's, which change no names.
	onGateway bool
	// lazy is set for implicit upstreams when there are too many to send.
	lazy        bool
	forOwnEnvoy bool
}

// readUpstreamConfig takes from the proxy what an upstream's settings leave open. Most upstreams have none.
func readUpstreamConfig(p *registered, upstream api.Upstream, problems *mesh.Problems) (config upstreamConfig) {
	if len(upstream.Config) > 0 || p.defaults.UpstreamConfig != nil {
		config = readUpstreamSettings(p, upstream, problems)
	} else {
		config.gatewayMode = callerGatewayMode(p, upstream, "", "")
	}
	config.idleTimeout = cmp.Or(config.idleTimeout, p.config.idleTimeout)
	config.keepalive = cmp.Or(config.keepalive, p.config.keepalive)
	return config
}

// readUpstreamSettings puts an upstream's own config over the overrides and defaults in the proxy's service-defaults.
func readUpstreamSettings(p *registered, upstream api.Upstream, problems *mesh.Problems) upstreamConfig {
	s := newSettings(problems)
	defer s.reportUnread()
	service := upstreamService(p.consul, upstream)
	if len(upstream.Config) > 0 {
		own := aboutDeclared(upstream)
		s.addRegistered(p.consul, own.Worded("the config of %s", own), upstream.Config)
	}
	overriddenMode, defaultMode := centralGatewayModes(p.defaults, service)
	overriddenMode = cmp.Or(readGatewayMode(s.block("mesh_gateway")), overriddenMode)
	// Consul applies those to services alone.
	if central := p.defaults.UpstreamConfig; central != nil && !isQuery(upstream) {
		origin := aboutEntry(api.ServiceDefaults, p.defaults.Name)
		for _, override := range central.Overrides {
			if overrides(override, service) {
				s.addLayer(origin.Worded("UpstreamConfig.Overrides of %s", origin), asMap(override))
			}
		}
		s.addLayer(origin.Worded("UpstreamConfig.Defaults of %s", origin), asMap(central.Defaults))
	}
	s.accept("name", "namespace", "partition", "peer")
	return upstreamConfig{
		protocol:         s.protocol(),
		connectTimeout:   orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		limits:           readLimits(s.block("limits")),
		outlierDetection: readOutlierDetection(s.block("passive_health_check")),
		exactBalance:     s.choice("balance_outbound_connections", "exact_balance") != "",
		listenerOverride: s.override(upstreamListenerKey),
		clusterOverride:  s.override(upstreamClusterKey),
		gatewayMode:      callerGatewayMode(p, upstream, overriddenMode, defaultMode),
		tag:              s.text("xds_tag"),
		idleTimeout:      s.duration("xds_idle_timeout_ms", time.Millisecond),
		keepalive:        readKeepalive(s.block("xds_keepalive")),
	}
}

// forService completes the config with what is known about the service.
func (config upstreamConfig) forService(c *consul, service mesh.ServiceID, problems *mesh.Problems) upstreamConfig {
	if service.Peer != "" {
		// As in Consul, only the exporter says what its service speaks.
		config.protocol = ""
	}
	config.protocol = cmp.Or(config.protocol, c.protocolOf(service))
	if c.hasDefaultChain(service) {
		return config
	}
	for _, override := range []*mesh.Override{&config.listenerOverride, &config.clusterOverride} {
		if override.Restricts {
			override.Refusal = "the service has a router, splitter or resolver, and Consul then applies no override"
		} else if !override.IsZero() {
			problems.Report(mesh.OverrideIgnored, override.Origin,
				"the service has a router, splitter or resolver, so this is ignored, as in Consul",
				"remove the override or those entries")
			*override = mesh.Override{}
		}
	}
	return config
}

// overrides reports whether an item of UpstreamConfig.Overrides concerns a service, in any datacenter.
func overrides(override *api.UpstreamConfig, service mesh.ServiceID) bool {
	return strings.EqualFold(override.Name, service.Name) &&
		foldPeer(override.Peer) == service.Peer &&
		isDefault(override.Namespace, override.Partition)
}

func readLimits(s *settings) mesh.Limits {
	if s == nil {
		return mesh.Limits{}
	}
	defer s.reportUnread()
	return mesh.Limits{
		Connections:     s.count("max_connections"),
		PendingRequests: s.count("max_pending_requests"),
		Requests:        s.count("max_concurrent_requests"),
	}
}

func readOutlierDetection(s *settings) *mesh.OutlierDetection {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	const maxPercent = 100
	return &mesh.OutlierDetection{
		Interval:           orZero(s.duration("interval", time.Nanosecond)),
		BaseEjection:       orZero(s.duration("base_ejection_time", time.Nanosecond)),
		Failures:           cmp.Or(s.count("consecutive_5xx"), s.count("max_failures")),
		GatewayFailures:    s.count("consecutive_gateway_failure"),
		Enforcing:          s.number("enforcing_consecutive_5xx", maxPercent),
		EnforcingGateway:   s.number("enforcing_consecutive_gateway_failure", maxPercent),
		MaxEjectionPercent: s.number("max_ejection_percent", maxPercent),
	}
}

func readGatewayMode(s *settings) api.MeshGatewayMode {
	if s == nil {
		return ""
	}
	defer s.reportUnread()
	return api.MeshGatewayMode(s.choice("mode", "none", "local", "remote"))
}
