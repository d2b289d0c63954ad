package e2e

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

func TestTLSAndPlainListenersSideBySide(t *testing.T) {
	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	_, secure := port(t)
	m := startPlain(t, "--listen", "tls://"+secure, "--tls-cert", cert, "--tls-key", key)
	// This is how Nomad starts a sidecar: TLS 1.2, no SNI and no client certificate.
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), EnvoyOptions: h.EnvoyOptions{
		Server: "https://" + secure, BootstrapArgs: []string{"-grpc-ca-file", cert},
	}})
	equal(t, "handshakes with TLS 1.2", db.Stat(`local_agent\.ssl\.versions\.TLSv1\.2$`), 1)
	h.Check(t, local.Ping(caller(t, m, "web", "db"), "db"))

	for want, args := range map[string][]string{
		"this port speaks TLS and the client does not": {"--server", secure},
		"the client speaks TLS and this port does not": {"--ca-file", cert},
	} {
		envoy := m.Bootstrapped(args...)
		envoy.AwaitStat(`^cluster\.xds\.upstream_cx_total$`, 3)
		envoy.Kill()
		m.XDS.AwaitOutput(t, want, "fix=")
		equal(t, "lines about "+want, strings.Count(m.XDS.Output(), want), 1)
	}

	renewed := h.NewCertificate(t, "xds.test")
	ca, _ := renewed.Files(t)
	h.Check(t, os.WriteFile(cert, []byte(renewed.CertPEM), 0o600))
	h.Check(t, os.WriteFile(key, []byte(renewed.KeyPEM), 0o600))
	m.Bootstrapped("--server", secure, "--ca-file", ca, "--tls-server-name", "xds.test").AwaitReady()
	m.Bootstrapped("--server", secure, "--ca-file", ca, "--tls-server-name", "wrong.test").AwaitStat(`ssl\.fail_verify_san$`, 1)
}

func TestClientCertificatesOnBothSides(t *testing.T) {
	need(t)
	t.Parallel()
	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	clientCert, clientKey := h.NewCertificate(t, "client").Files(t)
	httpsPort, https := port(t)
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true, Config: map[string]any{
		"ports": map[string]int{"https": httpsPort},
		"tls":   map[string]any{"https": map[string]any{"cert_file": cert, "key_file": key, "ca_file": clientCert, "verify_incoming": true}},
	}})
	first := consul.NewToken(h.ReadPolicy)
	tokenFile := h.WriteFile(t, "token", first.SecretID)
	_, secure := port(t)
	// With one watch allowed, the others show that HTTP/2 lifts the budget.
	m := consul.WithXDS(binary, "--consul-addr", "https://"+https, "--consul-ca-file", cert, "--consul-tls-server-name", "xds.test",
		"--consul-client-cert", clientCert, "--consul-client-key", clientKey, "--consul-token-file", tokenFile, "--consul-watches", "1",
		"--listen", "tls://"+secure, "--tls-cert", cert, "--tls-key", key, "--tls-client-ca", clientCert)
	doctor := []string{"doctor", "--consul-addr", "https://" + https, "--consul-ca-file", cert, "--consul-tls-server-name", "xds.test"}
	// In TLS 1.3 the refusal follows the handshake, and a reset can overtake it.
	h.Eventually(t, "the doctor to tell a missing certificate from a wrong one", func() error {
		return errors.Join(command(t, doctor...).is(1, "wants a client certificate"),
			command(t, append(doctor, "--consul-client-cert", cert, "--consul-client-key", key)...).is(1, "does not accept the client certificate"))
	})
	plainService(t, consul, "shop", "shop", "")
	args := []string{"--server", secure, "--ca-file", cert, "--tls-server-name", "xds.test", "--services", "*.service.consul", "--token", m.ServiceToken("edge")}
	m.Bootstrapped(args...)
	m.XDS.AwaitOutput(t, "refusing a connection", "certificate")
	_, call := gateway(t, m, "delta", append(args, "--client-cert", clientCert, "--client-key", clientKey)...)
	h.Check(t, call("shop").Do().From("shop"))

	second := consul.NewToken(h.ReadPolicy).SecretID
	h.Check(t, os.WriteFile(tokenFile, []byte(second+"\r\n"), 0o600))
	_, err := consul.Client.ACL().TokenDelete(first.AccessorID, nil)
	h.Check(t, err)
	plainService(t, consul, "late", "late", "")
	awaitApp(t, call("late"), "late")
	for _, absent := range []string{"more service names than watches", first.SecretID, second} {
		equal(t, "the log holds "+absent, strings.Contains(m.XDS.Output()+h.Get(m.XDS.Admin, "/metrics").Body, absent), false)
	}
}

func TestTheServersOwnTokenAndTheAdminPort(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	for token, status := range map[string]int{"": 403, "wrong": 403, m.ServiceToken("web"): 403, m.NewToken(`operator = "read"`).SecretID: 200} {
		h.Check(t, h.Get(m.XDS.Admin, "/v1/status", "X-Consul-Token: "+token).Is(status))
	}
	equal(t, "a missing policy is logged", strings.Contains(m.XDS.Output(), "missing_policy"), false)
	narrow := h.WriteFile(t, "token", m.NewToken(`service_prefix "" { policy = "read" } node "node-1" { policy = "read" }`).SecretID)
	m.WithXDS(binary, "--consul-token-file", narrow).XDS.AwaitOutput(t, `missing_policy="node_prefix \"\" { policy = \"read\" }"`)

	// Intentions that the server cannot see may hold a deny.
	m.Intend("*", "* allow")
	m.Intend("hidden", "web deny")
	blind := m.WithXDS(binary, "--consul-token-file", h.WriteFile(t, "token", m.NewToken(h.ReadPolicy+` service "hidden" { policy = "deny" }`).SecretID))
	db := blind.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	blind.XDS.AwaitProblem("unenforceable", "ACLs hide")
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "web"))))
	equal(t, "a leaf's expiry is exported", blind.XDS.Metric("xds_leaf_soonest_expiry_timestamp_seconds") > float64(time.Now().Unix()), true)
}
