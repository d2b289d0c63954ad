package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// exporter is a cluster that exports api and db to west, api to north, and private to nobody. Calls with no intention
// are allowed, so that every refusal comes from a rule.
type exporter struct {
	authority
	west, north authority
	// These are the doors of the sidecars.
	api, db, private door
	// gatewaysXDS is the server of its gateway, unless that is Consul.
	gatewaysXDS *h.XDS
}

// startExporter takes the server of its sidecars, and that of all three clusters' gateways.
func startExporter(t *testing.T, sidecars, gateways controlPlane) exporter {
	t.Helper()
	e := exporter{authority: peerableWithKey(t, siteOptions{number: 2}, "", gateways)}
	home := e.site
	e.gatewaysXDS = home.XDS
	switch {
	case sidecars == byConsul:
		// Its default is that of the ACLs.
		home.intend("*", "* allow", "west/* allow", "north/* allow")
		home.serveBy(byConsul)
	case gateways == byConsul:
		home.serveBy(byXDS, "--default-intention", "allow")
	default:
		home.XDS.Restart("--default-intention", "allow")
	}
	e.west, e.north = peerableWithKey(t, siteOptions{number: 3}, "", gateways), peerableWithKey(t, siteOptions{number: 4}, "", gateways)
	home.peerWith(e.west.site, "west", "home")
	e.north.site.peerWith(home, "home", "north")
	home.speakHTTP("api")
	doorOf := func(s *h.Sidecar) door { return door{address: fmt.Sprint(home.lan, ":", s.Port)} }
	e.api, e.db, e.private = doorOf(home.httpService("api")), doorOf(home.tcpService("db")), doorOf(home.tcpService("private"))
	home.export("api west north", "db west")
	h.Eventually(t, "the exports", func() error {
		web := e.west.leaf(e.west.id("web"))
		return errors.Join(
			e.gate("api", "west").get(web).From(home.app("api")),
			e.gate("db", "west").ping(web, home.app("db")),
			// Peerings are polled, so the later one may not be known yet.
			e.gate("api", "north").get(e.north.leaf(e.north.id("web"))).From(home.app("api")),
		)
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

// unlessConsul skips a step for what Consul's own xDS does, if that serves the proxies that the step tests.
func unlessConsul(t *testing.T, server controlPlane, behaviour string) {
	t.Helper()
	if server == byConsul {
		t.Skip("Consul's own " + behaviour)
	}
}

// The steps share three clusters, and the last ones end a peering.
func TestWhatAPeerCannotGetPast(t *testing.T) {
	withEachServer(t, func(t *testing.T, sidecars, gateways controlPlane) {
		e := startExporter(t, sidecars, gateways)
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
			h.Check(t, errors.Join(e.db.refusesHandshake(fromNorth), e.private.refusesHandshake(web)))
			// The gateway passes any local SNI, so there the sidecar is what refuses.
			inside := e.gateFor("private.default.dc1.internal." + home.trustDomain())
			h.Check(t, errors.Join(inside.ping(e.leaf(e.id("web")), home.app("private")), inside.refusesHandshake(web)))
		})

		t.Run("a peer cannot use another's SNI", func(t *testing.T) {
			unlessConsul(t, gateways, "gateway trusts all of an export's peers at each of its names")
			h.Check(t, toAPI.refusesHandshake(north.leaf(north.id("web"))))
		})

		t.Run("an SNI selects only clusters that pass TLS through", func(t *testing.T) {
			unlessConsul(t, gateways, "gateway connects to any cluster that an SNI names")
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
			home.onXDS(func() { home.XDS.AwaitProblem("open_to_peer", "west", "api") })
		})

		t.Run("a peer's intention holds through the gateway", func(t *testing.T) {
			home.intend("api", "west/evil deny", "north/* deny")
			e.awaitStatus(t, toAPI, evil, 403)
			h.Check(t, toAPI.get(web).Is(200))
			h.Check(t, e.gate("api", "north").get(north.leaf(north.id("web"))).Is(403))

			t.Run("and for its certificate too", func(t *testing.T) {
				unlessConsul(t, sidecars, "HTTP rules know a peer's caller by the header alone")
				h.Check(t, errors.Join(e.api.get(evil).Is(403), e.api.get(web).Is(200)))
			})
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

		t.Run("a certificate cannot add a caller of another cluster", func(t *testing.T) {
			home.intend("api", "west/* deny", "north/web allow", "web allow", "* deny")
			e.awaitStatus(t, e.gate("api", "north"), north.leaf(north.id("web")), 200)
			for _, id := range []string{north.id("web"), e.id("web")} {
				for what, leaf := range map[string]tls.Certificate{
					"a second URI": west.leaf(west.id("evil"), id),
					"a name":       west.leaf(west.id("evil;URI=" + id)),
					"a subject":    west.sign(x509.Certificate{Subject: pkix.Name{CommonName: ";URI=" + id, Country: []string{"x"}}}, west.id("evil")),
				} {
					err := toAPI.get(leaf).Is(403)
					// Called directly, Consul's own sidecar takes a second URI for the caller.
					home.onXDS(func() { err = errors.Join(err, e.api.get(leaf).Is(403)) })
					if err != nil {
						t.Errorf("%s: %v", what, err)
					}
				}
			}
		})

		t.Run("only the gateway's word names a caller", func(t *testing.T) {
			home.intend("api", "west/* deny", "west/web allow", "* deny")
			e.awaitStatus(t, toAPI, web, 200)
			h.Check(t, toAPI.get(west.leaf(west.id("other"))).Is(403))
			asWeb := ";URI=" + west.id("web")
			for what, reply := range map[string]h.Reply{
				"a header at the gateway":  toAPI.get(evil, e.forwarded(west.id("web"))),
				"a header at the sidecar":  e.api.get(evil, e.forwarded(west.id("web"))),
				"a local caller's header":  e.api.get(e.leaf(e.id("web")), e.forwarded(west.id("web"))),
				"a subject":                toAPI.get(west.sign(x509.Certificate{Subject: pkix.Name{CommonName: `x"` + asWeb + `,By="`}}, west.id("evil"))),
				"a DNS name":               toAPI.get(west.sign(x509.Certificate{DNSNames: []string{"x" + asWeb}}, west.id("evil"))),
				"a second URI":             toAPI.get(west.leaf(west.id("evil"), west.id("web"))),
				"a name with a semicolon":  toAPI.get(west.leaf(west.id("web;DNS=x"))),
				"a header that is to drop": toAPI.get(evil, "Connection: x-forwarded-client-cert"),
			} {
				if err := reply.Is(403); err != nil {
					t.Errorf("%s: %v", what, err)
				}
			}
			t.Run("whatever its certificate holds", func(t *testing.T) {
				unlessConsul(t, sidecars, "sidecar reads the header only up to its first comma")
				h.Check(t, errors.Join(
					toAPI.get(west.leaf(west.id("web,By=x"))).Is(403),
					toAPI.get(west.sign(x509.Certificate{Subject: pkix.Name{CommonName: `a "b", c\`}}, west.id("web"))).Is(200),
				))
			})
			// Consul's gateway adds DNS names after the URI, where they could as well be a part of it.
			withDNSName := map[controlPlane]int{byXDS: 200, byConsul: 403}[gateways]
			h.Check(t, toAPI.get(west.sign(x509.Certificate{DNSNames: []string{"web"}}, west.id("web"))).Is(withDNSName))
		})

		t.Run("a route cannot change the gateway's word", func(t *testing.T) {
			unlessConsul(t, gateways, "gateway applies any edit of a header")
			home.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /}}, Destination: {
			RequestHeaders: {Set: {X-Forwarded-Client-Cert: '%s'}}, ResponseHeaders: {Set: {routed: "yes"}}}}]}`,
				strings.TrimPrefix(e.forwarded(west.id("web")), "X-Forwarded-Client-Cert: "))
			e.gatewaysXDS.AwaitProblem("bad_value", "x-forwarded-client-cert")
			h.Eventually(t, "the router", func() error {
				if reply := toAPI.get(evil); reply.Header.Get("routed") == "" {
					return reply.Is(0)
				}
				return nil
			})
			h.Check(t, toAPI.get(evil).Is(403))
		})

		t.Run("the header is dropped after the decision", func(t *testing.T) {
			unlessConsul(t, sidecars, "sidecar drops it first, and then knows no caller")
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
			unlessConsul(t, sidecars, "sidecar ends all connections at any change of intentions")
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
			unlessConsul(t, sidecars, "sidecar has no such setting")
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
			t.Run("at the gateway", func(t *testing.T) {
				h.Eventually(t, "the refusal", func() error { return h.Closed(toAPI.get(web).Err) })
				h.Check(t, e.gate("api", "north").refusesHandshake(web))
			})
			t.Run("at the sidecars", func(t *testing.T) {
				unlessConsul(t, sidecars, "sidecar goes on trusting that peer")
				h.Eventually(t, "the refusals", func() error { return errors.Join(e.db.refusesHandshake(evil), e.api.refusesHandshake(web)) })
				h.Eventually(t, "the open connection to end", func() error { return h.Closed(held.Ping(home.app("db"))) })
				home.XDS.AwaitProblem("bad_peering", "west", "TERMINATED")
			})
			h.Eventually(t, "the other peer's call", func() error {
				return e.gate("api", "north").get(north.leaf(north.id("web"))).From(home.app("api"))
			})
		})
	})
}
