package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// authority is the CA of a site, whose key the test holds. It signs what Consul never would.
type authority struct {
	t    *testing.T
	site *site
	key  *ecdsa.PrivateKey
}

// peerableWithKey starts a site whose CA has a key that the test knows. Its cluster ID may be given.
func peerableWithKey(t *testing.T, number int, clusterID string, config map[string]any) authority {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	h.Check(t, err)
	ca := map[string]any{"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))}
	if clusterID != "" {
		ca["cluster_id"] = clusterID
	}
	config["connect"] = map[string]any{"enabled": true, "ca_config": ca}
	return authority{t: t, site: peerable(t, siteOptions{number: number, config: config}, byXDS), key: key}
}

func (a authority) id(service string) string {
	return "spiffe://" + a.site.trustDomain() + "/ns/default/dc/dc1/svc/" + service
}

func (a authority) gatewayID() string {
	return "spiffe://" + a.site.trustDomain() + "/gateway/mesh/dc/dc1"
}

// sign returns a leaf with some URIs.
func (a authority) sign(template x509.Certificate, ids ...string) tls.Certificate {
	a.t.Helper()
	roots, _, err := a.site.Client.Connect().CARoots(nil)
	h.Check(a.t, err)
	block, _ := pem.Decode([]byte(roots.Roots[0].RootCertPEM))
	root, err := x509.ParseCertificate(block.Bytes)
	h.Check(a.t, err)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Check(a.t, err)
	for _, id := range ids {
		uri, err := url.Parse(id)
		h.Check(a.t, err)
		template.URIs = append(template.URIs, uri)
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	template.KeyUsage = x509.KeyUsageDigitalSignature
	der, err := x509.CreateCertificate(rand.Reader, &template, root, key.Public(), a.key)
	h.Check(a.t, err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func (a authority) leaf(ids ...string) tls.Certificate { return a.sign(x509.Certificate{}, ids...) }

// door is an address and an SNI at which the test knocks with certificates of its own.
type door struct{ address, sni string }

func (d door) open(leaf tls.Certificate) (*h.Conn, error) {
	return dialTLS(local, d.address, &tls.Config{
		InsecureSkipVerify: true, ServerName: d.sni, MaxVersion: tls.VersionTLS12,
		// Go would keep back a certificate whose issuer the server has not named.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &leaf, nil },
	})
}

func (d door) get(leaf tls.Certificate, headers ...string) h.Reply {
	conn, err := d.open(leaf)
	if err != nil {
		return h.Reply{Err: err}
	}
	defer conn.Close()
	return conn.Do(h.Request{Headers: headers})
}

func (d door) ping(leaf tls.Certificate, app string) error {
	conn, err := d.open(leaf)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Ping(app)
}

// refusesHandshake returns an error unless the server ends the handshake with an alert.
func (d door) refusesHandshake(leaf tls.Certificate) error {
	conn, err := d.open(leaf)
	if err == nil {
		conn.Close()
		return errors.New("the handshake went through")
	}
	if !strings.Contains(err.Error(), "remote error: tls:") {
		return err
	}
	return nil
}

// exporter is a cluster that exports api and db to west, api to north, and private to nobody. Calls with no intention
// are allowed, so that every refusal comes from a rule.
type exporter struct {
	authority
	west, north authority
	// These are the doors of the sidecars.
	api, db, private door
}

func startExporter(t *testing.T) exporter {
	t.Helper()
	e := exporter{authority: peerableWithKey(t, 2, "", map[string]any{})}
	home := e.site
	home.XDS.Restart("--default-intention", "allow")
	e.west, e.north = peerableWithKey(t, 3, "", map[string]any{}), peerableWithKey(t, 4, "", map[string]any{})
	home.peerWith(e.west.site, "west", "home")
	e.north.site.peerWith(home, "home", "north")
	home.speakHTTP("api")
	doorOf := func(s *h.Sidecar) door { return door{address: fmt.Sprint(home.lan, ":", s.Port)} }
	e.api, e.db, e.private = doorOf(home.httpService("api")), doorOf(home.tcpService("db")), doorOf(home.tcpService("private"))
	home.export("api west north", "db west")
	h.Eventually(t, "the exports", func() error {
		web := e.west.leaf(e.west.id("web"))
		return errors.Join(e.gate("api", "west").get(web).From(home.app("api")), e.gate("db", "west").ping(web, home.app("db")))
	})
	return e
}

// gate is the gateway's door for an export to a peer.
func (e exporter) gate(service, peer string) door {
	return e.gateFor(service + ".default.default." + peer + ".external." + e.site.trustDomain())
}

func (e exporter) gateFor(sni string) door {
	return door{address: fmt.Sprint(e.site.ip, ":", gatewayPort), sni: sni}
}

// forwarded is the header with which a gateway names a caller.
func (e exporter) forwarded(id string) string {
	return fmt.Sprintf(`X-Forwarded-Client-Cert: By=%s;Hash=00;Subject="";URI=%s`, e.gatewayID(), id)
}

func (e exporter) awaitStatus(t *testing.T, at door, leaf tls.Certificate, status int) {
	t.Helper()
	h.Eventually(t, fmt.Sprint("status ", status), func() error { return at.get(leaf).Is(status) })
}

// The steps share three clusters, and the last ones end a peering.
func TestWhatAPeerCannotGetPast(t *testing.T) {
	if !isolated(t) {
		return
	}
	e := startExporter(t)
	home, west, north := e.site, e.west, e.north
	web, evil := west.leaf(west.id("web")), west.leaf(west.id("evil"))
	toAPI := e.gate("api", "west")

	t.Run("a CA vouches for its own trust domain alone", func(t *testing.T) {
		for _, at := range []door{e.api, e.db, toAPI, e.gate("api", "north")} {
			for _, ids := range [][]string{{e.id("web")}, {e.gatewayID()}, {north.id("web")}, {north.id("web"), west.id("web")}} {
				h.Check(t, at.refusesHandshake(west.leaf(ids...)))
			}
		}
	})

	t.Run("trust follows exports", func(t *testing.T) {
		fromNorth := north.leaf(north.id("web"))
		h.Check(t, e.gate("api", "north").get(fromNorth).From(home.app("api")))
		h.Check(t, errors.Join(e.db.refusesHandshake(fromNorth), toAPI.refusesHandshake(fromNorth), e.private.refusesHandshake(web)))
		// The gateway passes any local SNI, so there the sidecar is what refuses.
		inside := e.gateFor("private.default.dc1.internal." + home.trustDomain())
		h.Check(t, errors.Join(inside.ping(e.leaf(e.id("web")), home.app("private")), inside.refusesHandshake(web)))
	})

	t.Run("an SNI selects only clusters that pass TLS through", func(t *testing.T) {
		before := home.gateway.Stat(`^cluster\.(exported|local_agent|self_admin).*upstream_cx_total$`)
		for _, sni := range []string{"exported~api.default.dc1.internal." + home.trustDomain(), "local_agent", "self_admin", e.gate("db", "north").sni} {
			if _, err := e.gateFor(sni).open(web); err == nil {
				t.Errorf("%s leads somewhere", sni)
			}
		}
		equal(t, "connections", home.gateway.Stat(`^cluster\.(exported|local_agent|self_admin).*upstream_cx_total$`), before)
		home.gateway.AwaitStat(`^tcp\.mesh_gateway_local\.wan\.downstream_cx_no_route$`, 4)
	})

	t.Run("a source * covers only local callers", func(t *testing.T) {
		home.intend("api", "* deny")
		e.awaitStatus(t, e.api, e.leaf(e.id("web")), 403)
		h.Check(t, toAPI.get(web).From(home.app("api")))
		home.XDS.AwaitProblem("open_to_peer", "west", "api")
	})

	t.Run("a peer's intention holds for its certificate too", func(t *testing.T) {
		home.intend("api", "west/evil deny", "north/* deny")
		e.awaitStatus(t, toAPI, evil, 403)
		h.Check(t, errors.Join(e.api.get(evil).Is(403), e.api.get(web).Is(200), toAPI.get(web).Is(200)))
		h.Check(t, e.gate("api", "north").get(north.leaf(north.id("web"))).Is(403))
	})

	t.Run("the gateway has no rights of its own", func(t *testing.T) {
		gateway := e.leaf(e.gatewayID())
		h.Check(t, e.api.get(gateway, e.forwarded(west.id("web"))).Is(200))
		h.Check(t, errors.Join(
			e.api.get(gateway).Is(403),
			e.api.get(gateway, e.forwarded(e.id("web"))).Is(403),
			e.api.get(gateway, e.forwarded("spiffe://stranger.consul/ns/default/dc/dc1/svc/web")).Is(403),
			e.api.get(west.leaf(west.gatewayID()), e.forwarded(west.id("web"))).Is(403),
			h.Closed(e.db.ping(gateway, home.app("db"))),
		))
	})

	t.Run("only the gateway's word names a caller", func(t *testing.T) {
		home.intend("api", "west/* deny", "west/web allow", "* deny")
		e.awaitStatus(t, toAPI, west.leaf(west.id("other")), 403)
		asWeb := ";URI=" + west.id("web")
		for what, reply := range map[string]h.Reply{
			"a header at the gateway":  toAPI.get(evil, e.forwarded(west.id("web"))),
			"a header at the sidecar":  e.api.get(evil, e.forwarded(west.id("web"))),
			"a local caller's header":  e.api.get(e.leaf(e.id("web")), e.forwarded(west.id("web"))),
			"a subject":                toAPI.get(west.sign(x509.Certificate{Subject: pkix.Name{CommonName: `x"` + asWeb + `,By="`}}, west.id("evil"))),
			"a DNS name":               toAPI.get(west.sign(x509.Certificate{DNSNames: []string{"x" + asWeb}}, west.id("evil"))),
			"a name with a comma":      toAPI.get(west.leaf(west.id("web,By=x"))),
			"a name with a semicolon":  toAPI.get(west.leaf(west.id("web;DNS=x"))),
			"a second URI":             toAPI.get(west.leaf(west.id("evil"), west.id("web"))),
			"a header that is to drop": toAPI.get(evil, "Connection: x-forwarded-client-cert"),
		} {
			if err := reply.Is(403); err != nil {
				t.Errorf("%s: %v", what, err)
			}
		}
		h.Check(t, toAPI.get(west.sign(x509.Certificate{Subject: pkix.Name{CommonName: `a "b", c\`}, DNSNames: []string{"web"}}, west.id("web"))).Is(200))

		home.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /}}, Destination: {
			RequestHeaders: {Set: {X-Forwarded-Client-Cert: '%s'}}, ResponseHeaders: {Set: {routed: "yes"}}}}]}`,
			strings.TrimPrefix(e.forwarded(west.id("web")), "X-Forwarded-Client-Cert: "))
		home.XDS.AwaitProblem("bad_value", "x-forwarded-client-cert")
		h.Eventually(t, "the router", func() error {
			if reply := toAPI.get(evil); reply.Header.Get("routed") == "" {
				return reply.Is(0)
			}
			return nil
		})
		h.Check(t, toAPI.get(evil).Is(403))
	})

	t.Run("the header is dropped after the decision", func(t *testing.T) {
		home.intend("api", "west/evil deny")
		home.Write("{Kind: mesh, Peering: {PeerThroughMeshGateways: true}, HTTP: {SanitizeXForwardedClientCert: true}}")
		h.Eventually(t, "a request without the header", func() error {
			reply := toAPI.get(west.leaf(west.id("other")))
			if reply.Seen.Header.Get("X-Forwarded-Client-Cert") != "" {
				return errors.New("it has one")
			}
			return reply.From(home.app("api"))
		})
		h.Check(t, toAPI.get(evil).Is(403))
	})

	t.Run("a deny ends a peer's open connection, and not its namesake's", func(t *testing.T) {
		keepsConnections(t)
		var held []*h.Conn
		for _, leaf := range []tls.Certificate{web, e.leaf(e.id("web")), evil} {
			conn, err := e.db.open(leaf)
			h.Check(t, err)
			defer conn.Close()
			h.Check(t, conn.Ping(home.app("db")))
			held = append(held, conn)
		}
		home.intend("db", "web deny")
		h.Eventually(t, "the local web's to end", func() error { return h.Closed(held[1].Ping(home.app("db"))) })
		h.Check(t, held[0].Ping(home.app("db")))
		home.intend("db", "west/web deny")
		h.Eventually(t, "the peer's web's to end", func() error { return h.Closed(held[0].Ping(home.app("db"))) })
		h.Check(t, held[2].Ping(home.app("db")))
	})

	t.Run("the handshake can refuse a peer's caller too", func(t *testing.T) {
		strict := home.sidecar(h.Service{Name: "db", ID: "strict", App: home.tcpApp("db"), Proxy: "Config: {xds_deny_at_handshake: true}"})
		at := door{address: fmt.Sprint(home.lan, ":", strict.Port)}
		home.intend("db", "* deny", "web allow", "west/* deny", "west/evil allow")
		h.Eventually(t, "the refusals", func() error {
			return errors.Join(at.refusesHandshake(web), at.refusesHandshake(e.leaf(e.id("evil"))),
				at.ping(evil, home.app("db")), at.ping(e.leaf(e.id("web")), home.app("db")))
		})
	})

	t.Run("a peering that the peer ends takes its roots along", func(t *testing.T) {
		held, err := e.db.open(evil)
		h.Check(t, err)
		defer held.Close()
		h.Check(t, held.Ping(home.app("db")))
		_, err = west.site.Client.Peerings().Delete(t.Context(), "home", nil)
		h.Check(t, err)
		home.awaitPeering("west", api.PeeringStateTerminated)
		h.Eventually(t, "the refusals", func() error { return errors.Join(e.db.refusesHandshake(evil), e.api.refusesHandshake(web)) })
		h.Eventually(t, "the open connection to end", func() error { return h.Closed(held.Ping(home.app("db"))) })
		home.XDS.AwaitProblem("bad_peering", "west", "TERMINATED")
		h.Check(t, e.gate("api", "north").get(north.leaf(north.id("web"))).From(home.app("api")))
	})
}

func TestATrustDomainHasOneOwner(t *testing.T) {
	if !isolated(t) {
		return
	}
	home := peerableWithKey(t, 2, "", map[string]any{})
	west := peerableWithKey(t, 3, "", map[string]any{})
	twin := peerableWithKey(t, 4, strings.TrimSuffix(west.site.trustDomain(), ".consul"), map[string]any{})
	west.site.peerWith(home.site, "home", "west")
	twin.site.peerWith(home.site, "home", "twin")
	db := door{address: fmt.Sprint(home.site.lan, ":", home.site.tcpService("db").Port)}
	home.site.intend("db", "west/web allow", "twin/* allow")
	home.site.export("db west twin")
	home.site.XDS.AwaitProblem("bad_peering", "twin", "the trust domain of the peer")
	h.Eventually(t, "west's call", func() error { return db.ping(west.leaf(west.id("web")), home.site.app("db")) })
	h.Check(t, db.refusesHandshake(twin.leaf(twin.id("web"))))
	h.Check(t, h.Closed(db.ping(west.leaf(west.id("other")), home.site.app("db"))))
}

func TestAGatewaysLeafTakesMeshWrite(t *testing.T) {
	if !isolated(t) {
		return
	}
	west := peerable(t, siteOptions{number: 2}, byXDS)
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
	west.sidecar(h.Service{Name: "web", Proxy: upstreamsTo("east", 9001, "api", "legacy")})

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
}
