package e2e

import (
	"errors"
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// Each mode works when its own path is open, and fails when only another's is.
func TestGatewayModes(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		sites := federate(t, first, second)
		near, far := sites[0], sites[1]
		near.Intend("*", "web allow", "edge allow")
		for _, name := range []string{"api", "far-api"} {
			near.Write("{Kind: service-defaults, Name: %s, Protocol: http}", name)
		}
		near.Write(`{Kind: service-resolver, Name: api, DefaultSubset: v1,
			Subsets: {v1: {Filter: "Service.Meta.version != 2"}, v2: {Filter: "Service.Meta.version == 2"}}}`)
		near.Write("{Kind: service-resolver, Name: far-api, Redirect: {Service: api, ServiceSubset: v2, Datacenter: dc2}}")
		far.awaitEntry(api.ServiceResolver, "far-api")
		near.startGateway()
		far.startGateway()
		db := far.tcpService("db")
		far.httpService("api")
		far.sidecar(h.Service{Name: "api", ID: "api-2", App: far.httpApp("api-2"), Both: `Meta: {version: "2"}`})
		far.terminating("legacy", far.tcpApp("legacy"))

		const none, remote, viaLocal, redirected, terminated, ingress = 9001, 9002, 9003, 9004, 9005, 9006
		near.Write("{Kind: service-resolver, Name: db-none, Redirect: {Service: db, Datacenter: dc2}}")
		upstream := func(name string, port int, more string) string {
			return fmt.Sprintf("{DestinationName: %s, LocalBindPort: %d, %s},", name, port, more)
		}
		near.Write("{Kind: proxy-defaults, Name: global, MeshGateway: {Mode: local}}")
		near.sidecar(h.Service{Name: "web", Proxy: "Upstreams: [" +
			upstream("db-none", none, "MeshGateway: {Mode: none}") +
			upstream("db", remote, "Datacenter: dc2, MeshGateway: {Mode: remote}") +
			upstream("api", viaLocal, "Datacenter: dc2") +
			upstream("far-api", redirected, "") +
			upstream("legacy", terminated, "Datacenter: dc2") + "]"})
		awaitPing(t, near.Host, h.Local(remote), far.app("db"))
		equal(t, "connections at the local gateway", near.gateway.Stat(`^tcp\..*downstream_cx_total$`), 0)
		h.Check(t, h.Closed(near.Ping(h.Local(none), far.app("db"))))

		near.leaveOnlyByGateway()
		h.Check(t, h.Closed(near.Ping(h.Local(remote), far.app("db"))))
		awaitApps(t, near.request(viaLocal), far.app("api"))
		awaitApps(t, near.request(redirected), far.app("api-2"))
		awaitPing(t, near.Host, h.Local(terminated), far.app("legacy"))
		near.gateway.AwaitStat(`^tcp\.mesh_gateway_remote\.default\.dc2\.downstream_cx_total$`, 1)
		far.gateway.AwaitStat(`^tcp\.mesh_gateway_local\.wan\.downstream_cx_total$`, 1)

		near.Write("{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: far-api, Hosts: [app]}]}]}", ingress)
		near.ingress("edge")
		awaitApps(t, near.request(ingress), far.app("api-2"))
		if first == byXDS {
			through := near.ownEnvoy("edge", "far-api.virtual.consul,api.virtual.dc2.consul")
			awaitApps(t, through("far-api"), far.app("api-2"))
			awaitApps(t, through("api.virtual.dc2.consul"), far.app("api"))
		}

		far.open(far.lan, db.Port)
		awaitPing(t, near.Host, h.Local(none), far.app("db"))

		// A gateway checks nothing, so the callee's own intentions must hold.
		near.Intend("api", "web deny")
		awaitStatus(t, near.request(viaLocal), 403)
	})
}

// In the mode local every target has the same address, which Envoy keeps only once in a cluster.
func TestFailoverAcrossThreeDatacentersThroughOneGateway(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		sites := federate(t, first, second, second)
		home := sites[0]
		home.Intend("*", "* allow")
		home.Write("{Kind: proxy-defaults, Name: global, Config: {protocol: http}, MeshGateway: {Mode: local}}")
		home.Write(`{Kind: service-resolver, Name: api, Failover: {"*": {Datacenters: [dc2, dc3]}}}`)
		home.leaveOnlyByGateway()
		setHealth := func(s *site, status string) {
			h.Check(t, s.Client.Agent().UpdateTTL("service:api-sidecar-proxy", "", status))
			h.Check(t, s.Client.Agent().UpdateTTL("service:api", "", status))
		}
		for _, s := range sites {
			s.awaitEntry(api.ServiceResolver, "api")
			s.startGateway()
			s.sidecar(h.Service{Name: "api", App: s.httpApp("api"), Both: "Check: {TTL: 1h, Status: passing}"})
		}
		home.sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": 9001}})
		calls := []h.Request{home.request(9001)}
		if first == byXDS {
			calls = append(calls, home.ownEnvoy("edge", "api.virtual.consul")("api"))
		}
		awaitAll := func(s *site) {
			t.Helper()
			for _, call := range calls {
				awaitApps(t, call, s.app("api"))
			}
		}
		awaitAll(sites[0])
		setHealth(sites[0], api.HealthCritical)
		awaitAll(sites[1])
		setHealth(sites[1], api.HealthCritical)
		awaitAll(sites[2])
		setHealth(sites[1], api.HealthPassing)
		awaitAll(sites[1])
		setHealth(sites[0], api.HealthPassing)
		awaitAll(sites[0])
	})
}

// The servers can reach only their own gateways and those of the other site. The domain is not the usual one, and no
// token may read it.
func TestASecondaryJoinsThroughGateways(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		cert, key := h.NewCertificate(t, "server.dc1.corp", "server.dc2.corp", "server-2.server.dc1.corp", "server-3.server.dc2.corp").Files(t)
		config := func() map[string]any {
			rpc := map[string]any{
				"ca_file": cert, "cert_file": cert, "key_file": key, "verify_incoming": true, "verify_outgoing": true, "verify_server_hostname": true,
			}
			return map[string]any{
				"primary_datacenter": "dc1", "domain": "corp", "tls": map[string]any{"internal_rpc": rpc},
				"connect": map[string]any{"enabled": true, "enable_mesh_gateway_wan_federation": true},
			}
		}
		const carriesRPC = `Meta: {consul-wan-federation: "1"}`
		primary := startSite(t, siteOptions{number: 2, config: config()}, first)
		serverToken, gatewayToken := primary.token(h.PeeringPolicy), primary.gatewayToken()
		secondaryConfig := asSecondary(config())
		secondaryConfig["primary_gateways"] = []string{fmt.Sprint(primary.ip, ":", gatewayPort)}
		secondaryConfig["primary_gateways_interval"] = "1s"
		secondaryConfig["retry_interval_wan"] = "1s"
		secondary := newSite(t, siteOptions{number: 3, datacenter: "dc2", config: secondaryConfig})
		secondary.Launch()
		if second == byXDS {
			// It starts while its token and the certificate authority are still out of reach, for longer than a token
			// usually gets to appear.
			secondary.XDS = h.NewXDS(t, binary, secondary.Consul, "--consul-token", serverToken)
			secondary.XDS.Launch()
			secondary.XDS.AwaitOutput(t, "waiting for Consul", "primary")
		}

		primary.registerGateway(carriesRPC)
		primary.launchGateway(gatewayToken)
		secondary.AwaitReady()
		secondary.replicated(gatewayToken)
		// From its registration on, the secondary's servers send everything to this gateway.
		secondary.registerGateway(carriesRPC)
		secondary.launchGateway(gatewayToken)
		secondary.gateway.AwaitReady()
		primary.leaveOnlyByGateway()
		secondary.leaveOnlyByGateway()

		for from, to := range map[*site]*site{primary: secondary, secondary: primary} {
			h.Eventually(t, "an RPC to "+to.datacenter, func() error {
				_, err := from.Client.KV().Put(&api.KVPair{Key: "from-" + from.datacenter}, &api.WriteOptions{Datacenter: to.datacenter})
				return err
			})
			to.gateway.AwaitStat(`mesh_gateway_local_server\.wan\.`+to.datacenter+`\.downstream_cx_total$`, 1)
		}
		primary.Intend("db", "web allow")
		secondary.tcpService("db")
		primary.sidecar(h.Service{Name: "web", Proxy: "Upstreams: [{DestinationName: db, Datacenter: dc2, MeshGateway: {Mode: local}, LocalBindPort: 9001}]"})
		awaitPing(t, primary.Host, h.Local(9001), secondary.app("db"))
	})
}

// Consul's own callers get a hostname as an endpoint, which Envoy rejects.
func TestGatewaysWithHostnamesAndAddressesAllGetCalls(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		dns := startDNS(t)
		sites := federate(t, byConsul, other)
		near, far := sites[0], sites[1]
		dns.set("border.test.", far.ip)
		near.serveBy(byXDS, "--dns-server", dns.address)
		near.Intend("*", "* allow")
		// One Envoy stands behind both registrations, on two ports.
		const namedPort = 8444
		far.Register(`{Kind: mesh-gateway, Name: %s, Address: %s, Port: %d, TaggedAddresses: {wan: {Address: %s, Port: %[3]d}},
		Proxy: {Config: {envoy_gateway_no_default_bind: true, envoy_mesh_gateway_bind_addresses: {
			one: {address: %[4]s, port: %[3]d}, two: {address: %[4]s, port: %[5]d}}}}}`, gatewayName, far.lan, gatewayPort, far.ip, namedPort)
		far.Register(`{Kind: mesh-gateway, Name: named, Port: 1, TaggedAddresses: {wan: {Address: border.test, Port: %d}}}`, namedPort)
		far.open(far.ip, namedPort)
		far.launchGateway(far.gatewayToken())
		name := "db"
		// Envoy sees an SNI in lower case, so Consul's own gateway does not find such a service.
		far.onXDS(func() { name = "DB" })
		far.Sidecar(h.Service{Name: name, App: far.tcpApp(name), EnvoyOptions: h.EnvoyOptions{Host: far.Host, IP: far.lan, Token: h.RootToken}})
		near.startGateway()
		near.sidecar(h.Service{Name: "web", Proxy: `Upstreams: [{DestinationName: ` + name + `, Datacenter: dc2, MeshGateway: {Mode: remote}, LocalBindPort: 9001}]`})
		near.sidecar(h.Service{Name: "cron", Proxy: `Upstreams: [{DestinationName: ` + name + `, Datacenter: dc2, MeshGateway: {Mode: local}, LocalBindPort: 9002}]`})
		for _, port := range []int{9001, 9002} {
			h.Check(t, far.gateway.Post("/reset_counters").Is(200))
			h.Eventually(t, "calls at both of the gateway's ports", func() error {
				err := near.Ping(h.Local(port), far.app(name))
				if far.gateway.Stat(`local\.one\.downstream_cx_total$`)*far.gateway.Stat(`local\.two\.downstream_cx_total$`) == 0 {
					return errors.Join(err, errors.New("one has none"))
				}
				return err
			})
		}
	})
}

func TestChangesInADatacenterCutNothingAtItsGateway(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		sites := federate(t, first, second)
		near, far := sites[0], sites[1]
		near.Intend("*", "* allow")
		near.Write("{Kind: proxy-defaults, Name: global, MeshGateway: {Mode: local}}")
		near.leaveOnlyByGateway()
		near.startGateway()
		far.startGateway()
		far.tcpService("db")
		near.tcpService("cache")
		near.sidecar(h.Service{Name: "web", Proxy: `Upstreams: [{DestinationName: db, Datacenter: dc2, LocalBindPort: 9001},
		{DestinationName: late, Datacenter: dc2, LocalBindPort: 9002}, {DestinationName: cache, LocalBindPort: 9003},
		{DestinationName: fresh, LocalBindPort: 9004}]`})
		awaitPing(t, near.Host, h.Local(9001), far.app("db"))
		held := hold(t, near.Host, h.Local(9001))
		underLoad(t, func() error { return held.Ping(far.app("db")) }, func() {
			// So many services make the gateway's clusters lazy.
			for i := range 20 {
				far.RegisterService(h.Service{Name: fmt.Sprint("idle-", i)}, 1)
			}
			far.tcpService("late")
			awaitPing(t, near.Host, h.Local(9002), far.app("late"))
			awaitPing(t, near.Host, h.Local(9001), far.app("db"))

			third := newSite(t, siteOptions{number: 4, datacenter: "dc3", config: asSecondary(map[string]any{"retry_join_wan": []string{near.WAN}})})
			third.open(third.lan, rpcPort)
			third.open(third.lan, serfWANPort)
			third.Launch()
			for _, s := range sites {
				// Consul's gateway waits until the datacenter has one too.
				s.onXDS(func() {
					s.gateway.AwaitAdmin("/config_dump?resource=dynamic_listeners", "mesh_gateway_remote.default.dc3", true)
				})
			}

			// Consul's gateway cuts the connections to a datacenter whose last gateway goes.
			near.onXDS(func() {
				far.Deregister(gatewayName)
				near.gateway.AwaitAdmin("/clusters", far.ip, false)
				far.registerGateway("")
			})
			awaitPing(t, near.Host, h.Local(9001), far.app("db"))
		})

		reconnect := far.cutOff()
		underLoad(t, func() error { return near.Ping(h.Local(9003), near.app("cache")) }, func() {
			near.onXDS(func() { near.XDS.AwaitProblem("lookup_failed", "dc2") })
			near.tcpService("fresh")
			awaitPing(t, near.Host, h.Local(9004), near.app("fresh"))
			near.Intend("fresh", "web deny")
			awaitClosed(t, near.Host, h.Local(9004), near.app("fresh"))
			near.gateway.AwaitAdmin("/clusters", fmt.Sprint(far.ip, ":", gatewayPort, "::health_flags::healthy"), true)
			// A server that starts now must not take from the proxies what it cannot ask for.
			near.onXDS(func() {
				near.XDS.Restart()
				near.XDS.AwaitProblem("lookup_failed", "dc2")
			})
			near.Intend("fresh", "web allow")
			awaitPing(t, near.Host, h.Local(9004), near.app("fresh"))
		})
		// Only the gateway's port opens, so this call goes by the endpoints from before.
		far.open(far.ip, gatewayPort)
		shell(t, far.Host, "iptables -I INPUT -m conntrack --ctstate ESTABLISHED -p tcp --dport "+fmt.Sprint(gatewayPort)+" -j ACCEPT")
		h.Check(t, near.Ping(h.Local(9001), far.app("db")))
		reconnect()
	})
}
