package e2e

import (
	"crypto/tls"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func onBothVariants(t *testing.T, test func(t *testing.T, variant string)) {
	t.Helper()
	t.Parallel()
	for _, variant := range []string{"delta", "sotw"} {
		t.Run(variant, func(t *testing.T) { test(t, variant) })
	}
}

// ownEnvoy runs a config of docs/own-envoy.md on free ports, with pairs of text replaced, and returns its listener.
func ownEnvoy(t *testing.T, m *h.Mesh, file, variant, token string, edits ...string) (*h.Envoy, string) {
	t.Helper()
	listener, admin := h.FreePort(t), h.FreePort(t)
	_, server, _ := strings.Cut(m.XDS.GRPC, ":")
	config := strings.NewReplacer(append(edits,
		"8080", strconv.Itoa(listener), "19000", strconv.Itoa(admin), "18000", server, "TOKEN", token,
		"DELTA_GRPC", map[string]string{"delta": "DELTA_GRPC", "sotw": "GRPC"}[variant],
	)...).Replace(documented(t, "own-envoy.md", file))
	return h.StartEnvoy(t, file, h.WriteFile(t, file, config), h.Local(admin), h.EnvoyOptions{}), h.Local(listener)
}

// gateway runs the output of xds bootstrap --gateway, and returns a way to call it by host.
func gateway(t *testing.T, m *h.Mesh, variant string, args ...string) (*h.Envoy, func(host string) h.Request) {
	t.Helper()
	_, address := port(t)
	envoy := m.Bootstrapped(append(args, "--protocol", variant, "--gateway", address)...)
	envoy.AwaitReady()
	return envoy, func(host string) h.Request { return h.Request{Address: address, Authority: host} }
}

// plainService registers an instance with no sidecar, with more YAML fields. Its app answers with the ID.
func plainService(t *testing.T, consul *h.Consul, name, id, fields string) {
	t.Helper()
	consul.Register(`{Name: %q, ID: %q, Port: %d, %s}`, name, id, h.HTTPApp(t, id).Port, fields)
}

func TestOwnEnvoyJoinsTheMeshUnderDefaultDeny(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		plainService(t, m.Consul, "shop", "shop", "")
		envoy, address := ownEnvoy(t, m, "routes.yaml", variant, m.ServiceToken("edge"))
		envoy.AwaitReady()
		h.Check(t, h.Get(address, "/").From("shop"))
		h.Check(t, h.Get(address, "/api").Is(403))
		m.Intend("api", "edge allow")
		// Its routes are its own, so this router is none of them.
		m.Write(`{Kind: service-router, Name: api, Routes: [{Destination: {Service: gone}}]}`)
		explanation := awaitAnswer(t, m, "explain edge api", 0, "routes are its own", `the service-router of "api" does not apply`)
		h.Check(t, lacks(explanation.stdout, "gone"))
		caller := awaitApp(t, h.Request{Address: address, Path: "/api"}, "api").Seen.Header.Get("X-Forwarded-Client-Cert")
		equal(t, "the caller is edge", strings.Contains(caller, "/svc/edge"), true)

		wrong, _ := ownEnvoy(t, m, "routes.yaml", variant, m.ServiceToken("other"))
		wrong.AwaitOutput(t, "closed", `lacks service:write on "edge"`)
		wrong.AwaitAdmin("/config_dump", "xds:leaf", false)
	})
}

func TestOwnEnvoyNamesClustersAsInDNS(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		dns := startDNS(t)
		dns.set("server-1.test.", "127.0.0.1")
		m := startPlain(t, "--dns-server", dns.address)
		for _, tag := range []string{"http", "rpc", "serf"} {
			plainService(t, m.Consul, "nomad", "nomad-"+tag, "Address: server-1.test, Tags: ["+tag+", v1."+tag+"]")
		}
		plainService(t, m.Consul, "Dotted.Name", "dotted", "")
		plainService(t, secondDatacenter(t, m.Consul, h.ConsulOptions{}), "nomad", "nomad-dc2", "")
		want := map[string][]string{
			"nomad.service.consul":         {"nomad-http", "nomad-rpc", "nomad-serf"},
			"nomad.service.dc1.consul":     {"nomad-http", "nomad-rpc", "nomad-serf"},
			"_nomad._http.service.consul":  {"nomad-http"},
			"rpc.nomad.service.consul":     {"nomad-rpc"},
			"v1.serf.nomad.service.consul": {"nomad-serf"},
			"nomad.service.dc2.consul":     {"nomad-dc2"},
			"dotted%2Ename.service.consul": {"dotted"},
			"nomad.service.nowhere.consul": {"503"},
		}
		var args []string
		for name := range want {
			args = append(args, "--services", name)
		}
		_, call := gateway(t, m, variant, args...)
		for name, apps := range want {
			awaitApps(t, call(name), apps...)
		}
		m.XDS.AwaitProblem("lookup_failed", "nowhere")
	})
}

func TestOwnEnvoyWildcardFollowsTokenIntentionsAndCatalog(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		for _, name := range []string{"api", "billing"} {
			m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
		}
		plainService(t, m.Consul, "secret", "secret", "")
		m.Intend("api", "edge allow")
		token := m.NewToken(h.ReadPolicy + ` service "edge" { policy = "write" } service_prefix "secret" { policy = "deny" }`)
		envoy, address := ownEnvoy(t, m, "routes.yaml", variant, token.SecretID, "services: [api.virtual.consul, shop.service.consul]", "")
		envoy.AwaitReady()
		h.Check(t, h.Get(address, "/api").From("api"))

		plainService(t, m.Consul, "secret-too", "secret-too", "")
		plainService(t, m.Consul, "shop", "shop", "")
		awaitApp(t, h.Request{Address: address}, "shop")
		for _, absent := range []string{"secret", "billing.virtual", "sidecar-proxy"} {
			equal(t, "clusters hold "+absent, strings.Contains(envoy.Get("/clusters").Body, absent), false)
		}
		m.Intend("billing", "edge allow")
		envoy.AwaitAdmin("/clusters", "billing.virtual.consul", true)
		m.Deregister("shop")
		envoy.AwaitAdmin("/clusters", "shop.service.consul", false)
	})
}

func TestOwnEnvoyAsksByName(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Both: "Meta: {version: v2}"})
		m.Intend("api", "edge allow")
		m.Write(`{Kind: service-resolver, Name: api, Subsets: {v2: {Filter: Service.Meta.version == v2}}}`)
		m.Write(`{Kind: service-resolver, Name: blog, Subsets: {next: {Filter: Service.Meta.track == next}}}`)
		for id, fields := range map[string]string{"blog-stable": "Tags: [stable]", "blog-next": "Meta: {track: next}", "blog-old": ""} {
			plainService(t, m.Consul, "blog", id, fields)
		}
		plainService(t, m.Consul, "wiki", "wiki", "")
		plainService(t, m.Consul, "shop", "shop-stable", "")
		plainService(t, m.Consul, "shop", "shop-canary", "Meta: {track: canary}")
		plainService(t, m.Consul, "secret", "secret", "")
		token := m.NewToken(h.ReadPolicy + ` service "edge" { policy = "write" } service "secret" { policy = "deny" }`)
		// With CDS beside the on-demand clusters, which must not displace the wildcard's.
		envoy, address := ownEnvoy(t, m, "by-name.yaml", variant, token.SecretID)
		both, bothAddress := ownEnvoy(t, m, "by-name.yaml", variant, token.SecretID,
			"services: []", "services: [api.virtual.consul]", "  ads_config:", "  cds_config: {ads: {}}\n  ads_config:")
		envoy.AwaitReady()
		both.AwaitReady()
		for _, address := range []string{address, bothAddress} {
			call := func(host string) h.Request { return h.Request{Address: address, Authority: host} }
			awaitApps(t, h.Request{Address: address, Path: "/canary"}, "shop-canary")
			h.Check(t, h.Request{Address: address, Method: "POST", Path: "/v2", Body: "an order"}.Do().From("api"))
			awaitApps(t, h.Request{Address: address, Path: "/blog"}, "blog-next", "blog-stable")
			h.Check(t, call("SHOP.service.consul.:8080").Do().Is(200))
			h.Check(t, call("api.virtual.consul").Do().From("api"))
			for range 2 {
				equal(t, "the answer for an absent service", call("late.service.consul").Do().Body, "no healthy upstream")
				equal(t, "the answer for a hidden service", call("secret.service.consul").Do().Body, "no healthy upstream")
			}
		}
		equal(t, "clusters removed", both.Stat(`cluster_removed$`), 0)
		m.XDS.AwaitProblem("unreadable", "secret")
		h.Check(t, ask(t, m, "explain", "edge", "wiki").is(0, "route to the cluster wiki.service.consul"))
		plainService(t, m.Consul, "late", "late", "")
		awaitApp(t, h.Request{Address: address, Authority: "late.service.consul"}, "late")
	})
}

func TestTheReadyRouteTable(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
		m.Write(`{Kind: service-defaults, Name: shop, Protocol: http2}`)
		api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		m.Sidecar(h.Service{Name: "next", App: h.HTTPApp(t, "next")})
		plainService(t, m.Consul, "shop", "shop", "")
		plainService(t, m.Consul, "private", "private", "")
		envoy, call := gateway(t, m, variant, "--identity", "edge", "--services", "a*.virtual.consul, api.service.consul, shop.service.consul")
		throughMesh := func(host string) bool {
			return awaitApp(t, call(host), "api").Seen.Header.Get("X-Forwarded-Client-Cert") != ""
		}
		equal(t, "the short name is the mesh", throughMesh("API:8080"), true)
		equal(t, "the plain name is the mesh", throughMesh("api.service.consul"), false)
		equal(t, "the protocol at an http2 app", call("shop").Do().Seen.Proto, "HTTP/2.0")
		h.Check(t, call("private.service.consul").Do().Is(404))

		m.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: 50}, {Weight: 50, Service: next}]}`)
		awaitApps(t, call("api"), "api", "next")
		m.Delete("service-splitter", "api")
		awaitApps(t, call("api"), "api")

		m.Intend("api", "edge deny")
		envoy.AwaitAdmin("/clusters", "api.virtual.consul", false)
		h.Check(t, call("api").Do().Is(404))
		m.Deregister(api.ID)
		m.Delete("service-intentions", "api")
		plainService(t, m.Consul, "shop", "shop-2", "")
		awaitApps(t, call("shop"), "shop", "shop-2")
		awaitStatus(t, call("api"), 404)

		// With no services the table publishes nothing.
		bare, address := ownEnvoy(t, m, "routes.yaml", variant, "", "services: [api.virtual.consul, shop.service.consul]", "",
			"          route_config:\n", "          rds: {route_config_name: xds, config_source: {ads: {}}}\n#",
			"            virtual_hosts:", "#", "            - name: all", "#", "              domains", "#", "              routes:", "#", "              - {match", "#")
		bare.AwaitReady()
		bare.AwaitAdmin("/clusters", "shop.service.consul", true)
		h.Check(t, h.Request{Address: address, Authority: "shop.service.consul"}.Do().Is(404))
	})
}

func TestOwnEnvoyBesideAnotherControlPlane(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		m.Intend("api", "edge allow")
		envoy, address := ownEnvoy(t, m, "beside.yaml", variant, m.ServiceToken("edge"))
		envoy.AwaitReady()
		h.Check(t, h.Get(address, "/").From("api"))

		// Its three streams are one Envoy, which has only what it has asked for.
		plainService(t, m.Consul, "shop", "shop", "")
		status := awaitAnswer(t, m, "status edge-3", 0, "serving - synced synced - - -", "api api.virtual.consul")
		equal(t, "rows of the Envoy", strings.Count(status.stdout, " serving "), 1)
		h.Check(t, ask(t, m, "config", "edge-3").is(0, "cluster_name: api.virtual.consul", "name: xds:leaf", "name: api.virtual.consul"))
		h.Check(t, ask(t, m, "explain", "edge", "api").is(0, "own cluster with the endpoints api.virtual.consul"))
		awaitAnswer(t, m, "explain edge shop", 1, "takes no clusters from xds", "service_name: shop.service.consul")

		config := &tls.Config{Certificates: []tls.Certificate{leafOf(t, m.Consul, "other")}}
		impostor := h.ServeHTTP(t, "impostor", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), config))
		m.Register(`{Name: api, ID: impostor, Port: %d, Connect: {Native: true}}`, impostor.Port)
		m.Deregister(api.ID)
		h.Eventually(t, "the impostor to be refused", func() error { return h.Closed(h.Get(address, "/").Err) })
		envoy.AwaitStat(`ssl\.fail_verify_san$`, 1)
		equal(t, "requests at the impostor", impostor.Requests.Load(), 0)
	})
}

func TestOwnEnvoyMetadataAsPeopleTypeIt(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		plainService(t, m.Consul, "shop", "shop", "")
		envoy, address := ownEnvoy(t, m, "routes.yaml", variant, "", "identity: edge", "Identity: \" edge \"\n      identiy: x",
			"[api.virtual.consul, shop.service.consul]", `" API.Virtual.Consul. ,shop.service.consul, shop"`)
		envoy.AwaitReady()
		h.Check(t, h.Get(address, "/api").From("api"))
		h.Check(t, h.Get(address, "/").From("shop"))
		m.XDS.AwaitProblem("unknown_key", "identiy", `did you mean \"identity\"?`)
		m.XDS.AwaitProblem("bad_value", `\"shop\"`, "NAME.service.consul")
	})
}

func TestAnUnknownEnvoyIsHeldAdvisedAndServedOnceRegistered(t *testing.T) {
	m := startPlain(t)
	envoy := m.Bootstrapped("--proxy-id", "db-sidecar-proxy")
	m.XDS.AwaitOutput(t, "db-sidecar-proxy", "register a sidecar or gateway", "node.metadata.xds")
	equal(t, "waiting streams", m.XDS.Metric(`xds_streams{state="waiting"}`), 1)
	equal(t, "responses", m.XDS.Metric("xds_pushes_total"), 0)
	h.Check(t, envoy.Get("/ready").Is(503))
	public := h.FreePort(t)
	m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db")}, public)
	envoy.AwaitReady()
	h.Check(t, pingAs(h.Local(public), "db", leafOf(t, m.Consul, "web")))
}

// secondDatacenter starts dc2 and joins it to the first over the WAN.
func secondDatacenter(t *testing.T, first *h.Consul, options h.ConsulOptions) *h.Consul {
	t.Helper()
	options.Config = map[string]any{
		"datacenter": "dc2", "primary_datacenter": "dc1", "node_name": "node-2", "retry_join_wan": []string{first.WAN}, "retry_interval_wan": "100ms",
	}
	second := h.StartConsul(t, options)
	h.Eventually(t, "the datacenters to join", func() error {
		if known, err := first.Client.Catalog().Datacenters(); len(known) != 2 {
			return fmt.Errorf("got %v, %w", known, err)
		}
		return nil
	})
	return second
}

func TestAHeldStreamGetsClustersAtFirstUse(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true}, "--consul-wait", "1s", "--stale-after", "3s")
		m.Intend("*", "edge allow")
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		plainService(t, m.Consul, "shop", "shop", "")
		plainService(t, m.Consul, "blog", "blog", "")
		_, address := ownEnvoy(t, m, "by-name.yaml", variant, m.ServiceToken("edge"))
		call := func(host string) h.Request { return h.Request{Address: address, Authority: host} }
		awaitApp(t, call("shop.service.consul"), "shop")

		underLoad(t, func() error { return call("shop.service.consul").Do().From("shop") }, func() {
			m.Signal(syscall.SIGSTOP)
			awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 2)
			h.Check(t, call("blog.service.consul").Do().From("blog"))
			h.Check(t, call("api.virtual.consul").Do().From("api"))
			m.Signal(syscall.SIGCONT)
			awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
		})
		plainService(t, m.Consul, "blog", "blog-2", "")
		awaitApps(t, call("blog.service.consul"), "blog", "blog-2")
	})
}

func TestAHeldStreamIsNotTakenBackInTime(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		need(t)
		t.Parallel()
		consul := h.StartConsul(t, h.ConsulOptions{})
		toConsul, address := newLink(t, consul.HTTP)
		behind := consul.WithXDS(binary, "--consul-addr", address, "--consul-wait", "1s", "--stale-after", "3s")
		ahead := consul.WithXDS(binary)
		toBehind, viaLink := newLink(t, behind.XDS.GRPC)
		_, balancer := newLink(t, ahead.XDS.GRPC, viaLink)
		ahead.XDS.Kill()
		public := h.FreePort(t)
		id := behind.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db")}, public)
		behind.Bootstrapped("--proxy-id", id, "--protocol", variant, "--server", balancer).AwaitReady()
		web := leafOf(t, consul, "web")
		h.Check(t, pingAs(h.Local(public), "db", web))

		toConsul.set(linkCut)
		awaitReadiness(t, behind.XDS, 503)
		consul.Intend("db", "web deny")
		ahead.XDS.Start()
		toBehind.set(linkCut)
		h.Eventually(t, "the deny", func() error { return h.Closed(pingAs(h.Local(public), "db", web)) })
		toBehind.set(linkUp)
		underLoad(t, func() error { return h.Closed(pingAs(h.Local(public), "db", web)) }, func() {
			ahead.XDS.Kill()
			awaitMetric(t, behind.XDS, `xds_streams{state="waiting"}`, 1)
			awaitMore(t, behind.XDS, `xds_consul_requests_total{code="error"}`, 20)
			toConsul.set(linkUp)
			awaitMetric(t, behind.XDS, `xds_streams{state="serving"}`, 1)
			awaitAnswer(t, behind, "status", 0)
		})
	})
}
