package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	h "github.com/xds/xds/e2e/harness"
)

// writeDocumented stores an entry of the manual with Consul's own command, with pairs of text replaced.
func writeDocumented(t *testing.T, m *h.Mesh, page, file string, edits ...string) {
	t.Helper()
	entry := h.WriteFile(t, file, strings.NewReplacer(edits...).Replace(documented(t, page, file)))
	local.Run(t, h.Command("consul", "config", "write", "-http-addr", m.HTTP, "-token", m.Token, entry))
}

func startHTTPServices(t *testing.T, m *h.Mesh, names ...string) {
	t.Helper()
	for _, name := range names {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
}

func TestIngressCertificatesFromConsulCarryItsHosts(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Intend("*", "edge allow")
	startHTTPServices(t, m, "api", "shop")
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	tcpPort, tcp := port(t)
	httpsPort, https := port(t)
	write := func(edits ...string) {
		writeDocumented(t, m, "ingress.md", "ingress.hcl", append(edits, "5432", strconv.Itoa(tcpPort), "8443", strconv.Itoa(httpsPort))...)
	}
	write()
	m.Ingress("edge", "")
	roots := activeRoot(t, m.Consul)
	h.Check(t, local.Ping(tcp, "db"))
	for host, app := range map[string]string{"api.example.com": "api", "shop.ingress.consul": "shop", "shop.ingress.dc1.consul": "shop"} {
		h.Check(t, getTLS(https, host, roots).From(app))
	}
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](getTLS(https, "new.example.com", roots).Err); !unverified {
		t.Error("the certificate holds a host that was not configured")
	}
	h.Check(t, h.Closed(h.Get(https, "/").Err))

	held, err := dialTLS(local, https, &tls.Config{ServerName: "api.example.com", RootCAs: roots})
	h.Check(t, err)
	defer held.Close()
	heldTCP := hold(t, local, tcp)
	underLoad(t, func() error {
		return errors.Join(held.Do(h.Request{Authority: "api.example.com"}).From("api"), heldTCP.Ping("db"))
	}, func() {
		write(`"api.example.com"`, `"api.example.com", "new.example.com"`)
		awaitTLS(t, https, "new.example.com", roots, "api")
		h.Check(t, m.Put("/v1/connect/ca/configuration", `{Provider: consul, Config: {PrivateKeyType: ec, PrivateKeyBits: 384}}`))
		roots = activeRoot(t, m.Consul)
		awaitTLS(t, https, "new.example.com", roots, "api")
	})

	const aes128, aes256 = tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
	write(`TLSMinVersion = "TLSv1_2"`, fmt.Sprintf(`TLSMinVersion = "TLSv1_2", TLSMaxVersion = "TLSv1_2", CipherSuites = [%q]`, tls.CipherSuiteName(aes256)))
	handshake := func(suite uint16) error {
		conn, err := dialTLS(local, https, &tls.Config{ServerName: "api.example.com", RootCAs: roots, CipherSuites: []uint16{suite}})
		if err == nil {
			conn.Close()
		}
		return err
	}
	h.Eventually(t, "the versions and ciphers", func() error { return h.Closed(handshake(aes128)) })
	h.Check(t, errors.Join(handshake(aes256), heldTCP.Ping("db")))

	write(`Name = "edge"`, "Name = \"edge\"\nTLS = { Enabled = true }")
	h.Eventually(t, "TLS on the TCP listener", func() error {
		conn, err := dialTLS(local, tcp, &tls.Config{ServerName: "db.ingress.consul", RootCAs: roots})
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Ping("db")
	})
}

func TestAnUnreachableSigningPortIsAProblemUntilItAnswers(t *testing.T) {
	_, signing := port(t)
	m := startPlain(t, "--consul-grpc-addr", signing)
	startHTTPServices(t, m, "api")
	p, https := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api}]}]}`, p)
	m.Ingress("edge", "")
	m.XDS.AwaitProblem("no_certificate", signing, "--consul-grpc-addr")
	conn, _, err := dialMesh(https)
	h.Check(t, err)
	defer conn.Close()
	h.Check(t, conn.Do(h.Request{Authority: "api.ingress.consul"}).From("api"))

	// A test cannot wait for the shortest life of a leaf, an hour. A new root makes the agent renew it too.
	rotateRoot(t, m.Consul, false)
	h.Eventually(t, "a new stand-in", func() error {
		conn, cert, err := dialMesh(https)
		h.Check(t, err)
		defer conn.Close()
		_, err = cert.Verify(x509.VerifyOptions{Roots: activeRoot(t, m.Consul)})
		return err
	})

	relay(t, local.Listen(t, signing), m.GRPC)
	awaitTLS(t, https, "api.ingress.consul", activeRoot(t, m.Consul), "api")
	awaitMetric(t, m.XDS, "xds_problems", 0)
}

func TestIngressCertificatesFromTheUsersOwnSDS(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api", "shop")
	secrets, rpc, listener := cache.NewLinearCache(resource.SecretType), grpc.NewServer(), local.Listen(t, h.Local(h.FreePort(t)))
	secretservicev3.RegisterSecretDiscoveryServiceServer(rpc, server.NewServer(t.Context(), secrets, nil))
	go func() { _ = rpc.Serve(listener) }()
	t.Cleanup(rpc.Stop)
	issue := func(name, host string) h.Certificate {
		c := h.NewCertificate(t, host)
		inline := func(text string) *corev3.DataSource {
			return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
		}
		h.Check(t, secrets.UpdateResource(name, &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{
			TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: inline(c.CertPEM), PrivateKey: inline(c.KeyPEM)},
		}}))
		return c
	}
	general, shop := issue("general", "*.example.com"), issue("shop", "*.shop.example")
	httpsPort, https := port(t)
	mixedPort, mixed := port(t)
	write := func(hosts string) {
		m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [
			{Port: %d, Protocol: http, TLS: {SDS: {ClusterName: vault, CertResource: general}}, Services: &services [
				{Name: api, Hosts: [api.example.com]}, {Name: shop, Hosts: [%s], TLS: {SDS: {ClusterName: vault, CertResource: shop}}}]},
			{Port: %d, Protocol: http, Services: *services}]}`, httpsPort, hosts, mixedPort)
	}
	write("www.shop.example")
	_, sdsPort, _ := strings.Cut(listener.Addr().String(), ":")
	m.Ingress("edge", `Address: 127.0.0.1, Proxy: {Config: {envoy_extra_static_clusters_json: '{"name": "vault", "http2_protocol_options": {}, `+
		`"load_assignment": {"cluster_name": "vault", "endpoints": [{"lb_endpoints": [{"endpoint": {"address": {"socket_address": `+
		`{"address": "127.0.0.1", "port_value": `+sdsPort+`}}}}]}]}}'}}`)
	h.Check(t, getTLS(https, "api.example.com", general.Pool).From("api"))
	h.Check(t, getTLS(https, "WWW.shop.example", shop.Pool).From("shop"))
	h.Check(t, getTLS(mixed, "www.shop.example", shop.Pool).From("shop"))
	h.Check(t, h.Request{Address: mixed, Authority: "api.example.com"}.Do().From("api"))
	h.Check(t, h.Request{Address: mixed, Authority: "www.shop.example"}.Do().Is(404))

	held, err := dialTLS(local, https, &tls.Config{ServerName: "www.shop.example", RootCAs: shop.Pool})
	h.Check(t, err)
	defer held.Close()
	underLoad(t, func() error { return held.Do(h.Request{Authority: "www.shop.example"}).From("shop") }, func() {
		write(`www.shop.example, "*.shop.example"`)
		awaitTLS(t, https, "eu.shop.example", shop.Pool, "shop")
		awaitTLS(t, https, "www.shop.example", issue("shop", "*.shop.example").Pool, "shop")
	})
}

func TestAServerWhoseCertificateLacksItsAddressSigns(t *testing.T) {
	need(t)
	t.Parallel()
	// As from consul tls cert create -server, for a server on another machine.
	cert, key := h.NewCertificate(t, "server.dc1.consul").Files(t)
	m := h.StartMesh(t, binary, h.ConsulOptions{Config: map[string]any{
		"ports": map[string]int{"grpc": -1, "grpc_tls": h.FreePort(t)}, "tls": map[string]any{"grpc": map[string]any{"cert_file": cert, "key_file": key}},
	}}, "--consul-ca-file", cert)
	startHTTPServices(t, m, "shop")
	listener, ingress := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Listeners: [{Port: %d, Protocol: http, Services: [{Name: shop, Hosts: [shop.test]}]}]}`, listener)
	m.Ingress("edge", "")
	awaitTLS(t, ingress, "shop.test", activeRoot(t, m.Consul), "shop")
}
