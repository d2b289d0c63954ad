package e2e

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// callsTo are those that a site makes to another's HTTP api and TCP db, on the ports 9001 and 9002.
type callsTo struct {
	t        *testing.T
	from, to *site
}

func (c callsTo) onNewConnections() error {
	return errors.Join(c.from.request(9001).Do().From(c.to.app("api")), c.from.Ping(h.Local(9002), c.to.app("db")))
}

// outlive fails the test if a change cuts a TCP connection, or one that HTTP has upgraded.
func (c callsTo) outlive(change func()) {
	c.t.Helper()
	h.Eventually(c.t, "the calls from "+c.from.lan, c.onNewConnections)
	tcp, socket := hold(c.t, c.from.Host, h.Local(9002)), hold(c.t, c.from.Host, h.Local(9001))
	pingTCP := unlessClassic(func() error { return tcp.Ping(c.to.app("db")) })
	pingSocket := func() error { return socket.Do(h.Request{}).From(c.to.app("api")) }
	// Consul's own xDS allows no upgrade.
	if c.from.servedBy == byXDS && c.to.servedBy == byXDS {
		h.Check(c.t, socket.Do(h.Request{Headers: []string{"Connection: upgrade", "Upgrade: websocket"}}).Is(101))
		pingSocket = func() error { return socket.Ping(c.to.app("api")) }
	}
	underLoad(c.t, func() error { return errors.Join(pingTCP(), pingSocket()) }, change)
}

// outliveChangeOfTrust is outlive for a change of the peers or roots that the callee trusts. Consul's own xDS replaces
// the callee's listener for that, so there only new connections must work.
func (c callsTo) outliveChangeOfTrust(change func()) {
	c.t.Helper()
	if c.to.servedBy == byXDS {
		c.outlive(change)
		return
	}
	h.Eventually(c.t, "the calls from "+c.from.lan, c.onNewConnections)
	change()
	h.Eventually(c.t, "the calls from "+c.from.lan, c.onNewConnections)
}

// leafSerials returns the serial numbers of the leaves that a sidecar holds, whether or not they came as secrets.
func leafSerials(t *testing.T, s *h.Sidecar) (serials []string) {
	t.Helper()
	var page struct {
		Certificates []struct {
			Chain []struct {
				Serial string `json:"serial_number"`
			} `json:"cert_chain"`
		}
	}
	h.Check(t, json.Unmarshal([]byte(s.Get("/certs").Body), &page))
	for _, context := range page.Certificates {
		for _, leaf := range context.Chain {
			serials = append(serials, leaf.Serial)
		}
	}
	return serials
}

// rotateRoots gives some sites new roots, and waits until a sidecar of each has a new leaf.
func rotateRoots(t *testing.T, sidecars map[*site]*h.Sidecar) {
	t.Helper()
	before := map[*site][]string{}
	for s, sidecar := range sidecars {
		before[s] = leafSerials(t, sidecar)
		rotateRoot(t, s.Consul, false)
	}
	for s, sidecar := range sidecars {
		h.Eventually(t, sidecar.ID+" to get a new leaf", func() error {
			isNew := func(serial string) bool { return !slices.Contains(before[s], serial) }
			if !slices.ContainsFunc(leafSerials(t, sidecar), isNew) {
				return errors.New("it has the old one")
			}
			return nil
		})
	}
}

func TestChangesOfPeersAndExportsCutOnlyWhatTheyEnd(t *testing.T) {
	withEachServer(t, func(t *testing.T, callers, exporter controlPlane) {
		west, east := peered(t, callers, exporter)
		north := peerable(t, siteOptions{number: 4}, callers)
		east.speakHTTP("api")
		app, db := east.httpService("api"), east.tcpService("db")
		east.intend("*", "web allow", "west/web allow", "north/web allow")
		east.sidecar(h.Service{Name: "web", Proxy: east.upstreamsTo("", 9001, "api", "db")})
		westWeb := west.sidecar(h.Service{Name: "web", Proxy: west.upstreamsTo("east", 9001, "api", "db", "late")})
		// Consul's own xDS sends it nothing until the peering exists.
		northWeb := north.RegisterService(h.Service{Name: "web", Proxy: north.upstreamsTo("east", 9001, "api", "db")}, h.FreePort(t))
		north.Proxy(northWeb, h.EnvoyOptions{Host: north.Host, Token: north.serviceToken("web")})
		within, fromWest, fromNorth := callsTo{t, east, east}, callsTo{t, west, east}, callsTo{t, north, east}

		addExport := func() {
			east.tcpService("late")
			east.export("api west north", "db west north", "late west")
			awaitPing(t, west.Host, h.Local(9003), east.app("late"))
		}
		restartServers := func() {
			for s, proxies := range map[*site]float64{west: 2, east: 5} {
				s.onXDS(func() {
					s.XDS.Restart()
					awaitMetric(t, s.XDS, `xds_streams{state="serving"}`, proxies)
					awaitAnswer(t, s.Mesh, "status", 0)
				})
			}
		}
		within.outliveChangeOfTrust(func() {
			east.export("api west", "db west")
			fromWest.outliveChangeOfTrust(func() {
				north.peerWith(east, "east", "north")
				east.export("api west north", "db west north")
				fromNorth.outliveChangeOfTrust(func() {
					awaitListenersSettled(t, east.gateway, app.Envoy, db.Envoy)
					fromWest.outlive(func() {
						addExport()
						underLoad(t, fromWest.onNewConnections, restartServers)
					})
					rotate := func() {
						rotateRoots(t, map[*site]*h.Sidecar{west: westWeb, east: db})
						restartServers()
					}
					if exporter == byConsul {
						// It ends the gateway's connections to the sidecars, with any request that is on them.
						rotate()
						return
					}
					underLoad(t, fromWest.onNewConnections, rotate)
				})
				held := hold(t, north.Host, h.Local(9002))
				h.Check(t, held.Ping(east.app("db")))
				east.export("api west", "db west")
				h.Eventually(t, "north's connection to end", func() error { return h.Closed(held.Ping(east.app("db"))) })
				awaitClosed(t, north.Host, h.Local(9002), east.app("db"))
			})

			// While the peering is out of touch, calls go by what it last sent.
			east.Kill()
			west.awaitPeering("east", api.PeeringStateFailing)
			west.onXDS(func() {
				west.XDS.AwaitProblem("lookup_failed", "east", "FAILING")
				west.XDS.Restart()
				west.XDS.AwaitProblem("lookup_failed", "east", "FAILING")
			})
			h.Check(t, fromWest.onNewConnections())
		})
	})
}
