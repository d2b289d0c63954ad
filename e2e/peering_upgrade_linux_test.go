package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// withFallback starts a site whose xds has a token of the released policy, and relays what it cannot serve.
func withFallback(t *testing.T, options siteOptions) (*site, serverPolicy) {
	t.Helper()
	s := newSite(t, options)
	s.Consul.Start()
	policy := newServerPolicy(t, s.Consul)
	s.Mesh = s.WithXDS(binary, "--consul-token-file", policy.tokenFile, "--fallback", s.GRPC)
	return s, policy
}

// awaitRelayed waits until a site relays so many streams, and serves so many.
func (s *site) awaitRelayed(t *testing.T, relayed, served float64) {
	t.Helper()
	awaitMetric(t, s.XDS, `xds_streams{state="relayed"}`, relayed)
	awaitMetric(t, s.XDS, `xds_streams{state="serving"}`, served)
}

// awaitMoved waits until an Envoy has a listener with some text that only xds sends, and none of Consul's.
func awaitMoved(t *testing.T, moved *h.Envoy, ours string) {
	t.Helper()
	moved.AwaitAdmin("/config_dump?resource=dynamic_listeners", ours, true)
	awaitListenersSettled(t, moved)
}

// awaitListenersSettled waits until no listener of some Envoys is being replaced.
func awaitListenersSettled(t *testing.T, envoys ...*h.Envoy) {
	t.Helper()
	for _, envoy := range envoys {
		h.Eventually(t, "the old listeners to be gone", func() error {
			if n := envoy.Stat(`^listener_manager\.total_.*_(draining|warming)$`); n > 0 {
				return fmt.Errorf("%d are left", n)
			}
			return nil
		})
	}
}

// Both sides start with Consul's own xDS behind the relay, and move to xds one after the other.
func TestAPeeringKeepsWorkingWhileTheServerLacksRights(t *testing.T) {
	t.Parallel()
	for name, callersFirst := range map[string]bool{"callers-first": true, "exporter-first": false} {
		t.Run(name, func(t *testing.T) {
			if !callersFirst {
				needMixed(t)
			}
			if isolated(t) {
				movePeering(t, callersFirst)
			}
		})
	}
}

func movePeering(t *testing.T, callersFirst bool) {
	west, westPolicy := withFallback(t, siteOptions{number: 2})
	east, eastPolicy := withFallback(t, siteOptions{number: 3})
	// No intention names the peer, so only the export shows that db takes its calls.
	east.XDS.Restart("--default-intention", "allow")
	db := east.tcpService("db")
	east.awaitRelayed(t, 0, 1)
	for _, s := range []*site{west, east} {
		s.Write("{Kind: mesh, Peering: {PeerThroughMeshGateways: true}}")
		s.startGateway()
	}
	west.peerWith(east, "east", "west")
	east.export("db west")
	awaitAnswer(t, east.Mesh, "status", 1, "db-sidecar-proxy is relayed: the exported services: the token of xds may not read them")
	east.intend("db", "west/* allow")
	virtual := west.importedIP("east", "db")
	west.sidecar(h.Service{Name: "web", Proxy: west.upstreamsTo("east", 9001, "db")})
	transparent := west.sidecar(h.Service{Name: "transparent", Proxy: "Mode: transparent"})
	west.awaitImportFromConsul(transparent, "east", "db")
	west.tcpService("unconcerned")
	west.awaitRelayed(t, 3, 1)
	east.awaitRelayed(t, 2, 0)
	calls := func() error {
		return errors.Join(west.Ping(h.Local(9001), east.app("db")), west.Ping(virtual, east.app("db")))
	}
	h.Eventually(t, "calls through Consul's xDS", calls)

	if callersFirst {
		// One right is not enough.
		eastPolicy.set(h.ReadPolicy + ` mesh = "read"`)
	} else {
		eastPolicy.set(h.PeeringPolicy)
		east.awaitRelayed(t, 0, 2)
		awaitMoved(t, east.gateway, "by-name")
		awaitMoved(t, db.Envoy, "xds:clients")
		west.awaitRelayed(t, 3, 1)
		h.Eventually(t, "calls with the exporter on xds", calls)
	}
	westPolicy.set(h.PeeringPolicy)
	awaitAnswer(t, west.Mesh, "status", 0, "mesh-gateway is relayed", "may have external addresses")
	west.awaitRelayed(t, 1, 3)
	if callersFirst {
		east.awaitRelayed(t, 2, 0)
	}
	h.Eventually(t, "calls with callers on xds", calls)

	eastPolicy.set(h.PeeringPolicy)
	west.Register(`{Kind: mesh-gateway, Name: %s, Address: %s, Port: %d, Proxy: {Config: {xds_peer_servers: {East: Listed}}}}`,
		gatewayName, west.lan, gatewayPort)
	west.awaitRelayed(t, 0, 4)
	east.awaitRelayed(t, 0, 2)
	awaitMoved(t, west.gateway, "by-name")
	awaitMoved(t, east.gateway, "by-name")
	awaitMoved(t, db.Envoy, "xds:clients")
	h.Eventually(t, "calls with all on xds", calls)

	// A right that is lost again is an outage, and no end of the exports.
	underLoad(t, calls, func() {
		eastPolicy.set(h.ReadPolicy)
		awaitReadiness(t, east.XDS, 503)
		east.XDS.AwaitOutput(t, "can no longer read the peerings")
		eastPolicy.set(h.PeeringPolicy)
		awaitReadiness(t, east.XDS, 200)
	})
}

func TestAGatewayIsToldTheExternalAddressesOfAPeer(t *testing.T) {
	if !isolated(t) {
		return
	}
	west := startSite(t, siteOptions{number: 2}, byXDS)
	west.Write("{Kind: mesh, Peering: {PeerThroughMeshGateways: true}}")
	east := startSite(t, siteOptions{number: 3}, byConsul)
	// Only the gateway may dial the port, and only at an address that Consul does not list.
	const external = 9443
	shell(t, east.Host, fmt.Sprintf("iptables -t nat -A PREROUTING -d %s -p tcp --dport %d -j DNAT --to %s:%d", east.ip, external, east.lan, peeringPort),
		"iptables -I INPUT -m conntrack --ctstate DNAT -j ACCEPT")
	shell(t, west.Host, fmt.Sprintf("iptables -A OUTPUT -p tcp --syn --dport %d -m owner ! --uid-owner %d -j REJECT", external, proxyUID))
	west.Register(`{Kind: mesh-gateway, Name: %s, Address: %s, Port: %d, Proxy: {Config: {xds_peer_servers: {east: ["%s:%d"]}}}}`,
		gatewayName, west.lan, gatewayPort, east.ip, external)
	west.launchGateway(west.gatewayToken())
	west.gateway.AwaitReady()

	request := api.PeeringGenerateTokenRequest{PeerName: "west", ServerExternalAddresses: []string{fmt.Sprint(east.ip, ":", external)}}
	token, _, err := east.Client.Peerings().GenerateToken(t.Context(), request, nil)
	h.Check(t, err)
	h.Eventually(t, "the peering", func() error {
		_, _, err := west.Client.Peerings().Establish(t.Context(), api.PeeringEstablishRequest{PeerName: "east", PeeringToken: token.PeeringToken}, nil)
		return err
	})
	west.awaitPeering("east", api.PeeringStateActive)
}

func TestCallsThroughGatewaysStayRelayedWhileTheServersTokenIsLocal(t *testing.T) {
	if !isolated(t) {
		return
	}
	sites := federate(t, byConsul, byConsul)
	near, far := sites[0], sites[1]
	global := near.NewToken(h.PeeringPolicy)
	token, _, err := near.Client.ACL().TokenCreate(&api.ACLToken{Local: true, Policies: global.Policies}, nil)
	h.Check(t, err)
	near.Mesh = near.WithXDS(binary, "--consul-token", token.SecretID, "--fallback", near.GRPC)
	near.Intend("db", "web allow")
	far.startGateway()
	far.tcpService("db")
	near.sidecar(h.Service{Name: "web", Proxy: "Upstreams: [{DestinationName: db, Datacenter: dc2, MeshGateway: {Mode: remote}, LocalBindPort: 9001}]"})
	awaitAnswer(t, near.Mesh, "status", 0, `web-sidecar-proxy is relayed: datacenter "dc2": the token of xds may read nothing there`)
	awaitPing(t, near.Host, h.Local(9001), far.app("db"))
}

func TestAGatewayStaysRelayedWhileAHostnameBeyondItDoesNotResolveHere(t *testing.T) {
	if !isolated(t) {
		return
	}
	dns := startDNS(t)
	// Envoy's own lookups are to fail at once.
	shell(t, local, "mount --bind "+h.WriteFile(t, "resolv.conf", "nameserver 127.0.0.1\n")+" /etc/resolv.conf")
	sites := federate(t, byConsul, byConsul)
	near, far := sites[0], sites[1]
	near.serveBy(byXDS, "--fallback", near.GRPC, "--dns-server", dns.address)
	far.Register("{Kind: mesh-gateway, Name: border, Port: 1, TaggedAddresses: {wan: {Address: border.test, Port: 443}}}")
	near.registerGateway("")
	near.launchGateway(near.gatewayToken())
	awaitAnswer(t, near.Mesh, "status", 0, `mesh-gateway is relayed: hostname "border.test"`)
	dns.set("border.test.", far.ip)
	near.awaitRelayed(t, 0, 1)
	near.gateway.AwaitAdmin("/clusters", far.ip+":443", true)
}

func TestAGatewayIsRelayedOnlyWhileItGetsNoLeaf(t *testing.T) {
	if !isolated(t) {
		return
	}
	west := startSite(t, siteOptions{number: 2}, byConsul)
	east, serversPolicy := withFallback(t, siteOptions{number: 3})
	serversPolicy.set(h.PeeringPolicy)
	east.XDS.Restart()
	east.open(east.lan, peeringPort)
	west.peerWith(east, "east", "west")
	east.speakHTTP("api")
	east.export("api west")
	awaitAnswer(t, east.Mesh, "status", 0, "west ACTIVE 0 1")
	token := east.NewToken(gatewayPolicy + ` mesh = "read" peering = "read"`)
	east.registerGateway("")
	east.launchGateway(token.SecretID)
	awaitAnswer(t, east.Mesh, "status", 0, "mesh-gateway is relayed", "Consul gives it no certificate")
	serverPolicy{t: t, consul: east.Consul, id: token.Policies[0].ID}.set(gatewayPolicy + ` mesh = "write"`)
	east.awaitRelayed(t, 0, 1)

	// A moment without signing is no reason to move.
	reopen := east.refuseSigning()
	east.XDS.Restart()
	awaitAnswer(t, east.Mesh, "status", 1, "has not signed its certificate yet")
	reopen()
	east.awaitRelayed(t, 0, 1)
	equal(t, "moves to Consul", strings.Count(east.XDS.Output(), "relaying a proxy"), 0)
}
