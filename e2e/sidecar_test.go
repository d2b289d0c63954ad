package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	h "github.com/xds/xds/e2e/harness"
)

var local h.Host

func grpcHealth(address string) error { return grpcHealthFrom(local, address) }

func grpcHealthFrom(host h.Host, address string) error {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(host.Dial))
	if err != nil {
		return err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(context.Background(), h.Patience)
	defer cancel()
	_, err = healthv1.NewHealthClient(conn).Check(ctx, &healthv1.HealthCheckRequest{})
	return err
}

// leafOf returns a certificate of the mesh, as a Connect-native app would get it.
func leafOf(t testing.TB, consul *h.Consul, service string) tls.Certificate {
	t.Helper()
	leaf, _, err := consul.Client.Agent().ConnectCALeaf(service, nil)
	h.Check(t, err)
	pair, err := tls.X509KeyPair([]byte(leaf.CertPEM), []byte(leaf.PrivateKeyPEM))
	h.Check(t, err)
	return pair
}

// dialMesh connects to a public listener. It does not verify the server: tests look at the certificate themselves.
func dialMesh(address string, certs ...tls.Certificate) (*h.Conn, *x509.Certificate, error) {
	conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true, Certificates: certs})
	if err != nil {
		return nil, nil, err
	}
	return h.NewConn(conn), conn.ConnectionState().PeerCertificates[0], nil
}

func pingAs(address, app string, certs ...tls.Certificate) error {
	conn, _, err := dialMesh(address, certs...)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Ping(app)
}

func TestSidecarsCarryEachProtocol(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	for name, protocol := range map[string]string{"db": "tcp", "stream": "http2", "rpc": "grpc"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, name, protocol)
	}
	dir := shortDir(t)
	appSocket, upstreamSocket := filepath.Join(dir, "app"), filepath.Join(dir, "upstream")
	h.ServeTCP("db", local.Listen(t, appSocket))
	db := m.Sidecar(h.Service{Name: "db", Proxy: "LocalServiceSocketPath: " + appSocket})
	for _, name := range []string{"api", "stream", "rpc"} {
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	ports := []int{h.FreePort(t), h.FreePort(t), h.FreePort(t), h.FreePort(t)}
	web := m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [
		{DestinationName: db, LocalBindPort: %d}, {DestinationName: api, LocalBindPort: %d},
		{DestinationName: stream, LocalBindPort: %d}, {DestinationName: rpc, LocalBindPort: %d},
		{DestinationName: nosuch, LocalBindSocketPath: %s.none}]`, ports[0], ports[1], ports[2], ports[3], upstreamSocket)})
	m.Sidecar(h.Service{Name: "cron", Proxy: `Upstreams: [{DestinationName: db, LocalBindSocketMode: "0600", LocalBindSocketPath: ` + upstreamSocket + `}]`})

	// A sidecar that says it is ready must carry the very first call.
	h.Check(t, local.Ping(h.Local(ports[0]), "db"))
	h.Check(t, local.Ping(upstreamSocket, "db"))
	info, err := os.Stat(upstreamSocket)
	h.Check(t, err)
	equal(t, "the socket's mode", info.Mode().Perm(), 0o600)
	reply := h.Get(h.Local(ports[1]), "/orders?id=1")
	h.Check(t, reply.From("api"))
	equal(t, "the protocol at an http app", reply.Seen.Proto, "HTTP/1.1")
	if caller := reply.Seen.Header.Get("X-Forwarded-Client-Cert"); !strings.Contains(caller, "/ns/default/dc/dc1/svc/web") {
		t.Errorf("the app was not told its caller: %.200q", caller)
	}
	equal(t, "the protocol at an http2 app", h.Get(h.Local(ports[2]), "/").Seen.Proto, "HTTP/2.0")
	h.Check(t, grpcHealth(h.Local(ports[3])))
	h.Check(t, h.Get(upstreamSocket+".none", "/").Is(503))
	equal(t, "requests under Consul's cluster name", web.Stat(`^cluster\.api\.default\.dc1\.internal\.[^.]+\.consul\.upstream_rq_200$`), 1)

	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "native")))
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db")))
	h.Check(t, h.Closed(local.Ping(h.Local(db.Port), "db")))
	equal(t, "Problems", m.XDS.Metric("xds_problems"), 0)
}

func TestCentralConfigReachesARegistrationThatNoAgentMerged(t *testing.T) {
	m := startPlain(t)
	app, public := h.HTTPApp(t, "api"), h.FreePort(t)
	m.Catalog(`{Node: far, Address: 127.0.0.1, Service: {Kind: connect-proxy, ID: api-proxy, Service: api-proxy, Address: 127.0.0.1, Port: %d,
		Proxy: {DestinationServiceName: api, LocalServicePort: %d}}}`, public, app.Port)
	m.Bootstrapped("--proxy-id", "api-proxy").AwaitReady()
	p, address := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": p}})
	awaitHops := func(proto string, http bool) {
		t.Helper()
		h.Eventually(t, proto, func() error {
			reply := h.Get(address, "/")
			if reply.Seen.Proto != proto || (reply.Seen.Header.Get("X-Forwarded-Client-Cert") != "") != http {
				return fmt.Errorf("got %+.300v", reply)
			}
			return nil
		})
	}
	awaitHops("HTTP/1.1", false)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	awaitHops("HTTP/1.1", true)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http2}`)
	awaitHops("HTTP/2.0", true)
	m.Delete(api.ServiceDefaults, "api")
	m.Delete(api.ProxyDefaults, "global")
	awaitHops("HTTP/1.1", false)
}

func TestUpstreamsReachNativeInstancesAndCheckTheirIdentity(t *testing.T) {
	m := startPlain(t)
	native := func(id, certificate string) {
		config := &tls.Config{Certificates: []tls.Certificate{leafOf(t, m.Consul, certificate)}, ClientAuth: tls.RequireAnyClientCert}
		app := h.ServeTCP("db", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), config))
		m.Register(`{Name: db, ID: %s, Port: %d, Connect: {Native: true}}`, id, app.Port)
	}
	native("honest", "db")
	p, address := port(t)
	web := m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"db": p}})
	h.Check(t, local.Ping(address, "db"))

	native("impostor", "other")
	m.Deregister("honest")
	h.Eventually(t, "the impostor to be dialled", func() error {
		_ = local.Ping(address, "db")
		if web.Stat(`ssl\.fail_verify_san$`) == 0 {
			return errors.New("no SAN was refused")
		}
		return h.Closed(local.Ping(address, "db"))
	})
}

func TestARootRotationRenewsLeavesAndCutsNothing(t *testing.T) {
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	p, address := port(t)
	web := m.Sidecar(h.Service{Name: "web", App: h.TCPApp(t, "web"), Upstreams: map[string]int{"db": p}})
	probe := leafOf(t, m.Consul, "probe")
	issuerAt := func(s *h.Sidecar) string {
		conn, cert, err := dialMesh(h.Local(s.Port), probe)
		h.Check(t, err)
		conn.Close()
		return string(cert.AuthorityKeyId)
	}
	old, held := issuerAt(db), hold(t, local, address)
	underLoad(t, func() error { return errors.Join(local.Ping(address, "db"), held.Ping("db")) }, func() {
		h.Check(t, m.Put("/v1/connect/ca/configuration", `{Provider: consul, Config: {PrivateKeyType: ec, PrivateKeyBits: 384}}`))
		h.Eventually(t, "leaves from the new root", func() error {
			if issuerAt(db) == old || issuerAt(web) == old {
				return errors.New("an old leaf is still served")
			}
			return nil
		})
	})
	h.Check(t, errors.Join(local.Ping(address, "db"), held.Ping("db")))
}

func TestSidecarsOnXDSAndOnConsulCallEachOther(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	for _, side := range []string{"ours", "theirs"} {
		m.Write(`{Kind: service-defaults, Name: %s-http, Protocol: http}`, side)
		m.Intend(side+"-http", "* allow")
		m.Intend(side+"-tcp", "* allow")
	}
	upstreams := map[string]map[string]int{}
	for side, server := range map[string]string{"ours": m.XDS.GRPC, "theirs": m.GRPC} {
		other := map[string]string{"ours": "theirs", "theirs": "ours"}[side]
		upstreams[other] = map[string]int{other + "-http": h.FreePort(t), other + "-tcp": h.FreePort(t)}
		options := h.EnvoyOptions{Server: server}
		m.Sidecar(h.Service{Name: side + "-http", App: h.HTTPApp(t, side), Upstreams: upstreams[other], EnvoyOptions: options})
		m.Sidecar(h.Service{Name: side + "-tcp", App: h.TCPApp(t, side), EnvoyOptions: options})
	}
	equal(t, "streams on xds", m.XDS.Metric(`xds_streams{state="serving"}`), 2)
	for side, ports := range upstreams {
		awaitApp(t, h.Request{Address: h.Local(ports[side+"-http"])}, side)
		awaitPing(t, local, h.Local(ports[side+"-tcp"]), side)
	}
}

func TestARestartOfXDSResendsNothingAndCutsNothing(t *testing.T) {
	keepsConnections(t)
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	p, address := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"db": p}})
	held := hold(t, local, address)
	underLoad(t, func() error { return errors.Join(local.Ping(address, "db"), held.Ping("db")) }, func() {
		m.XDS.Kill()
		m.XDS.Start()
		awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
		m.Intend("db", "other deny")
		db.AwaitAdmin("/config_dump", "/svc/other", true)
	})
	equal(t, "modified listeners and clusters", db.Stat(`(listener|cluster)_modified$`), 0)
	equal(t, "secrets sent again", m.XDS.Metric(`xds_pushes_total{type="secret"}`), 0)
}

func awaitMetric(t *testing.T, x *h.XDS, prefix string, want float64) {
	t.Helper()
	h.Eventually(t, prefix, func() error {
		if got := x.Metric(prefix); got != want {
			return fmt.Errorf("it is %v, want %v", got, want)
		}
		return nil
	})
}
