package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// proxyConfig is the proxy's config map. Sidecars and gateways share it, since proxy-defaults reaches both.
// docs/config.md says what each key does.
type proxyConfig struct {
	// These come from Consul's keys.
	protocol               mesh.Protocol
	bindAddress            netip.Addr
	bindAddressUnusable    bool
	bindPort               uint16
	localConnectTimeout    time.Duration
	requestTimeout         *time.Duration
	streamIdleTimeout      *time.Duration
	maxInboundConnections  uint32
	exactBalance           bool
	maxHeadersKB           uint32
	fetchTimeout           *time.Duration
	publicListenerOverride mesh.Override
	localClusterOverride   mesh.Override
	tracing                mesh.Override
	// staticListeners act in the bootstrap. They matter here for the clusters that they name.
	staticListeners string
	gateway         gatewayConfig

	// These come from the keys that only xds has.
	idleTimeout     *time.Duration
	keepalive       *mesh.Keepalive
	localLimits     mesh.Limits
	upgrades        []string
	egressPort      uint16
	exposed         []mesh.PathToExpose
	checkPorts      map[string]int
	hostPortOK      bool
	denyAtHandshake bool
	upstreams       upstreamFilter
	rateLimit       rateLimitConfig
	locality        localityKeys
	accessLogs      *api.AccessLogsConfig
	denialLog       *mesh.DenialLog
	servesNewer     bool
}

type gatewayConfig struct {
	connectTimeout      time.Duration
	bindAddresses       []namedAddress
	bindTaggedAddresses bool
	noDefaultBind       bool
	// keepalive is towards the services behind a terminating gateway, or the gateways beyond a mesh gateway.
	keepalive     *mesh.Keepalive
	strictDNS     bool
	edge          bool
	trustedHops   uint32
	proxyProtocol bool
	dnsDomain     string
	serverName    string
	hidesServer   bool
	certificates  []certificateFiles
	// peerServers holds, by peer or *, the addresses of the servers that a mesh gateway dials. An empty list means those
	// that the peering shows.
	peerServers map[string][]string
}

// envoyMaxHeadersKB is the most that Envoy accepts.
const envoyMaxHeadersKB = 8192

func readProxyConfig(s *settings) proxyConfig {
	defer s.reportUnread()
	c := proxyConfig{
		protocol:               s.protocol(),
		bindAddress:            s.ip("bind_address"),
		bindPort:               s.port("bind_port"),
		localConnectTimeout:    orZero(s.duration("local_connect_timeout_ms", time.Millisecond)),
		requestTimeout:         s.duration("local_request_timeout_ms", time.Millisecond),
		streamIdleTimeout:      s.duration("local_idle_timeout_ms", time.Millisecond),
		maxInboundConnections:  s.count("max_inbound_connections"),
		exactBalance:           s.choice("balance_inbound_connections", "exact_balance") != "",
		maxHeadersKB:           orZero(s.number("max_request_headers_kb", envoyMaxHeadersKB)),
		fetchTimeout:           s.duration("xds_fetch_timeout_ms", time.Millisecond),
		publicListenerOverride: s.override(publicListenerKey),
		localClusterOverride:   s.override(localClusterKey),
		tracing:                s.override(tracingKey),
		staticListeners:        s.json("envoy_extra_static_listeners_json"),
		gateway:                readGatewayConfig(s),

		idleTimeout: s.duration("xds_idle_timeout_ms", time.Millisecond),
		keepalive:   readKeepalive(s.block("xds_keepalive")),
		localLimits: readLimits(s.block("xds_local_limits")),
		upgrades:    readUpgrades(s),
		egressPort:  s.port("xds_egress_port"),
		exposed:     readExposed(s),
		checkPorts:  readCheckPorts(s.block("xds_check_ports")),
		hostPortOK:  s.flag("xds_host_port_ok"),
		rateLimit:   readRateLimit(s.block("xds_rate_limit")),
		locality:    readLocalityKeys(s.block("xds_locality")),
		accessLogs:  readAccessLogs(s.block("xds_access_logs")),
		denialLog:   readDenialLog(s.block("xds_denial_log")),
		servesNewer: s.flag("xds_serve_newer"),

		denyAtHandshake: s.restriction("xds_deny_at_handshake"),
	}
	c.bindAddressUnusable = s.has("bind_address") && !c.bindAddress.IsValid()
	c.upstreams = readUpstreamFilter(s)
	acceptOtherKeys(s)
	return c
}

// acceptOtherKeys knows the keys of Consul that mean nothing to xDS.
func acceptOtherKeys(s *settings) {
	s.accept(bootstrapKeys()...)
	// Consul's built-in proxy reads these, and Envoy never did.
	s.accept("handshake_timeout_ms", "local_service_address", "tcp_check_address", "disable_tcp_check")
	const collector = "envoy_telemetry_collector_bind_socket_dir"
	if s.text(collector, "envoy_hcp_metrics_bind_socket_dir") != "" {
		s.problems.Add(unsupported(mesh.AboutKey.Named(collector), "the upstream to the telemetry collector"))
	}
}

func readGatewayConfig(s *settings) gatewayConfig {
	c := gatewayConfig{
		connectTimeout:      orZero(s.duration("connect_timeout_ms", time.Millisecond)),
		bindTaggedAddresses: s.flag("envoy_gateway_bind_tagged_addresses", "envoy_mesh_gateway_bind_tagged_addresses"),
		noDefaultBind:       s.restriction("envoy_gateway_no_default_bind", "envoy_mesh_gateway_no_default_bind"),
		strictDNS:           s.choice("envoy_dns_discovery_type", "logical_dns", "strict_dns") == "strict_dns",
		edge:                s.restriction("xds_edge"),
		trustedHops:         s.count("xds_trusted_hops"),
		proxyProtocol:       s.flag("xds_proxy_protocol"),
		serverName:          s.text("envoy_server_header_name"),
		hidesServer:         s.flag("envoy_suppress_envoy_headers"),
		dnsDomain:           cleanDomain(s.text(dnsDomainKey)),
	}
	keepalive := mesh.Keepalive{
		IdleSeconds:     s.count("envoy_gateway_remote_tcp_keepalive_time"),
		IntervalSeconds: s.count("envoy_gateway_remote_tcp_keepalive_interval"),
		Probes:          s.count("envoy_gateway_remote_tcp_keepalive_probes"),
	}
	if s.flag("envoy_gateway_remote_tcp_enable_keepalive") {
		c.keepalive = &keepalive
	}
	c.certificates = readCertificateFiles(s.blocks("xds_certificates"))
	c.peerServers = readPeerServers(s.block("xds_peer_servers"))
	c.bindAddresses = readBindAddresses(s.block("envoy_gateway_bind_addresses", "envoy_mesh_gateway_bind_addresses"))
	return c
}

// readBindAddresses reads a block of named addresses.
func readBindAddresses(s *settings) (addresses []namedAddress) {
	if s == nil {
		return nil
	}
	for _, name := range s.keys() {
		if bind := s.block(name); bind != nil {
			ip, port := bind.ip("address"), bind.port("port")
			// Only an address that is left out means all. One that cannot be read opens nothing.
			if ip.IsValid() || !bind.has("address") {
				addresses = append(addresses, namedAddress{name, netip.AddrPortFrom(cmp.Or(ip, netip.IPv4Unspecified()), port)})
			}
			bind.reportUnread()
		}
	}
	return addresses
}

func readKeepalive(s *settings) *mesh.Keepalive {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	// Linux refuses more, and Envoy then closes the socket.
	const (
		maxSeconds = 32767
		maxProbes  = 127
	)
	return &mesh.Keepalive{
		IdleSeconds:     orZero(s.number("idle_s", maxSeconds)),
		IntervalSeconds: orZero(s.number("interval_s", maxSeconds)),
		Probes:          orZero(s.number("probes", maxProbes)),
	}
}

// readUpgrades allows only websocket by default. With any other, Envoy 1.36 passes on what follows the request even if
// the app does not switch, so a second request can slip past the intentions.
func readUpgrades(s *settings) []string {
	extra, _ := s.list("xds_upgrades")
	upgrades := []string{"websocket"}
	for _, name := range extra {
		name = strings.ToLower(name)
		if strings.HasPrefix(name, "tls/") {
			s.problems.Report(mesh.UnusableValue, mesh.AboutKey.Named("xds_upgrades"),
				fmt.Sprintf("%q is left out, since requests inside it would pass no intention", name),
				"remove it; Envoy 1.34 and later serve such an offer as a plain request")
			continue
		}
		upgrades = append(upgrades, name)
	}
	slices.Sort(upgrades)
	return slices.Compact(upgrades)
}

func readExposed(s *settings) (paths []mesh.PathToExpose) {
	for _, block := range s.blocks("xds_expose") {
		path := mesh.PathToExpose{
			ListenerPort: int(block.port("listener_port")),
			LocalPort:    int(block.port("local_path_port")),
			Protocol:     block.text("protocol"),
		}
		exact, _ := block.list("paths", "path")
		prefixes, _ := block.list("prefixes", "prefix")
		if len(exact)+len(prefixes) == 0 {
			s.problems.Report(mesh.NothingToExpose, mesh.AboutKey.Named("xds_expose"),
				"an item has no path",
				"give it paths or a prefix")
		}
		for i, text := range slices.Concat(exact, prefixes) {
			path.Path = text
			path.Prefix = i >= len(exact)
			paths = append(paths, path)
		}
		block.reportUnread()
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
