package e2e

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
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
	key  crypto.PrivateKey
}

// peerableWithKey starts a site whose CA has a key that the test knows. Its cluster ID may be given.
func peerableWithKey(t *testing.T, options siteOptions, clusterID string, by controlPlane) authority {
	t.Helper()
	ca := map[string]any{}
	if clusterID != "" {
		ca["cluster_id"] = clusterID
	}
	return startAuthority(t, options, h.NewCertificate(t), ca, by)
}

// peerableWithNamelessRoot is peerableWithKey, with a root that does not name its trust domain.
func peerableWithNamelessRoot(t *testing.T, options siteOptions, by controlPlane) authority {
	t.Helper()
	root := h.NewCertificate(t)
	return startAuthority(t, options, root, map[string]any{"root_cert": root.CertPEM}, by)
}

// startAuthority adds the key of a certificate to the config of a new site's CA.
func startAuthority(t *testing.T, options siteOptions, keyOf h.Certificate, ca map[string]any, by controlPlane) authority {
	t.Helper()
	ca["private_key"] = keyOf.KeyPEM
	options.config = map[string]any{"connect": map[string]any{"enabled": true, "ca_config": ca}}
	return authority{t: t, site: peerable(t, options, by), key: keyOf.Pair.PrivateKey}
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
