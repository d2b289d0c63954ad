package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// apiGatewaySecret is the gateway's certificate from Consul's CA, with its names in Consul's DNS.
const apiGatewaySecret = "xds:api-gateway"

// serverTLS returns the listener's TLS, which is nil for a plain one, and adds its certificates. It reports false when
// TLS is asked for and cannot be had: such a listener must not open in the clear.
func (l *apiListener) serverTLS(p *registered, out *additions) (_ *mesh.ServerTLS, usable bool) {
	own := l.config.TLS
	merged := readIngressTLS(l.gateway.TLS, api.GatewayTLSConfig{
		SDS:           own.SDS,
		TLSMinVersion: own.MinVersion,
		TLSMaxVersion: own.MaxVersion,
		CipherSuites:  own.CipherSuites,
	}, l.subject, &out.Problems)
	switch {
	case len(own.Certificates) > 0:
		return l.withCertificates(p, merged.parameters, out)
	case merged.sds.CertResource != "" || own.SDS != nil:
		tls := merged.forService(api.GatewayTLSSDSConfig{})
		if !isComplete(tls) {
			out.Problems.Report(mesh.IncompleteSDS, l.subject,
				"its SDS settings lack a ClusterName or a CertResource",
				"set both, on the listener or the gateway")
		}
		return tls, isComplete(tls)
	case merged.enabled:
		domain := p.dnsDomain()
		out.Certificates = append(out.Certificates, mesh.Certificate{
			Secret:  apiGatewaySecret,
			Service: p.identity,
			ID:      p.consul.spiffeID(p.identity),
			Hosts:   []string{"*.api-gateway." + domain, "*.api-gateway." + p.consul.cluster.Datacenter + "." + domain},
		})
		return &mesh.ServerTLS{Parameters: merged.parameters, Secret: apiGatewaySecret}, true
	}
	return nil, true
}

// withCertificates leaves the choice by SNI to Envoy, which alone can read the names in a file.
func (l *apiListener) withCertificates(
	p *registered, parameters mesh.TLSParameters, out *additions,
) (_ *mesh.ServerTLS, usable bool) {
	var secrets []string
	for _, reference := range l.config.TLS.Certificates {
		if secret := addGatewayCertificate(p, reference, out); secret != "" && !slices.Contains(secrets, secret) {
			secrets = append(secrets, secret)
		}
	}
	if len(secrets) == 0 {
		out.Problems.Report(mesh.NoListenerCertificate, l.subject,
			"none of its certificates can be had, so it is not opened",
			"see the Problems of its certificates")
		return nil, false
	}
	if len(secrets) > 1 && p.profile == mesh.ClassicEnvoy {
		out.Problems.Add(needsConsul(mesh.NeedsCurrentEnvoy, l.subject,
			"an Envoy before 1.34 is given only the first of its certificates",
			"upgrade Envoy, put all names into one certificate"))
		secrets = secrets[:1]
	}
	return &mesh.ServerTLS{Parameters: parameters, Secret: secrets[0], MoreSecrets: secrets[1:]}, true
}

// addGatewayCertificate returns the name of the secret, or "" if the gateway cannot have it.
func addGatewayCertificate(p *registered, reference api.ResourceReference, out *additions) string {
	kind, name := cmp.Or(strings.ToLower(reference.Kind), api.InlineCertificate), reference.Name
	subject := aboutEntry(kind, name)
	secret := "xds:" + kind + ":" + state.Fold(name)
	var why mesh.Reason
	switch {
	case !isDefault(reference.Namespace, reference.Partition):
		out.Problems.Add(unsupported(subject, "namespaces and partitions"))
		return ""
	case kind == api.InlineCertificate:
		// The stream keeps asking for one that is missing.
		inline := mesh.Certificate{Secret: secret, Service: p.identity, Inline: state.Fold(name)}
		out.Certificates = append(out.Certificates, inline)
		why = p.missingCertificates[inline.Inline]
	case kind == api.FileSystemCertificate:
		files := entryOrEmpty[api.FileSystemCertificateConfigEntry](p.consul.state, kind, name)
		if files.Certificate == "" || files.PrivateKey == "" {
			why = mesh.CertificateMissing
			break
		}
		out.Problems.Add(newerProblems(p.consul, kind, name)...)
		out.CertificateFiles = append(out.CertificateFiles,
			mesh.CertificateFiles{Secret: secret, CertFile: files.Certificate, KeyFile: files.PrivateKey})
	default:
		out.Problems.Add(unsupported(subject, "this kind of certificate"))
		return ""
	}
	switch why {
	case "":
		return secret
	case mesh.CertificateHidden:
		out.Problems.Report(why, subject, "the gateway's token may not read it", `give that token mesh = "read"`)
	case mesh.CertificateInvalid:
		out.Problems.Report(why, subject, "it does not hold a certificate with its key, in PEM", "correct the entry")
	default:
		out.Problems.Report(why, subject, "there is no such entry with a Certificate and a PrivateKey", "write the entry")
	}
	return ""
}
