package mesh

import (
	"crypto/x509"
	"encoding/pem"
	"net/url"
)

// SPIFFEID is the identity in a service's leaf certificate.
func SPIFFEID(trustDomain, datacenter, service string) string {
	id := url.URL{
		Scheme: "spiffe",
		Host:   trustDomain,
		Path:   "/ns/default/dc/" + datacenter + "/svc/" + service,
	}
	return id.String()
}

// GatewayID is the identity in the certificate of a mesh gateway.
func GatewayID(trustDomain, datacenter string) string {
	return "spiffe://" + trustDomain + "/gateway/mesh/dc/" + datacenter
}

// TLSParameters bound a handshake. Versions are spelled as Consul and Envoy do, such as TLSv1_2; ciphers as Envoy does.
type TLSParameters struct {
	MinVersion string
	MaxVersion string
	Ciphers    []string
	// Curves are the key exchanges, best first.
	Curves []string
}

// ServerTLS is the TLS side of a filter chain.
type ServerTLS struct {
	Parameters TLSParameters
	// Secret names the certificate to present.
	Secret string
	// MoreSecrets name those to present instead to a client whose SNI they fit.
	MoreSecrets []string
	// SecretCluster leads to the user's own SDS server, if the secret comes from there.
	SecretCluster string
	// Clients, if set, demands a certificate from each client, and names the secret that checks it.
	Clients string
}

// ServerIdentity says who must answer an mTLS connection.
type ServerIdentity struct {
	// SNI is the server name to send.
	SNI string
	// SPIFFEIDs holds those of which the server's certificate must have one. It is never empty.
	SPIFFEIDs []string
	// Roots, if set, names the ValidationContext to use in place of RootsSecret.
	Roots string
}

// FileTLS is TLS towards a server outside the mesh, with certificates from the proxy's host.
type FileTLS struct {
	// The CA is in a file, in an environment variable or here. With none, the server is not verified.
	CAFile     string
	CAVariable string
	CAPEM      string
	CertFile   string
	KeyFile    string
	// SNI is also the name that the server's certificate must hold. With OmitsSNI it is only that.
	SNI      string
	OmitsSNI bool
}

// CertificateFiles is a certificate on a gateway's host. Envoy reads it again when a file is moved into its place.
type CertificateFiles struct {
	Secret   string
	CertFile string
	KeyFile  string
}

// ValidationContext checks a certificate against some roots and, if any are set, against some SPIFFE IDs.
type ValidationContext struct {
	Name      string
	RootPEM   string
	SPIFFEIDs []string
	// PeerDomain is set for a peer's roots. They vouch for that trust domain alone.
	PeerDomain string
}

// Certificate asks for a leaf that a gateway presents besides its own.
type Certificate struct {
	// Secret is the name under which the leaf is sent.
	Secret  string
	Service ServiceID
	// Hosts are DNS names and IP addresses to put beside ID, the service's SPIFFE ID.
	Hosts []string
	ID    string
	// OfMeshGateway is set when ID is a GatewayID, for which a token needs mesh:write.
	OfMeshGateway bool
	// Inline, if set, names the inline-certificate entry that holds it. Nothing is signed then.
	Inline string
}

// Leaf is a service's certificate chain and private key, in PEM.
type Leaf struct {
	CertPEM string
	KeyPEM  Secret
}

// Secret is text that must not reach a log: it prints and marshals as a placeholder.
type Secret string

func (Secret) String() string { return "[redacted]" }

// GoString hides the value from %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the value from JSON and slog.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// ParseCertificates returns those of the certificates in some PEM text that can be read.
func ParseCertificates(text string) (certificates []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if certificate, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}
