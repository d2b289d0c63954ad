package e2e

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

func startOnNode(t testing.TB, acl bool, args ...string) *h.Mesh {
	t.Helper()
	return h.StartMesh(t, binary, h.ConsulOptions{IP: nodeIP, ACL: acl}, args...)
}

// transparentWeb starts the caller in a pod of its own, behind Consul's redirect rules.
func transparentWeb(t testing.TB, m *h.Mesh, s h.Service) (pod, *h.Sidecar) {
	t.Helper()
	p := newPod(t, 2)
	s.Name = "web"
	return p, p.sidecar(t, m, s)
}

func TestVirtualIPsFollowServicesAndIntentions(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, true)
	m.Write(`{Kind: proxy-defaults, Name: global, Mode: transparent, TransparentProxy: {OutboundListenerPort: 15006}}`)
	direct := func(s h.Service) h.Service {
		s.Proxy = "Mode: direct"
		return s
	}
	for name, protocol := range map[string]string{"api": "http", "next": "http", "rpc": "http2"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, name, protocol)
		m.Sidecar(direct(onNode(name, h.HTTPApp(t, name))))
		m.Intend(name, "web allow")
	}
	m.Sidecar(direct(onNode("db", h.TCPApp(t, "db"))))
	m.Intend("db", "web allow")
	explicitPort, explicit := port(t)
	p, web := transparentWeb(t, m, h.Service{Upstreams: map[string]int{"db": explicitPort}})
	call := func(service, path string) h.Request {
		return h.Request{Host: p.Host, Address: virtualIP(t, m, service), Path: path}
	}
	h.Check(t, p.Ping(virtualIP(t, m, "db"), "db"))
	h.Check(t, p.Ping(explicit, "db"))
	equal(t, "the protocol at an http2 app", call("rpc", "/").Do().Seen.Proto, "HTTP/2.0")
	h.Check(t, call("api", "/").Do().From("api"))
	h.Check(t, h.Closed(p.Ping("240.0.9.9:80", "")))
	h.Check(t, h.Closed(p.Ping("127.0.0.1:15006", "")))
	outside := fmt.Sprintf("%s:%d", nodeIP, h.ServeTCP("outside", local.Listen(t, nodeIP+":0")).Port)
	h.Check(t, p.Ping(outside, "outside"))

	heldTCP, heldHTTP := hold(t, p.Host, virtualIP(t, m, "db")), hold(t, p.Host, virtualIP(t, m, "api"))
	underLoad(t, func() error { return errors.Join(heldTCP.Ping("db"), heldHTTP.Do(h.Request{}).From("api")) }, func() {
		m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /next}}, Destination: {Service: next}}]}`)
		awaitApp(t, call("api", "/next"), "next")

		m.Sidecar(direct(onNode("cache", h.TCPApp(t, "cache"))))
		cache := virtualIP(t, m, "cache")
		h.Check(t, h.Closed(p.Ping(cache, "cache")))
		m.Intend("cache", "web allow")
		awaitPing(t, p.Host, cache, "cache")
		m.Intend("rpc", "web deny")
		h.Eventually(t, "the denied address to be refused", func() error { return h.Closed(call("rpc", "/").Do().Err) })

		// Consul hands the address of a service that has left to the next new one. The old Envoy is still running.
		m.Deregister("cache-sidecar-proxy", "cache")
		m.Intend("queue", "web allow")
		m.Sidecar(direct(onNode("queue", h.TCPApp(t, "queue"))))
		equal(t, "the new service's address", virtualIP(t, m, "queue"), cache)
		awaitPing(t, p.Host, cache, "queue")

		m.Write(`{Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}}`)
		awaitClosed(t, p.Host, outside, "outside")
	})
	equal(t, "connections passed through", web.Stat(`original-destination\.upstream_cx_connect_fail`), 0)
}

func TestVirtualIPsSurviveFailoverAndCannotBeClaimed(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, false)
	for _, name := range []string{"db", "moved", "failing"} {
		m.Sidecar(onNode(name, h.TCPApp(t, name)))
	}
	db, moved, failing := virtualIP(t, m, "db"), virtualIP(t, m, "moved"), virtualIP(t, m, "failing")
	claim := func(name, tags string) {
		s := onNode(name, h.TCPApp(t, name))
		s.Both = "TaggedAddresses: {" + tags + "}"
		m.Sidecar(s)
	}
	stolen := strings.TrimSuffix(db, ":80")
	claim("thief", fmt.Sprintf(`virtual: {Address: %s}, consul-virtual: {Address: %[1]s}, "consul-virtual:db": {Address: %[1]s}`, stolen))
	claim("tagged", "virtual: {Address: 10.77.0.200, Port: 80}")
	p, _ := transparentWeb(t, m, h.Service{Proxy: "Mode: transparent"})
	h.Check(t, p.Ping(db, "db"))
	m.XDS.AwaitProblem("conflict", "thief", "only Consul assigns")
	h.Check(t, p.Ping("10.77.0.200:80", "tagged"))
	m.Write(`{Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}}`)
	claim("rival", "virtual: {Address: 10.77.0.200, Port: 80}")
	m.XDS.AwaitProblem("conflict", "rival", "leads to neither")
	h.Eventually(t, "the contested address to be refused", func() error {
		return errors.Join(h.Closed(p.Ping("10.77.0.200:80", "tagged")), h.Closed(p.Ping("10.77.0.200:80", "rival")))
	})

	m.Write(`{Kind: service-resolver, Name: moved, Redirect: {Service: db}}`)
	m.Write(`{Kind: service-resolver, Name: failing, Failover: {"*": {Service: db}}}`)
	m.Deregister("moved-sidecar-proxy", "moved", "failing-sidecar-proxy", "failing")
	awaitPing(t, p.Host, failing, "db")
	awaitPing(t, p.Host, moved, "db")
}

func TestInstancesCanBeDialledDirectly(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, false)
	var pods []pod
	for i, id := range []string{"db-a", "db-b"} {
		p := newPod(t, 3+i)
		app := h.ServeTCP(id, p.Listen(t, "127.0.0.1:5432"))
		p.sidecar(t, m, h.Service{Name: "db", ID: id, App: app, Proxy: "Mode: transparent, TransparentProxy: {DialedDirectly: true}"})
		pods = append(pods, p)
	}
	p, web := transparentWeb(t, m, h.Service{Proxy: "Mode: transparent"})
	for range 3 {
		h.Check(t, p.Ping(pods[0].ip+":5432", "db-a"))
		h.Check(t, p.Ping(pods[1].ip+":5432", "db-b"))
	}
	equal(t, "handshakes", web.Stat(`passthrough~db.*ssl\.handshake$`), 6)
	h.Check(t, h.Closed(local.Ping(pods[0].ip+":5432", "db-a")))
}

// crowd registers mesh services, every other one HTTP, that have a virtual IP but no running proxy.
func crowd(m *h.Mesh, n int) {
	for i := range n {
		if i%2 == 0 {
			m.Write(`{Kind: service-defaults, Name: crowd-%d, Protocol: http}`, i)
		}
		m.Catalog(`{Node: crowd, Address: 10.77.0.99, Service: {Kind: connect-proxy, Service: crowd-%d-proxy, Port: %d,
			Proxy: {DestinationServiceName: crowd-%[1]d}}}`, i, 1000+i)
	}
}

func TestClustersLoadOnDemandInALargeMesh(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, false)
	for _, name := range []string{"api", "next", "upload"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
		m.Sidecar(onNode(name, h.HTTPApp(t, name)))
	}
	m.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: 50}, {Weight: 50, Service: next}]}`)
	for _, name := range []string{"db", "cache"} {
		m.Sidecar(onNode(name, h.TCPApp(t, name)))
	}
	// These have no instance that works, so their first calls need the clusters of their failover targets too.
	for name, protocol := range map[string]string{"down": "http", "downdb": "tcp"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, name, protocol)
		m.Write(`{Kind: service-resolver, Name: %s, Failover: {"*": {Service: %s}}}`, name, map[string]string{"http": "next", "tcp": "db"}[protocol])
		m.Catalog(`{Node: crowd, Address: 10.77.0.99, Check: {Name: %s, ServiceID: %[1]s-proxy, Status: critical},
			Service: {Kind: connect-proxy, Service: %[1]s-proxy, Port: 1, Proxy: {DestinationServiceName: %[1]s}}}`, name)
	}
	p, web := transparentWeb(t, m, h.Service{Proxy: "Mode: transparent"})
	web.AwaitAdmin("/clusters", "cache.default", true)
	db := virtualIP(t, m, "db")
	held := hold(t, p.Host, db)
	underLoad(t, func() error { return errors.Join(held.Ping("db"), p.Ping(db, "db")) }, func() {
		crowd(m, 20)
		web.AwaitAdmin("/clusters", "cache.default", false)
	})
	web.AwaitAdmin("/clusters", "crowd", false)
	h.Check(t, p.Ping(virtualIP(t, m, "cache"), "cache"))
	// Every first use must succeed: a split's, and one with a body.
	split := spread(h.Request{Host: p.Host, Address: virtualIP(t, m, "api")}, 40)
	equal(t, "answers from the split", split["api"]+split["next"], 40)
	upload := h.Request{Host: p.Host, Address: virtualIP(t, m, "upload"), Method: "POST", Body: strings.Repeat("x", 200_000)}.Do()
	h.Check(t, upload.From("upload"))
	equal(t, "the body's size", upload.Seen.BodyBytes, 200_000)
	equal(t, "requests under the service's own name", web.Stat(`^http.upstream.upload.default.default.dc1.downstream_rq_total$`), 1)
	web.AwaitAdmin("/clusters", "failover-target", false)
	h.Check(t, h.Request{Host: p.Host, Address: virtualIP(t, m, "down")}.Do().From("next"))
	h.Check(t, p.Ping(virtualIP(t, m, "downdb"), "db"))

	m.XDS.Kill()
	h.Check(t, p.Ping(virtualIP(t, m, "cache"), "cache"))
	m.XDS.Start()
	m.RegisterService(h.Service{Name: "web", Proxy: `Mode: transparent, Config: {xds_upstreams: "DB, crowd-1*"}`, EnvoyOptions: h.EnvoyOptions{IP: p.ip}}, web.Port)
	web.AwaitAdmin("/clusters", "crowd-19.default", true)
	awaitClosed(t, p.Host, virtualIP(t, m, "cache"), "cache")
	h.Check(t, held.Ping("db"))
}

// These report how a sidecar with Consul's own bootstrap starts among 1,000 services.
func BenchmarkTransparentSidecarHalfHTTP(b *testing.B) { benchmarkTransparentSidecar(b, false) }

// HTTP services cost Envoy most, since each has about 100 stats.
func BenchmarkTransparentSidecarAllHTTP(b *testing.B) { benchmarkTransparentSidecar(b, true) }

func benchmarkTransparentSidecar(b *testing.B, allHTTP bool) {
	if !isolated(b) {
		b.SkipNow() // the figures above are those of the run in the namespace
	}
	m := startOnNode(b, false)
	crowd(m, 999)
	for i := 1; allHTTP && i < 999; i += 2 {
		m.Write(`{Kind: service-defaults, Name: crowd-%d, Protocol: http}`, i)
	}
	m.Sidecar(onNode("db", h.TCPApp(b, "db")))
	p := newPod(b, 2)
	id := m.RegisterService(h.Service{Name: "web", Proxy: "Mode: transparent", EnvoyOptions: h.EnvoyOptions{IP: p.ip}}, h.FreePort(b))
	web := m.Proxy(id, p.behindRedirect(b, m, id))
	started := time.Now()
	web.AwaitReady()
	b.ReportMetric(time.Since(started).Seconds(), "s-to-ready")
	web.AwaitAdmin("/config_dump", "upstream.crowd-997.", true)
	db := virtualIP(b, m, "db")
	for _, unit := range []string{"ms-first-call", "ms-second-call"} {
		started = time.Now()
		h.Check(b, p.Ping(db, "db"))
		b.ReportMetric(time.Since(started).Seconds()*1000, unit)
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", web.PID()))
	h.Check(b, err)
	kB, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	h.Check(b, err)
	b.ReportMetric(kB/1024, "MiB-peak-RSS")
	b.ReportMetric(0, "ns/op")
}

func TestAnAppWithTheProxysUIDUsesTheEgressPortOrItsOwnStream(t *testing.T) {
	if !isolated(t, "nginx") {
		return
	}
	m := startOnNode(t, false)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	for _, name := range []string{"api", "legacy", "closed"} {
		m.Sidecar(onNode(name, h.HTTPApp(t, name)))
	}
	m.Intend("closed", "web deny")
	p, _ := transparentWeb(t, m, h.Service{Proxy: `Mode: transparent, Config: {xds_egress_port: "15002"}`})
	config := strings.NewReplacer("VIRTUAL", virtualIP(t, m, "api"), "EGRESS", documented(t, "transparent-proxy.md", "nginx.conf")).Replace(`
		daemon off; master_process off; pid /run/nginx.pid; error_log stderr; events {}
		http {
			access_log off; client_body_temp_path /run/1; proxy_temp_path /run/2; fastcgi_temp_path /run/3; uwsgi_temp_path /run/4; scgi_temp_path /run/5;
			server { listen 127.0.0.1:8081; location / { proxy_pass http://VIRTUAL; proxy_http_version 1.1; proxy_connect_timeout 1s; } }
			EGRESS
		}`)
	nginx := h.Command("nginx", "-e", "stderr", "-c", h.WriteFile(t, "nginx.conf", config))
	asProxyUser(t)(nginx)
	p.Start(t, "nginx", nginx)
	via := func(address, path string) h.Request { return h.Request{Host: p.Host, Address: address, Path: path} }

	h.Check(t, via(virtualIP(t, m, "api"), "/").Do().From("api"))
	awaitStatus(t, via("127.0.0.1:8081", "/"), 504)
	h.Check(t, via("127.0.0.1:8080", "/api/orders").Do().From("api"))
	h.Check(t, via("127.0.0.1:8080", "/legacy/").Do().From("legacy"))
	h.Check(t, via("127.0.0.1:8080", "/closed/").Do().Is(404))
	h.Check(t, h.Request{Host: p.Host, Address: "127.0.0.1:15002", Authority: "API:15002"}.Do().From("api"))
	m.Sidecar(onNode("late", h.HTTPApp(t, "late")))
	awaitApp(t, via("127.0.0.1:8080", "/late/"), "late")

	bootstrap := local.Run(t, h.Command(binary, "bootstrap", "--server", m.XDS.GRPC, "--identity", "web",
		"--services", "*.virtual.consul", "--gateway", "127.0.0.1:8082"))
	h.StartEnvoy(t, "in nginx's place", h.WriteFile(t, "envoy.yaml", bootstrap), "127.0.0.1:19000",
		h.EnvoyOptions{Host: p.Host, Prepare: asProxyUser(t)}).AwaitReady()
	h.Check(t, h.Request{Host: p.Host, Address: "127.0.0.1:8082", Authority: "api"}.Do().From("api"))
}

func TestPermissiveModeAdmitsPlainCallersOnTheAppsPort(t *testing.T) {
	if !isolated(t) {
		return
	}
	f := newFront(t, h.StartConsul(t, h.ConsulOptions{IP: nodeIP}))
	f.Intend("db", "cron deny")
	p := newPod(t, 2)
	db := p.sidecar(t, f.Mesh, h.Service{Name: "db", App: h.ServeTCP("db", p.Listen(t, "127.0.0.1:5432")), Proxy: "Mode: transparent"})
	plain, public := p.ip+":5432", fmt.Sprintf("%s:%d", p.ip, db.Port)
	h.Check(t, h.Closed(local.Ping(plain, "db")))
	f.writeNewer("", `{Kind: service-defaults, Name: db, MutualTLSMode: permissive}`)
	awaitPing(t, local, plain, "db")
	h.Check(t, pingAs(public, "db", leafOf(t, f.Consul, "web")))
	h.Check(t, h.Closed(pingAs(public, "db", leafOf(t, f.Consul, "cron"))))
	f.Delete("service-defaults", "db")
	awaitClosed(t, local, plain, "db")
}

func TestAServiceThatIsOnlyARedirectHasAVirtualIPOnANewerConsul(t *testing.T) {
	if !isolated(t) {
		return
	}
	consul := h.StartConsul(t, h.ConsulOptions{IP: nodeIP})
	consul.Catalog(`{Node: newer, Address: %s, Service: {Service: consul, Meta: {version: 1.16.0}}}`, nodeIP)
	f := newFront(t, consul)
	f.Sidecar(onNode("db", h.TCPApp(t, "db")))
	f.Write(`{Kind: service-resolver, Name: alias, Redirect: {Service: db}}`)
	f.chainIP.Store(new("240.0.7.7"))
	p, _ := transparentWeb(t, f.Mesh, h.Service{Proxy: "Mode: transparent"})
	h.Check(t, p.Ping("240.0.7.7:80", "db"))
	f.Delete("service-resolver", "alias")
	awaitClosed(t, p.Host, "240.0.7.7:80", "db")
}

func TestARejectedTracerCostsTheTransparentListenerOnlyItsTracing(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, false)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Sidecar(onNode("api", h.HTTPApp(t, "api")))
	m.Sidecar(onNode("db", h.TCPApp(t, "db")))
	p, web := transparentWeb(t, m, h.Service{Proxy: `Mode: transparent, Config: {envoy_listener_tracing_json: '{"provider": {"name": "nosuch"}}'}`})
	web.MayReject = true
	m.XDS.AwaitProblem("rejected", "outbound_listener", "served without its tracing")
	awaitApp(t, h.Request{Host: p.Host, Address: virtualIP(t, m, "api")}, "api")
	awaitPing(t, p.Host, virtualIP(t, m, "db"), "db")
}
