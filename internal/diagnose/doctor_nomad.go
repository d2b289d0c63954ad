package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/state"
)

func usesNomad(r *state.Reader) bool {
	if r.Service("nomad-client").Registered {
		return true
	}
	return slices.ContainsFunc(r.AllProxies(), func(proxy *state.Registration) bool {
		return isFromNomad(proxy.Service)
	})
}

// checkNomadImage judges Nomad's default image, which is the newest Envoy that the Consul agent lists.
func checkNomadImage(agent catalog.Agent, fallback *ads.Fallback) Step {
	newerImage := fmt.Sprintf(`set meta "connect.sidecar_image" and "connect.gateway_image" on the Nomad clients `+
		`to Envoy 1.%d or later`, ads.FirstCurrentEnvoy)
	image := "Nomad's default image is Envoy " + agent.NewestEnvoy
	var minor int
	_, err := fmt.Sscanf(agent.NewestEnvoy, "1.%d", &minor)
	switch {
	case err != nil:
		return warningStep(stepNomad, "the agent did not show which Envoy is Nomad's default image").withFix(agentReadFix)
	case minor < ads.OldestEnvoy && fallback == nil:
		return warningStep(stepNomad, "%s, which xds would refuse", image).withFix(newerImage + ", or use --fallback")
	case minor < ads.OldestEnvoy:
		return warningStep(stepNomad, "%s, which xds would relay", image).withFix(newerImage)
	case minor >= ads.FirstCurrentEnvoy:
		return okStep(stepNomad, "%s", image)
	case fallback != nil && !fallback.ServeClassic:
		return warningStep(stepNomad, "%s, so xds would relay every proxy that uses it", image).
			withFix("pass --serve-classic, or " + newerImage)
	}
	return okStep(stepNomad, "%s, which xds serves in the classic shape", image)
}

// checkNomadTLS warns of a plain xDS port where Nomad's sidecars are likely to speak TLS, as they do to Consul.
func checkNomadTLS(agent catalog.Agent, listensWithTLS bool) (steps Steps) {
	if strings.HasPrefix(agent.XDS, "https://") && !listensWithTLS {
		const text = "Consul's gRPC port has TLS and no --listen does; with grpc_ca_file, Nomad's sidecars speak only TLS"
		steps.add(warningStep(stepNomad, text).
			withFix("pass --listen tls://127.0.0.1:18000, with --tls-cert and --tls-key from that CA"))
	}
	return steps
}
