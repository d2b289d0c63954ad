package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// runXDS runs the binary with variables and arguments of the test's choosing.
func runXDS(t *testing.T, variables []string, args ...string) *h.Process {
	t.Helper()
	cmd := h.Command(binary, args...)
	cmd.Env = append(cmd.Env, variables...)
	return local.Start(t, "xds", cmd)
}

func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "xds") // a test's own folder is too long for a socket's path
	h.Check(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func TestServeWaitsForConsulAndTakesItsSettingsFromVariables(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.NewConsul(t, h.ConsulOptions{})
	_, tcp := port(t)
	_, admin := port(t)
	socket := "unix://" + filepath.Join(shortDir(t), "xds.sock")
	variables := []string{"CONSUL_HTTP_ADDR= HTTP://" + consul.HTTP + "/", "XDS_LISTEN=" + tcp + ", " + socket, "XDS_ADMIN=" + admin, "XDS_LOG_FORMAT=JSON"}
	killed := runXDS(t, variables, "serve")
	killed.AwaitOutput(t, "waiting for Consul")
	killed.Kill() // its socket stays behind
	server := runXDS(t, variables, "serve")
	server.AwaitOutput(t, "waiting for Consul", consul.HTTP, "CONSUL_HTTP_ADDR")
	h.Check(t, h.Get(admin, "/healthz").Is(200))
	h.Check(t, h.Get(admin, "/readyz").Is(503))

	consul.Start()
	plainService(t, consul, "shop", "shop", "")
	awaitStatus(t, h.Request{Address: admin, Path: "/readyz"}, 200)
	m := &h.Mesh{Consul: consul, XDS: h.NewXDS(t, binary, consul)}
	for _, address := range []string{tcp, socket} {
		envoy, call := gateway(t, m, "delta", "--services", "shop.service.consul", "--server", address)
		awaitApp(t, call("shop"), "shop")
		envoy.Kill()
	}
	server.Signal(syscall.SIGTERM)
	equal(t, "the exit code", server.ExitCode(t), 0)
	for line := range strings.Lines(server.Output()) {
		var record struct{ Level, Msg string }
		h.Check(t, json.Unmarshal([]byte(line), &record))
		if record.Level != "INFO" && record.Msg != "waiting for Consul" {
			t.Errorf("a proxy that goes away is no cause for: %s", line)
		}
	}
}

func TestAWrongSettingGivesOneLineWithCauseAndFix(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	https, other := httptest.NewTLSServer(http.NotFoundHandler()), httptest.NewServer(http.NotFoundHandler())
	defer https.Close()
	defer other.Close()
	cases := map[string][]string{
		"speaks plain HTTP; use http://":                  {"--consul-addr", "https://" + m.HTTP},
		"speaks HTTPS; use https://":                      {"--consul-addr", https.Listener.Addr().String()},
		"set CONSUL_CACERT":                               {"--consul-addr", https.URL},
		"is not Consul's HTTP API: Unexpected":            {"--consul-addr", other.URL},
		"is not Consul's HTTP API":                        {"--consul-addr", m.HTTP + "/ui"},
		"the usual ports are 8500":                        {"--consul-addr", m.GRPC},
		"is not an address of Consul; set":                {"--consul-addr", "ftp://" + m.HTTP},
		"(ACL not found); set CONSUL_HTTP_TOKEN":          {"--consul-addr", m.HTTP, "--consul-token", "wrong"},
		"cannot read services and nodes; set CONSUL_HTTP": {"--consul-addr", m.HTTP},
		"cannot read the token file":                      {"--consul-addr", m.HTTP, "--consul-token-file", filepath.Join(t.TempDir(), "none")},
		"/dev/zero is longer than 1024 bytes":             {"--consul-addr", m.HTTP, "--consul-token-file", "/dev/zero"},
		"/dev/zero is a device":                           {"--consul-addr", https.URL, "--consul-ca-file", "/dev/zero"},
		"/dev/urandom is a device":                        {"--listen", "tls://127.0.0.1:0", "--tls-cert", "/dev/urandom", "--tls-key", "/dev/zero"},
		"--consul-addr has the port 99999":                {"--consul-addr", "127.0.0.1:99999"},
		"--fallback has the port 99999":                   {"--consul-addr", m.HTTP, "--fallback", "http://127.0.0.1:99999/"},
		"--consul-grpc-addr has the port 99999":           {"--consul-addr", m.HTTP, "--consul-grpc-addr", "127.0.0.1:99999"},
		"--dns-server has the port 99999":                 {"--consul-addr", m.HTTP, "--dns-server", "127.0.0.1:99999"},
		"99999: invalid port; give --admin":               {"--consul-addr", m.HTTP, "--admin", "127.0.0.1:99999"},
		"are the same port":                               {"--listen", "127.0.0.1:1", "--metrics-addr", ":1"},
		"--listen has no address":                         {"--consul-addr", m.HTTP, "--listen", "tls://"},
		"is in use; stop what listens there":              {"--consul-addr", m.HTTP, "--listen", m.XDS.GRPC},
	}
	servers := map[string]*h.Process{}
	for want, args := range cases {
		servers[want] = runXDS(t, nil, append([]string{"serve", "--log-level", "warn", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"}, args...)...)
	}
	for want, server := range servers {
		if code, output := server.ExitCode(t), server.Output(); code != 1 || strings.Count(output, "\n") != 1 || !strings.Contains(output, want) {
			t.Errorf("got exit code %d and %q, want 1 and one line with %q", code, output, want)
		}
	}
}

func TestInputPastALimitIsRefusedWithItsCause(t *testing.T) {
	m := startPlain(t)
	long := strings.Repeat("a", 20<<10)
	for want, args := range map[string][]string{
		"--identity has 20480 bytes":          {"bootstrap", "--identity", long},
		"--server has the port 99999":         {"bootstrap", "--server", "127.0.0.1:99999"},
		"/dev/zero is longer than 1024 bytes": {"bootstrap", "--token-file", "/dev/zero"},
		"--admin has the port 99999":          {"ready", "--admin", "127.0.0.1:99999"},
		"--server has the port 0":             {"loadtest", "--server", "127.0.0.1:0", "--consul-addr", m.HTTP},
	} {
		h.Check(t, command(t, args...).is(1, want))
	}
	const refusal = "the name of the service that a proxy acts as may hold at most 1024 bytes"
	_, admin := port(t)
	own := command(t, "bootstrap", "--server", m.XDS.GRPC, "--envoy-admin", admin, "--node-id", "own", "--identity", "NAME").stdout
	own = strings.Replace(own, "identity: NAME", "identity: "+long, 1)
	h.StartEnvoy(t, "own Envoy", h.WriteFile(t, "envoy.yaml", own), admin, h.EnvoyOptions{}).AwaitOutput(t, "closed", refusal)
	m.Catalog(`{Node: far, Address: 127.0.0.1, Service: {Kind: connect-proxy, ID: long, Service: long, Port: 1, Proxy: {DestinationServiceName: %s}}}`, long)
	m.Bootstrapped("--proxy-id", "long").AwaitOutput(t, "closed", refusal)
}

func TestAnEmptyAdminAddressOpensNoPort(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	m := &h.Mesh{Consul: consul, XDS: h.NewXDS(t, binary, consul, "--admin", "")}
	m.XDS.Launch()
	m.XDS.AwaitOutput(t, "listening", "admin=off")
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, consul, "web")))
	h.Check(t, h.NobodyListens(h.Get(m.XDS.Admin, "/healthz").Err))
	m.XDS.Signal(syscall.SIGTERM)
	equal(t, "the exit code", m.XDS.ExitCode(t), 0)
}

func TestBootstrapStartsSidecarsAndGatewaysAndNamesWhatItLeavesOut(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {envoy_statsd_url: "udp://127.0.0.1:8125"}}`)
	id := m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db"), Proxy: `Config: {envoy_stats_tags: [a=b]}`}, h.FreePort(t))
	printed := runXDS(t, nil, "bootstrap", "--proxy-id", id, "--consul-addr", m.HTTP)
	equal(t, "the exit code", printed.ExitCode(t), 0)
	for _, want := range []string{`"envoy_statsd_url" is not applied`, `"envoy_stats_tags" is not applied`, "cluster: db\n", "connection_keepalive"} {
		printed.AwaitOutput(t, want)
	}
	equal(t, "it has a stats_config", strings.Contains(printed.Output(), "stats_config"), false)

	// The sidecar's bootstrap is made with no Consul to ask.
	_, nobody := port(t)
	m.Bootstrapped("--proxy-id", id, "--consul-addr", nobody).AwaitReady()
	p, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Services: [{Name: db}]}]}`, p)
	m.Register(`{Kind: ingress-gateway, Name: edge, Address: 127.0.0.1, Port: 1}`)
	m.Bootstrapped("--proxy-id", "edge", "--protocol", "sotw").AwaitReady()
	h.Check(t, local.Ping(address, "db"))
}

func TestGatewayKindsThatAreNotServedAreRefusedByName(t *testing.T) {
	m := startPlain(t)
	m.Catalog(unservedGateway)
	m.Bootstrapped("--proxy-id", "border").AwaitOutput(t, "closed", "does not serve proxies of the kind future-gateway")
}

// Consul counts the blocking queries that the last process abandoned, and other programs share the address.
func TestARestartStaysUnderTheAgentsConnectionLimit(t *testing.T) {
	m := startPlain(t)
	fillCatalog(m.Consul, 2*defaultWatches)
	gateway(t, m, "delta", "--identity", "edge", "--services", "s*.virtual.consul")
	settle := func() {
		awaitAnswer(t, m, "status", 0, "p119 ")
		h.Eventually(t, "a sweep", func() error {
			if m.XDS.Metric("xds_consul_sweep_delay_seconds") == 0 {
				return errors.New("none has ended")
			}
			return nil
		})
		h.Eventually(t, "a connection for each watch", func() error {
			// The global queries and the listeners take another 20.
			if open := m.XDS.Metric("process_open_fds"); open < defaultWatches+20 {
				return fmt.Errorf("%v files are open", open)
			}
			return nil
		})
	}
	settle()
	m.XDS.Restart()
	settle()
	equal(t, "answers with 429", m.XDS.Metric(`xds_consul_requests_total{code="429"}`), 0)
}
