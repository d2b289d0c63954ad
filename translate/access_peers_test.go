package translate_test

import (
	"maps"
	"testing"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
)

// A peer's caller gets its own verdict and never its namesake's, by its certificate and through the gateway alike.
func TestEnvoyEnforcesTheIntentionsOfPeers(t *testing.T) {
	for _, kind := range []api.ServiceKind{api.ServiceKindConnectProxy, api.ServiceKindTerminatingGateway} {
		for _, protocol := range []mesh.Protocol{mesh.TCP, mesh.HTTP} {
			t.Run(string(kind)+"/"+string(protocol), rapid.MakeCheck(func(t *rapid.T) {
				p := drawPolicy(t, protocol)
				p.profile = oneOf(t, "profile", mesh.CurrentEnvoy, mesh.ClassicEnvoy)
				p.exportedTo = "other"
				reader, proxy := p.resolve(kind)
				envoy := sentAs(t, reader, proxy, p.profile)
				for _, name := range append(callerNames(), "stranger") {
					checkNamesakes(t, p, envoy, name, drawCalls(t, protocol)[0])
				}
			}))
		}
	}
}

func checkNamesakes(t *rapid.T, p policy, envoy envoyModel, name string, c call) {
	gateway := mesh.GatewayID(trustDomain, "dc1")
	for from, domain := range map[string]string{"": trustDomain, "other": "other.consul", "third": "third.consul"} {
		p.from = from
		c.uriSAN = mesh.SPIFFEID(domain, "dc1", name)
		got := envoy.admits(c)
		if isRight := from == "third" && !got || from != "third" && p.permits(name, c, got); !isRight {
			t.Fatalf("Envoy says %t for %+v", got, c)
		}
		if p.protocol == mesh.TCP && p.profile == mesh.CurrentEnvoy && envoy.keeps(c) != got {
			t.Fatalf("Envoy says %t for the open connection of %s", !got, c.uriSAN)
		}
		want := got && from == "other" && p.protocol == mesh.HTTP
		if through := forwardedBy(gateway, c); envoy.admits(through) != want {
			t.Fatalf("Envoy says %t for %+v", !want, through)
		}
		if through := forwardedBy(mesh.GatewayID("other.consul", "dc1"), c); envoy.admits(through) {
			t.Fatalf("Envoy believes a peer's gateway: %+v", through)
		}
	}
}

// forwardedBy returns a call as the rules see it behind a gateway.
func forwardedBy(gateway string, c call) call {
	element := func(by, uri string) string {
		return "By=" + by + `;Hash=0a;Cert="x";Chain="x";Subject="CN=a\"\;URI=b";URI=` + uri
	}
	headers := map[string]string{
		mesh.ClientCertHeader: element(gateway, c.uriSAN) + "," + element(mesh.SPIFFEID(trustDomain, "dc1", callee), gateway),
	}
	maps.Copy(headers, c.headers)
	c.uriSAN, c.headers = gateway, headers
	return c
}
