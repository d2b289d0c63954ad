package resolve

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// The api module lacks these fields of the mesh entry.
const (
	incomingCurves = "TLS.Incoming.ECDHCurves"
	outgoingCurves = "TLS.Outgoing.ECDHCurves"
)

const postQuantumCurve = "X25519MLKEM768"

// withCurves adds the curves of one direction of the mesh entry to a client's TLS parameters.
func withCurves(c *client, path string, parameters mesh.TLSParameters, problems *mesh.Problems) mesh.TLSParameters {
	wanted := writtenCurves(c.consul, path)
	if len(wanted) == 0 {
		if c.consul.cluster.PostQuantum && parameters.MinVersion == tls13 {
			parameters.Curves = []string{postQuantumCurve, "X25519"}
			if c.profile == mesh.ClassicEnvoy {
				parameters.Curves = parameters.Curves[1:]
			}
		}
		return parameters
	}
	subject := aboutMeshEntry(path)
	for _, curve := range wanted {
		switch {
		case curve == postQuantumCurve && c.profile == mesh.ClassicEnvoy:
			problems.Report(mesh.UnknownCurve, subject,
				"an Envoy before 1.34 may lack "+postQuantumCurve+", so it is left out",
				"upgrade Envoy")
		case !slices.Contains([]string{postQuantumCurve, "X25519", "P-256", "P-384", "P-521"}, curve):
			problems.Add(needsConsul(mesh.UnknownCurve, subject,
				fmt.Sprintf("the curve %q is not known, so it is left out", curve),
				"remove it"))
		case !slices.Contains(parameters.Curves, curve):
			// Envoy rejects a list with a repeat.
			parameters.Curves = append(parameters.Curves, curve)
		}
	}
	if len(parameters.Curves) == 0 {
		problems.Report(mesh.NoCurve, subject,
			"none of its curves can be used, and Envoy's defaults allow others, so every handshake fails",
			"upgrade Envoy, or add a curve that it has")
		// No version is in this range.
		return mesh.TLSParameters{MinVersion: tls13, MaxVersion: tls12}
	}
	return parameters
}

// writtenCurves gives what is no list of names as names that are not known, so that it restricts too.
func writtenCurves(c *consul, path string) (curves []string) {
	for _, field := range c.state.NewerFields(api.MeshConfig, api.MeshConfigMesh) {
		if field.Path != path {
			continue
		}
		list, isList := field.Value.([]any)
		if !isList {
			list = []any{field.Value}
		}
		for _, item := range list {
			curves = append(curves, fmt.Sprint(item))
		}
	}
	return curves
}
