package e2e

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// plainApps registers an instance of a service for each ID, and returns their apps.
func plainApps(t *testing.T, m *h.Mesh, name string, ids ...string) (apps []*h.App) {
	t.Helper()
	for _, id := range ids {
		app := h.HTTPApp(t, id)
		m.Register(`{Name: %q, ID: %q, Port: %d}`, name, id, app.Port)
		apps = append(apps, app)
	}
	return apps
}

// atOnce makes some requests at the same time, and counts them by status.
func atOnce(r h.Request, n int) map[int]int {
	var mu sync.Mutex
	var calls sync.WaitGroup
	counts := map[int]int{}
	for range n {
		calls.Go(func() {
			status := r.Do().Status
			mu.Lock()
			defer mu.Unlock()
			counts[status]++
		})
	}
	calls.Wait()
	return counts
}

func TestAGatewayHidesADeadInstanceWhoseCheckStillPasses(t *testing.T) {
	m := startPlain(t)
	dead := map[string]*h.App{}
	for _, name := range []string{"shop", "busy", "random", "bare", "db"} {
		dead[name] = plainApps(t, m, name, name+"-1", name+"-2", name+"-3")[0]
	}
	_, forwarded := port(t)
	envoy, call := gateway(t, m, "delta", "--services", "*.service.consul", "--forward", forwarded+"=db.service.consul",
		"--set", "random:load_balancer=random",
		"--set", "bare:retries=0", "--set", "bare:passive_health_check.max_ejection_percent=0",
		"--set", "busy:passive_health_check.max_ejection_percent=0")
	for name, app := range dead {
		awaitApps(t, call(name), name+"-1", name+"-2", name+"-3")
		app.Stop()
	}
	equal(t, "failures with neither retries nor ejection", spread(call("bare"), 60)["503"], 20)
	for what, request := range map[string]h.Request{"shop": call("shop"), "random": call("random"), "db": {Address: forwarded}} {
		got := spread(request, 60)
		equal(t, fmt.Sprint("answers of ", what, " in ", got), got[what+"-2"]+got[what+"-3"], 60)
	}
	equal(t, "ejected instances", envoy.Stat(`cluster\.shop\..*ejections_active`), 1)
	equal(t, "connections tried at the dead instance", envoy.Stat(`cluster\.shop\..*upstream_cx_connect_fail`), 5)
	equal(t, "answers to a burst", fmt.Sprint(atOnce(call("busy"), 90)), "map[200:90]")

	// A client that provokes 500 ejects nobody.
	provoking := call("db")
	provoking.Path = "/?status=500"
	equal(t, "errors of the app", spread(provoking, 20)["500"], 20)
	awaitApps(t, call("db"), "db-2", "db-3")
}

func TestAGatewayCallsAnEjectedInstanceWhenItIsTheLast(t *testing.T) {
	m := startPlain(t)
	apps := plainApps(t, m, "shop", "restarted", "replaced")
	args := []string{"--services", "shop.service.consul", "--set", "passive_health_check.base_ejection_time=1h"}
	envoy, call := gateway(t, m, "delta", args...)
	probing, probed := gateway(t, m, "delta", append(args, "--set", "active_health_check.interval_ms=500")...)
	apps[0].Unwell.Store(true)
	h.Eventually(t, "an ejection beside an active check", func() error {
		probed("shop").Do()
		return lacks(probing.Get("/stats?filter=shop.*ejections_enforced_total").Body, ": 0")
	})
	spread(call("shop"), 12)
	equal(t, "ejected instances", envoy.Stat(`cluster\.shop\..*ejections_active`), 1)
	apps[0].Unwell.Store(false)
	underLoad(t, func() error { return call("shop").Do().Is(200) }, func() {
		m.Deregister("replaced")
		awaitApps(t, call("shop"), "restarted")
	})
	awaitApps(t, probed("shop"), "restarted")
	// One that Consul calls critical gets nothing even then.
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("restarted", ""))
	awaitStatus(t, call("shop"), 503)
}

func TestAGatewaysTimeoutBalancerLimitsAndChecksCanBeSet(t *testing.T) {
	m := startPlain(t)
	plainApps(t, m, "slow", "slow")
	plainApps(t, m, "sticky", "sticky-1", "sticky-2")
	plainApps(t, m, "narrow", "narrow")
	checked := plainApps(t, m, "checked", "checked-1", "checked-2")
	ejecting := plainApps(t, m, "ejecting", "ejecting-1", "ejecting-2")
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	envoy, call := gateway(t, m, "sotw", "--identity", "edge", "--services", "*.service.consul,api.virtual.consul",
		"--set", "request_timeout_ms=100", "--set", "connect_timeout_ms=2s",
		"--set", " Slow : Request_Timeout_MS = 1m ",
		"--set", "sticky:load_balancer=ring_hash", "--set", "sticky:hash_header=X-User", "--set", "sticky:hash_cookie=seat",
		"--set", "narrow:request_timeout_ms=0", "--set", "narrow:limits.max_concurrent_requests=1",
		"--set", "che*:active_health_check.path=/health", "--set", "che*:active_health_check.interval_ms=20", "--set", "che*:request_timeout_ms=1m",
		"--set", "che*:passive_health_check.max_ejection_percent=0",
		"--set", "ejecting:passive_health_check.max_failures=1", "--set", "ejecting:request_timeout_ms=1m",
		"--set", "sticky:request_timeout_ms=1m")
	at := func(host, path string, headers ...string) h.Request {
		request := call(host)
		request.Path, request.Headers = path, headers
		return request
	}
	h.Check(t, at("api", "/?sleep=10s").Do().Is(504))
	h.Check(t, at("slow", "/?sleep=300ms").Do().From("slow"))
	h.Check(t, holds(envoy.Get("/config_dump?resource=dynamic_active_clusters").Body, `"connect_timeout": "2s"`))

	apps := map[string]bool{}
	for user := range 24 {
		got := spread(at("sticky", "/", fmt.Sprint("X-User: ", user)), 4)
		equal(t, "apps for one user", len(got), 1)
		for app := range got {
			apps[app] = true
		}
	}
	equal(t, "apps for all users", len(apps), 2)
	first := call("sticky").Do()
	cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
	equal(t, "calls with the cookie", spread(at("sticky", "/", "Cookie: "+cookie), 12)[first.Seen.App], 12)

	holder := hold(t, local, call("narrow").Address)
	go holder.Do(at("narrow", "/?sleep=20s"))
	envoy.AwaitStat(`cluster\.narrow\..*upstream_rq_active`, 1)
	equal(t, "a call past the limit is overloaded", call("narrow").Do().Header.Get("X-Envoy-Overloaded"), "true")

	awaitApps(t, call("checked"), "checked-1", "checked-2")
	checked[0].Unwell.Store(true)
	awaitApps(t, call("checked"), "checked-2")
	checked[0].Unwell.Store(false)
	m.Deregister("checked-2")
	awaitApps(t, call("checked"), "checked-1")

	ejecting[0].Unwell.Store(true)
	equal(t, "failures before the ejection", spread(call("ejecting"), 12)["503"], 1)
}

func TestAGatewayRunsCanariesOfPlainServicesOnRequest(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
		plainService(t, m.Consul, "shop", "stable", "Meta: {track: stable}")
		plainService(t, m.Consul, "shop", "canary", "Meta: {track: canary}")
		plainApps(t, m, "blog", "blog")
		const services = "shop.service.consul,shop.service.canary.subset.consul"
		_, call := gateway(t, m, variant, "--node-id", "routed", "--services", services, "--set", "discovery_chain=true")
		_, unrouted := gateway(t, m, variant, "--node-id", "unrouted", "--services", "shop.service.consul")
		m.XDS.AwaitProblem("bad_chain", `no subset \"canary\"`)
		posts := call("shop")
		posts.Path = "/posts/1"
		underLoad(t, func() error { return call("shop").Do().Is(200) }, func() {
			m.Write(`{Kind: service-resolver, Name: shop, DefaultSubset: stable, Failover: {stable: {Targets: [{Service: blog}]}},
				Subsets: {stable: {Filter: Service.Meta.track == stable}, canary: {Filter: Service.Meta.track == canary}}}`)
			awaitApps(t, call("shop"), "stable")
			awaitApps(t, call("shop.service.canary.subset.consul"), "canary")
			m.Write(`{Kind: service-splitter, Name: shop, Splits: [{Weight: 50}, {Weight: 50, ServiceSubset: canary}]}`)
			awaitApps(t, call("shop"), "canary", "stable")
			m.Write(`{Kind: service-router, Name: shop, Routes: [{Match: {HTTP: {PathPrefix: /posts}}, Destination: {Service: blog, PrefixRewrite: /}}]}`)
			equal(t, "the path at blog", awaitApp(t, posts, "blog").Seen.Path, "/1")
			h.Check(t, ask(t, m, "explain", "routed", "shop").is(0, "send Host: shop.service.consul", "shop.service.canary.subset.consul (50%)"))
			m.Delete("service-splitter", "shop")
			awaitApps(t, call("shop"), "stable")
			h.Check(t, m.Client.Agent().EnableServiceMaintenance("stable", ""))
			awaitApps(t, call("shop"), "blog")
		})
		awaitApps(t, unrouted("shop"), "canary")
		h.Check(t, ask(t, m, "explain", "unrouted", "shop", "--path", "/posts").is(0, "the default route to shop.service.consul", "discovery_chain=true"))
		awaitAnswer(t, m, "status", 0)
	})
}

func TestTagsClaimAGatewaysHostsAndPaths(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Intend("*", "edge allow")
	// These are older than the holder.
	rival := h.HTTPApp(t, "rival")
	m.Register(`{Name: pub-rival, Port: %d}`, rival.Port)
	plainService(t, m.Consul, "private", "private", "Tags: [xds-route=shop.example.com/api, xds-route=private.example.com]")
	plainService(t, m.Consul, "pub-hidden", "hidden", "Tags: [xds-route=shop.example.com/api]")
	token := m.NewToken(h.ReadPolicy + ` service "edge" { policy = "write" } service "pub-hidden" { policy = "deny" }`).SecretID
	args := []string{"--identity", "edge", "--token", token, "--services", "pub-*.service.consul,pub-hidden.service.consul,orders.virtual.consul"}
	_, call := gateway(t, m, "delta", append(args, "--publish", "tags")...)
	_, optedOut := gateway(t, m, "delta", "--token", token, "--services", "pub-*.service.consul")
	at := func(host, path string) h.Request {
		request := call(host)
		request.Path = path
		return request
	}

	plainService(t, m.Consul, "pub-api", "api-1", `Tags: [" XDS-Route = Shop.Example.com./api/ "]`)
	plainService(t, m.Consul, "pub-site", "site", `Tags: ["xds-route=*.example.com", xds-route=/robots.txt]`)
	m.Sidecar(h.Service{Name: "orders", App: h.HTTPApp(t, "orders"), Both: "Tags: [xds-route=shop.example.com/api/orders]"})
	m.Write(`{Kind: service-router, Name: orders, Routes: [{Match: {HTTP: {PathRegex: ".*/old"}}, Destination: {Service: gone}}]}`)
	awaitStatus(t, at("shop.example.com", "/api/orders/old"), 503)
	for path, app := range map[string]string{
		"/api": "api-1", "/api?a=b": "api-1", "/api/x": "api-1", "/api/old": "api-1", "/api/orders/1": "orders", "/api/orders/../x": "api-1", "/apiary": "site", "/API": "site",
	} {
		awaitApp(t, at("SHOP.example.com:443", path), app)
	}
	h.Check(t, at("private.example.com", "/").Do().From("site"))
	h.Check(t, at("other.test", "/robots.txt").Do().From("site"))
	for _, request := range []h.Request{at("other.test", "/"), call("pub-api"), call("pub-api.service.consul"), optedOut("shop.example.com")} {
		h.Check(t, request.Do().Is(404))
	}
	awaitAnswer(t, m, "status edge", 1, "pub-api pub-api.service.consul http shop.example.com/api")
	explain := func(to string, args ...string) outcome {
		return ask(t, m, append([]string{"explain", "edge", to}, args...)...)
	}
	h.Check(t, explain("pub-api", "--path", "/api/x").is(0, "send Host: shop.example.com", `takes the tag "xds-route=Shop.Example.com./api/"`))
	h.Check(t, explain("pub-api").is(0, "GET /api takes"))
	h.Check(t, explain("pub-api", "--path", "/api/orders").is(1, `not to "pub-api"`))
	h.Check(t, explain("pub-api", "--path", "/api", "--header", "Host: blog.example.com").is(1, `of "pub-site"`))
	h.Check(t, explain("pub-rival").is(2, "has no host for it"))

	underLoad(t, func() error { return holds(at("shop.example.com", "/api").Do().Seen.App, "api-") }, func() {
		m.Register(`{Name: pub-rival, Port: %d, Tags: [xds-route=shop.example.com/api, xds-route=pub-api, "xds-route=https://a.test", xds-route=orders.virtual.consul]}`, rival.Port)
		m.XDS.AwaitProblem("conflict", "pub-rival", `\"pub-api\" claims that route too, and holds it`)
		h.Check(t, explain("pub-rival").is(1, "pub-rival"))
		// A deploy replaces every instance of the holder.
		plainService(t, m.Consul, "pub-api", "api-2", `Tags: [" XDS-Route = Shop.Example.com./api/ "]`)
		m.Deregister("api-1")
		awaitApps(t, at("shop.example.com", "/api"), "api-2")
	})
	for _, cause := range []string{"a host without a dot", "a scheme or a port", "kept for their services"} {
		m.XDS.AwaitProblem("bad_value", "pub-rival", cause)
	}

	_, pinned := gateway(t, m, "sotw", append(args, "--publish", "names,tags", "--set", "pub-rival:routes=shop.example.com/api")...)
	h.Check(t, h.Request{Address: pinned("").Address, Authority: "shop.example.com", Path: "/api"}.Do().From("rival"))
	h.Check(t, pinned("pub-api").Do().From("api-2"))
	m.Deregister("api-2")
	awaitApp(t, at("shop.example.com", "/api"), "rival")
}

func TestWhatAGatewayKeepsForAServiceThatIsAway(t *testing.T) {
	m := startPlain(t)
	plainApps(t, m, "shop", "shop")
	plainService(t, m.Consul, "rival", "rival", `Tags: [xds-route=shop.example.com, xds-route=/, "xds-route=*.consul"]`)
	args := []string{"--services", "*.service.consul", "--set", "shop:routes=shop.example.com, store.example.com"}
	_, tagged := gateway(t, m, "delta", append(args, "--publish", "names,tags")...)
	_, untagged := gateway(t, m, "delta", append(args, "--set", "rivall:retries=1")...)
	m.XDS.AwaitProblem("bad_value", "*.consul", "kept for their services")
	m.XDS.AwaitProblem("bad_value", "rivall", `did you mean \"rival\"`)
	h.Check(t, tagged("other.test").Do().From("rival"))
	h.Check(t, untagged("other.test").Do().Is(404))
	for _, host := range []string{"shop.example.com", "store.example.com", "shop.service.consul"} {
		h.Check(t, tagged(host).Do().From("shop"))
		h.Check(t, untagged(host).Do().From("shop"))
	}

	m.Deregister("shop")
	awaitStatus(t, tagged("shop.service.consul"), 404)
	h.Check(t, tagged("shop.service.consul.").Do().Is(404))
	h.Check(t, tagged("shop.example.com").Do().Is(503))
	m.XDS.AwaitProblem("unreachable", "shop.example.com", "answers 503")
}

func TestAGatewayIsToldWhatItLacks(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	plainApps(t, m, "shop", "shop")
	_, call := gateway(t, m, "delta", "--node-id", "blind", "--services", "*.service.consul")
	h.Check(t, call("shop").Do().Is(404))
	awaitAnswer(t, m, "status blind", 1, "may read none of the services")
	awaitAnswer(t, m, "explain blind shop", 1, `may not read "shop"`)

	dir, secure := t.TempDir(), h.Local(h.FreePort(t))
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	envoy, _ := gateway(t, m, "delta", "--node-id", "bare", "--services", "*.service.consul", "--token", m.NewToken(h.ReadPolicy).SecretID,
		"--gateway", "tls://"+secure, "--gateway-cert", certFile, "--gateway-key", keyFile)
	envoy.MayReject = true
	awaitAnswer(t, m, "explain bare shop", 2, "cert.pem")
	awaitTLS(t, secure, "shop", renew(t, certFile, keyFile, "shop").Pool, "shop")
	awaitAnswer(t, m, "explain bare shop", 0)

	// A key that does not fit leaves the old certificate in use.
	h.Check(t, os.Rename(h.WriteFile(t, "other.pem", h.NewCertificate(t).CertPEM), certFile))
	envoy.AwaitStat(`^sds\..*key_rotation_failed$`, 1)
	h.Check(t, getInsecurely(secure, "shop").From("shop"))

	ownEnvoy(t, m, "endpoints.yaml", "delta", "", "service_name: greeter.service.consul", "service_name: greeter")
	h.Eventually(t, "advice on the name", func() error { return holds(ask(t, m, "status", "legacy-1").stdout, "service_name must be like") })
}

func TestConsulsOwnDNSDomainWorksWhereverConsulDoes(t *testing.T) {
	m := start(t, h.ConsulOptions{Config: map[string]any{"domain": "Corp.Test.", "alt_domain": "alt.test"}})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: grpc}}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	plainService(t, m.Consul, "shop", "shop", "Tags: [v1]")
	egress := h.FreePort(t)
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf("Config: {xds_egress_port: %d, xds_upstreams: api.virtual.corp.test}", egress)})
	_, call := gateway(t, m, "delta", "--identity", "edge", "--services", "*.virtual.corp.test,shop.service.consul,shop.service.corp.test,v1.shop.service.dc1.alt.test,shop.service.typo")
	bootstrap, _ := grpcBootstrap(t, m, "cron")
	client := grpcGo.run(t, bootstrap, "-listen", "cron")
	for _, domain := range []string{"consul", "corp.test", "alt.test."} {
		for host, app := range map[string]string{"api.virtual.": "api", "shop.service.": "shop", "v1.shop.service.dc1.": "shop"} {
			awaitApp(t, call(host+domain), app)
			h.Check(t, client.to(host+domain).Do().From(app))
		}
		awaitApp(t, h.Request{Address: h.Local(egress), Authority: "api.virtual." + domain}, "api")
		h.Check(t, ask(t, m, "explain", "edge", "api.virtual."+domain).is(0))
	}
	m.XDS.AwaitProblem("bad_value", `\"typo\" is not known as Consul's DNS domain`)
}

// renew moves new files into the place of a certificate's, one after the other.
func renew(t *testing.T, certFile, keyFile string, names ...string) h.Certificate {
	t.Helper()
	certificate := h.NewCertificate(t, names...)
	for path, content := range map[string]string{certFile: certificate.CertPEM, keyFile: certificate.KeyPEM} {
		h.Check(t, os.WriteFile(path+".new", []byte(content), 0o600))
		h.Check(t, os.Rename(path+".new", path))
	}
	return certificate
}

// getInsecurely makes a request over TLS, whatever the certificate.
func getInsecurely(address, host string) h.Reply {
	conn, err := dialTLS(local, address, &tls.Config{ServerName: host, InsecureSkipVerify: true})
	if err != nil {
		return h.Reply{Err: err}
	}
	defer conn.Close()
	return conn.Do(h.Request{Authority: host})
}

func TestAGatewayRenewsCertificatesFromFilesAndForwardsTCP(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		plainService(t, m.Consul, "shop", "shop", "Tags: [xds-route=shop.test, xds-route=blog.test]")
		m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
		shop, blog := h.NewCertificate(t, "shop.test"), h.NewCertificate(t, "blog.test")
		shopCert, shopKey := shop.Files(t)
		blogCert, blogKey := blog.Files(t)
		secure, forwarded, secureForwarded := h.Local(h.FreePort(t)), h.Local(h.FreePort(t)), h.Local(h.FreePort(t))
		envoy, call := gateway(t, m, variant, "--identity", "edge", "--services", "shop.service.consul", "--publish", "names,tags",
			"--gateway", "TLS://"+secure, "--gateway-cert", shopCert, "--gateway-key", shopKey, "--gateway-cert", blogCert, "--gateway-key", blogKey,
			"--forward", forwarded+" = DB.virtual.consul", "--forward", "tls://"+secureForwarded+"=db.virtual.consul")
		h.Check(t, call("shop.test").Do().From("shop"))
		equal(t, "the scheme at the app", getTLS(secure, "shop.test", shop.Pool).Seen.Header.Get("X-Forwarded-Proto"), "https")
		h.Check(t, getTLS(secure, "blog.test", blog.Pool).From("shop"))
		h.Check(t, local.Ping(forwarded, "db"))
		// A forwarded service is not published over HTTP.
		h.Check(t, call("db.virtual.consul").Do().Is(404))
		awaitAnswer(t, m, "explain edge db", 0, "a TCP port of the Envoy leads to the cluster db.virtual.consul")

		held, err := dialTLS(local, secureForwarded, &tls.Config{ServerName: "shop.test", RootCAs: shop.Pool})
		h.Check(t, err)
		defer held.Close()
		underLoad(t, func() error { return getInsecurely(secure, "shop.test").From("shop") }, func() {
			for range 2 {
				awaitTLS(t, secure, "shop.test", renew(t, shopCert, shopKey, "shop.test").Pool, "shop")
			}
		})
		h.Check(t, held.Ping("db"))
		equal(t, "Envoy runs on", envoy.Running(), true)
		awaitAnswer(t, m, "status", 0)
	})
}

func TestAnIngressGatewayTakesCertificateFiles(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	for _, name := range []string{"shop", "blog"} {
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	shop, blog := h.NewCertificate(t, "shop.test"), h.NewCertificate(t, "blog.test")
	shopCert, shopKey := shop.Files(t)
	blogCert, blogKey := blog.Files(t)
	listener, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, TLS: {Enabled: true}, Services: [
		{Name: shop, Hosts: [shop.test]}, {Name: blog, Hosts: [blog.test], TLS: {SDS: {ClusterName: files, CertResource: blog}}}]}]}`, listener)
	m.Ingress("edge", fmt.Sprintf(`Address: 127.0.0.1, Proxy: {Config: {xds_certificates: [
		{cert_file: %q, key_file: %q}, {Name: blog, CertFile: %q, KeyFile: %q}, {name: spare, cert_file: /a, key_file: /b}]}}`, shopCert, shopKey, blogCert, blogKey))
	awaitTLS(t, address, "shop.test", shop.Pool, "shop")
	awaitTLS(t, address, "blog.test", blog.Pool, "blog")
	m.XDS.AwaitProblem("bad_value", `\"/a\" in xds_certificates`, "no listener")
	underLoad(t, func() error { return getInsecurely(address, "blog.test").From("blog") }, func() {
		awaitTLS(t, address, "shop.test", renew(t, shopCert, shopKey, "shop.test").Pool, "shop")
		awaitTLS(t, address, "blog.test", renew(t, blogCert, blogKey, "blog.test").Pool, "blog")
	})
}

func TestAnEnvoyWithNoMetadataGetsTheEndpointsThatItNames(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		plainApps(t, m, "greeter", "greeter-1")
		reader := m.NewToken(`service "greeter" { policy = "read" } node_prefix "" { policy = "read" }`).SecretID
		run := func(id, token string, edits ...string) (*h.Envoy, h.Request) {
			envoy, address := ownEnvoy(t, m, "endpoints.yaml", variant, token, append(edits, "legacy-1", id)...)
			return envoy, h.Request{Address: address}
		}
		_, overADS := run("over-ads", reader)
		_, overEDS := run("over-eds", reader, "eds_config: {ads: {}}", "eds_config: {api_config_source: *xds}")
		blind, unseen := run("blind", "")
		awaitApp(t, overADS, "greeter-1")
		awaitApp(t, overEDS, "greeter-1")
		blind.AwaitReady()
		h.Check(t, h.Closed(unseen.Do().Err))
		m.XDS.AwaitProblem("unreadable", "greeter")
		awaitAnswer(t, m, "status over-ads", 0, "own-envoy", "only the endpoints that it names", "greeter greeter.service.consul")
		h.Check(t, ask(t, m, "explain", "over-eds", "greeter").is(0, "own cluster with the endpoints greeter.service.consul"))

		// Someone else's proxy with its ID takes nothing away.
		m.RegisterService(h.Service{Name: "other", ID: "squatter"}, h.FreePort(t))
		_, squatted := run("squatter-sidecar-proxy", reader)
		plainApps(t, m, "greeter", "greeter-2")
		for _, request := range []h.Request{overADS, overEDS, squatted} {
			awaitApps(t, request, "greeter-1", "greeter-2")
		}

		// A wildcard waits for the registration, though the named endpoints have come.
		const wildcards = "  cds_config: {ads: {}, initial_fetch_timeout: 0s}\n  lds_config: {ads: {}, initial_fetch_timeout: 0s}\n  ads_config:"
		sidecar, _ := run("db-sidecar-proxy", m.ServiceToken("db"), "  ads_config:", wildcards)
		awaitAnswer(t, m, "status db-sidecar-proxy", 0, "serving pending synced")
		h.Check(t, sidecar.Get("/ready").Is(503))
		public := h.FreePort(t)
		m.Intend("db", "web allow")
		m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db")}, public)
		sidecar.AwaitReady()
		h.Check(t, pingAs(h.Local(public), "db", leafOf(t, m.Consul, "web")))
	})
}

func TestBootstrapRefusesWhatWouldNotWork(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--services a.service.consul --gateway tls://127.0.0.1:1":                                "needs --gateway-cert",
		"--services a.service.consul --gateway 127.0.0.1:1 --gateway-cert a --gateway-key b":     "write --gateway tls://",
		"--services a.service.consul --gateway tls://127.0.0.1:1 --gateway-cert a":               "one --gateway-key for each",
		"--services a.service.consul --gateway 0.0.0.0:1 --forward 127.0.0.1:1=a.service.consul": "two listeners",
		"--services a.service.consul --publish tag":                                              "use names, tags or both",
		"--services a.service.consul --gateway 0.0.0.0:19000":                                    "admin address",
		"--publish tags":                           "add --services",
		"--forward 127.0.0.1:1":                    "IP:PORT=CLUSTER",
		"--forward 127.0.0.1:1=*.service.consul":   "one service",
		"--forward 127.0.0.1:1=db.virtual.consul":  "needs a certificate",
		"--set retrys=1":                           `did you mean "retries"`,
		"--set request_timeout_ms=soon":            "a duration such as",
		"--set retries":                            "KEY=VALUE",
		"--set a.service.consul:retries=1":         "not the name of a service",
		"--set a:routes=https://a.test":            "a scheme or a port",
		"--set hash_header=x-user":                 "does not hash",
		"--grpc --identity web":                    "--certs-dir",
		"--grpc --services a.service.consul":       "asks for what it dials",
		"--grpc --ca-file a --tls-server-name xds": "leave out --tls-server-name",
		"--certs-dir /run/certs":                   "needs --grpc",
		"--proxy-id a --set retries=1":             "takes its settings from Consul",
	} {
		h.Check(t, command(t, strings.Fields("bootstrap "+args)...).is(1, want))
	}
	h.Check(t, command(t, "bootstrap", "--services", "a.service.corp").is(0, "warning", "DNS domain"))
}
