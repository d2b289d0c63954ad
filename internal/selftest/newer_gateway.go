package selftest

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net/http"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/diagnose"
)

// gatewayHost is the name in the gateway's certificate.
const gatewayHost = "selftest.example"

// gateway is an API gateway, with an HTTPS listener for the HTTP service and a TCP listener for the other.
type gateway struct {
	service
	httpsPort int
	tcpPort   int
}

func (r *run) checkGateway(ctx context.Context) diagnose.Step {
	g := &gateway{service: service{name: r.report.Prefix + "-gateway"}}
	if err := r.services.reserve(&g.adminPort, &g.httpsPort, &g.tcpPort); err != nil {
		return cannotListen(err)
	}
	certificate, err := selfSigned(g.name)
	if err != nil {
		return unknown("try again", "cannot make a certificate: %v", err)
	}
	for _, entry := range g.entries(certificate, &r.services) {
		if err := r.writeEntry(ctx, entry); err != nil {
			return newerFailure("write a "+entry.GetKind()+" entry", err)
		}
	}
	if err := r.writeInstance(ctx, g.registration()); err != nil {
		return consulFailure("register an API gateway", err)
	}
	if step := r.startEnvoys(ctx, []*service{&g.service}); failed(step) {
		return step
	}
	err = r.await(ctx, func(ctx context.Context) error {
		if err := ping(ctx, g.tcpPort, r.services.tcp); err != nil {
			return fmt.Errorf("the tcp-route: %w", err)
		}
		return g.expectAppOverTLS(ctx, certificate, r.services.http)
	})
	if err != nil {
		return broken(`give the server's token mesh = "read"; or `+newerFix, "a call through an API gateway fails: %v", err)
	}
	return ok("a tcp-route and an http-route with an inline certificate lead into the mesh")
}

// entries returns them in an order that Consul takes.
func (g *gateway) entries(certificate *api.InlineCertificateConfigEntry, to *services) []api.ConfigEntry {
	onListener := func(name string) []api.ResourceReference {
		return []api.ResourceReference{{Kind: api.APIGateway, Name: g.name, SectionName: name}}
	}
	withTLS := api.APIGatewayTLSConfiguration{
		Certificates: []api.ResourceReference{{Kind: api.InlineCertificate, Name: certificate.Name}},
	}
	entries := []api.ConfigEntry{
		certificate,
		&api.APIGatewayConfigEntry{Kind: api.APIGateway, Name: g.name, Listeners: []api.APIGatewayListener{
			{Name: "https", Port: g.httpsPort, Protocol: "http", TLS: withTLS},
			{Name: "tcp", Port: g.tcpPort, Protocol: "tcp"},
		}},
		&api.HTTPRouteConfigEntry{
			Kind:    api.HTTPRoute,
			Name:    g.name,
			Parents: onListener("https"),
			Rules:   []api.HTTPRouteRule{{Services: []api.HTTPService{{Name: to.http.name}}}},
		},
		&api.TCPRouteConfigEntry{
			Kind:     api.TCPRoute,
			Name:     g.name,
			Parents:  onListener("tcp"),
			Services: []api.TCPService{{Name: to.tcp.name}},
		},
	}
	for _, callee := range []*service{to.http, to.tcp} {
		intentions := to.intentions(callee, api.IntentionActionAllow)
		intentions.Sources = append(intentions.Sources, &api.SourceIntention{Name: g.name, Action: api.IntentionActionAllow})
		entries = append(entries, intentions)
	}
	return entries
}

// registration sets all by which proxy-defaults could open another address, or change what a client must send.
func (g *gateway) registration() *api.AgentService {
	return &api.AgentService{
		Kind:    api.ServiceKindAPIGateway,
		ID:      g.proxyID(),
		Service: g.name,
		Address: loopback,
		Port:    g.httpsPort,
		Proxy: &api.AgentServiceConnectProxyConfig{Config: map[string]any{
			"envoy_gateway_bind_addresses": map[string]any{"selftest": map[string]any{"address": loopback}},
			"xds_proxy_protocol":           false,
			"xds_serve_newer":              true,
		}},
	}
}

func (g *gateway) expectAppOverTLS(
	ctx context.Context, certificate *api.InlineCertificateConfigEntry, want *service,
) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(certificate.Certificate))
	security := &tls.Config{RootCAs: roots, ServerName: gatewayHost}
	status, body, err := getURL(ctx, "https://"+local(g.httpsPort).String(), security)
	if err == nil && status != http.StatusOK {
		err = fmt.Errorf("got %d %.200q", status, body)
	}
	if err != nil {
		return fmt.Errorf("the http-route: %w", err)
	}
	return checkAnswer(body, want)
}

func selfSigned(name string) (*api.InlineCertificateConfigEntry, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: gatewayHost},
		DNSNames:  []string{gatewayHost},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().Add(time.Hour),
	}
	certDER, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalPKCS8PrivateKey(key)
	return &api.InlineCertificateConfigEntry{
		Kind:        api.InlineCertificate,
		Name:        name,
		Certificate: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		PrivateKey:  string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})),
	}, cmp.Or(certErr, keyErr)
}
