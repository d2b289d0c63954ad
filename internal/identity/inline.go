package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/mesh"
)

// inlinePollEvery paces the reads of an inline-certificate. A blocking query for each would use up the agent's
// connections, and a list would bring the keys of other gateways here.
const inlinePollEvery = 3 * time.Second

// Besides a *DeniedError, these say why there is no inline certificate.
var (
	ErrNoCertificate      = errors.New("there is no such inline-certificate")
	ErrInvalidCertificate = errors.New("the inline-certificate does not hold a certificate with its key")
)

// readInline reads an inline-certificate entry once. While Consul is away, the last one stays.
func (a *Authority) readInline(ctx context.Context, key leafKey, l *leaf) {
	found, err := a.consul.inlineCertificate(ctx, key, false)
	if isVerdict(err) {
		// A server that is replaying its log may not know the entry or the token's policy yet.
		found, err = a.consul.inlineCertificate(ctx, key, true)
	}
	switch current := l.current.Load(); {
	case isVerdict(err):
		// A stream that joins now must not get a key that its token has lost.
		l.current.Store(nil)
		a.recordOutcome(l, err)
	case err == nil && (current == nil || *current != found):
		a.install(l, &found, time.Time{})
		a.recordOutcome(l, nil)
	case l.outcome.Load() == nil:
		a.recordOutcome(l, err)
	}
}

func isVerdict(err error) bool {
	return IsDenied(err) || errors.Is(err, ErrNoCertificate) || errors.Is(err, ErrInvalidCertificate)
}

// inlineCertificate reads the entry with the gateway's token.
func (c *consul) inlineCertificate(ctx context.Context, key leafKey, consistent bool) (mesh.Leaf, error) {
	// The api module would let such a name lead to another path.
	if strings.Contains(key.inline, "/") || strings.Trim(key.inline, ".") == "" {
		return mesh.Leaf{}, ErrNoCertificate
	}
	var entry api.InlineCertificateConfigEntry
	err := ask(ctx, c.slots, key.token.secret, func(options *api.QueryOptions) error {
		options.RequireConsistent = consistent
		found, _, err := c.client.ConfigEntries().Get(api.InlineCertificate, key.inline, options)
		if certificate, ok := found.(*api.InlineCertificateConfigEntry); ok {
			entry = *certificate
		}
		return err
	})
	switch status := acl.StatusOf(err); {
	case acl.IsDenied(err):
		return mesh.Leaf{}, &DeniedError{Accessor: key.token.accessor, Permission: "mesh:read"}
	case status.Code == http.StatusNotFound && strings.Contains(status.Body, "Config entry not found"):
		return mesh.Leaf{}, ErrNoCertificate
	case err != nil:
		return mesh.Leaf{}, err
	}
	if _, err := tls.X509KeyPair([]byte(entry.Certificate), []byte(entry.PrivateKey)); err != nil {
		return mesh.Leaf{}, ErrInvalidCertificate
	}
	return mesh.Leaf{CertPEM: entry.Certificate, KeyPEM: mesh.Secret(entry.PrivateKey)}, nil
}
