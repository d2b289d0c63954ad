package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// The manual's commands use fixed ports, so each test runs in a namespace.

// startUsualConsul starts an agent on Consul's default ports, and returns a terminal beside it.
func startUsualConsul(t *testing.T, options h.ConsulOptions) (*h.Consul, *terminal) {
	options.Config = map[string]any{"client_addr": "0.0.0.0", "ports": map[string]int{"http": 8500, "grpc": 8502, "grpc_tls": 8503}}
	consul := h.StartConsul(t, options)
	return consul, newTerminal(t, options.Host, "CONSUL_HTTP_TOKEN="+consul.Token)
}

// serveAPI starts xds and the two sidecars of sidecars.md. With ACLs, xds gets the token of nomad.md.
func serveAPI(t *testing.T, consul *h.Consul, term *terminal) {
	h.ServeHTTP(t, "api", term.host.Listen(t, "127.0.0.1:9001"))
	startServer(consul, term)
	term.follow("sidecars.md#2-register-two-services", "sidecars.md#3-start-their-sidecars")
}

func startServer(consul *h.Consul, term *terminal) {
	if consul.Token != "" {
		term.follow("nomad.md#2-make-a-token")
		term.run(`export CONSUL_HTTP_TOKEN=$(cat xds.token)`)
	}
	term.follow("sidecars.md#1-start-xds")
	term.export("CONSUL_HTTP_TOKEN=" + consul.Token)
}

// stop ends what a command has left in the background, by the words of its command line.
func (term *terminal) stop(words string) {
	term.run(fmt.Sprintf("kill $(pgrep -f '^%s')", words))
	term.await(fmt.Sprintf("pgrep -cf -r R,S,D '^%s'", words), "0")
}

func inReadersNamespace(t *testing.T, programs ...string) bool {
	return isolated(t, append(programs, "curl", "jq", "pgrep")...)
}

func TestTheManualServesSidecarsAndDiagnosesThem(t *testing.T) {
	if !inReadersNamespace(t) {
		return
	}
	consul, term := startUsualConsul(t, h.ConsulOptions{})
	serveAPI(t, consul, term)
	term.follow("sidecars.md#4-make-a-call", "server.md#configuring-the-server", "selftest.md#testing-your-consul-and-envoy")

	term.stop("xds serve")
	term.follow("fallback.md#the-fallback-and-the-canary", "fallback.md#the-canary")
	term.await("xds status", "web-sidecar-proxy ... serving ...")

	consul.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	consul.Delete("service-intentions", "api")
	consul.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}]}]}`)
	term.follow("troubleshooting.md#a-call-fails")
	term.run(`mkdir mesh && echo '{"Kind": "service-resolver", "Name": "api", "ConnectTimeout": "2s"}' > mesh/api.json`)
	term.follow("plan.md#in-a-pull-request")
	h.Check(t, outcome{stdout: term.run("cat plan.json")}.is(0, "service-resolver"))
}

func TestTheManualRunsGatewaysOfEachKind(t *testing.T) {
	if !inReadersNamespace(t) {
		return
	}
	consul, term := startUsualConsul(t, h.ConsulOptions{ACL: true})
	consul.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	consul.Write(`{Kind: service-defaults, Name: db, Protocol: tcp}`)
	serveAPI(t, consul, term)
	const gateway = "envoy -c envoy.yaml"
	term.follow("own-envoy.md#a-first-gateway")
	term.stop(gateway)

	h.ServeHTTP(t, "shop", local.Listen(t, "127.0.0.1:9000"))
	term.run("cp edge.token gateway.token")
	term.follow("load-balancer.md#a-load-balancer")
	term.stop(gateway)
	term.follow("load-balancer.md#settings")
	term.run(gateway + " --mode validate")
	certificate := h.NewCertificate(t, "shop.example.com")
	term.save("cert.pem", certificate.CertPEM)
	term.save("key.pem", certificate.KeyPEM)
	term.follow("load-balancer.md#tls-and-tcp")
	term.run("consul services register -name shop -port 9000 -tag xds-route=shop.example.com")
	awaitTLS(t, "127.0.0.1:8443", "shop.example.com", certificate.Pool, "shop")
	term.stop(gateway)

	term.follow("ingress.md#ingress-gateways")
	awaitTLS(t, "127.0.0.1:8443", "api.example.com", activeRoot(t, consul), "api")

	plainService(t, consul, "legacy", "legacy", "")
	consul.Intend("legacy", "edge allow")
	term.follow("terminating.md#terminating-gateways")
	term.run("xds bootstrap --identity edge --token-file edge.token --services legacy.virtual.consul --gateway 127.0.0.1:8080 > envoy.yaml")
	term.run(gateway + " --disable-hot-restart &")
	awaitApp(t, h.Request{Address: "127.0.0.1:8080", Authority: "legacy"}, "legacy")
}

func TestTheManualServesGRPCAppsAndALoadTest(t *testing.T) {
	app := grpcGo.command(t).Path
	if !inReadersNamespace(t) {
		return
	}
	consul, term := startUsualConsul(t, h.ConsulOptions{ACL: true})
	term.follow("nomad.md#2-make-a-token")
	term.run("consul tls ca create")
	term.follow("nomad.md#3-make-a-certificate", "security.md#the-xds-port")
	term.await("xds ready && openssl s_client -connect "+nodeIP+":18443 -CAfile consul-agent-ca.pem </dev/null", "Verification: OK")

	m := &h.Mesh{Consul: consul, XDS: &h.XDS{GRPC: "127.0.0.1:18000", Admin: "127.0.0.1:18001"}}
	consul.Write(`{Kind: service-defaults, Name: api, Protocol: grpc}`)
	consul.Intend("api", "web allow")
	local.Start(t, "api", h.Command(app, "-name", "api", "-serve", "127.0.0.1:9001"))
	m.Sidecar(h.Service{Name: "api", App: &h.App{Port: 9001}})
	term.save("web.token", consul.ServiceToken("web"))
	term.save("app", "#!/bin/sh\nexec "+app+" -listen 127.0.0.1:9004\n")
	term.run("chmod +x app && cp xds.token reader.token")
	for _, way := range [][2]string{{"grpc.md#calling-a-plain-service", "api.service.consul"}, {"grpc.md#calling-the-mesh", "api.virtual.consul"}} {
		term.follow(way[0])
		awaitApp(t, h.Request{Address: "127.0.0.1:9004", Authority: way[1]}, "api")
		term.stop(app + " -listen")
	}

	term.follow("loadtest.md#load-testing")
	equal(t, "the load test has left services", strings.Contains(term.run("consul catalog services"), "xds-load"), false)
}

func TestTheManualConnectsTwoSites(t *testing.T) {
	if !inReadersNamespace(t) {
		return
	}
	eastPod, westPod := newPod(t, 2), newPod(t, 3)
	// East's gateway is behind a NAT.
	shell(t, eastPod.Host, "ip addr add 10.1.0.5/32 dev eth0", "iptables -t nat -A PREROUTING -d 203.0.113.5 -j DNAT --to-destination 10.1.0.5")
	shell(t, westPod.Host, "ip route add 203.0.113.5 via "+eastPod.ip)
	eastConsul, east := startUsualConsul(t, h.ConsulOptions{ACL: true, Host: eastPod.Host, IP: eastPod.ip})
	westConsul, west := startUsualConsul(t, h.ConsulOptions{ACL: true, Host: westPod.Host, IP: westPod.ip})
	serveAPI(t, eastConsul, east)
	startServer(westConsul, west)

	east.follow("two-sites.md#1-in-east-start-a-mesh-gateway", "two-sites.md#2-in-east-invite-west")
	west.run("cp " + east.dir + "/peering.token .")
	west.follow("two-sites.md#3-in-west-accept")
	east.follow("two-sites.md#4-in-east-export-api")
	west.follow("two-sites.md#5-in-west-start-web", "two-sites.md#6-in-west-make-the-call")
	east.follow("two-sites.md#7-in-east-explain-the-other-half")
}
