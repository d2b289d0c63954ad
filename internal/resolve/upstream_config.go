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
	// defaultTimeout counts only when the resolver sets none.
	defaultTimeout    time.Duration
	limits            mesh.Limits
	outliers          *mesh.Outliers
	exactBalance      bool
	listener, cluster mesh.Override
	gatewayMode       api.MeshGatewayMode
	tag               string
	idleTimeout       *time.Duration
	keepalive         *mesh.Keepalive
	// lazy is set for implicit upstreams when there are too many to send.
	lazy bool
	// public is set for the clusters of a user-run Envoy.
	public bool
}

// upstreamConfig puts an upstream's own config over the overrides and defaults in the proxy's service-defaults.
func (b *builder) upstreamConfig(p *registered, upstream api.Upstream) upstreamConfig {
	s := newSettings(b.problems).under("the config of "+named("upstream", upstream.DestinationName), upstream.Config)
	central := orZero(p.defaults.UpstreamConfig)
	origin := named(api.ServiceDefaults, p.defaults.Name)
	for _, override := range central.Overrides {
		if strings.EqualFold(override.Name, upstream.DestinationName) && isLocalOverride(override) {
			s.under("UpstreamConfig.Overrides of "+origin, asMap(override))
		}
	}
	if central.Defaults != nil {
		s.under("UpstreamConfig.Defaults of "+origin, asMap(central.Defaults))
	}
	defer s.finish()
	s.accept("name", "namespace", "partition", "peer")
	return upstreamConfig{
		protocol:       s.protocol(),
		connectTimeout: orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		limits:         readLimits(s.block("limits")),
		outliers:       readOutliers(s.block("passive_health_check")),
		exactBalance:   s.choice("balance_outbound_connections", "exact_balance") != "",
		listener:       s.override("envoy_listener_json"),
		cluster:        s.override("envoy_cluster_json"),
		gatewayMode:    cmp.Or(upstream.MeshGateway.Mode, readGatewayMode(s.block("mesh_gateway")), p.gatewayMode),
		tag:            s.text("xds_tag"),
		idleTimeout:    cmp.Or(s.duration("xds_idle_timeout_ms", time.Millisecond), p.config.idleTimeout),
		keepalive:      cmp.Or(readKeepalive(s.block("xds_keepalive")), p.config.keepalive),
	}
}

func isLocalOverride(override *api.UpstreamConfig) bool {
	return override.Peer == "" && isDefault(override.Namespace, override.Partition)
}

func readLimits(s *settings) mesh.Limits {
	if s == nil {
		return mesh.Limits{}
	}
	defer s.finish()
	return mesh.Limits{
		Connections:     s.count("max_connections"),
		PendingRequests: s.count("max_pending_requests"),
		Requests:        s.count("max_concurrent_requests"),
	}
}

func readOutliers(s *settings) *mesh.Outliers {
	if s == nil {
		return nil
	}
	defer s.finish()
	const percent = 100
	return &mesh.Outliers{
		Interval:           orZero(s.duration("interval", time.Nanosecond)),
		BaseEjection:       orZero(s.duration("base_ejection_time", time.Nanosecond)),
		Failures:           cmp.Or(s.count("consecutive_5xx"), s.count("max_failures")),
		GatewayFailures:    s.count("consecutive_gateway_failure"),
		Enforcing:          s.optional("enforcing_consecutive_5xx", percent),
		EnforcingGateway:   s.optional("enforcing_consecutive_gateway_failure", percent),
		MaxEjectionPercent: s.optional("max_ejection_percent", percent),
	}
}

func readGatewayMode(s *settings) api.MeshGatewayMode {
	if s == nil {
		return ""
	}
	defer s.finish()
	return api.MeshGatewayMode(s.choice("mode", "none", "local", "remote"))
}
