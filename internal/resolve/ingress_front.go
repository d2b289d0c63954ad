package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// This file decides what an ingress or API gateway makes of the headers that describe a client.

const forwardedFor = "x-forwarded-for"

// ingressFront keeps what a load balancer in front has said, unless the gateway is at the edge. It also returns a
// function that completes a service's header changes.
func ingressFront(
	config gatewayConfig, changesForwardedFor bool,
) (*mesh.Front, func(mesh.HeaderChanges) mesh.HeaderChanges) {
	front := &mesh.Front{Edge: config.edge, TrustedHops: config.trustedHops}
	// Only the listener knows the address in a PROXY header, but it appends for all of its services or for none.
	if config.edge || config.proxyProtocol {
		front.AppendsPeer = !changesForwardedFor
	}
	peer := "%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%"
	if config.edge && front.TrustedHops == 0 {
		// No header can sway this one then, and it follows a PROXY header.
		peer = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
	}
	var forAll mesh.HeaderEdits
	if config.proxyProtocol && !config.edge && front.TrustedHops == 0 {
		// With no trusted hop the listener would replace X-Forwarded-Proto.
		front.TrustedHops = 1
		forAll.Remove = []string{"x-envoy-external-address"}
	}
	return front, func(changes mesh.HeaderChanges) mesh.HeaderChanges {
		own := forAll
		if !front.AppendsPeer && !changesHeader(changes.Request, forwardedFor) {
			own.Add = map[string]string{forwardedFor: peer}
		}
		return mergeHeaders(mesh.HeaderChanges{Request: own}, changes)
	}
}

func (s ingressService) changesForwardedFor() bool {
	return changesHeader(headerEdits(orZero(s.RequestHeaders), mesh.Subject{}, new(mesh.Problems)), forwardedFor)
}

func changesHeader(edits mesh.HeaderEdits, name string) bool {
	_, adds := edits.Add[name]
	_, sets := edits.Set[name]
	return adds || sets || slices.Contains(edits.Remove, name)
}
