package e2e

import (
	"cmp"
	"crypto/tls"
	"errors"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func terminating(t *testing.T, m *h.Mesh, name string, options h.EnvoyOptions) *h.Envoy {
	t.Helper()
	m.Register(`{Kind: terminating-gateway, Name: %s, Address: %s, Port: %d}`, name, cmp.Or(options.IP, "127.0.0.1"), h.FreePort(t))
	options.BootstrapArgs = []string{"-gateway", "terminating"}
	envoy := m.Proxy(name, options)
	envoy.AwaitReady()
	return envoy
}

func TestATerminatingGatewayActsForItsServices(t *testing.T) {
	dns := startDNS(t)
	dns.set("legacy.test.", "127.0.0.1")
	m := start(t, h.ConsulOptions{ACL: true}, "--dns-server", dns.address)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	plainService(t, m.Consul, "legacy", "by-ip", "Meta: {version: v1}")
	plainService(t, m.Consul, "legacy", "by-name", "Address: legacy.test, Meta: {version: v2}")
	server, client := h.NewCertificate(t, "billing.example.com"), h.NewCertificate(t, "egress")
	billing := h.ServeHTTP(t, "billing", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), &tls.Config{
		ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: client.Pool,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if hello.ServerName == "" {
				return nil, errors.New("no SNI")
			}
			return &server.Pair, nil
		},
	}))
	m.Register(`{Name: billing, Port: %d}`, billing.Port)
	files := []string{
		"/etc/certs/ca.pem", h.WriteFile(t, "ca.pem", server.CertPEM), "/etc/certs/client.pem", h.WriteFile(t, "cert.pem", client.CertPEM),
		"/etc/certs/client-key.pem", h.WriteFile(t, "key.pem", client.KeyPEM),
	}
	writeDocumented(t, m, "terminating.md", "terminating.hcl", files...)
	m.Intend("*", "* allow")
	egress := terminating(t, m, "egress", h.EnvoyOptions{Token: m.NewToken(`service_prefix "" { policy = "write" }`).SecretID})
	upstreams := map[string]int{"legacy": h.FreePort(t), "billing": h.FreePort(t)}
	m.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
	legacy := h.Request{Address: h.Local(upstreams["legacy"])}
	h.Check(t, h.Get(h.Local(upstreams["billing"]), "/").From("billing"))
	awaitShares(t, legacy, map[string]int{"by-ip": 10, "by-name": 10})
	equal(t, "the Host at a hostname", awaitApp(t, legacy, "by-name").Seen.Host, "legacy.test")
	equal(t, "the Host at an IP address", awaitApp(t, legacy, "by-ip").Seen.Host, "app")

	p, ingress := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: billing}]}]}`, p)
	m.Ingress("edge", "")
	h.Check(t, h.Request{Address: ingress, Authority: "billing.ingress.consul"}.Do().From("billing"))
	_, own := gateway(t, m, "delta", "--identity", "own", "--token", m.ServiceToken("own"), "--services", "*.virtual.consul")
	h.Check(t, own("billing").Do().From("billing"))

	m.Write(`{Kind: service-intentions, Name: legacy, Sources: [{Name: web, Permissions: [{Action: allow, HTTP: {PathExact: /}}]}]}`)
	awaitStatus(t, h.Request{Address: legacy.Address, Path: "/admin"}, 403)
	m.Write(`{Kind: service-resolver, Name: legacy, DefaultSubset: v2, %s}`, versionSubsets)
	awaitApps(t, legacy, "by-name")
	m.Delete(api.ServiceResolver, "legacy")
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("by-name", "test"))
	awaitApps(t, legacy, "by-ip")

	writeDocumented(t, m, "terminating.md", "terminating.hcl", append(files, "billing.example.com", "other.example.com")...)
	awaitStatus(t, h.Request{Address: h.Local(upstreams["billing"])}, 503)
	egress.AwaitStat(`billing.*ssl\.fail_verify_san$`, 1)
}

func TestATerminatingGatewayServesOnlyWhatItsTokenMayWrite(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true}, "--token-recheck", "1s")
	m.Intend("*", "* allow")
	upstreams := map[string]int{}
	for _, name := range []string{"db", "cache", "vault"} {
		upstreams[name] = h.FreePort(t)
	}
	register := func(name string) { m.Register(`{Name: %s, Port: %d}`, name, h.TCPApp(t, name).Port) }
	register("db")
	register("vault")
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: "*"}]}`)
	const rules = `service_prefix "" { policy = "write" }`
	token := m.NewToken(rules + ` service "vault" { policy = "read" }`)
	egress := terminating(t, m, "egress", h.EnvoyOptions{Token: token.SecretID})
	m.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
	cron := hold(t, local, caller(t, m, "cron", "db"))
	m.XDS.AwaitProblem("no_certificate", "vault", `service \"vault\" { policy = \"write\" }`)
	h.Check(t, h.Closed(local.Ping(h.Local(upstreams["vault"]), "vault")))
	equal(t, "Envoy has heard of vault", strings.Contains(egress.Get("/config_dump").Body, "vault"), false)

	setRules := func(rules string) {
		_, _, err := m.Client.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: "egress", Rules: rules}, nil)
		h.Check(t, err)
	}
	web := hold(t, local, h.Local(upstreams["db"]))
	h.Check(t, web.Ping("db"))
	underLoad(t, unlessClassic(func() error { return cron.Ping("db") }), func() {
		register("cache")
		awaitPing(t, local, h.Local(upstreams["cache"]), "cache")
		m.Intend("db", "web deny")
		h.Eventually(t, "the denied connection to end", func() error { return h.Closed(web.Ping("db")) })
		awaitClosed(t, local, h.Local(upstreams["db"]), "db")
		setRules(rules)
		awaitPing(t, local, h.Local(upstreams["vault"]), "vault")
		setRules(rules + ` service "cache" { policy = "read" }`)
		awaitClosed(t, local, h.Local(upstreams["cache"]), "cache")
	})
}

func TestADenyOnAGatewayWaitsForNoOtherServicesLeaf(t *testing.T) {
	keepsConnections(t)
	f := startFront(t, h.ConsulOptions{})
	f.Register(`{Name: db, Port: %d}`, h.TCPApp(t, "db").Port)
	f.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db}]}`)
	terminating(t, f.Mesh, "egress", h.EnvoyOptions{})
	callers := map[string]string{"web": caller(t, f.Mesh, "web", "db"), "cron": caller(t, f.Mesh, "cron", "db")}
	held := map[string]*h.Conn{}
	for name, address := range callers {
		awaitPing(t, local, address, "db")
		held[name] = hold(t, local, address)
		h.Check(t, held[name].Ping("db"))
	}
	var denials []string
	// The leaf is asked for again only once the first request has timed out, and the gateway has stopped waiting.
	denyWhileSigning := func(request int64, name string) {
		t.Helper()
		h.Eventually(t, "the request for the leaf", func() error {
			if f.slowLeafRequests.Load() < request {
				return errors.New("there is none")
			}
			return nil
		})
		denials = append(denials, name+" deny")
		f.Intend("db", denials...)
		awaitClosed(t, local, callers[name], "db")
		h.Eventually(t, "the open connection to end", func() error { return h.Closed(held[name].Ping("db")) })
		equal(t, "requests for the leaf", f.slowLeafRequests.Load(), request)
	}
	f.slowLeaf.Store("slow")
	f.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db}, {Name: slow}]}`)
	denyWhileSigning(1, "web")
	// A gateway that reconnects has no snapshot until that leaf has been tried.
	f.XDS.Restart()
	denyWhileSigning(2, "cron")
}

func TestGatewaysAndSidecarsMixWithConsulsOwn(t *testing.T) {
	onBothServers(t, func(t *testing.T, gateways, sidecars func(*h.Mesh) string) {
		m := startPlain(t)
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
		for _, id := range []string{"v1", "v2"} {
			plainService(t, m.Consul, "legacy", id, "Meta: {version: "+id+"}")
		}
		m.Write(`{Kind: service-resolver, Name: legacy, DefaultSubset: v2, %s}`, versionSubsets)
		m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
		terminating(t, m, "egress", h.EnvoyOptions{Server: gateways(m)})
		legacyPort, legacy := port(t)
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Upstreams: map[string]int{"legacy": legacyPort}, EnvoyOptions: h.EnvoyOptions{Server: sidecars(m)}})
		awaitApps(t, h.Request{Address: legacy}, "v2")

		p, ingress := port(t)
		m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app]}]}]}`, p)
		m.Register(`{Kind: ingress-gateway, Name: edge, Address: 127.0.0.1, Port: 1}`)
		m.Proxy("edge", h.EnvoyOptions{Server: gateways(m), BootstrapArgs: []string{"-gateway", "ingress", "-address", h.Local(h.FreePort(t))}})
		awaitApp(t, h.Request{Address: ingress}, "api")
	})
}

// onBothServers runs a test with the gateways on xds and the sidecars on Consul, and the other way round.
func onBothServers(t *testing.T, test func(t *testing.T, gateways, sidecars func(*h.Mesh) string)) {
	t.Helper()
	t.Parallel()
	ours, theirs := func(m *h.Mesh) string { return m.XDS.GRPC }, func(m *h.Mesh) string { return m.GRPC }
	t.Run("gateways_on_xds", func(t *testing.T) { test(t, ours, theirs) })
	t.Run("gateways_on_Consul", func(t *testing.T) { test(t, theirs, ours) })
}
