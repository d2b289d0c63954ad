package ads

import (
	"context"
	"slices"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/snapshot"
)

// admission is who a stream's client turned out to be. An admitter fills in its fields as far as the client gets, and
// they do not change after that.
type admission struct {
	session *identity.Session
	// node is the key of the client's snapshot.
	node nodes.Key
	// lease holds the client's own leaf. It is nil for a client with no identity, and for a relayed one.
	lease *identity.Lease

	// registrations follows the proxies with the client's ID, and proxy is the one that was chosen. A user-run Envoy
	// has neither.
	registrations *snapshot.Watch[[]nodes.Proxy]
	proxy         nodes.Proxy

	// namesakes are the proxies with its ID that a client with OnlyEndpoints was not taken for.
	namesakes []nodes.Proxy

	// resumed is set when this is a copy of a recent admission, made while Consul was away.
	resumed bool

	// relayReason is why Consul serves the client, if it does.
	relayReason string
	// relayNeed follows the Problem that makes the client need Consul, for a reason that can pass.
	relayNeed *snapshot.Watch[mesh.Problem]

	// gatewayLease is a mesh gateway's own leaf, if the choice to relay depends on it.
	gatewayLease *identity.Lease
	// isRunning is set when the client has configuration from an earlier stream.
	isRunning bool
	// changed wakes for both watches, and for gatewayLease.
	changed await.Signal
}

func (a *admission) isRelayed() bool { return a.relayReason != "" }

// candidates returns the registered proxies that a client could be.
func (a *admission) candidates(c *client) []nodes.Proxy {
	found := a.registrations.Get()
	if found == nil {
		return nil
	}
	return c.onItsNode(*found)
}

// watch returns when the stream must end: with ctx, or because the client would now be admitted differently. It
// calls stillRelayed with the reason that holds now.
func (a *admission) watch(ctx context.Context, c *client, stillRelayed func(reason string)) error {
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.changed:
		}
		if a.isRelayed() && a.relayNeed != nil {
			need := a.relayNeed.Get()
			mayHaveLeaf := a.gatewayLease == nil || a.gatewayLease.Leaf() != nil
			if !need.NeedsConsul || need.Reason == mesh.NoGatewayLeaf && mayHaveLeaf {
				return errRelayChoiceChanged
			}
			stillRelayed(relayReasonOf(*need))
		}
		if a.node.OnlyEndpoints && a.mayBeRegistered(c) {
			return errRegistered
		}
		if a.ownProxyAppeared(c) {
			return errOwnProxyAppeared
		}
	}
}

// mayBeRegistered reports whether another proxy with the client's ID has come.
func (a *admission) mayBeRegistered(c *client) bool {
	return slices.ContainsFunc(a.candidates(c), func(p nodes.Proxy) bool { return !slices.Contains(a.namesakes, p) })
}

// ownProxyAppeared reports whether the client was taken for another node's proxy because its own was not in the
// catalog yet, and now it is.
func (a *admission) ownProxyAppeared(c *client) bool {
	if c.isAt(a.proxy) {
		return false
	}
	return slices.ContainsFunc(a.candidates(c), func(p nodes.Proxy) bool {
		return c.isAt(p) && p.Identity == a.proxy.Identity && p.ConsulNode != a.proxy.ConsulNode
	})
}

func (a *admission) close() {
	a.registrations.Close()
	a.relayNeed.Close()
	if a.session != nil {
		a.session.Close()
	}
}
