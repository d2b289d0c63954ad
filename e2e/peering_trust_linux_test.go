package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// Consul's own xDS does not tell two clusters of one trust domain apart.
func TestATrustDomainHasOneOwner(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		home := peerableWithKey(t, siteOptions{number: 2}, "", byXDS)
		west := peerableWithKey(t, siteOptions{number: 3}, "", other)
		twin := peerableWithKey(t, siteOptions{number: 4}, strings.TrimSuffix(west.site.trustDomain(), ".consul"), other)
		west.site.peerWith(home.site, "home", "west")
		twin.site.peerWith(home.site, "home", "twin")
		db := door{address: fmt.Sprint(home.site.lan, ":", home.site.tcpService("db").Port)}
		home.site.intend("db", "west/web allow", "twin/* allow")
		home.site.export("db west twin")
		home.site.XDS.AwaitProblem("bad_peering", "twin", "the trust domain of the peer")
		h.Eventually(t, "west's call", func() error { return db.ping(west.leaf(west.id("web")), home.site.app("db")) })
		h.Check(t, db.refusesHandshake(twin.leaf(twin.id("web"))))
		h.Check(t, h.Closed(db.ping(west.leaf(west.id("other")), home.site.app("db"))))
	})
}

// exportDB starts a db that the local web and the peer "west" may call, and exports it to west and to one more peer.
// It returns once the sidecar knows of that export.
func exportDB(t *testing.T, home, west authority, peer string, sources ...string) door {
	t.Helper()
	s := home.site
	west.site.peerWith(s, "home", "west")
	db := door{address: fmt.Sprint(s.lan, ":", s.tcpService("db").Port)}
	s.intend("db", append(sources, "web allow", "west/web allow")...)
	s.export("db west " + peer)
	h.Eventually(t, "the calls that are allowed", func() error {
		return errors.Join(db.ping(west.leaf(west.id("web")), s.app("db")), db.ping(home.leaf(home.id("web")), s.app("db")))
	})
	return db
}

func TestAPeerWithOurOwnTrustDomainIsRefused(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		home := peerableWithKey(t, siteOptions{number: 2}, "", byXDS)
		// Consul itself refuses a peer that has the name of its datacenter too.
		twin := peerableWithKey(t, siteOptions{number: 3, datacenter: "dc2"}, strings.TrimSuffix(home.site.trustDomain(), ".consul"), other)
		twin.site.peerWith(home.site, "home", "twin")
		db := exportDB(t, home, peerableWithKey(t, siteOptions{number: 4}, "", other), "twin", "twin/* allow")
		h.Check(t, db.refusesHandshake(twin.leaf(twin.id("web"))))
		// What is allowed to the peer's callers is not allowed to ours.
		h.Check(t, h.Closed(db.ping(home.leaf(home.id("other")), home.site.app("db"))))
		home.site.XDS.AwaitProblem("bad_peering", "twin", "this cluster's own trust domain")
	})
}

// The roots of a CA other than Consul's own need not name it, and a peer that dials us has no other way to.
func TestADenyHoldsForAPeerWhoseTrustDomainIsNotKnown(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		home := peerableWithKey(t, siteOptions{number: 2}, "", byXDS)
		home.site.XDS.Restart("--default-intention", "allow")
		nameless := peerableWithNamelessRoot(t, siteOptions{number: 3}, other)
		nameless.site.peerWith(home.site, "home", "nameless")
		db := exportDB(t, home, peerableWithKey(t, siteOptions{number: 4}, "", other), "nameless", "nameless/evil deny")
		h.Check(t, db.refusesHandshake(nameless.leaf(nameless.id("evil"))))
		home.site.XDS.AwaitProblem("bad_peering", "nameless", "names its trust domain")
	})
}

// No real peer sends such names, so a front puts them into what it did send.
func TestAnImportCannotTakeTheNamesOfAnotherCluster(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		home, east := peered(t, byXDS, other)
		f := newPosingFront(t, home.Consul, pose{}, "--consul-token", home.token(h.PeeringPolicy), "--consul-wait", "1s")
		home.Mesh = f.Mesh
		home.gateway.Kill()
		home.launchGateway(home.gatewayToken())
		east.tcpService("db")
		east.intend("db", "west/web allow")
		east.export("db west")
		home.tcpService("vault")
		home.intend("vault", "web allow")
		web := home.sidecar(h.Service{Name: "web", Proxy: home.upstreamsTo("east", 9001, "db")})
		awaitPing(t, home.Host, h.Local(9001), east.app("db"))

		ownSNI, ownID := "db.default.default.west.external."+east.trustDomain(), "spiffe://"+east.trustDomain()+"/ns/default/dc/dc1/svc/db"
		vaultSNI, vaultID := "vault.default.dc1.internal."+home.trustDomain(), "spiffe://"+home.trustDomain()+"/ns/default/dc/dc1/svc/vault"
		claim := func(sni, spiffeID string) {
			f.peerMeta.Store(&object{"SNI": []string{sni}, "SpiffeID": []string{spiffeID}, "Protocol": "tcp"})
		}
		vault := door{address: fmt.Sprint(home.lan, ":", gatewayPort), sni: vaultSNI}
		for _, names := range [][2]string{{vaultSNI, vaultID}, {vaultSNI, ownID}, {ownSNI, vaultID}} {
			claim(names[0], names[1])
			// Neither takes any of the names, not even the one that is the peer's own.
			web.AwaitAdmin("/config_dump?resource=dynamic_active_clusters", "spiffe://unknown.consul/", true)
			home.gateway.AwaitAdmin("/config_dump?resource=dynamic_active_clusters", ownSNI, false)
			awaitAnswer(t, home.Mesh, "status", 1, "names outside that peer's own trust domain")
			awaitClosed(t, home.Host, h.Local(9001), east.app("db"))
			h.Check(t, vault.ping(leafOf(t, home.Consul, "web"), home.app("vault")))
			claim(ownSNI, ownID)
			awaitPing(t, home.Host, h.Local(9001), east.app("db"))
		}
	})
}

func TestAGatewaysLeafTakesMeshWrite(t *testing.T) {
	withEachOtherSide(t, func(t *testing.T, other controlPlane) {
		west := peerable(t, siteOptions{number: 2}, other)
		east := newSite(t, siteOptions{number: 3})
		east.Consul.Start()
		east.serveBy(byXDS, "--token-recheck", "1s")
		east.Write("{Kind: mesh, Peering: {PeerThroughMeshGateways: true}}")
		token := east.NewToken(gatewayPolicy)
		policy := serverPolicy{t: t, consul: east.Consul, id: token.Policies[0].ID}
		east.registerGateway("")
		east.launchGateway(token.SecretID)
		west.peerWith(east, "east", "west")
		east.speakHTTP("api")
		east.httpService("api")
		east.terminating("legacy", east.tcpApp("legacy"))
		east.intend("*", "west/web allow")
		east.export("api west", "legacy west")
		west.importedIP("east", "api")
		west.sidecar(h.Service{Name: "web", Proxy: west.upstreamsTo("east", 9001, "api", "legacy")})

		east.XDS.AwaitProblem("no_certificate", "mesh = ")
		awaitPing(t, west.Host, h.Local(9002), east.app("legacy"))
		h.Check(t, west.request(9001).Do().Is(503))
		east.gateway.AwaitAdmin("/certs", "/gateway/mesh/", false)

		policy.set(gatewayPolicy + ` mesh = "write"`)
		awaitApp(t, west.request(9001), east.app("api"))
		east.gateway.AwaitAdmin("/certs", "/gateway/mesh/", true)

		underLoad(t, func() error { return west.request(9001).Do().From(east.app("api")) }, func() {
			reopen := east.refuseSigning()
			east.XDS.Restart()
			east.XDS.AwaitProblem("no_certificate", "did not sign")
			east.export("api west")
			awaitClosed(t, west.Host, h.Local(9002), east.app("legacy"))
			reopen()
			awaitAnswer(t, east.Mesh, "status", 0)
		})
		policy.set(gatewayPolicy)
		east.gateway.AwaitOutput(t, "closed", "lacks mesh:write")
		awaitStatus(t, west.request(9001), 503)
	})
}
