package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	h "github.com/xds/xds/e2e/harness"
)

func TestStatusShowsEachProxyAndItsProblems(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	h.Check(t, ask(t, m, "status").is(0, "No proxy"))
	watch := runXDS(t, []string{"CONSUL_HTTP_TOKEN=" + m.Token}, "status", "--watch", "--json", "--admin", " HTTP://"+m.XDS.Admin+"/")
	watch.AwaitOutput(t, `"proxies":[]`)
	upstream, address := port(t)
	web := h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}}
	sidecar := m.Sidecar(web)
	m.RegisterService(h.Service{Name: "api"}, h.FreePort(t))
	version := regexp.MustCompile(`/(1\.\d+\.\d+)/`).FindStringSubmatch(sidecar.Get("/server_info").Body)[1]
	states := " serving synced synced synced synced synced -"
	if h.Classic() {
		version, states = "1.24.0", " serving synced synced synced synced - -"
	}
	awaitAnswer(t, m, "status", 0, "web-sidecar-proxy connect-proxy web node-1 "+version+states,
		"api-sidecar-proxy connect-proxy api node-1 - absent")
	watch.AwaitOutput(t, `"state":"serving"`, `"state":"absent"`)
	watch.Signal(os.Interrupt)
	equal(t, "the exit code of --watch", watch.ExitCode(t), 0)

	h.Check(t, ask(t, m, "status", "WEB").is(0, "public_listener:"+h.Local(sidecar.Port), "api "+address+" tcp", "Its mesh certificate expires at"))
	var detail struct {
		Expires time.Time `json:"certificate_expires"`
	}
	h.Check(t, json.Unmarshal([]byte(ask(t, m, "status", sidecar.ID, "--json").stdout), &detail))
	equal(t, "Envoy has a certificate with that expiry", strings.Contains(sidecar.Get("/certs").Body, detail.Expires.UTC().Format(time.RFC3339)), true)
	h.Check(t, ask(t, m, "status", "api").is(2, "absent"))
	h.Check(t, ask(t, m, "status", "web-sidcar-proxy").is(2, `did you mean "web-sidecar-proxy"?`))
	m.Catalog(`{Node: other, Address: 127.0.0.9, Service: {Kind: connect-proxy, Service: api-sidecar-proxy, Port: 1, Proxy: {DestinationServiceName: api}}}`)
	awaitAnswer(t, m, "status api-sidecar-proxy", 2, "api-sidecar-proxy --node node-1; api-sidecar-proxy --node other")
	h.Check(t, ask(t, m, "status", "api-sidecar-proxy", "--node", "other").is(2, "other - absent"))

	web.Proxy = "Config: {protocl: http}"
	m.RegisterService(web, sidecar.Port)
	for _, words := range []string{"status", "status web"} {
		awaitAnswer(t, m, words, 1, `unknown_key: key "protocl"`, `did you mean "protocol"?`)
	}

	h.Check(t, command(t, "status", "--admin", m.XDS.Admin).is(2, "lacks operator:read", "--token"))
	h.Check(t, command(t, "status", "--admin", m.HTTP).is(2, "is not the admin port of xds"))
	h.Check(t, command(t, "status", "--admin", h.Local(h.FreePort(t))).is(2, "start xds serve"))
	h.Check(t, h.Get(m.XDS.Admin, "/debug/pprof/heap", "X-Consul-Token: "+m.Token).Is(404))
}

func TestNamesStayTextOnATerminal(t *testing.T) {
	m := startPlain(t)
	const name = "a\x1b[2J\u009b\u202e\tb'; true"
	m.Bootstrapped("--proxy-id", name)
	awaitAnswer(t, m, "status", 1, `a\x1b[2J\u009b\u202e\tb'; true is waiting`)
	for _, args := range [][]string{{"status"}, {"status", "--json"}, {"status", name}, {"explain", name, "consul"}, {"config", name}} {
		o := ask(t, m, args...)
		equal(t, fmt.Sprintf("%q prints control characters", args), strings.ContainsAny(o.stdout+o.stderr, "\x1b\u009b\u202e\t"), false)
	}
	var status struct{ Proxies []struct{ ID string } }
	h.Check(t, json.Unmarshal([]byte(ask(t, m, "status", "--json").stdout), &status))
	equal(t, "the ID in JSON", status.Proxies[0].ID, name)

	need(t, "script")
	onTerminal := func(variables ...string) string {
		return runIn(t, "", variables, "script", "-qc", binary+" status --admin "+m.XDS.Admin+"; true", "/dev/null")
	}
	equal(t, "colour on a terminal", strings.Contains(onTerminal("TERM=xterm", "NO_COLOR="), "\x1b[31m"), true)
	equal(t, "colour with NO_COLOR", strings.Contains(onTerminal("TERM=xterm", "NO_COLOR=1"), "\x1b"), false)
}

func TestConfigShowsWhatEnvoyHoldsWithoutSecrets(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	callee := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	own := h.NewCertificate(t, "app.test")
	override := fmt.Sprintf(`{"name": "local_app", "connect_timeout": "1s", "transport_socket": {"name": "tls", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", "common_tls_context": {"tls_certificates": [
		{"certificate_chain": {"inline_string": %q}, "private_key": {"inline_string": %q}}]}}}}`, own.CertPEM, own.KeyPEM)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": h.FreePort(t)}, Proxy: fmt.Sprintf("Config: {envoy_local_cluster_json: %q}", override)})

	asYAML, asJSON := ask(t, m, "config", "web-sidecar-proxy"), ask(t, m, "config", "web", "--json")
	h.Check(t, asYAML.is(0, "clusters:", "endpoints:", "listeners:", "routes:", "secrets:", "BEGIN CERTIFICATE", fmt.Sprint("port_value: ", callee.Port)))
	equal(t, "redactions", strings.Count(asJSON.stdout, "[redacted]"), 2)
	equal(t, "a key is shown", strings.Contains(asYAML.stdout+asJSON.stdout, "PRIVATE KEY"), false)
	converted, err := yaml.JSONToYAML([]byte(asJSON.stdout))
	h.Check(t, err)
	equal(t, "the JSON says what the YAML does", string(converted) == asYAML.stdout, true)
	callee.Kill()
	awaitAnswer(t, m, "config api", 2, "sends nothing")
}

func TestMetricsAndAlertsPassPromtool(t *testing.T) {
	need(t, "promtool")
	m := startPlain(t, "--pprof")
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	web := caller(t, m, "web", "api")
	equal(t, "changes timed before any was made", m.XDS.Metric("xds_change_to_ack_seconds_count"), 0)
	m.Intend("api", "web deny")
	awaitClosed(t, local, web, "api")
	h.Eventually(t, "the change to be timed", func() error {
		if n := m.XDS.Metric(`xds_change_to_ack_seconds_bucket{le="15"}`); n == 0 {
			return fmt.Errorf("%v are", n)
		}
		return nil
	})
	metrics := h.Get(m.XDS.Admin, "/metrics").Body
	equal(t, "a label names a proxy", strings.Contains(metrics, "sidecar-proxy"), false)
	lint := h.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	local.Run(t, lint)
	runIn(t, "../deploy/prometheus", nil, "promtool", "test", "rules", "alerts_test.yml")
	h.Check(t, h.Get(m.XDS.Admin, "/debug/pprof/heap").Is(200))

	// promtool can parse the dashboard's queries once they are rules.
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	h.Check(t, json.Unmarshal([]byte(readFile(t, "../deploy/grafana/xds.json")), &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: r%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	local.Run(t, h.Command("promtool", "check", "rules", h.WriteFile(t, "rules.yml", rules)))
}
