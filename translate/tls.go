package translate

import (
	"cmp"
	"net/netip"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// Leaf returns the secret that holds a certificate and its key.
func Leaf(name string, leaf mesh.Leaf) *tlsv3.Secret {
	certificate := &tlsv3.TlsCertificate{
		CertificateChain: inlineText(leaf.CertPEM),
		PrivateKey:       inlineText(string(leaf.KeyPEM)),
	}
	return certificateSecret(name, certificate)
}

func certificateSecret(name string, certificate *tlsv3.TlsCertificate) *tlsv3.Secret {
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{TlsCertificate: certificate}}
}

func (translator) certificateFiles(files mesh.CertificateFiles) []proto.Message {
	certificate := &tlsv3.TlsCertificate{CertificateChain: file(files.CertFile), PrivateKey: file(files.KeyFile)}
	return []proto.Message{certificateSecret(files.Secret, certificate)}
}

// Roots returns the secret that accepts any certificate of the mesh, as a proxy's parts have it.
func Roots(name, pem string) *tlsv3.Secret {
	return validationSecret(mesh.ValidationContext{Name: name, RootPEM: pem})
}

func (translator) validationContext(v mesh.ValidationContext) []proto.Message {
	return []proto.Message{validationSecret(v)}
}

func validationSecret(v mesh.ValidationContext) *tlsv3.Secret {
	context := &tlsv3.CertificateValidationContext{TrustedCa: inlineText(v.RootPEM)}
	if v.PeerDomain != "" {
		context = perTrustDomain(trustBundle(v.PeerDomain, v.RootPEM))
	}
	context.MatchTypedSubjectAltNames = uriSANs(v.SPIFFEIDs...)
	return secretOf(v.Name, context)
}

func secretOf(name string, context *tlsv3.CertificateValidationContext) *tlsv3.Secret {
	return &tlsv3.Secret{Name: name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: context}}
}

// perTrustDomain checks a certificate against the roots of the trust domain that it names. In one list of roots, a
// peer's CA could sign for any other cluster.
func perTrustDomain(bundles ...*tlsv3.SPIFFECertValidatorConfig_TrustDomain) *tlsv3.CertificateValidationContext {
	config := &tlsv3.SPIFFECertValidatorConfig{TrustDomains: bundles}
	return &tlsv3.CertificateValidationContext{CustomValidatorConfig: extension("envoy.tls.cert_validator.spiffe", config)}
}

func trustBundle(trustDomain, rootPEM string) *tlsv3.SPIFFECertValidatorConfig_TrustDomain {
	return &tlsv3.SPIFFECertValidatorConfig_TrustDomain{Name: trustDomain, TrustBundle: inlineText(rootPEM)}
}

// serverTLS returns the transport socket of a filter chain, which is nil for a plain one.
func serverTLS(tls *mesh.ServerTLS, protocol mesh.Protocol) *corev3.TransportSocket {
	if tls == nil {
		return nil
	}
	certificate := secret(tls.Secret)
	if tls.SecretCluster != "" {
		service := grpcService(tls.SecretCluster)
		service.Timeout = positiveDuration(5 * time.Second)
		certificate.SdsConfig.ConfigSourceSpecifier = &corev3.ConfigSource_ApiConfigSource{
			ApiConfigSource: &corev3.ApiConfigSource{
				ApiType:             corev3.ApiConfigSource_GRPC,
				TransportApiVersion: corev3.ApiVersion_V3,
				GrpcServices:        []*corev3.GrpcService{service},
			},
		}
	}
	context := &tlsv3.DownstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams:                      tlsParameters(tls.Parameters),
		AlpnProtocols:                  alpn(protocol),
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{certificate},
	}}
	for _, name := range tls.MoreSecrets {
		common := context.CommonTlsContext
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, secret(name))
	}
	if tls.Clients != "" {
		context.RequireClientCertificate = wrapperspb.Bool(true)
		context.CommonTlsContext.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContextSdsSecretConfig{
			ValidationContextSdsSecretConfig: secret(tls.Clients),
		}
	}
	return tlsSocket(context)
}

// clientTLS presents the proxy's leaf and accepts only the given server.
func clientTLS(c mesh.Cluster, server mesh.ServerIdentity) *corev3.TransportSocket {
	validation := &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
		DefaultValidationContext: &tlsv3.CertificateValidationContext{
			MatchTypedSubjectAltNames: uriSANs(server.SPIFFEIDs...),
		},
		ValidationContextSdsSecretConfig: secret(cmp.Or(server.Roots, mesh.RootsSecret)),
	}
	return tlsSocket(&tlsv3.UpstreamTlsContext{
		Sni: server.SNI,
		CommonTlsContext: &tlsv3.CommonTlsContext{
			TlsParams:                      tlsParameters(c.TLSParameters),
			TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{secret(cmp.Or(c.Leaf, mesh.LeafSecret))},
			ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{
				CombinedValidationContext: validation,
			},
		},
	})
}

// fileTLS calls a server outside the mesh, with certificates from the proxy's host.
func fileTLS(tls mesh.FileTLS) *tlsv3.UpstreamTlsContext {
	validation := &tlsv3.CertificateValidationContext{TrustedCa: trustedCA(tls)}
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation},
	}}
	if _, err := netip.ParseAddr(tls.SNI); err == nil {
		// A handshake cannot name an IP address, but a certificate can.
		validation.MatchTypedSubjectAltNames = subjectAltNames(tlsv3.SubjectAltNameMatcher_IP_ADDRESS, tls.SNI)
	} else if tls.SNI != "" {
		context.Sni = tls.SNI
		validation.MatchTypedSubjectAltNames = subjectAltNames(tlsv3.SubjectAltNameMatcher_DNS, tls.SNI)
	}
	if tls.OmitsSNI {
		context.Sni = ""
	}
	if validation.GetTrustedCa() == nil {
		context.CommonTlsContext.ValidationContextType = nil
	}
	if tls.CertFile != "" {
		context.CommonTlsContext.TlsCertificates = []*tlsv3.TlsCertificate{{
			CertificateChain: file(tls.CertFile),
			PrivateKey:       file(tls.KeyFile),
		}}
	}
	return context
}

// trustedCA returns nil if there is none.
func trustedCA(tls mesh.FileTLS) *corev3.DataSource {
	switch {
	case tls.CAFile != "":
		return file(tls.CAFile)
	case tls.CAVariable != "":
		return &corev3.DataSource{Specifier: &corev3.DataSource_EnvironmentVariable{EnvironmentVariable: tls.CAVariable}}
	case tls.CAPEM != "":
		return inlineText(tls.CAPEM)
	}
	return nil
}

func uriSANs(ids ...string) []*tlsv3.SubjectAltNameMatcher {
	return subjectAltNames(tlsv3.SubjectAltNameMatcher_URI, ids...)
}

func subjectAltNames(
	kind tlsv3.SubjectAltNameMatcher_SanType, names ...string,
) (matchers []*tlsv3.SubjectAltNameMatcher) {
	for _, name := range names {
		matchers = append(matchers, &tlsv3.SubjectAltNameMatcher{SanType: kind, Matcher: exactly(name)})
	}
	return matchers
}

func secret(name string) *tlsv3.SdsSecretConfig {
	return &tlsv3.SdsSecretConfig{Name: name, SdsConfig: adsSource()}
}

func tlsSocket(context proto.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{
		Name:       "tls",
		ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(context)},
	}
}

func tlsParameters(p mesh.TLSParameters) *tlsv3.TlsParameters {
	version := func(name string) tlsv3.TlsParameters_TlsProtocol {
		return tlsv3.TlsParameters_TlsProtocol(tlsv3.TlsParameters_TlsProtocol_value[name])
	}
	return &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: version(p.MinVersion),
		TlsMaximumProtocolVersion: version(p.MaxVersion),
		CipherSuites:              p.Ciphers,
		EcdhCurves:                p.Curves,
	}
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
