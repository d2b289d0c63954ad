package e2e

import (
	"cmp"
	"crypto/tls"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func (f *front) inlineCertificate(name string, certificate h.Certificate) {
	f.t.Helper()
	f.put(`{Kind: inline-certificate, Name: %s, Certificate: %q, PrivateKey: %q}`, name, certificate.CertPEM, certificate.KeyPEM)
}

func TestAnInlineKeyIsReadWithTheGatewaysTokenAndGoesOnlyThere(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	f := newPosingFront(t, consul, newer, meshReader(t, consul)...)
	f.Intend("a", "edge allow")
	startHTTPServices(t, f.Mesh, "a")
	p, address := port(t)
	first, renewed := h.NewCertificate(t, "shop.test"), h.NewCertificate(t, "shop.test")
	f.inlineCertificate("shop", first)
	f.put(`{Kind: api-gateway, Name: edge, Listeners: [{Name: web, Port: %d, Protocol: http, TLS: {Certificates: [{Kind: inline-certificate, Name: shop}]}}]}`, p)
	f.route("shop", "Rules: [{Services: [{Name: a}]}]")
	const rules = h.ReadPolicy + ` service "edge" { policy = "write" }`
	token, weakToken := f.NewToken(rules+` mesh = "read"`), f.NewToken(rules).SecretID
	edge := f.apiGateway("", "--token", token.SecretID)
	awaitTLS(t, address, "shop.test", first.Pool, "a")

	// Another Envoy of the same gateway, whose token may not read the key, is not given it.
	weak := f.apiGateway("", "--token", weakToken)
	f.XDS.AwaitProblem("no_certificate", "shop", "may not read", "mesh")
	equal(t, "the other has the certificate or a listener", strings.Contains(weak.Get("/config_dump").Body, "inline-certificate"), false)
	weak.Kill()
	config := ask(t, f.Mesh, "config", "edge")
	h.Check(t, config.is(0, "xds:inline-certificate:shop"))
	equal(t, "xds config shows a key", config.is(0, "PRIVATE KEY") == nil, false)

	held, err := dialTLS(local, address, &tls.Config{ServerName: "shop.test", RootCAs: first.Pool})
	h.Check(t, err)
	defer held.Close()
	f.inlineCertificate("shop", renewed)
	awaitTLS(t, address, "shop.test", renewed.Pool, "a")
	h.Check(t, held.Do(h.Request{}).From("a"))

	// While Consul is away the certificate stays. Without its entry, or the right to it, the listener closes.
	f.status.Store(http.StatusInternalServerError)
	f.XDS.AwaitOutput(t, "a fault")
	h.Check(t, getTLS(address, "shop.test", renewed.Pool).From("a"))
	f.status.Store(0)
	f.remove(api.InlineCertificate, "shop")
	edge.AwaitAdmin("/listeners", address, false)
	awaitAnswer(t, f.Mesh, "explain edge a", 1, `inline-certificate "shop"`, "no such entry")
	f.inlineCertificate("shop", first)
	awaitTLS(t, address, "shop.test", first.Pool, "a")
	_, _, err = f.Client.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: "narrowed", Rules: rules}, nil)
	h.Check(t, err)
	edge.AwaitAdmin("/listeners", address, false)

	for reader := range f.newerKinds.keyReaders.Range {
		equal(t, "a reader of keys is a gateway", reader == token.SecretID || reader == weakToken, true)
	}
}

func TestAnAPIGatewayChoosesAmongCertificatesBySNI(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a")
	p, address := port(t)
	dir := t.TempDir()
	onDisk := func(certificate h.Certificate) {
		cert, key := certificate.Files(t)
		h.Check(t, cmp.Or(os.Rename(key, dir+"/key.pem"), os.Rename(cert, dir+"/cert.pem")))
	}
	shop, blog, renewed := h.NewCertificate(t, "shop.test"), h.NewCertificate(t, "*.blog.test"), h.NewCertificate(t, "*.blog.test")
	f.inlineCertificate("shop", shop)
	f.put(`{Kind: file-system-certificate, Name: blog, Certificate: %s/cert.pem, PrivateKey: %[1]s/key.pem}`, dir)
	certificates := "{Kind: inline-certificate, Name: shop}, {Kind: file-system-certificate, Name: blog}"
	listen := func() {
		f.put(`{Kind: api-gateway, Name: edge, Listeners: [{Name: web, Port: %d, Protocol: http, TLS: {Certificates: [%s]}}]}`, p, certificates)
	}
	listen()
	f.route("shop", "Rules: [{Services: [{Name: a}]}]")
	edge := f.apiGateway("")
	edge.MayReject = true
	awaitTLS(t, address, "shop.test", shop.Pool, "a")
	if h.Classic() {
		f.XDS.AwaitProblem("unsupported", "only the first of its certificates")
		certificates = "{Kind: file-system-certificate, Name: blog}"
		listen()
	}

	// The files come late.
	f.XDS.AwaitProblem("rejected", "blog", "cert.pem")
	onDisk(blog)
	awaitTLS(t, address, "www.blog.test", blog.Pool, "a")
	held, err := dialTLS(local, address, &tls.Config{ServerName: "www.blog.test", RootCAs: blog.Pool})
	h.Check(t, err)
	defer held.Close()
	onDisk(renewed)
	awaitTLS(t, address, "www.blog.test", renewed.Pool, "a")
	h.Check(t, held.Do(h.Request{}).From("a"))
	if !h.Classic() {
		h.Check(t, getTLS(address, "shop.test", shop.Pool).From("a"))
	}
}

func TestAServerWithoutMeshReadSaysThatItSeesNoRoutes(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{ACL: true}, newer, "--default-intention", "deny")
	f.Register("{Name: a}")
	f.put(`{Kind: api-gateway, Name: edge, Listeners: [{Name: web, Port: %d, Protocol: http}]}`, h.FreePort(t))
	f.route("shop", "Rules: [{Services: [{Name: a}]}]")
	f.apiGateway("", "--token", f.ServiceToken("edge"))
	awaitAnswer(t, f.Mesh, "explain edge a", 1, "may not read its routes", `mesh = "read"`)
}
