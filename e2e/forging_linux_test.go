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
	"net/url"
	"strings"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// authority is the CA of a site, whose key the test holds. It signs what Consul never would.
type authority struct {
	t    *testing.T
	site *site
	key  *ecdsa.PrivateKey
}

// peerableWithKey starts a site whose CA has a key that the test knows. Its cluster ID may be given.
func peerableWithKey(t *testing.T, options siteOptions, clusterID string, by controlPlane) authority {
	t.Helper()
	a, ca := newAuthority(t)
	if clusterID != "" {
		ca["cluster_id"] = clusterID
	}
	return a.start(options, ca, by)
}

// peerableWithNamelessRoot is peerableWithKey, with a root that does not name its trust domain.
func peerableWithNamelessRoot(t *testing.T, options siteOptions, by controlPlane) authority {
	t.Helper()
	a, ca := newAuthority(t)
	root := &x509.Certificate{
		Subject: pkix.Name{CommonName: "A root"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, root, root, a.key.Public(), a.key)
	h.Check(t, err)
	ca["root_cert"] = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	return a.start(options, ca, by)
}

// newAuthority returns one with no site yet, and the config that gives its key to Consul.
func newAuthority(t *testing.T) (_ authority, ca map[string]any) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.Check(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	h.Check(t, err)
	return authority{t: t, key: key}, map[string]any{"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}))}
}

func (a authority) start(options siteOptions, ca map[string]any, by controlPlane) authority {
	a.t.Helper()
	options.config = map[string]any{"connect": map[string]any{"enabled": true, "ca_config": ca}}
	a.site = peerable(a.t, options, by)
	return a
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
