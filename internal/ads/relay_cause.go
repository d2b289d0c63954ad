package ads

import (
	"context"
	"time"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

// signingPatience is how long a mesh gateway waits for its leaf before it is relayed. A move to Consul and back drains
// its connections, so it must outlast the election of a leader.
const signingPatience = 15 * time.Second

// relayCause returns the Problem for which a client needs Consul, or zero, and starts to follow it in a.relayNeed.
func (ad *admitter) relayCause(ctx context.Context, a *admission) (mesh.Problem, error) {
	if !a.proxy.IsMeshGateway() {
		return ad.watchRelayCause(ctx, a, a.node)
	}
	certificate := a.proxy.GatewayCertificate(ad.store.View().Reader())
	// Consul's agent may get a gateway's leaf where we cannot. It is asked for only if the gateway needs it.
	withoutLeaf := a.node
	withoutLeaf.Refused = []mesh.ServiceID{certificate.Service}
	cause, err := ad.watchRelayCause(ctx, a, withoutLeaf)
	if err != nil || cause.Reason != mesh.NoGatewayLeaf {
		return cause, err
	}
	ad.record.waiting(LeafUnsigned, "Consul has not signed its certificate yet")
	a.gatewayLease = a.session.Hold(certificate, a.changed.Notify)
	patience := time.After(signingPatience)
	for a.gatewayLease.Leaf() == nil {
		if _, err := a.gatewayLease.Outcome(); identity.IsDenied(err) {
			return cause, nil
		}
		select {
		case <-ctx.Done():
			return cause, context.Cause(ctx)
		case <-patience:
			return cause, nil
		case <-a.changed:
		}
	}
	return ad.watchRelayCause(ctx, a, a.node)
}

func (ad *admitter) watchRelayCause(ctx context.Context, a *admission, node nodes.Key) (mesh.Problem, error) {
	a.relayNeed.Close()
	a.relayNeed = ad.cache.WatchRelayCause(node, a.changed.Notify)
	for a.relayNeed.Get() == nil {
		select {
		case <-ctx.Done():
			return mesh.Problem{}, context.Cause(ctx)
		case <-a.changed:
		}
	}
	return *a.relayNeed.Get(), nil
}
