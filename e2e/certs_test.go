package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// activeRoot returns the one root with which Consul signs now.
func activeRoot(t *testing.T, consul *h.Consul) *x509.CertPool {
	t.Helper()
	roots, _, err := consul.Client.Connect().CARoots(nil)
	h.Check(t, err)
	pool := x509.NewCertPool()
	for _, root := range roots.Roots {
		if root.Active {
			pool.AppendCertsFromPEM([]byte(root.RootCertPEM))
		}
	}
	return pool
}

// rotateRoot makes a new root sign the leaves. Unless it is forced, the old root cross-signs it.
func rotateRoot(t *testing.T, consul *h.Consul, forced bool) {
	t.Helper()
	_, err := consul.Client.Connect().CASetConfig(&api.CAConfig{
		Provider: "consul", ForceWithoutCrossSigning: forced,
		Config: map[string]any{"PrivateKey": h.NewCertificate(t).KeyPEM},
	}, nil)
	h.Check(t, err)
}

// dialTLS verifies the server as a browser would.
func dialTLS(host h.Host, address string, config *tls.Config) (*h.Conn, error) {
	plain, err := host.Connect(address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(plain.Conn, config)
	if err := errors.Join(conn.SetDeadline(time.Now().Add(h.Patience)), conn.Handshake()); err != nil {
		plain.Close()
		return nil, err
	}
	return h.NewConn(conn), nil
}

func getTLS(address, host string, roots *x509.CertPool) h.Reply {
	conn, err := dialTLS(local, address, &tls.Config{ServerName: host, RootCAs: roots})
	if err != nil {
		return h.Reply{Err: err}
	}
	defer conn.Close()
	return conn.Do(h.Request{Authority: host})
}

func awaitTLS(t *testing.T, address, host string, roots *x509.CertPool, app string) {
	t.Helper()
	h.Eventually(t, app+" to answer at https://"+host, func() error { return getTLS(address, host, roots).From(app) })
}
