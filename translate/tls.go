package translate

import (
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// Leaf returns the secret that holds a certificate and its key.
func Leaf(name string, leaf mesh.Leaf) *tlsv3.Secret {
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{
		CertificateChain: inline(leaf.CertPEM), PrivateKey: inline(string(leaf.KeyPEM)),
	}}}
}

func (translator) validator(v mesh.Validator) []proto.Message {
	return []proto.Message{&tlsv3.Secret{Name: v.Name, Type: &tlsv3.Secret_ValidationContext{
		ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: inline(v.RootPEM), MatchTypedSubjectAltNames: uriSANs(v.IDs...)},
	}}}
}

func inline(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

func uriSANs(ids ...string) (matchers []*tlsv3.SubjectAltNameMatcher) {
	for _, id := range ids {
		matchers = append(matchers, &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: exactly(id)})
	}
	return matchers
}

func secret(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: ads()}
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "tls", ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(context)}}
}

func tlsParameters(t mesh.TLS) *tlsv3.TlsParameters {
	version := func(name string) tlsv3.TlsParameters_TlsProtocol {
		return tlsv3.TlsParameters_TlsProtocol(tlsv3.TlsParameters_TlsProtocol_value[name])
	}
	return &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: version(t.MinVersion), TlsMaximumProtocolVersion: version(t.MaxVersion), CipherSuites: t.Ciphers,
	}
}

// clientTLS presents the proxy's leaf and accepts only the given peer.
func clientTLS(t mesh.TLS, peer mesh.Peer) *corev3.TransportSocket {
	parameters := tlsParameters(t)
	if t.MinVersion == "TLSv1_3" && parameters.TlsMaximumProtocolVersion == tlsv3.TlsParameters_TLS_AUTO {
		// As a client Envoy stops at TLS 1.2 by default, which would leave no version at all.
		parameters.TlsMaximumProtocolVersion = tlsv3.TlsParameters_TLSv1_3
	}
	return tlsSocket(&tlsv3.UpstreamTlsContext{Sni: peer.SNI, CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams:                      parameters,
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret(mesh.LeafSecret)},
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				DefaultValidationContext:         &tlsv3.CertificateValidationContext{MatchTypedSubjectAltNames: uriSANs(peer.ID)},
				ValidationContextSdsSecretConfig: secret(mesh.RootsSecret),
			},
		},
	}})
}

// meshServerTLS presents a leaf and demands a certificate of the mesh.
func meshServerTLS(t mesh.TLS, leaf string, protocol mesh.Protocol) *corev3.TransportSocket {
	return tlsSocket(&tlsv3.DownstreamTlsContext{
		RequireClientCertificate: wrapperspb.Bool(true),
		CommonTlsContext: &tlsv3.CommonTlsContext{
			TlsParams: tlsParameters(t), AlpnProtocols: alpn(protocol),
			TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret(leaf)},
			ValidationContextType: &tlsv3.CommonTlsContext_ValidationContextSdsSecretConfig{
				ValidationContextSdsSecretConfig: secret(mesh.RootsSecret),
			},
		},
	})
}

func alpn(protocol mesh.Protocol) []string {
	switch {
	case protocol.IsHTTP2():
		return []string{"h2", "http/1.1"}
	case protocol.IsHTTP():
		return []string{"http/1.1"}
	}
	return nil
}

// fileTLS calls a server outside the mesh, with certificates from files.
func fileTLS(o mesh.Origin) *tlsv3.UpstreamTlsContext {
	validation := &tlsv3.CertificateValidationContext{TrustedCa: file(o.CAFile)}
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation},
	}}
	if o.SNI != "" {
		kind := tlsv3.SubjectAltNameMatcher_IP_ADDRESS
		if _, err := netip.ParseAddr(o.SNI); err != nil {
			kind, context.Sni = tlsv3.SubjectAltNameMatcher_DNS, o.SNI
		}
		validation.MatchTypedSubjectAltNames = []*tlsv3.SubjectAltNameMatcher{{SanType: kind, Matcher: exactly(o.SNI)}}
	}
	if o.CertFile != "" {
		context.CommonTlsContext.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: file(o.CertFile), PrivateKey: file(o.KeyFile)}}
	}
	return context
}

func file(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}
