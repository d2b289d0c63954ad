package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// worksAsFarAsSeen waits until real calls pass, and explain doubts only the step that lies on the other side. It returns
// that step's fix.
func (c explainedCall) worksAsFarAsSeen(unseen string) (fix string) {
	c.t.Helper()
	h.Eventually(c.t, "the call to work", func() error {
		if err := c.Do().Is(200); err != nil {
			return err
		}
		e, o := c.explain()
		doubts := slices.DeleteFunc(e.Steps, func(s step) bool { return s.Result == "ok" })
		if len(doubts) != 1 || doubts[0].Name != unseen {
			return fmt.Errorf("the steps that are not ok are %+v", doubts)
		}
		fix = doubts[0].Fix
		return o.is(2, "this side cannot see")
	})
	return fix
}

// whileGatewayFails puts the site's gateway into maintenance for as long as check runs.
func (s *site) whileGatewayFails(check func()) {
	s.t.Helper()
	h.Check(s.t, s.Client.Agent().EnableServiceMaintenance(gatewayName, ""))
	check()
	h.Check(s.t, s.Client.Agent().DisableServiceMaintenance(gatewayName))
}

func fixHas(t *testing.T, fix, want string) {
	t.Helper()
	if !strings.Contains(fix, want) {
		t.Errorf("the fix is %q, which lacks %q", fix, want)
	}
}

func TestExplainFollowsACallToAPeerOnBothSides(t *testing.T) {
	if !isolated(t) {
		return
	}
	// Both datacenters are named dc1, and each has an api.
	west, east := startSite(t, siteOptions{number: 2}, byXDS), startSite(t, siteOptions{number: 3}, byXDS)
	east.open(east.lan, peeringPort)
	east.Write("{Kind: service-defaults, Name: api, Protocol: http}")
	east.httpService("api")
	east.Intend("api", "web allow")
	west.Register("{Name: api, Port: 1}")
	// An ejected gateway would fail calls for 30 s after their cause is gone.
	west.sidecar(h.Service{Name: "web", Proxy: `MeshGateway: {Mode: local}, Upstreams: [{DestinationName: api,
		DestinationPeer: east, LocalBindPort: 9001, Config: {passive_health_check: {max_failures: 1000000}}}]`})
	request := west.request(9001)
	request.Method, request.Path = "GET", "/orders"
	out := explainedCall{t, west.Mesh, "web", "api", request}
	in := explainedCall{t, east.Mesh, "web.virtual.west.consul", "api", request}

	out.failsAt("peering", "no peering of that name")
	in.failsAt("peering", "no peering of that name")
	west.peerWith(east, "east", "west")
	out.failsAt("export", "does not export it")
	in.failsAt("export", `"api" is not exported to the peer "west"`)

	east.export("api west")
	in.failsAt("gateway", "no mesh gateway")
	awaitAnswer(t, east.Mesh, "status", 1, "no_gateway: the exported services", "west ACTIVE 0 1")
	east.registerGateway("")
	east.launchGateway(east.NewToken(gatewayPolicy).SecretID)
	out.failsAt("gateway", "it has no mesh gateway")
	west.startGateway()
	fixHas(t, in.failsAt("gateway", "has no passage"), `mesh = "write"`)
	east.gateway.Kill()
	east.launchGateway(east.gatewayToken())

	// The intention for east's own web does not count.
	in.failsAt("intention", `with no intention from "web" of peer "west" to "api"`)
	east.Write(`{Kind: service-intentions, Name: api, Sources: [
		{Name: web, Peer: west, Permissions: [{Action: allow, HTTP: {Methods: [GET]}}]}]}`)
	fixHas(t, out.worksAsFarAsSeen("callee"), "xds explain web.virtual.west.peer.consul api")
	in.worksAsFarAsSeen("source")
	post := in
	post.Method = "POST"
	post.failsAt("intention", "no permission")
	awaitAnswer(t, west.Mesh, "explain web api", 2, "whether web can call api of the peer east")
	awaitAnswer(t, west.Mesh, "status", 0, "mesh-gateway server-2 dc1 healthy", "east ACTIVE 1 0")
	awaitAnswer(t, east.Mesh, "status", 0, "west ACTIVE 0 1")
	doctor := command(t, "doctor", "--consul-addr", west.HTTP, "--consul-token", west.Token)
	h.Check(t, doctor.is(0, `"east" is ACTIVE; imports: 1`, "1 of 1 mesh gateways of this datacenter are healthy"))

	west.whileGatewayFails(func() { out.failsAt("gateway", "no mesh gateway of this datacenter is healthy") })
	east.whileGatewayFails(func() {
		out.failsAt("gateway", `no mesh gateway of the peer "east" is healthy`)
		in.failsAt("gateway", "no mesh gateway of this datacenter is healthy")
	})
	out.worksAsFarAsSeen("callee")

	east.XDS.Restart("--consul-token", east.NewToken(h.ReadPolicy+` peering = "read"`).SecretID)
	fixHas(t, in.failsAt("export", "may not read them"), `mesh = "read"`)
	awaitAnswer(t, east.Mesh, "status", 1, "missing_right: the exported services", "west ACTIVE 0 hidden")
	east.XDS.Restart("--consul-token", east.NewToken(h.ReadPolicy+` mesh = "read"`).SecretID)
	fixHas(t, in.failsAt("peering", "may not read them"), `peering = "read"`)

	_, err := west.Client.Peerings().Delete(t.Context(), "east", nil)
	h.Check(t, err)
	east.XDS.Restart("--consul-token", east.NewToken(h.PeeringPolicy).SecretID)
	in.failsAt("peering", "TERMINATED")
}

func TestExplainFollowsACallToAnotherDatacenter(t *testing.T) {
	if !isolated(t) {
		return
	}
	sites := federate(t, byXDS, byXDS)
	dc1, dc2 := sites[0], sites[1]
	dc2.httpService("api")
	dc1.sidecar(h.Service{Name: "web", Proxy: `MeshGateway: {Mode: local},
		Upstreams: [{DestinationName: api, Datacenter: dc2, LocalBindPort: 9001}]`})
	request := dc1.request(9001)
	request.Method, request.Path = "GET", "/"
	out := explainedCall{t, dc1.Mesh, "web", "api.virtual.dc2.consul", request}
	in := explainedCall{t, dc2.Mesh, "web.virtual.dc1.consul", "api", request}

	out.failsAt("gateway", `datacenter "dc1": it has no mesh gateway`)
	dc1.startGateway()
	out.failsAt("gateway", `the datacenter "dc2" has no mesh gateway`)
	dc2.startGateway()
	out.failsAt("intention", "the default denies")
	in.failsAt("intention", "the default denies")
	dc1.Intend("api", "web allow")
	fixHas(t, out.worksAsFarAsSeen("callee"), "xds explain web.virtual.dc1.consul api")
	in.worksAsFarAsSeen("source")

	dc2.whileGatewayFails(func() { out.failsAt("gateway", `no mesh gateway of the datacenter "dc2" is healthy`) })
	out.worksAsFarAsSeen("callee")

	local, _, err := dc1.Client.ACL().TokenCreate(&api.ACLToken{Local: true, Policies: dc1.NewToken(h.PeeringPolicy).Policies}, nil)
	h.Check(t, err)
	dc1.XDS.Restart("--consul-token", local.SecretID)
	awaitAnswer(t, dc1.Mesh, "explain web api", 1, "give xds a global token")
}

func TestThePageShowsMeshGatewaysAndPeers(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	const markup = `<img src=x>`
	m.Catalog(`{Node: edge, Address: 127.0.0.1, Service: {Kind: mesh-gateway, ID: border, Service: border, Port: 1},
		Check: {Name: %q, ServiceID: border, Status: critical}}`, markup)
	m.RegisterService(h.Service{Name: "web", Proxy: "Upstreams: [{DestinationName: api, DestinationPeer: east, LocalBindPort: 9001}]"}, h.FreePort(t))

	b := openPage(t, m)
	b.await(textOf("border"), fmt.Sprintf("unhealthy: it fails %q", markup))
	equal(t, "elements made from names", b.value(`document.querySelectorAll("img").length`), "0")
	b.await(callLabels, "web to api.virtual.east.peer.consul: unhealthy")
	b.await(textOf("map"), "peer east")
}
