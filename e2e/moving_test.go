package e2e

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// These are cases of a mesh that moves from Consul's own xDS, beyond what the oracle compares.

func TestAnExposedPathReachesTheAppAsTheMeshDoes(t *testing.T) {
	m := startPlain(t)
	expose := func(name string, app *h.App, fields string) string {
		p, address := port(t)
		paths := fmt.Sprintf(`Expose: {Paths: [{Path: /health, ListenerPort: %d, LocalPathPort: %d}]}, `, p, app.Port)
		m.Sidecar(h.Service{Name: name, App: app, Proxy: paths + fields})
		return address
	}
	config := &tls.Config{Certificates: []tls.Certificate{h.NewCertificate(t, "app").Pair}}
	secure := h.ServeHTTP(t, "secure", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), config))
	override := asOverride(t, `{"@type": type.googleapis.com/envoy.api.v2.Cluster, name: local_app, connect_timeout: 250ms,
		load_assignment: {cluster_name: local_app, endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]},
		transport_socket: {name: tls, typed_config: {"@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext}}}`, secure.Port)
	h.Check(t, h.Get(expose("secure", secure, "Config: {envoy_local_cluster_json: "+override+"}"), "/health").From("secure"))

	socket := filepath.Join(t.TempDir(), "s")
	h.ServeHTTP(t, "socket", local.Listen(t, socket))
	h.Check(t, h.Get(expose("socket", &h.App{}, "LocalServiceSocketPath: "+socket), "/health").From("socket"))

	address := expose("stream", h.HTTPApp(t, "stream"), "Config: {protocol: http2}")
	equal(t, "the protocol at an HTTP/2 app", h.Get(address, "/health").Seen.Proto, "HTTP/2.0")
}

func TestATerminatingGatewayOpensItsPortAndResolvesWhatOnlyItCan(t *testing.T) {
	dns := startDNS(t)
	m := startPlain(t, "--dns-server", dns.address)
	egress := terminating(t, m, "egress", h.EnvoyOptions{})
	registered, _, err := m.Client.Agent().Service("egress", nil)
	h.Check(t, err)
	h.Check(t, h.Closed(local.Ping(h.Local(registered.Port), "")))

	// Envoy knows every name under localhost, and the DNS server of xds none.
	const name = "only-there.localhost"
	m.Write(`{Kind: service-defaults, Name: site, Protocol: http}`)
	m.Register(`{Name: site, Address: %s, Port: %d}`, name, h.HTTPApp(t, "site").Port)
	m.Register(`{Name: db, Address: %s, Port: %d}`, name, h.TCPApp(t, "db").Port)
	m.Register(`{Name: cache, Address: 127.0.0.1, Port: %d}`, h.TCPApp(t, "cache").Port)
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: site}, {Name: db}, {Name: cache}]}`)
	upstreams := map[string]int{"site": h.FreePort(t), "db": h.FreePort(t), "cache": h.FreePort(t)}
	m.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
	db, cache := h.Local(upstreams["db"]), h.Local(upstreams["cache"])
	equal(t, "the Host", awaitApp(t, h.Request{Address: h.Local(upstreams["site"])}, "site").Seen.Host, name)
	awaitPing(t, local, db, "db")
	awaitPing(t, local, cache, "cache")
	h.Check(t, ask(t, m, "explain", "web", "db").is(2, "does not resolve where xds runs"))

	heldDB, heldCache := hold(t, local, db), hold(t, local, cache)
	h.Check(t, errors.Join(heldDB.Ping("db"), heldCache.Ping("cache")))
	m.Intend("db", "web deny")
	awaitClosed(t, local, db, "db")
	h.Eventually(t, "the denied connection to end", func() error { return h.Closed(heldDB.Ping("db")) })
	h.Check(t, heldCache.Ping("cache"))

	m.Intend("db", "web allow")
	dns.set(name+".", "127.0.0.1")
	egress.AwaitAdmin("/config_dump?resource=dynamic_active_clusters", "LOGICAL_DNS", false)
	awaitPing(t, local, db, "db")
}

func TestAnIngressCertificateFollowsConsulsDNSDomain(t *testing.T) {
	m := start(t, h.ConsulOptions{Config: map[string]any{"domain": "Corp.Example."}})
	startHTTPServices(t, m, "shop")
	p, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Listeners: [{Port: %d, Protocol: http, Services: [{Name: shop}]}]}`, p)
	m.Ingress("edge", "")
	awaitTLS(t, address, "shop.ingress.dc1.corp.example", activeRoot(t, m.Consul), "shop")
}

func TestPathsAreNormalizedWhereThatConsulWould(t *testing.T) {
	for version, want := range map[string][3]string{
		"1.20.0": {"/b/a/../%7Ekey", "/b/a/../%7Ekey", "/b/a/../%7Ekey"},
		"1.20.1": {"/b/~key", "/b/a/../%7Ekey", "/b/a/../%7Ekey"},
		"2.0.0":  {"/b/~key", "/b/~key", "/b/a/../%7Ekey"},
	} {
		t.Run(version, func(t *testing.T) {
			f := startPosing(t, h.ConsulOptions{}, pose{version: version})
			f.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
			f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
			// This one has no HTTP filters, so that the app sees what the ingress has sent.
			f.Sidecar(h.Service{Name: "raw", App: h.HTTPApp(t, "raw"), Proxy: "Config: {protocol: tcp}"})
			plainService(t, f.Consul, "legacy", "legacy", "")
			f.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
			terminating(t, f.Mesh, "egress", h.EnvoyOptions{})
			p, address := port(t)
			f.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api}, {Name: legacy}, {Name: raw}]}]}`, p)
			f.Ingress("edge", "")
			for i, app := range []string{"api", "legacy", "raw"} {
				call := h.Request{Address: address, Authority: app + ".ingress.consul", Path: "/b/a/../%7Ekey"}
				equal(t, "the path at "+app, awaitApp(t, call, app).Seen.Path, want[i])
			}
		})
	}
}

func TestOldClientsAreServedAsPlainRequests(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	app := h.HTTPApp(t, "api")
	exposedPort, exposed := port(t)
	m.Sidecar(h.Service{Name: "api", App: app, Proxy: fmt.Sprintf(`Expose: {Paths: [{Path: /, ListenerPort: %d, LocalPathPort: %d}]}`, exposedPort, app.Port)})
	ingressPort, ingress := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: ["*"]}]}]}`, ingressPort)
	m.Ingress("edge", "")
	for _, address := range []string{caller(t, m, "web", "api"), ingress, exposed} {
		equal(t, "HTTP/1.0", rawRequest(address, "GET / HTTP/1.0\r\nHost: api\r\n\r\n"), "status 200")
		equal(t, "HTTP/1.0 without a host", rawRequest(address, "GET / HTTP/1.0\r\n\r\n"), "status 200")
		reply := h.Get(address, "/", "Connection: Upgrade", "Upgrade: TLS/1.2")
		if h.Classic() {
			h.Check(t, reply.Is(403))
			continue
		}
		// The app would answer any offer with 101.
		h.Check(t, reply.From("api"))
		equal(t, "the offer at the app", reply.Seen.Header.Get("Upgrade")+reply.Seen.Header.Get("Connection"), "")
		h.Check(t, h.Get(address, "/", "Connection: Upgrade", "Upgrade: other/1.0").Is(403))
	}
}

func TestAUsersOwnRBACHoldsBesideTheIntentions(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	mine := `{name: envoy.filters.http.rbac, typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC,
		rules: {action: DENY, policies: {mine: {principals: [{any: true}], permissions: [{url_path: {path: {exact: /mine}}}]}}}}},`
	override := httpOverride(t, "mine", routesTo("local_app"), mine)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: "Config: {envoy_public_listener_json: " + override + "}"})
	web := caller(t, m, "web", "api")
	h.Check(t, h.Get(web, "/").From("api"))
	h.Check(t, h.Get(web, "/mine").Is(403))
	m.Intend("api", "web deny")
	awaitStatus(t, h.Request{Address: web}, 403)
}

func TestAnOverrideMayUseTheNamesOfTheFirstRelease(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api", "other", "third")
	apiPort := h.FreePort(t)
	byCluster, byClusterAddress := port(t)
	byTable, byTableAddress := port(t)
	released := "api.default.dc1.internal." + trustDomainOf(t, m)
	web := m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [
		{DestinationName: api, LocalBindPort: %d, Config: {connect_timeout_ms: 300}},
		{DestinationName: other, LocalBindPort: %d, Config: {envoy_listener_json: %s}},
		{DestinationName: third, LocalBindPort: %d, Config: {envoy_listener_json: %s}}]`,
		apiPort, byCluster, httpOverride(t, "by-cluster", routesTo(released), ""),
		byTable, httpOverride(t, "by-table", fmt.Sprintf(`rds: {route_config_name: "api:127.0.0.1:%d", config_source: {ads: {}}}`, apiPort), ""))})
	for _, address := range []string{h.Local(apiPort), byClusterAddress, byTableAddress} {
		h.Check(t, h.Get(address, "/").From("api"))
	}
	equal(t, "calls under Consul's name", web.Stat(`^cluster.3b4d6dc9~api.*consul.upstream_rq_total$`), 2)
	equal(t, "calls under the released name", web.Stat(`^cluster.api.*consul.upstream_rq_total$`), 1)
}

func TestFailoverComesAndGoesUnderLoad(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api", "next")
	for _, name := range []string{"db", "cache"} {
		m.Sidecar(h.Service{Name: name, App: h.TCPApp(t, name)})
	}
	upstreams := map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
	web := m.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
	db := h.Local(upstreams["db"])
	held := hold(t, local, db)
	underLoad(t, func() error {
		return errors.Join(h.Get(h.Local(upstreams["api"]), "/").From("api"), local.Ping(db, "db"), held.Ping("db"))
	}, func() {
		for range 2 {
			for service, target := range map[string]string{"api": "next", "db": "cache"} {
				m.Write(`{Kind: service-resolver, Name: %s, Failover: {"*": {Service: %s}}}`, service, target)
				web.AwaitStat(`^cluster.failover-target~`+service+`.*consul.upstream_cx_total$`, 1)
				m.Delete(api.ServiceResolver, service)
				web.AwaitAdmin("/clusters", "failover-target", false)
			}
		}
	})
	equal(t, "listener changes", web.Stat(`listener_(modified|in_place_updated)$`), 0)
}

// rawRequest sends a text that h.Request cannot.
func rawRequest(address, text string) string {
	conn, err := local.Connect(address)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	if _, err := io.WriteString(conn, text); err != nil {
		return err.Error()
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return fmt.Sprint("status ", response.StatusCode)
}
