package diagnose

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// callJudge gives the calls of a Map their states. It waits for no lookup.
type callJudge struct {
	state    *state.Reader
	resolved resolve.Mesh
	// hasGateway is set if a local mesh gateway is healthy.
	hasGateway bool
}

// describe judges by the services at which a call ends, since a redirect's own intentions are never consulted.
func (j callJudge) describe(call resolve.Call, health resolve.Health) MapCall {
	result := MapCall{Source: resolve.DNSName(call.From), Destination: resolve.DNSName(call.To)}
	callees := health.Services
	if len(callees)+len(health.Imports) == 0 {
		callees = []mesh.ServiceID{call.To}
	}
	allowed := false
	for _, callee := range callees {
		intention := j.resolved.Deciding(call.From, callee)
		if intention.MayAllow {
			allowed = true
			result.Conditional = result.Conditional || intention.Conditional
		}
	}
	healthy := health.Healthy > 0 || health.Elsewhere
	isHidden := !j.state.Peerings().Known()
	switch {
	case call.From.Peer != "":
		result.Unseen = isHidden || j.state.ExportsHidden()
		allowed = allowed && (result.Unseen || j.letsIn(call.From.Peer, call.To))
		healthy = health.Healthy > 0 && j.hasGateway
	case len(health.Imports) > 0 && (!healthy || len(callees) == 0):
		// The call ends at a peer, whose intentions decide.
		result.Unseen, allowed = true, true
		healthy = isHidden || slices.ContainsFunc(health.Imports, j.reaches)
	}
	switch {
	case !allowed:
		result.State, result.Unseen = "denied", false
	case !healthy:
		result.State, result.Unseen = "unhealthy", false
	default:
		result.State = "allowed"
	}
	return result
}

// letsIn reports whether a peer's calls get as far as a local service's intentions.
func (j callJudge) letsIn(peer string, service mesh.ServiceID) bool {
	return j.resolved.Peering(peer).Trusted && j.resolved.IsReachedBy(peer, service)
}

// reaches reports whether a peer's service is imported, and is not known to lack a healthy gateway.
func (j callJudge) reaches(service mesh.ServiceID) bool {
	if !j.resolved.Peering(service.Peer).Trusted {
		return false
	}
	if gateways := j.resolved.PeerGateways(service); !gateways.Partial {
		return len(gateways.Healthy) > 0
	}
	return slices.Contains(j.resolved.ImportsNamed(service.Name), service.Folded())
}
