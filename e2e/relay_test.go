package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func startWithFallback(t *testing.T, options h.ConsulOptions, args ...string) *h.Mesh {
	t.Helper()
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, options)
	return consul.WithXDS(binary, append(args, "--fallback", consul.GRPC)...)
}

// draining lets a listener that is replaced keep its connections for minutes, as Envoy usually does.
func draining(envoy *exec.Cmd) {
	usual := strings.NewReplacer("--drain-time-s\n0", "--drain-time-s\n600", "immediate", "gradual")
	envoy.Args = strings.Split(usual.Replace(strings.Join(envoy.Args, "\n")), "\n")
}

// relaysClassic marks a test that needs --serve-classic to be off.
func relaysClassic(t *testing.T) {
	t.Helper()
	if h.Classic() {
		t.Skip("with E2E_CLASSIC every server has --serve-classic")
	}
}

func TestWhatCannotBeServedIsRelayedWithItsOwnToken(t *testing.T) {
	relaysClassic(t)
	m := startWithFallback(t, h.ConsulOptions{ACL: true}, "--only", "W*, api,old")
	m.Intend("api", "* allow")
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	for _, name := range []string{"web", "cron"} {
		awaitPing(t, local, caller(t, m, name, "api"), "api")
	}
	upstream, address := port(t)
	m.Sidecar(h.Service{Name: "old", Upstreams: map[string]int{"api": upstream}, EnvoyOptions: h.EnvoyOptions{Minor: 24}})
	awaitPing(t, local, address, "api")

	// Consul finds a proxy of another node only through the node_name that the relay adds.
	upstream, address = port(t)
	m.Catalog(`{Node: elsewhere, Address: 127.0.0.1, Service: {Kind: connect-proxy, Service: remote-proxy, Port: %d,
		Proxy: {DestinationServiceName: remote, Upstreams: [{DestinationName: api, LocalBindPort: %d}]}}}`, h.FreePort(t), upstream)
	m.Bootstrapped("--proxy-id", "remote-proxy", "--token", m.ServiceToken("remote"))
	awaitPing(t, local, address, "api")

	border, borderAddress := port(t)
	m.Register(`{Kind: mesh-gateway, Name: border, Address: 127.0.0.1, Port: %d}`, border)
	token := m.NewToken(`service "border" { policy = "write" } mesh = "write" agent_prefix "" { policy = "read" } ` + h.ReadPolicy).SecretID
	gateway := m.Proxy("border", h.EnvoyOptions{Token: token, BootstrapArgs: []string{"-gateway", "mesh", "-address", h.Local(h.FreePort(t))}})
	gateway.AwaitAdmin("/listeners", borderAddress, true)

	awaitAnswer(t, m, "status", 0, "cron-sidecar-proxy is relayed: its service does not match --only", "old-sidecar-proxy is relayed: Envoy 1.24.0 is older than 1.34",
		"border is relayed: its service does not match --only")
	equal(t, "streams served", m.XDS.Metric(`xds_streams{state="serving"}`), 2)
	equal(t, "streams relayed", m.XDS.Metric(`xds_streams{state="relayed"}`), 4)
	h.Check(t, ask(t, m, "explain", "cron", "api").is(0, "is relayed to Consul"))

	m.Bootstrapped("--proxy-id", "cron-sidecar-proxy").AwaitOutput(t, "closed", "the anonymous token lacks service:write")
}

func TestClassicEnvoyIsServedBesideAFallbackOnlyWhenAsked(t *testing.T) {
	relaysClassic(t)
	m := startWithFallback(t, h.ConsulOptions{})
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api"), EnvoyOptions: h.EnvoyOptions{Minor: 33}})
	upstream, address := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}, EnvoyOptions: h.EnvoyOptions{Minor: 34}})
	awaitPing(t, local, address, "api")
	awaitAnswer(t, m, "status", 0, "api-sidecar-proxy is relayed: Envoy 1.33.0 is older than 1.34, and --serve-classic is off")
	equal(t, "streams relayed", m.XDS.Metric(`xds_streams{state="relayed"}`), 1)

	m.XDS.Restart("--serve-classic")
	awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
	awaitAnswer(t, m, "status api", 0, "serving synced synced synced")
	var held *h.Conn
	h.Eventually(t, "a connection on the new listener", func() error {
		held = hold(t, local, address)
		return held.Ping("api")
	})
	m.Intend("api", "web deny")
	awaitClosed(t, local, address, "api")
	h.Eventually(t, "the drain", func() error { return h.Closed(held.Ping("api")) })
}

func TestAStreamMovesWhenTheChoiceToRelayItChanges(t *testing.T) {
	m := startWithFallback(t, h.ConsulOptions{})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	upstream, address := port(t)
	other, otherAddress := port(t)
	upstreams := func(more string) h.Service {
		return h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: api, LocalBindPort: %d}, %s]`, upstream, more)}
	}
	service := upstreams("")
	service.Prepare = draining
	web := m.Sidecar(service)
	underLoad(t, func() error { return h.Get(address, "/").From("api") }, func() {
		for range 2 {
			needsConsul := upstreams(fmt.Sprintf(`{DestinationName: other, LocalBindPort: %d}`, other))
			needsConsul.Proxy += ", Config: {envoy_telemetry_collector_bind_socket_dir: /run/telemetry}"
			m.RegisterService(needsConsul, web.Port)
			awaitAnswer(t, m, "status", 0, `web-sidecar-proxy is relayed: key "envoy_telemetry`, "xds does not support")
			web.AwaitAdmin("/config_dump?resource=dynamic_listeners", "xds:leaf", false)
			m.RegisterService(service, web.Port)
			awaitAnswer(t, m, "status web", 0, "serving synced synced synced synced")
			web.AwaitAdmin("/listeners", otherAddress, false)
		}
	})
}

func TestGatewaysMoveToConsulAndBackUnderLoad(t *testing.T) {
	m := startWithFallback(t, h.ConsulOptions{})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	plainService(t, m.Consul, "legacy", "legacy", "")
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
	egress := terminating(t, m, "egress", h.EnvoyOptions{Prepare: draining})
	p, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: legacy, Hosts: [app]}]}]}`, p)
	m.Register(`{Kind: ingress-gateway, Name: edge, Address: 127.0.0.1, Port: 1}`)
	edge := m.Proxy("edge", h.EnvoyOptions{Prepare: draining, BootstrapArgs: []string{"-gateway", "ingress", "-address", h.Local(h.FreePort(t))}})
	call := h.Request{Address: address}
	awaitApp(t, call, "legacy")
	underLoad(t, func() error { return call.Do().From("legacy") }, func() {
		// One moves at a time, so that the other keeps its connections to it.
		for _, only := range []string{"edge", "nothing", "edge", "edge,egress"} {
			m.XDS.Restart("--only", only)
			egress.AwaitAdmin("/config_dump?resource=dynamic_listeners&mask=active_state", "xds:leaf", strings.Contains(only, "egress"))
			edge.AwaitAdmin("/config_dump?resource=dynamic_listeners&mask=active_state", "websocket", strings.Contains(only, "edge"))
			awaitShares(t, call, map[string]int{"legacy": 20})
		}
	})
}

func TestARelayedProxysRejectionsShow(t *testing.T) {
	m := startWithFallback(t, h.ConsulOptions{}, "--only", "api")
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	upstream, address := port(t)
	h.ServeTCP("squatter", local.Listen(t, address))
	proxyPort := h.FreePort(t)
	m.Proxy(m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}}, proxyPort), h.EnvoyOptions{}).MayReject = true
	awaitAnswer(t, m, "status", 1, "web-sidecar-proxy has rejected listeners", "Address already in use")
	h.Check(t, ask(t, m, "explain", "web", "api").is(1, "rejected its listener"))

	upstream, address = port(t)
	m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}}, proxyPort)
	awaitPing(t, local, address, "api")
	awaitAnswer(t, m, "status", 0, "relayed synced synced - synced")
}

func TestWithoutAWorkingFallbackAProxyKeepsWhatItHas(t *testing.T) {
	m := startPlain(t)
	id := m.RegisterService(h.Service{Name: "old"}, h.FreePort(t))
	m.Proxy(id, h.EnvoyOptions{Minor: 23}).AwaitOutput(t, "closed", "Envoy 1.23.0 is older than 1.24")
	equal(t, "responses to it", m.XDS.Metric("xds_pushes_total"), 0)
	awaitAnswer(t, m, "status", 1, "old-sidecar-proxy is refused: Envoy 1.23.0")

	for fallback, cause := range map[string]string{h.Local(h.FreePort(t)): "connection refused", m.XDS.GRPC: "--fallback leads to an xds"} {
		relaying := m.WithXDS(binary, "--fallback", fallback, "--only", "nothing")
		relaying.Proxy(id, h.EnvoyOptions{})
		awaitAnswer(t, relaying, "status", 1, "is refused: the relay to --fallback failed", cause)
	}
	for _, empty := range []string{"", " , "} {
		h.Check(t, command(t, "serve", "--listen", h.Local(h.FreePort(t)), "--fallback", m.GRPC, "--only", empty).is(1, "--only is empty"))
	}
	h.Check(t, command(t, "serve", "--listen", h.Local(h.FreePort(t)), "--only", "web").is(1, "need --fallback"))
	h.Check(t, command(t, "serve", "--listen", h.Local(h.FreePort(t)), "--fallback", "consul.test:8502").is(1, "in the clear"))
}

func TestEveryClientOfConsulsGRPCPortSpeaksTLS(t *testing.T) {
	need(t)
	t.Parallel()
	cert, key := h.NewCertificate(t, "consul.test").Files(t)
	secure, address := port(t)
	m := h.StartMesh(t, binary, h.ConsulOptions{Config: map[string]any{
		"ports": map[string]int{"grpc_tls": secure}, "tls": map[string]any{"grpc": map[string]any{"cert_file": cert, "key_file": key}},
	}}, "--fallback", "HTTPS://"+address, "--consul-grpc-addr", "https://"+address, "--consul-ca-file", cert,
		"--consul-tls-server-name", "consul.test", "--only", "api,edge")
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	awaitPing(t, local, caller(t, m, "web", "api"), "api")
	equal(t, "streams relayed", m.XDS.Metric(`xds_streams{state="relayed"}`), 1)

	startHTTPServices(t, m, "shop")
	listener, ingress := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Listeners: [{Port: %d, Protocol: http, Services: [{Name: shop, Hosts: [shop.test]}]}]}`, listener)
	m.Ingress("edge", "")
	awaitTLS(t, ingress, "shop.test", activeRoot(t, m.Consul), "shop")

	doctor := []string{"doctor", "--consul-addr", m.HTTP, "--fallback", "https://" + address, "--fallback-ca-file", cert, "--consul-tls-server-name"}
	h.Check(t, command(t, append(doctor, "consul.test")...).is(0, "ok fallback"))
	h.Check(t, command(t, append(doctor, "other.test")...).is(1, "broken fallback", "not other.test", "CONSUL_TLS_SERVER_NAME a name"))
	h.Check(t, command(t, "loadtest", "--consul-addr", m.HTTP, "--server", address, "--ca-file", cert, "--tls-server-name", "consul.test",
		"--proxies", "2", "--upstreams", "1", "--services", "1", "--changes", "1").is(0))
}
