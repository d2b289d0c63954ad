package resolve

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/expose"
	"github.com/xds/xds/internal/mesh"
)

// proxyConfig is the proxy's config map. Sidecars and gateways share it, since proxy-defaults reaches both.
type proxyConfig struct {
	protocol                     mesh.Protocol
	bindAddress                  netip.Addr
	bindPort                     uint16
	localConnectTimeout          time.Duration
	requestTimeout, streamIdle   *time.Duration
	maxInbound                   uint32
	exactBalance                 bool
	maxHeadersKB                 uint32
	fetchTimeout                 *time.Duration
	publicListener, localCluster mesh.Override
	tracing                      mesh.Override

	gateway gatewayConfig

	idleTimeout *time.Duration
	keepalive   *mesh.Keepalive
	localLimits mesh.Limits
	upgrades    []string
	// upstreams narrows the implicit upstreams when narrowed is set.
	upstreams  []string
	narrowed   bool
	egressPort uint16
	exposed    []expose.Path
	checkPorts map[string]int
	hostPortOK bool
}

type gatewayConfig struct {
	connectTimeout        time.Duration
	binds                 []gatewayBind
	bindTagged, noDefault bool
	keepalive             *mesh.Keepalive
	trustedHops           uint32
	proxyProtocol         bool
	dnsDomain             string
}

type gatewayBind struct {
	name    string
	address netip.AddrPort
}

// envoyMaxHeadersKB is the most that Envoy accepts.
const envoyMaxHeadersKB = 8192

func readProxyConfig(s *settings) proxyConfig {
	defer s.finish()
	c := proxyConfig{
		protocol:            s.protocol(),
		bindAddress:         s.ip("bind_address"),
		bindPort:            s.port("bind_port"),
		localConnectTimeout: orZero(s.duration("local_connect_timeout_ms", time.Millisecond)),
		requestTimeout:      s.duration("local_request_timeout_ms", time.Millisecond),
		streamIdle:          s.duration("local_idle_timeout_ms", time.Millisecond),
		maxInbound:          s.count("max_inbound_connections"),
		exactBalance:        s.choice("balance_inbound_connections", "exact_balance") != "",
		maxHeadersKB:        orZero(s.optional("max_request_headers_kb", envoyMaxHeadersKB)),
		fetchTimeout:        s.duration("xds_fetch_timeout_ms", time.Millisecond),
		publicListener:      s.override("envoy_public_listener_json"),
		localCluster:        s.override("envoy_local_cluster_json"),
		tracing:             s.override("envoy_listener_tracing_json"),
		gateway:             readGatewayConfig(s),

		idleTimeout: s.duration("xds_idle_timeout_ms", time.Millisecond),
		keepalive:   readKeepalive(s.block("xds_keepalive")),
		localLimits: readLimits(s.block("xds_local_limits")),
		upgrades:    readUpgrades(s),
		egressPort:  s.port("xds_egress_port"),
		exposed:     readExposed(s),
		checkPorts:  readCheckPorts(s.block("xds_check_ports")),
		hostPortOK:  s.flag("xds_host_port_ok"),
	}
	c.upstreams, c.narrowed = s.list("xds_upstreams")
	acceptBootstrapKeys(s)
	return c
}

// BootstrapKeys are the keys of a proxy's config that act in its bootstrap file, not over xDS.
func BootstrapKeys() []string {
	return []string{
		"envoy_statsd_url", "envoy_dogstatsd_url", "envoy_prometheus_bind_addr", "envoy_stats_bind_addr",
		"envoy_ready_bind_addr", "envoy_stats_tags", "envoy_stats_flush_interval", "envoy_extra_static_clusters_json",
		"envoy_extra_static_listeners_json", "envoy_extra_stats_sinks_json", "envoy_stats_config_json",
		"envoy_tracing_json", "envoy_bootstrap_json_tpl",
	}
}

func acceptBootstrapKeys(s *settings) {
	s.accept(BootstrapKeys()...)
	// Consul's built-in proxy reads these, and Envoy never did.
	s.accept("handshake_timeout_ms", "local_service_address", "tcp_check_address", "disable_tcp_check")
	// These concern API gateways, which are not served.
	s.accept("envoy_suppress_envoy_headers", "envoy_server_header_name")
	const collector = "envoy_telemetry_collector_bind_socket_dir"
	if s.text(collector, "envoy_hcp_metrics_bind_socket_dir") != "" {
		s.unsupported(named("key", collector), "the upstream to the telemetry collector")
	}
}

func readGatewayConfig(s *settings) gatewayConfig {
	c := gatewayConfig{
		connectTimeout: orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		bindTagged:     s.flag("envoy_gateway_bind_tagged_addresses", "envoy_mesh_gateway_bind_tagged_addresses"),
		noDefault:      s.flag("envoy_gateway_no_default_bind", "envoy_mesh_gateway_no_default_bind"),
		trustedHops:    s.count("xds_trusted_hops"),
		proxyProtocol:  s.flag("xds_proxy_protocol"),
		dnsDomain:      strings.Trim(strings.ToLower(s.text("xds_dns_domain")), "."),
	}
	// Hostnames are resolved in xds, so either value gives the same clusters.
	s.choice("envoy_dns_discovery_type", "logical_dns", "strict_dns")
	keepalive := mesh.Keepalive{
		IdleSeconds:     s.count("envoy_gateway_remote_tcp_keepalive_time"),
		IntervalSeconds: s.count("envoy_gateway_remote_tcp_keepalive_interval"),
		Probes:          s.count("envoy_gateway_remote_tcp_keepalive_probes"),
	}
	if s.flag("envoy_gateway_remote_tcp_enable_keepalive") {
		c.keepalive = &keepalive
	}
	if binds := s.block("envoy_gateway_bind_addresses", "envoy_mesh_gateway_bind_addresses"); binds != nil {
		for _, name := range binds.keys() {
			if bind := binds.block(name); bind != nil {
				c.binds = append(c.binds, gatewayBind{name, netip.AddrPortFrom(bind.ip("address"), bind.port("port"))})
				bind.finish()
			}
		}
	}
	return c
}

func (s *settings) ip(key string) netip.Addr {
	ip, _ := read(s, "an IP address", func(c setting) (netip.Addr, bool) {
		text, _ := asText(c.value)
		return parseIP(text)
	}, key)
	return ip
}

func readKeepalive(s *settings) *mesh.Keepalive {
	if s == nil {
		return nil
	}
	defer s.finish()
	// Linux refuses more, and Envoy then closes the socket.
	const maxSeconds, maxProbes = 32767, 127
	return &mesh.Keepalive{
		IdleSeconds:     orZero(s.optional("idle_s", maxSeconds)),
		IntervalSeconds: orZero(s.optional("interval_s", maxSeconds)),
		Probes:          orZero(s.optional("probes", maxProbes)),
	}
}

// readUpgrades allows only websocket by default. With any other, Envoy 1.36 passes on what follows the request even if
// the app does not switch, so a second request can slip past the intentions.
func readUpgrades(s *settings) []string {
	extra, _ := s.list("xds_upgrades")
	upgrades := []string{"websocket"}
	for _, name := range extra {
		upgrades = append(upgrades, strings.ToLower(name))
	}
	slices.Sort(upgrades)
	return slices.Compact(upgrades)
}

func readExposed(s *settings) []expose.Path {
	var paths []expose.Path
	for _, block := range s.blocks("xds_expose") {
		path := expose.Path{
			ListenerPort: int(block.port("listener_port")),
			LocalPort:    int(block.port("local_path_port")),
			Protocol:     block.text("protocol"),
		}
		exact, _ := block.list("paths", "path")
		prefixes, _ := block.list("prefixes", "prefix")
		if len(exact)+len(prefixes) == 0 {
			s.report(mesh.BadValue, named("key", "xds_expose"), "an item has no path", "give it paths or a prefix")
		}
		for i, text := range slices.Concat(exact, prefixes) {
			path.Path, path.Prefix = text, i >= len(exact)
			paths = append(paths, path)
		}
		block.finish()
	}
	return paths
}

func readCheckPorts(s *settings) map[string]int {
	if s == nil {
		return nil
	}
	ports := map[string]int{}
	for _, check := range s.keys() {
		ports[strings.ToLower(check)] = int(s.port(check))
	}
	return ports
}
