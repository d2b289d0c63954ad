package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file reads the mesh config entry.

func outgoingTLS(c *client, problems *mesh.Problems) mesh.TLSParameters {
	config := orZero(orZero(c.consul.meshEntry.TLS).Outgoing)
	outgoing := tlsParameters(config, aboutMeshEntry("TLS.Outgoing"), problems)
	// Its Problems are those of the proxies that take calls.
	incoming := tlsParameters(orZero(orZero(c.consul.meshEntry.TLS).Incoming), mesh.Subject{}, new(mesh.Problems))
	needs13 := incoming.MinVersion == tls13 || outgoing.MinVersion == tls13
	if needs13 && !isVersion(outgoing.MaxVersion) {
		// As a client Envoy stops at TLS 1.2 by default, which would leave no version at all.
		outgoing.MaxVersion = tls13
	}
	if !canShakeHands(outgoing, incoming) && c.profile != mesh.Proxyless {
		problems.Report(mesh.NoCommonTLS, aboutMeshEntry("TLS"),
			"Incoming and Outgoing have no version or no cipher suite in common, so every call between Envoys fails",
			"make the two overlap")
	}
	return withCurves(c, outgoingCurves, outgoing, problems)
}

const (
	tls12 = "TLSv1_2"
	tls13 = "TLSv1_3"
)

func isVersion(name string) bool { return strings.HasPrefix(name, "TLSv") }

// canShakeHands takes Envoy's defaults for the bounds that are not set. The versions' names sort as they do.
func canShakeHands(client, server mesh.TLSParameters) bool {
	or := func(version, byDefault string) string {
		if isVersion(version) {
			return version
		}
		return byDefault
	}
	lowest := max(or(client.MinVersion, tls12), or(server.MinVersion, tls12))
	highest := min(or(client.MaxVersion, tls12), or(server.MaxVersion, tls13))
	isShared := func(cipher string) bool { return slices.Contains(server.Ciphers, cipher) }
	mayShareCipher := len(client.Ciphers) == 0 || len(server.Ciphers) == 0 || slices.ContainsFunc(client.Ciphers, isShared)
	return lowest <= highest && (highest == tls13 || mayShareCipher)
}

// incomingTLS is the TLS side of a chain that takes calls from the mesh, and presents a leaf. Clients names the secret
// that checks callers.
func incomingTLS(c *client, leaf, clients string, problems *mesh.Problems) *mesh.ServerTLS {
	config := orZero(orZero(c.consul.meshEntry.TLS).Incoming)
	parameters := tlsParameters(config, aboutMeshEntry("TLS.Incoming"), problems)
	return &mesh.ServerTLS{
		Parameters: withCurves(c, incomingCurves, parameters, problems),
		Secret:     leaf,
		Clients:    clients,
	}
}

func tlsParameters(
	config api.MeshDirectionalTLSConfig, subject mesh.Subject, problems *mesh.Problems,
) mesh.TLSParameters {
	versions := []string{"TLS_AUTO", "TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}
	parameters := mesh.TLSParameters{
		MinVersion: oneOf(config.TLSMinVersion, versions, subject, problems),
		MaxVersion: oneOf(config.TLSMaxVersion, versions, subject, problems),
	}
	for _, suite := range config.CipherSuites {
		if cipher, ok := envoyCipher(suite); ok {
			parameters.Ciphers = append(parameters.Ciphers, cipher)
		} else {
			problems.Report(mesh.UnknownCipher, subject,
				fmt.Sprintf("Envoy has no cipher suite %q, so it is left out", suite),
				"remove it")
		}
	}
	unknownMinimum := parameters.MinVersion == "" && strings.TrimSpace(config.TLSMinVersion) != ""
	if unknownMinimum || len(config.CipherSuites) > 0 && len(parameters.Ciphers) == 0 {
		problems.Report(mesh.UnusableValue, subject,
			"Envoy's defaults may allow what it forbids, so only TLS 1.3 is spoken",
			"give it a minimum version and cipher suites that Envoy has")
		return mesh.TLSParameters{MinVersion: tls13, MaxVersion: tls13}
	}
	return parameters
}

// envoyCipher turns a suite's IANA name, which Consul uses, into its OpenSSL name, which Envoy uses.
func envoyCipher(suite string) (name string, known bool) {
	name = strings.NewReplacer(
		"TLS_RSA_WITH_", "",
		"TLS_", "",
		"_WITH_", "-",
		"AES_", "AES",
		"_CBC", "",
		"POLY1305_SHA256", "POLY1305",
		"_", "-",
	).Replace(strings.ToUpper(strings.TrimSpace(suite)))
	switch cipher := strings.TrimPrefix(strings.TrimPrefix(name, "ECDHE-RSA-"), "ECDHE-ECDSA-"); cipher {
	case "AES128-GCM-SHA256", "AES256-GCM-SHA384", "AES128-SHA", "AES256-SHA":
		return name, true
	case "CHACHA20-POLY1305":
		// Envoy has it only with ECDHE.
		return name, cipher != name
	}
	return name, false
}

func forwardsClientCert(e *api.MeshConfigEntry) bool {
	return !orZero(e.HTTP).SanitizeXForwardedClientCert
}

// sidecarForwardsClientCert follows the version too: a newer Consul's sidecars keep the header from their apps.
func sidecarForwardsClientCert(c *consul, protocol mesh.Protocol) bool {
	hidden := c.cluster.HidesClientCert
	if protocol == mesh.GRPC {
		hidden = c.cluster.HidesClientCertFromGRPC
	}
	return !hidden && forwardsClientCert(c.meshEntry)
}

// withoutClientCert drops the header that names the caller, once the intentions have read it.
func withoutClientCert(route mesh.Route) mesh.Route {
	route.Headers.Request.Remove = []string{mesh.ClientCertHeader}
	return route
}

// normalization follows the mesh entry. Where that is silent, paths are normalized only byDefault.
func normalization(e *api.MeshConfigEntry, byDefault bool, problems *mesh.Problems) mesh.Normalization {
	config := orZero(orZero(e.HTTP).Incoming).RequestNormalization
	if config == nil {
		return mesh.Normalization{Path: byDefault}
	}
	subject := aboutMeshEntry("HTTP.Incoming.RequestNormalization")
	slashActions := []string{
		"IMPLEMENTATION_SPECIFIC_DEFAULT", "KEEP_UNCHANGED", "REJECT_REQUEST",
		"UNESCAPE_AND_REDIRECT", "UNESCAPE_AND_FORWARD",
	}
	underscoreActions := []string{"ALLOW", "REJECT_REQUEST", "DROP_HEADER"}
	// An action that is not known may be stricter than the default.
	action := func(text string, known []string) string {
		if strings.TrimSpace(text) == "" {
			return ""
		}
		for _, name := range known {
			if strings.EqualFold(name, strings.TrimSpace(text)) {
				return name
			}
		}
		problems.Report(mesh.UnusableValue, subject,
			fmt.Sprintf("%q is not known, so such requests are rejected", text),
			"use one of "+strings.Join(known, ", "))
		return "REJECT_REQUEST"
	}
	return mesh.Normalization{
		Path:           !config.InsecureDisablePathNormalization,
		MergeSlashes:   config.MergeSlashes,
		EscapedSlashes: action(config.PathWithEscapedSlashesAction, slashActions),
		Underscores:    action(config.HeadersWithUnderscoresAction, underscoreActions),
	}
}
