package ads

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// adviseAfter is how long a stream waits for its registration before the log says so. It is when Envoy gives up waiting
// and reports itself ready, with no listeners.
const adviseAfter = 15 * time.Second

const notInSync = "this server is not in sync with Consul"

// errConsulAway interrupts an admission so that a recent one can stand in.
var errConsulAway = errors.New("no answer from Consul")

// admitter finds out who the client of one stream is, and whether to serve or relay it. Its fields never change.
type admitter struct {
	store     *state.Store
	cache     *snapshot.Cache
	authority *identity.Authority
	consul    *consulMonitor
	recent    *recentAdmissions
	// fallback is nil unless this stream may be relayed.
	fallback *Fallback

	client       *client
	isAggregated bool
	// holdsNothing is set when the client has no configuration from an earlier stream.
	holdsNothing bool
	// record is told what the client waits for.
	record *statusRecord
	log    *slog.Logger
	// The client's session calls end when its token stops being good enough, and leafChanged for each new leaf.
	end         func(error)
	leafChanged func()
	// sendRoots is called while the client waits for its registration, and again whenever wake receives.
	sendRoots func()
	wake      await.Signal
}

// admitOrResume admits the client or, if Consul is away, resumes a recent admission of it. It returns an admission to
// close even with an error.
func (ad *admitter) admitOrResume(ctx context.Context) (*admission, error) {
	if ad.client.version.tooOld() || ad.fallback.relaysClassic(ad.client) {
		return ad.admit(ctx)
	}
	attempt, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stop := ad.consul.onceAway(func() {
		if ad.recent.get(*ad.client) != nil {
			cancel(errConsulAway)
		}
	})
	defer stop()
	a, err := ad.admit(attempt)
	if !errors.Is(err, errConsulAway) {
		return a, err
	}
	a.close()
	if resumed, ok := ad.resume(); ok {
		return resumed, nil
	}
	return ad.admit(ctx)
}

// resume makes an admission from a recent one of the client, without asking Consul.
func (ad *admitter) resume() (*admission, bool) {
	recent := ad.recent.get(*ad.client)
	if recent == nil {
		return nil, false
	}
	a := &admission{node: recent.node, proxy: recent.proxy, resumed: true, isRunning: !ad.holdsNothing}
	if ad.client.own != nil {
		a.node = *ad.client.own
		a.node.Scope = recent.node.Scope
	}
	ad.setVersion(&a.node)
	a.session, a.lease = recent.session.Resume(ad.end, ad.leafChanged)
	if a.session == nil {
		return nil, false
	}
	ad.record.identified(a.proxy)
	return a, true
}

// admit checks the token before anything else, then finds the client's proxy, and then asks for its leaf.
func (ad *admitter) admit(ctx context.Context) (a *admission, err error) {
	a = &admission{changed: await.NewSignal(), isRunning: !ad.holdsNothing}
	if ad.client.id == "" && ad.client.own == nil && !ad.client.asksByName {
		return a, errNoNodeID
	}
	if ad.client.own != nil && len(ad.client.own.Identity().Name) > mesh.MaxNameBytes {
		return a, errIdentityTooLong
	}
	if err := ad.awaitConsul(ctx); err != nil {
		return a, err
	}

	ad.record.waiting(TokenUnconfirmed, "Consul has not confirmed its token yet")
	a.session, err = ad.authority.Open(ctx, string(ad.client.token), ad.end)
	if err != nil {
		return a, err
	}

	// Its ID must not even be looked up: a proxy of the default namespace may have the same.
	if ad.client.tenancy != "" && ad.store.View().Reader().Cluster().Enterprise {
		return a, ad.relayOtherTenant(a)
	}
	if ad.client.own != nil {
		a.node = *ad.client.own
	} else if err := ad.findProxy(ctx, a); err != nil {
		return a, err
	}
	a.node.Scope = a.session.Scope()
	ad.setVersion(&a.node)
	if a.node.OnlyEndpoints {
		// Any Envoy can take those, and Consul has no such thing.
		return a, nil
	}

	a.relayReason, err = ad.chooseRelay(ctx, a)
	if err != nil || a.isRelayed() {
		return a, err
	}

	service := a.node.Identity().Name
	if service != "" {
		ad.record.waiting(LeafUnsigned, "Consul has not signed its certificate yet")
		a.lease, err = a.session.ActAs(ctx, service, ad.leafChanged)
	}
	return a, err
}

// setVersion leaves user-run Envoys of one Profile with one key, so that they share a snapshot.
func (ad *admitter) setVersion(node *nodes.Key) {
	node.Profile = ad.client.profile()
	if !node.IsOwn() {
		node.EnvoyVersion = ad.client.version.String()
	}
}

// awaitConsul returns once the mirror of Consul is loaded and not stale.
func (ad *admitter) awaitConsul(ctx context.Context) error {
	ad.record.waiting(NotSynced, notInSync)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-ad.store.Synced():
	}
	return ad.consul.awaitFresh(ctx)
}

// findProxy sets the admission's proxy and node. It holds the stream in silence while its registration is not there,
// unless it asks for endpoints by name.
func (ad *admitter) findProxy(ctx context.Context, a *admission) (err error) {
	if ad.client.asksByName && (!ad.isAggregated || ad.client.id == "") {
		a.node = nodes.ByName()
		return nil
	}
	a.registrations = ad.cache.WatchProxies(ad.client.id, a.changed.Notify)
	advise := time.NewTimer(adviseAfter)
	defer advise.Stop()
	reason := "no proxy in the catalog has its node.id as service ID"
	if !ad.holdsNothing {
		reason += ", so it keeps its last intentions, and no deny reaches it"
	}
	if ad.client.asksForBareNames {
		reason += "; without one, an EDS cluster's service_name must be like shop.service.consul"
	}
	for {
		lookedUp := a.registrations.Get() != nil
		candidates := a.candidates(ad.client)
		if len(candidates) > 0 {
			a.proxy, err = chooseProxy(ctx, a.session, ad.client, candidates)
			a.node = a.proxy.Key()
			// Otherwise anyone could cut such an Envoy off, by registering a proxy with its ID.
			if !ad.client.asksByName || !identity.IsDenied(err) {
				ad.record.identified(a.proxy)
				return err
			}
		}
		if lookedUp && ad.client.asksByName {
			a.proxy, a.node, a.namesakes = nodes.Proxy{}, nodes.ByName(), candidates
			return nil
		}
		ad.record.waiting(NotRegistered, reason)
		if lookedUp && !ad.holdsNothing {
			ad.sendRoots()
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-a.changed:
		case <-ad.wake:
		case <-advise.C:
			ad.log.Warn("a stream is waiting: no proxy in the catalog has its node.id as service ID",
				"node_name", ad.client.nodeName,
				"fix", "register a sidecar or gateway with that ID, "+
					"or for an Envoy of your own add node.metadata.xds to its bootstrap")
		}
	}
}

// chooseProxy picks among the proxies with one ID. Those that the token may not write do not count, so that nobody can
// make another's ID ambiguous. With an error it returns the proxy that the error is about.
func chooseProxy(ctx context.Context, session *identity.Session, c *client, found []nodes.Proxy) (nodes.Proxy, error) {
	var writable []nodes.Proxy
	verdicts := map[mesh.ServiceID]error{}
	for _, p := range found {
		if len(p.Identity.Name) > mesh.MaxNameBytes {
			verdicts[p.Identity] = errIdentityTooLong
			continue
		}
		err, asked := verdicts[p.Identity]
		if !asked {
			err = session.MayWrite(ctx, p.Identity.Name)
			verdicts[p.Identity] = err
		}
		switch {
		case err == nil:
			writable = append(writable, p)
		case !identity.IsDenied(err):
			return p, err
		}
	}
	switch len(writable) {
	case 0:
		return found[0], verdicts[found[0].Identity]
	case 1:
		return writable[0], nil
	}
	atClient := slices.DeleteFunc(slices.Clone(writable), func(p nodes.Proxy) bool { return !c.isAt(p) })
	if len(atClient) == 1 {
		return atClient[0], nil
	}
	return writable[0], status.Errorf(codes.FailedPrecondition,
		"%d nodes have a proxy with the ID %q, such as %q and %q; "+
			"set node.metadata.node_name (consul connect envoy -node-name)",
		len(writable), writable[0].ID, writable[0].ConsulNode, writable[1].ConsulNode)
}

// relayOtherTenant leaves a client outside the default namespace and partition to Consul, or else refuses it.
func (ad *admitter) relayOtherTenant(a *admission) error {
	ad.record.isOtherTenant()
	reason := "it is in " + ad.client.tenancy + ", and of Consul Enterprise xds serves only the default ones"
	if ad.fallback == nil {
		return status.Error(codes.Unimplemented, reason+"; set --fallback, or point this one at Consul's own gRPC port")
	}
	a.relayReason = reason
	return nil
}

// chooseRelay returns why Consul must serve the client, or "" if we can. It returns an error if nobody can.
func (ad *admitter) chooseRelay(ctx context.Context, a *admission) (reason string, err error) {
	reason = whyUnservable(ad.client, a.proxy)
	if ad.fallback == nil {
		return "", unservableError(ad.client, reason)
	}
	if reason == "" {
		reason = ad.fallback.Reason(a.proxy, nil)
	}
	if reason == "" && ad.fallback.relaysClassic(ad.client) {
		reason = fmt.Sprintf("Envoy %s is older than 1.%d, and --serve-classic is off", ad.client.version, FirstCurrentEnvoy)
	}
	if reason != "" {
		return reason, nil
	}

	a.node.MayRelay = true
	a.node.ServesNewer = ad.fallback.ServeNewer
	cause, err := ad.relayCause(ctx, a)
	if err != nil {
		return "", err
	}
	// Its waits may have taken the signal of a change.
	a.changed.Notify()
	reason = ad.fallback.Reason(a.proxy, []mesh.Problem{cause})
	if reason == "" {
		// We serve it. Should it come to need Consul, its snapshots will say so.
		a.relayNeed.Close()
	}
	return reason, nil
}
