package identity

import (
	"crypto/x509"
	"errors"
	"time"

	"github.com/xds/xds/internal/mesh"
)

const (
	// renewAfter is the share of its life after which the agent may have a new leaf. It renews between 60% and 90%.
	renewAfter = 0.6
	// minRenewalDelay paces the polls for a leaf that is overdue. After a rotation of the root, the agent spreads its
	// new leaves over 30 s.
	minRenewalDelay = 2 * time.Second
)

// renewalDelay returns how long to wait before asking for a leaf again.
func renewalDelay(chain []*x509.Certificate, activeRoot string, now time.Time) time.Duration {
	if !signedBy(chain, activeRoot) {
		return minRenewalDelay
	}
	leaf := chain[0]
	life := leaf.NotAfter.Sub(leaf.NotBefore)
	due := leaf.NotBefore.Add(time.Duration(renewAfter * float64(life)))
	if now.Before(due) {
		return due.Sub(now)
	}
	remaining := leaf.NotAfter.Sub(now)
	return max(remaining/20, minRenewalDelay)
}

// isAboutToExpire reports whether less than a twentieth of a certificate's life is left.
func isAboutToExpire(cert *x509.Certificate, now time.Time) bool {
	return cert.NotAfter.Sub(now) < cert.NotAfter.Sub(cert.NotBefore)/20
}

// signedBy is false only for a chain from another root, which is the one reason to ask early. The leaf's own times
// cover the rest.
func signedBy(chain []*x509.Certificate, rootPEM string) bool {
	options := x509.VerifyOptions{
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
		CurrentTime:   chain[0].NotAfter.Add(-time.Second),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	options.Roots.AppendCertsFromPEM([]byte(rootPEM))
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	_, foreign := errors.AsType[x509.UnknownAuthorityError](err)
	return !foreign
}

// Verifies reports whether a proxy that trusts some roots would accept a leaf's issuer.
func Verifies(rootsPEM, leafPEM string) bool {
	chain := mesh.ParseCertificates(leafPEM)
	return len(chain) == 0 || signedBy(chain, rootsPEM)
}

// Expiry returns when a leaf expires, or zero if it cannot be read.
func Expiry(leafPEM string) time.Time {
	chain := mesh.ParseCertificates(leafPEM)
	if len(chain) == 0 {
		return time.Time{}
	}
	return chain[0].NotAfter
}
