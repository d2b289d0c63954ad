package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestProxyAndUpstreamKeysInLooseSpellings(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http, local_conect_timeout_ms: 1, local_connect_timeout_ms: soon}}`)
	bound := h.FreePort(t)
	api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: fmt.Sprintf(`Config: {bind_address: " 0.0.0.0", BindPort: "%d",
		local_request_timeout_ms: "0", local_idle_timeout_ms: 300, max_request_headers_kb: "2", balance_inbound_connections: Exact_Balance,
		xds_fetch_timeout_ms: 40000, xds_keepalive: [{idle_s: "77"}]}`, bound)})
	m.Catalog(`{Node: far, Address: 127.0.0.2, Service: {Kind: connect-proxy, Service: api-proxy, Port: %d, Proxy: {DestinationServiceName: api}}}`, bound)
	h.Check(t, m.Client.Agent().EnableServiceMaintenance(api.ID, "only the other address leads here"))
	p, address := port(t)
	web := m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: api, LocalBindPort: %d, Config: {
		connect_timeout_ms: "1234", balance_outbound_connections: exact_balance, Limits: [{MaxConnections: "7"}],
		passive_health_check: [{max_failures: "2", interval: 1h, base_ejection_time: 1h, max_ejection_percent: 100}]}}]`, p)})
	m.XDS.AwaitProblem("unknown_key", "local_conect_timeout_ms", "proxy-defaults", `did you mean \"local_connect_timeout_ms\"?`)
	m.XDS.AwaitProblem("bad_value", "local_connect_timeout_ms", "proxy-defaults", "soon")

	h.Check(t, h.Get(address, "/").From("api"))
	h.Check(t, h.Get(address, "/", "x-big: "+strings.Repeat("x", 3000)).Is(431))
	equal(t, "an idle request's answer", h.Get(address, "/?sleep=10s").Body, "stream timeout")
	for envoy, settings := range map[*h.Envoy][]string{
		api.Envoy: {"exact_balance", `"initial_fetch_timeout": "40s"`, `"keepalive_time": 77`, `"timeout": "0s"`},
		web.Envoy: {"exact_balance", `"connect_timeout": "1.234s"`, `"max_connections": 7`},
	} {
		for _, setting := range settings {
			envoy.AwaitAdmin("/config_dump", setting, true)
		}
	}
	for range 2 {
		_ = h.Get(address, "/?status=500")
	}
	h.Eventually(t, "the ejection", func() error { return h.Get(address, "/").Is(503) })
	equal(t, "ejections", web.Stat(`ejections_enforced_consecutive_5xx$`), 1)
}

func TestCentralLimitsApplyAndRevert(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, m, "web", "db")
	admits := func(want int) {
		t.Helper()
		h.Eventually(t, fmt.Sprint(want, " of 3 connections"), func() error {
			got := 0
			for range 3 {
				conn, err := local.Connect(web)
				h.Check(t, err)
				defer conn.Close()
				if outcome := conn.Ping("db"); outcome == nil {
					got++
				} else if err := h.Closed(outcome); err != nil {
					return err
				}
			}
			if got != want {
				return fmt.Errorf("got %d", got)
			}
			return nil
		})
	}
	m.Write(`{Kind: service-defaults, Name: web, UpstreamConfig: {Defaults: {Limits: {MaxConnections: 1}}}}`)
	admits(1)
	// The agent copies the limits into the catalog, with nulls on which a streamed query of ours would crash it.
	h.Eventually(t, "the limits in the catalog", func() error {
		if reply := h.Get(m.HTTP, "/v1/catalog/service/web-sidecar-proxy"); !strings.Contains(reply.Body, `"MaxPendingRequests":null`) {
			return fmt.Errorf("got %s", reply.Body)
		}
		return nil
	})
	m.Write(`{Kind: service-defaults, Name: web, UpstreamConfig: {Defaults: {Limits: {MaxConnections: 1}}, Overrides: [{Name: db, Limits: {MaxConnections: 2}}]}}`)
	admits(2)
	m.Delete(api.ServiceDefaults, "web")
	admits(3)
	m.Write(`{Kind: service-defaults, Name: db, MaxInboundConnections: 1}`)
	admits(1)
	m.Delete(api.ServiceDefaults, "db")
	admits(3)
}

func TestTheAppsConnectionLimitCanPassEnvoysDefault(t *testing.T) {
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), Proxy: "Config: {xds_local_limits: {max_connections: 2000}}"})
	web := leafOf(t, m.Consul, "web")
	for i := range 1100 {
		conn, _, err := dialMesh(h.Local(db.Port), web)
		h.Check(t, err)
		defer conn.Close()
		if err := conn.Ping("db"); err != nil {
			t.Fatalf("connection %d: %v", i+1, err)
		}
	}
}

func TestIdleTimeoutAndKeepaliveOnBothHops(t *testing.T) {
	m := startPlain(t)
	const keepalive = "xds_keepalive: {idle_s: 77}"
	app := h.TCPApp(t, "db")
	db := m.Sidecar(h.Service{Name: "db", App: app, Proxy: "Config: {" + keepalive + "}"})
	m.Sidecar(h.Service{Name: "brief", App: h.TCPApp(t, "brief"), Proxy: "Config: {xds_idle_timeout_ms: 300}"})
	ports := []int{h.FreePort(t), h.FreePort(t), h.FreePort(t)}
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: db, LocalBindPort: %d, Config: {%s}},
		{DestinationName: db, Datacenter: dc1, LocalBindPort: %d, Config: {xds_idle_timeout_ms: 300}}, {DestinationName: brief, LocalBindPort: %d}]`,
		ports[0], keepalive, ports[1], ports[2])})
	kept := hold(t, local, h.Local(ports[0]))
	h.Check(t, kept.Ping("db"))
	for port, app := range map[int]string{ports[1]: "db", ports[2]: "brief"} {
		conn := hold(t, local, h.Local(port))
		h.Check(t, conn.Ping(app))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("a quiet connection to %s: got %v, want its end", app, err)
		}
	}
	sockets, err := os.ReadFile("/proc/net/tcp")
	if err != nil {
		lacking(t, "/proc/net/tcp, to see keepalive timers")
	}
	// State 01 is established, and timer 02 is keepalive.
	for what, pattern := range map[string]string{
		"the caller's socket": fmt.Sprintf(`:%04X 01 \S+ 02:`, db.Port), "the callee's socket": fmt.Sprintf(`:%04X \S+ 01 \S+ 02:`, db.Port),
		"the socket to the app": fmt.Sprintf(`:%04X 01 \S+ 02:`, app.Port),
	} {
		equal(t, what+" has a keepalive timer", regexp.MustCompile(pattern).Match(sockets), true)
	}
	h.Check(t, kept.Ping("db"))
}

func TestUpgradesPassEveryHopUnderIntentions(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http, xds_upgrades: [custom, SPDY/3.1]}}`)
	m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: "*", Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}]}]}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	p, ingress := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app]}]}]}`, p)
	m.Ingress("edge", "")
	for _, address := range []string{caller(t, m, "web", "api"), ingress} {
		for _, protocol := range []string{"websocket", "SPDY/3.1", "custom"} {
			headers := []string{"Connection: Upgrade", "Upgrade: " + protocol}
			conn := hold(t, local, address)
			h.Check(t, conn.Do(h.Request{Headers: headers}).Is(101))
			h.Check(t, conn.Ping("api"))
			h.Check(t, h.Get(address, "/admin", headers...).Is(403))
		}
		h.Check(t, h.Get(address, "/", "Connection: Upgrade", "Upgrade: tcp").Is(403))
	}
}

func TestOverridesKeepMTLSAndIntentions(t *testing.T) {
	m := startPlain(t)
	app, other, public := h.HTTPApp(t, "api"), h.HTTPApp(t, "other"), h.FreePort(t)
	quoted := func(document string) string { return asOverride(t, "%s", document) }
	const prefix = envoyType
	listener := func(port int, cluster, hop string) string {
		return quoted(fmt.Sprintf(`{%[1]sconfig.listener.v3.Listener, name: custom, address: {socket_address: {address: 127.0.0.1, port_value: %[2]d}},
			filter_chains: [{filters: [{name: http, typed_config: {%[1]sextensions.filters.network.http_connection_manager.v3.HttpConnectionManager,
				stat_prefix: custom, route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: %[3]s}}]}]},
				http_filters: [{name: lua, typed_config: {%[1]sextensions.filters.http.lua.v3.Lua,
					default_source_code: {inline_string: "function envoy_on_request(r) r:headers():add('x-hop', '%[4]s') end"}}},
					{name: router, typed_config: {%[1]sextensions.filters.http.router.v3.Router}}]}}]}]}`, prefix, port, cluster, hop))
	}
	cluster := func(name string, port int) string {
		return quoted(fmt.Sprintf(`{%sconfig.cluster.v3.Cluster, name: %s, load_assignment: {cluster_name: %[2]s,
			endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]}}`, prefix, name, port))
	}
	register := func(config string) string {
		return m.RegisterService(h.Service{Name: "api", App: app, Proxy: "Config: {protocol: http, " + config + "}"}, public)
	}
	sidecar := m.Proxy(register("envoy_public_listener_json: "+listener(public, "local_app", "callee")+
		", envoy_local_cluster_json: "+cluster("local_app", other.Port)), h.EnvoyOptions{})
	sidecar.AwaitReady()
	p, address := port(t)
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: api, LocalBindPort: %d,
		Config: {envoy_listener_json: %s, envoy_cluster_json: %s}}]`, p, listener(p, "mine", "caller"), cluster("mine", public))})
	call := h.Request{Address: address}
	equal(t, "the hops", fmt.Sprint(awaitApp(t, call, "other").Seen.Header["X-Hop"]), "[caller callee]")
	h.Check(t, h.Closed(h.Get(h.Local(public), "/").Err))
	m.Intend("api", "web deny")
	awaitStatus(t, call, 403)
	equal(t, "listener changes", sidecar.Stat(`listener_(modified|in_place_updated)$`), 0)

	m.Intend("api", "web allow")
	register(`envoy_listener_tracing_json: ` + quoted(
		`{`+prefix+`extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.Tracing, provider: {name: zipkin, typed_config: {`+prefix+
			`config.trace.v3.ZipkinConfig, collector_cluster: local_app, collector_endpoint: /spans, collector_endpoint_version: HTTP_JSON}}}`))
	h.Eventually(t, "the default listener, with tracing", func() error {
		if reply := call.Do(); reply.Seen.App != "api" || reply.Seen.Header.Get("X-B3-Traceid") == "" {
			return fmt.Errorf("got %+.200v", reply)
		}
		return nil
	})
}

func TestTheMeshEntryAndAccessLogs(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	f.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	callee := f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	web, probe := h.Request{Address: caller(t, f.Mesh, "web", "api"), Path: "/logged"}, leafOf(t, f.Consul, "probe")
	handshake := func(version uint16, suites ...uint16) error {
		conn, err := tls.Dial("tcp", h.Local(callee.Port), &tls.Config{
			InsecureSkipVerify: true, Certificates: []tls.Certificate{probe}, MaxVersion: version, CipherSuites: suites,
		})
		if err == nil {
			conn.Close()
		}
		return err
	}
	const aes128, aes256 = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	h.Check(t, handshake(tls.VersionTLS12, aes128))
	f.Write(`{Kind: mesh, TLS: {Incoming: {TLSMinVersion: TLSv1_2, CipherSuites: [%s]}}}`, tls.CipherSuiteName(aes256))
	h.Eventually(t, "the cipher suites", func() error { return h.Closed(handshake(tls.VersionTLS12, aes128)) })
	h.Check(t, handshake(tls.VersionTLS12, aes256))
	f.Write(`{Kind: mesh, HTTP: {SanitizeXForwardedClientCert: true}, TLS: {Incoming: {TLSMinVersion: TLSv1_3}, Outgoing: {TLSMinVersion: TLSv1_3}}}`)
	h.Eventually(t, "TLS 1.3", func() error { return h.Closed(handshake(tls.VersionTLS12)) })
	equal(t, "the client certificate header", awaitApp(t, web, "api").Seen.Header.Get("X-Forwarded-Client-Cert"), "")

	f.writeNewer("", `{Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true}}`)
	awaitLog := func(read func() string, want string) {
		t.Helper()
		h.Eventually(t, want, func() error {
			if _ = web.Do(); !strings.Contains(read(), want) {
				return fmt.Errorf("the log is %.500q", read())
			}
			return nil
		})
	}
	awaitLog(callee.Output, `"path":"/logged"`)
	file := filepath.Join(t.TempDir(), "access.log")
	f.writeNewer("", `{Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true, Type: file, Path: `+file+`, TextFormat: "%RESPONSE_CODE% 100% %NOPE%"}}`)
	awaitLog(func() string {
		text, _ := os.ReadFile(file)
		return string(text)
	}, "200 100% %NOPE%\n")
	f.XDS.AwaitProblem("bad_value", "AccessLogs", "NOPE")
}

func TestWhatEnvoyRejectsGivesWayToSomethingSafe(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
		public := h.FreePort(t)
		// Both are valid protobuf, but Envoy has no such tracer or load balancer setting.
		id := m.RegisterService(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: `Config: {
			envoy_listener_tracing_json: '{"provider": {"name": "nosuch"}}',
			envoy_local_cluster_json: '{"name": "local_app", "lb_policy": "CLUSTER_PROVIDED"}'}`}, public)
		envoy := m.Bootstrapped("--proxy-id", id, "--protocol", variant)
		envoy.MayReject = true
		web := h.Request{Address: caller(t, m, "web", "api")}
		awaitApp(t, web, "api")
		m.XDS.AwaitProblem("rejected", "public_listener", "nosuch")
		m.XDS.AwaitProblem("rejected", "local_app")

		// Envoy's default limit on an expression would reject this, and deny everyone.
		m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [{Action: deny, HTTP: {PathPrefix: /a/rather/long/path}}]}]}`)
		awaitStatus(t, h.Request{Address: web.Address, Path: "/a/rather/long/path"}, 403)
		h.Check(t, web.Do().From("api"))

		// Envoy rejects this, so the old rules would stay in force.
		m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Action: deny},
			{Name: cron, Permissions: [{Action: allow, HTTP: {Header: [{Name: x-a, Regex: '%s'}]}}]}]}`, hugeExpression)
		awaitStatus(t, web, 403)
		m.XDS.AwaitProblem("rejected", "every caller is denied")
		m.Intend("api", "web allow")
		awaitApp(t, web, "api")
	})
}
