package e2e

import (
	"os"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestACanaryWidensAndNarrowsWithNoRestart(t *testing.T) {
	only := h.WriteFile(t, "only", "api\n")
	list := func(text string) { h.Check(t, os.WriteFile(only, []byte(text), 0o644)) }
	m := startWithFallback(t, h.ConsulOptions{}, "--only-file", only)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	cron := m.Sidecar(h.Service{Name: "cron"})
	upstream, address := port(t)
	web := m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}, EnvoyOptions: h.EnvoyOptions{Prepare: draining}})
	own, call := gateway(t, m, "delta", "--identity", "edge", "--services", "api.virtual.consul")
	awaitApp(t, call("api"), "api")
	awaitApp(t, h.Request{Address: address}, "api")
	awaitServed := func(served bool) {
		web.AwaitAdmin("/config_dump?resource=dynamic_listeners&mask=active_state", "xds:leaf", served)
	}

	underLoad(t, func() error { return h.Get(address, "/").From("api") }, func() {
		awaitServed(false)
		list("api\r\nW*\r\n")
		awaitServed(true)

		list("")
		m.XDS.Signal(syscall.SIGHUP)
		m.XDS.AwaitOutput(t, "keeping the last list of --only-file", "names no service")
		m.XDS.AwaitOutput(t, "read the files again", "failed=1")
		awaitAnswer(t, m, "status web", 0, "serving")

		list("api")
		m.XDS.Signal(syscall.SIGHUP)
		m.XDS.AwaitOutput(t, "read the files again", "failed=0")
		awaitServed(false)
	})
	awaitAnswer(t, m, "status", 0, "web-sidecar-proxy is relayed: its service does not match --only")
	const streams = `^cluster\.(local_agent|xds)\.upstream_rq_total$`
	equal(t, "the streams of the proxy that moved", web.Stat(streams), 3)
	for _, unmoved := range []*h.Envoy{api.Envoy, cron.Envoy, own} {
		equal(t, "the streams of a proxy that stayed", unmoved.Stat(streams), 1)
	}
}

func TestRenewedFilesForConsulAreUsedWithNoRestart(t *testing.T) {
	need(t)
	t.Parallel()
	cert, key := h.NewCertificate(t, "consul.test").Files(t)
	clientCert, clientKey := h.NewCertificate(t, "client").Files(t)
	httpsPort, https := port(t)
	grpcPort, grpc := port(t)
	files := map[string]any{"cert_file": cert, "key_file": key, "ca_file": clientCert, "verify_incoming": true}
	consul := h.StartConsul(t, h.ConsulOptions{Config: map[string]any{
		"ports": map[string]int{"https": httpsPort, "grpc_tls": grpcPort}, "tls": map[string]any{"https": files, "grpc": files},
	}})
	m := consul.WithXDS(binary, "--consul-addr", "https://"+https, "--consul-ca-file", cert, "--consul-tls-server-name", "consul.test",
		"--consul-client-cert", clientCert, "--consul-client-key", clientKey, "--fallback", "https://"+grpc, "--only", "api")

	// Each certificate is its own CA, so neither side trusts the other's old one.
	consul.Kill()
	server, client := h.NewCertificate(t, "consul.test"), h.NewCertificate(t, "client")
	for path, content := range map[string]string{cert: server.CertPEM, key: server.KeyPEM, clientCert: client.CertPEM, clientKey: client.KeyPEM} {
		h.Check(t, os.WriteFile(path, []byte(content), 0o600))
	}
	m.XDS.Signal(syscall.SIGHUP)
	m.XDS.AwaitOutput(t, "read the files again", "failed=0")
	consul.Start()
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	awaitPing(t, local, caller(t, m, "web", "api"), "api")
	equal(t, "streams relayed", m.XDS.Metric(`xds_streams{state="relayed"}`), 1)
}
