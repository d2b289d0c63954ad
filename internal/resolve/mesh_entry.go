package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

func (b *builder) directionalTLS(subject string, config *api.MeshDirectionalTLSConfig) mesh.TLS {
	c := orZero(config)
	return b.tls(subject, c.TLSMinVersion, c.TLSMaxVersion, c.CipherSuites)
}

func (b *builder) tls(subject, minVersion, maxVersion string, suites []string) mesh.TLS {
	versions := []string{"TLS_AUTO", "TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}
	tls := mesh.TLS{MinVersion: b.oneOf(subject, minVersion, versions...), MaxVersion: b.oneOf(subject, maxVersion, versions...)}
	for _, suite := range suites {
		if cipher, ok := envoyCipher(suite); ok {
			tls.Ciphers = append(tls.Ciphers, cipher)
		} else {
			b.report(mesh.BadValue, subject, fmt.Sprintf("Envoy has no cipher suite %q, so it is left out", suite), "remove it")
		}
	}
	return tls
}

// envoyCipher turns a suite's IANA name, which Consul uses, into its OpenSSL name, which Envoy uses.
func envoyCipher(suite string) (string, bool) {
	name := strings.NewReplacer(
		"TLS_RSA_WITH_", "", "TLS_", "", "_WITH_", "-", "AES_", "AES", "_CBC", "", "POLY1305_SHA256", "POLY1305", "_", "-",
	).Replace(strings.ToUpper(strings.TrimSpace(suite)))
	cipher := strings.TrimPrefix(strings.TrimPrefix(name, "ECDHE-RSA-"), "ECDHE-ECDSA-")
	return name, slices.Contains([]string{"AES128-GCM-SHA256", "AES256-GCM-SHA384", "AES128-SHA", "AES256-SHA"}, cipher) ||
		cipher == "CHACHA20-POLY1305" && cipher != name
}

// oneOf returns the choice that text names, or "" after a report.
func (p *problems) oneOf(subject, text string, choices ...string) string {
	if text = strings.TrimSpace(text); text == "" {
		return ""
	}
	if i := slices.IndexFunc(choices, func(c string) bool { return strings.EqualFold(c, text) }); i >= 0 {
		return choices[i]
	}
	p.report(mesh.BadValue, subject, fmt.Sprintf("%q is not known, so it is ignored", text), "use one of "+strings.Join(choices, ", "))
	return ""
}

func (b *builder) normalization() *api.RequestNormalizationMeshConfig {
	return orZero(orZero(b.meshEntry.HTTP).Incoming).RequestNormalization
}

func (b *builder) pathRules() mesh.PathRules {
	const subject = "mesh HTTP.Incoming.RequestNormalization"
	n := orZero(b.normalization())
	return mesh.PathRules{
		Normalize:    !n.InsecureDisablePathNormalization,
		MergeSlashes: n.MergeSlashes,
		EscapedSlashes: b.oneOf(subject, n.PathWithEscapedSlashesAction,
			"IMPLEMENTATION_SPECIFIC_DEFAULT", "KEEP_UNCHANGED", "REJECT_REQUEST", "UNESCAPE_AND_REDIRECT", "UNESCAPE_AND_FORWARD"),
		Underscores: b.oneOf(subject, n.HeadersWithUnderscoresAction, "ALLOW", "REJECT_REQUEST", "DROP_HEADER"),
	}
}
