package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"time"
)

// Certificate is a certificate that is its own authority.
type Certificate struct {
	CertPEM, KeyPEM string
	Pair            tls.Certificate
	Pool            *x509.CertPool
}

// NewCertificate is good for some DNS names, for a day.
func NewCertificate(t T, names ...string) Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, DNSNames: names, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Check(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	Check(t, err)
	c := Certificate{
		CertPEM: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})),
		KeyPEM:  string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})), Pool: x509.NewCertPool(),
	}
	c.Pool.AppendCertsFromPEM([]byte(c.CertPEM))
	c.Pair, err = tls.X509KeyPair([]byte(c.CertPEM), []byte(c.KeyPEM))
	Check(t, err)
	return c
}

// Files writes the certificate and its key.
func (c Certificate) Files(t T) (cert, key string) {
	return WriteFile(t, "cert.pem", c.CertPEM), WriteFile(t, "key.pem", c.KeyPEM)
}
