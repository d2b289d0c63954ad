package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// halfOfCall is a call across a border, as one site sees it. A site that Consul serves has no xds to ask.
type halfOfCall struct {
	explainedCall
	site *site
}

func (s *site) halfOf(t *testing.T, source, destination string, request h.Request) halfOfCall {
	return halfOfCall{explainedCall{t, s.Mesh, source, destination, request}, s}
}

// breaksAt waits until real calls fail, and explain blames a step with a text. Its fix must have the further parts.
func (c halfOfCall) breaksAt(name, text string, inFix ...string) {
	c.t.Helper()
	c.site.onXDS(func() { fixHas(c.t, c.failsAt(name, text), inFix) })
}

// worksAsFarAsSeen waits until real calls pass, and explain doubts only the step that lies on the other side. That step's
// fix must have the further parts.
func (c halfOfCall) worksAsFarAsSeen(unseen string, inFix ...string) {
	c.t.Helper()
	if c.site.servedBy == byConsul {
		awaitStatus(c.t, c.Request, 200)
		return
	}
	var fix string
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
	fixHas(c.t, fix, inFix)
}

// whileGatewayFails puts the site's gateway into maintenance for as long as check runs.
func (s *site) whileGatewayFails(check func()) {
	s.t.Helper()
	h.Check(s.t, s.Client.Agent().EnableServiceMaintenance(gatewayName, ""))
	check()
	h.Check(s.t, s.Client.Agent().DisableServiceMaintenance(gatewayName))
}

func fixHas(t *testing.T, fix string, parts []string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fix, part) {
			t.Errorf("the fix is %q, which lacks %q", fix, part)
		}
	}
}

func TestExplainFollowsACallToAPeerOnBothSides(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		// Both datacenters are named dc1, and each has an api.
		west, east := startSite(t, siteOptions{number: 2}, first), startSite(t, siteOptions{number: 3}, second)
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
		out := west.halfOf(t, "web", "api", request)
		in := east.halfOf(t, "web.virtual.west.consul", "api", request)

		out.breaksAt("peering", "no peering of that name")
		// Without the peering, Consul's own caller has no listener to call.
		west.onXDS(func() { in.breaksAt("peering", "no peering of that name") })
		west.peerWith(east, "east", "west")
		out.breaksAt("export", "does not export it")
		in.breaksAt("export", `"api" is not exported to the peer "west"`)

		east.export("api west")
		in.breaksAt("gateway", "no mesh gateway")
		east.onXDS(func() { awaitAnswer(t, east.Mesh, "status", 1, "no_gateway: the exported services", "west ACTIVE 0 1") })
		east.registerGateway("")
		east.launchGateway(east.NewToken(gatewayPolicy).SecretID)
		out.breaksAt("gateway", "it has no mesh gateway")
		west.startGateway()
		in.breaksAt("gateway", "has no passage", `mesh = "write"`)
		east.gateway.Kill()
		east.launchGateway(east.gatewayToken())

		// The intention for east's own web does not count.
		in.breaksAt("intention", `with no intention from "web" of peer "west" to "api"`)
		east.Write(`{Kind: service-intentions, Name: api, Sources: [
		{Name: web, Peer: west, Permissions: [{Action: allow, HTTP: {Methods: [GET]}}]}]}`)
		out.worksAsFarAsSeen("callee", "xds explain web.virtual.west.peer.consul api")
		in.worksAsFarAsSeen("source")
		post := in
		post.Method = "POST"
		post.breaksAt("intention", "no permission")
		west.onXDS(func() {
			awaitAnswer(t, west.Mesh, "explain web api", 2, "whether web can call api of the peer east")
			awaitAnswer(t, west.Mesh, "status", 0, "mesh-gateway server-2 dc1 healthy", "east ACTIVE 1 0")
		})
		east.onXDS(func() { awaitAnswer(t, east.Mesh, "status", 0, "west ACTIVE 0 1") })
		doctor := command(t, "doctor", "--consul-addr", west.HTTP, "--consul-token", west.Token)
		h.Check(t, doctor.is(0, `"east" is ACTIVE; imports: 1`, "1 of 1 mesh gateways of this datacenter are healthy"))

		west.whileGatewayFails(func() { out.breaksAt("gateway", "no mesh gateway of this datacenter is healthy") })
		east.whileGatewayFails(func() {
			out.breaksAt("gateway", `no mesh gateway of the peer "east" is healthy`)
			// Consul's own gateway goes on dialling a peer's gateways when all are unhealthy.
			west.onXDS(func() { in.breaksAt("gateway", "no mesh gateway of this datacenter is healthy") })
		})
		out.worksAsFarAsSeen("callee")

		east.onXDS(func() {
			east.XDS.Restart("--consul-token", east.NewToken(h.ReadPolicy+` peering = "read"`).SecretID)
			in.breaksAt("export", "may not read them", `mesh = "read"`)
			awaitAnswer(t, east.Mesh, "status", 1, "missing_right: the exported services", "west ACTIVE 0 hidden")
			east.XDS.Restart("--consul-token", east.NewToken(h.ReadPolicy+` mesh = "read"`).SecretID)
			in.breaksAt("peering", "may not read them", `peering = "read"`)
			east.XDS.Restart("--consul-token", east.NewToken(h.PeeringPolicy).SecretID)
		})

		_, err := west.Client.Peerings().Delete(t.Context(), "east", nil)
		h.Check(t, err)
		in.breaksAt("peering", "TERMINATED")
	})
}

func TestExplainFollowsACallToAnotherDatacenter(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		sites := federate(t, first, second)
		dc1, dc2 := sites[0], sites[1]
		dc2.httpService("api")
		dc1.sidecar(h.Service{Name: "web", Proxy: `MeshGateway: {Mode: local},
		Upstreams: [{DestinationName: api, Datacenter: dc2, LocalBindPort: 9001}]`})
		request := dc1.request(9001)
		request.Method, request.Path = "GET", "/"
		out := dc1.halfOf(t, "web", "api.virtual.dc2.consul", request)
		in := dc2.halfOf(t, "web.virtual.dc1.consul", "api", request)

		out.breaksAt("gateway", `datacenter "dc1": it has no mesh gateway`)
		dc1.startGateway()
		out.breaksAt("gateway", `the datacenter "dc2" has no mesh gateway`)
		dc2.startGateway()
		out.breaksAt("intention", "the default denies")
		in.breaksAt("intention", "the default denies")
		dc1.Intend("api", "web allow")
		out.worksAsFarAsSeen("callee", "xds explain web.virtual.dc1.consul api")
		in.worksAsFarAsSeen("source")

		dc2.whileGatewayFails(func() { out.breaksAt("gateway", `no mesh gateway of the datacenter "dc2" is healthy`) })
		out.worksAsFarAsSeen("callee")

		dc1.onXDS(func() {
			local, _, err := dc1.Client.ACL().TokenCreate(&api.ACLToken{Local: true, Policies: dc1.NewToken(h.PeeringPolicy).Policies}, nil)
			h.Check(t, err)
			dc1.XDS.Restart("--consul-token", local.SecretID)
			awaitAnswer(t, dc1.Mesh, "explain web api", 1, "give xds a global token")
		})
	})
}
