package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

const replicaName = "xds.internal"

// fakeReplica serves HTTP on loopback, with TLS if it has a certificate, and returns its port.
func fakeReplica(t *testing.T, certificate *h.Certificate, handler http.HandlerFunc) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	h.Check(t, err)
	if certificate != nil {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{certificate.Pair}})
	}
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { server.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func registerReplica(m *h.Mesh, node, address string, port int) {
	m.Catalog(`{Node: %s, Address: 127.0.0.1, Service: {Service: xds-admin, Address: %q, Port: %d}}`, node, address, port)
}

func TestAnyReplicaAnswersForTheWholeFleet(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	certificate, otherName := h.NewCertificate(t, replicaName), h.NewCertificate(t, "web.internal")
	cert, key := certificate.Files(t)
	authorities := h.WriteFile(t, "ca.pem", certificate.CertPEM+otherName.CertPEM)
	tlsPorts := map[string]int{}
	replica := func(node string) *h.Mesh {
		tlsPorts[node] = h.FreePort(t)
		m := consul.WithXDS(binary, "--admin", h.AdminAddress+",tls://"+h.Local(tlsPorts[node]), "--admin-cert", cert, "--admin-key", key,
			"--replicas", "consul:xds-admin", "--replica-ca", authorities, "--replica-name", replicaName)
		registerReplica(m, node, "", tlsPorts[node])
		return m
	}
	a, b, c := replica("a"), replica("b"), replica("c")

	// The caller is on a, the callee on b, and c has only an Envoy whose token reads little.
	upstream, address := port(t)
	a.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	a.Intend("api", "web allow", "edge allow")
	a.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}})
	api := b.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: "Config: {protocl: http}"})
	h.Check(t, b.Put("/v1/agent/check/register", fmt.Sprintf(`{Name: listens, ServiceID: %s, TCP: %q, Interval: 1h, Status: passing}`, api.ID, h.Local(api.Port))))
	narrow := c.NewToken(`service "edge" { policy = "write" }`).SecretID
	c.Bootstrapped("--identity", "edge", "--services", "api.virtual.consul", "--token", narrow).AwaitReady()
	awaitApp(t, h.Request{Address: address}, "api")

	for _, m := range []*h.Mesh{a, b, c} {
		status := awaitAnswer(t, m, "status", 1, "3 of 3 replicas answered", `unknown_key: key "protocl"`, "edge own-envoy")
		equal(t, "a proxy is absent", strings.Contains(status.stdout, "absent"), false)
		var placed []string
		for _, proxy := range answerOf[fleetStatus](t, m, "/v1/status").Proxies {
			placed = append(placed, proxy.Service+" "+proxy.Replica)
		}
		equal(t, "the proxies' replicas", strings.Join(placed, ", "), "api b, edge c, web a")
		h.Check(t, ask(t, m, "explain", "web", "api").is(0, `"web-sidecar-proxy" on "node-1" is connected`, `"api-sidecar-proxy" on "node-1" is connected`))
		h.Check(t, ask(t, m, "explain", "edge", "api").is(1, `token may not read "api"`))
		h.Check(t, ask(t, m, "status", "api").is(1, "public_listener:"+h.Local(api.Port), "Its mesh certificate expires", `"protocl"`))
		equal(t, "the config", ask(t, m, "config", "api").stdout, ask(t, b, "config", "api").stdout)
		h.Check(t, ask(t, m, "config", "api").is(0, "listeners:", "[redacted]"))
		h.Check(t, ask(t, m, "plan", "--delete", "service-intentions/api").is(1, "stops web api", "api-sidecar-proxy node-1 serving"))
	}

	overTLS := []string{"status", "--token", a.Token, "--admin", "tls://" + h.Local(tlsPorts["a"])}
	h.Check(t, command(t, append(overTLS, "--admin-ca", cert, "--admin-name", replicaName)...).is(1, "3 of 3 replicas"))
	h.Check(t, command(t, append(overTLS, "--admin-ca", cert)...).is(2, "correct --admin-ca or --admin-name"))
	h.Check(t, command(t, "ready", "--admin", h.Local(tlsPorts["a"])).is(1, "speaks TLS"))
	h.Check(t, h.Get(a.XDS.Admin, "/v1/replica").Is(403))

	// Anyone may register a replica.
	var tokens atomic.Int32
	steal := func(http.ResponseWriter, *http.Request) { tokens.Add(1) }
	otherCA := h.NewCertificate(t, replicaName)
	registerReplica(a, "other-ca", "", fakeReplica(t, &otherCA, steal))
	registerReplica(a, "other-name", "", fakeReplica(t, &otherName, steal))
	plainPort := fakeReplica(t, nil, steal)
	registerReplica(a, "plain", "", plainPort)
	registerReplica(a, "scheme", "http://127.0.0.1", plainPort)
	registerReplica(a, "redirect", "", fakeReplica(t, &certificate, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+h.Local(plainPort), http.StatusFound)
	}))
	b.XDS.Kill()
	awaitAnswer(t, a, "status", 1, "2 of 8 replicas answered", "b "+h.Local(tlsPorts["b"])+" did not answer", "api-sidecar-proxy connect-proxy api node-1 - absent",
		"signed by unknown authority", "valid for web.internal, not xds.internal")
	equal(t, "requests to replicas that are not verified", tokens.Load(), 0)
	awaitAnswer(t, a, "explain web api", 2, "6 of 8 replicas seem absent", "listens, but is connected to no replica that answers")
	h.Check(t, ask(t, a, "config", "api").is(2, "may be on a replica that did not answer: b"))
	h.Check(t, ask(t, a, "plan", "--delete", "service-defaults/none").is(0, "6 of 8 replicas seem absent"))
}

func TestTwoHundredReplicasNeverHangAnAnswer(t *testing.T) {
	m := startPlain(t, "--replicas", "xds-admin")
	// Each simulated replica repeats the report of a real one, for an Envoy of its own.
	model := m.WithXDS(binary)
	model.Bootstrapped("--identity", "edge", "--node-id", "ENVOY").AwaitReady()
	awaitAnswer(t, model, "status", 0, "synced")
	report := h.Get(model.XDS.Admin, "/v1/replica").Body
	var silent []string
	for i := range 200 {
		node := fmt.Sprintf("node-%03d", i)
		handler := func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, strings.NewReplacer(`"Process":"`, `"Process":"`+node, "ENVOY", "on-"+node).Replace(report))
		}
		switch i % 20 {
		case 1:
			handler = func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }
		case 2:
			handler = func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, report[:10])
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}
		case 3:
			wrong := []string{"{}", `{"Process": "p", "Streams": [{"Exported": {"State": "serving"}, "Node": {"Exported": {"Profile": 2}}}]}`}[i/20%2]
			handler = func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, wrong) }
		}
		port := fakeReplica(t, nil, handler)
		if i%20 == 4 {
			port = h.FreePort(t)
		}
		if i%20 >= 1 && i%20 <= 4 {
			silent = append(silent, node)
		}
		registerReplica(m, node, "", port)
	}
	// Without a CA, this one is not even dialled.
	registerReplica(m, "remote", "192.0.2.1", 18001)
	silent = append(silent, "remote")

	awaitAnswer(t, m, "status", 2, "161 of 202 replicas answered", "on-node-199 own-envoy edge", "node-181 127.0.0.1:", "no answer within 2s",
		"192.0.2.1:18001 gets no token until it is verified")
	h.Eventually(t, "the replicas that did not answer", func() error {
		status := answerOf[fleetStatus](t, m, "/v1/status")
		var named []string
		for _, replica := range status.Replicas {
			if replica.Error != "" {
				named = append(named, replica.Name)
			}
		}
		if !slices.Equal(named, silent) || len(status.Proxies) != 160 {
			return fmt.Errorf("%d proxies, and these are named: %q", len(status.Proxies), named)
		}
		return nil
	})
	m.Register(`{Name: site, Port: 80}`)
	awaitAnswer(t, m, "explain on-node-199 site", 0, "connected to the replica node-199", "41 of 202 replicas seem absent")
}

func TestReplicaFlagsThatWouldLeakATokenAreRefused(t *testing.T) {
	cert, key := h.NewCertificate(t, replicaName).Files(t)
	for flags, want := range map[string]string{
		"--replicas 192.0.2.1:18001":                                                    "give --replica-ca and --replica-name",
		"--replicas https://127.0.0.1:18001":                                            "give --replica-ca and --replica-name",
		"--replicas 192.0.2.1:18001 --replica-ca CERT":                                  "go together",
		"--replicas http://192.0.2.1:18001 --replica-ca CERT --replica-name a":          "in the clear",
		"--replicas 127.0.0.1:1 --replica-ca KEY --replica-name a":                      "holds no certificate",
		"--replicas 127.0.0.1":                                                          "has no port",
		"--replicas 127.0.0.1:99999":                                                    "from 1 to 65535",
		"--replica-name a":                                                              "--replicas",
		"--admin tls://127.0.0.1:0":                                                     "needs --tls-cert",
		"--admin-cert CERT --admin-key KEY":                                             "--admin tls://",
		"--admin tls://127.0.0.1:0 --tls-cert CERT --tls-key KEY --tls-client-ca CERT ": "--listen tls://",
	} {
		args := strings.Fields("serve --listen 127.0.0.1:0 --admin 127.0.0.1:0 --consul-addr 127.0.0.1:1 " + strings.NewReplacer("CERT", cert, "KEY", key).Replace(flags))
		h.Check(t, command(t, args...).is(1, want))
	}
}

func TestTheMetricsPortHasOnlyMetricsAndHealth(t *testing.T) {
	_, metrics := port(t)
	m := startPlain(t, "--metrics-addr", metrics, "--pprof")
	for path, status := range map[string]int{
		"/metrics": 200, "/healthz": 200, "/readyz": 200, "/": 404, "/v1/status": 404, "/v1/replica": 404, "/debug/pprof/heap": 404,
	} {
		h.Check(t, h.Get(metrics, path).Is(status))
	}
	h.Check(t, command(t, "ready", "--admin", metrics).is(0))
	status := h.Get(m.XDS.Admin, "/v1/status").Body
	equal(t, "the status of a server that has no replicas", status, `{"proxies":[],"problems":[]}`)
}
