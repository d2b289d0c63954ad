package ads

import (
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// resubscribeTime is how long a client that has just connected may take to subscribe to all its types.
const resubscribeTime = 2 * time.Second

// planner decides which of a stream's changes go now, and which wait for an ACK. It belongs to a protocol, whose lock
// guards it.
type planner struct {
	aggregated bool
	ackTimeout time.Duration
	// opened is when the stream's first request arrived.
	opened time.Time

	// These are zero unless such changes are being held back.
	aggregatesHeldSince time.Time
	listenersHeldSince  time.Time
	routesHeldSince     time.Time
	removalsHeldSince   time.Time
	// retryAt is when the first of the last plan's waits ends. It is zero if nothing waits.
	retryAt   time.Time
	retrier   retrier
	responses responseBuilder
}

func newPlanner(v variant, ackTimeout time.Duration) planner {
	opened := time.Now()
	return planner{
		aggregated: v.isAggregated(),
		ackTimeout: ackTimeout,
		opened:     opened,
		responses:  responseBuilder{delta: v.delta, opened: opened},
	}
}

// plan returns the responses that are due, and when to plan again if nothing happens.
//
// The order is make before break: clusters, their endpoints and secrets; then listeners and routes, once the clusters
// are warm; then removals, once nothing refers to them.
func (p *planner) plan(subs *subscriptions, src *source, now time.Time) ([]response, time.Time) {
	p.retryAt = p.retrier.retryIfDue(subs, src, now)

	src.coverMembers(&subs[resource.Cluster])
	var due [resource.NumTypes]changes
	hasRemovals := false
	for t := range resource.Type(resource.NumTypes) {
		due[t] = diff(t, &subs[t], src)
		hasRemovals = hasRemovals || len(due[t].removed) > 0
	}
	routingChanges := subs[resource.Listener].wildcardUnanswered ||
		len(due[resource.Listener].updated) > 0 ||
		len(due[resource.Listener].removed) > 0 ||
		len(due[resource.Route].updated) > 0
	mayUseMembers := mayUseRemovedMembers(due[resource.Cluster], &subs[resource.Cluster])
	removalsTooEarly := hasRemovals && (routingChanges || mayUseMembers || p.mayUseOldRouting(subs, src, now))
	mayRemove := !p.holdBack(&p.removalsHeldSince, now, removalsTooEarly)

	due[resource.Cluster].updated = p.withoutEarlyAggregates(due[resource.Cluster].updated, &subs[resource.Cluster], now)

	out := &p.responses
	out.reset(now)
	if out.add(resource.Cluster, subs, src, due[resource.Cluster], mayRemove) {
		due[resource.Endpoint] = diff(resource.Endpoint, &subs[resource.Endpoint], src)
	}
	// Envoy does not ACK clusters until they are warm, so what they need must never wait for that ACK.
	out.add(resource.Endpoint, subs, src, due[resource.Endpoint], mayRemove)
	out.add(resource.Secret, subs, src, due[resource.Secret], mayRemove)

	// A listener's removal goes with the additions, which may need its port.
	const mayRemoveListeners = true
	clustersWarming := subs[resource.Cluster].awaitsAnswer()
	if p.holdBack(&p.listenersHeldSince, now, routingChanges && clustersWarming) {
		due[resource.Route].updated = nil
	} else if out.add(resource.Listener, subs, src, due[resource.Listener], mayRemoveListeners) {
		due[resource.Route] = diff(resource.Route, &subs[resource.Route], src)
	}
	out.add(resource.Extension, subs, src, due[resource.Extension], mayRemove)
	if src.node.Profile == mesh.Proxyless {
		p.addGRPCRoutes(subs, src, due[resource.Route], mayRemove, now)
	} else {
		out.add(resource.Route, subs, src, due[resource.Route], mayRemove)
	}

	for t := range subs {
		subs[t].shrink(src.current.Resources[t])
	}
	return out.built, p.retryAt
}

// planIntentions returns the responses that are due before there is a snapshot to send. A gateway that has reconnected
// must get a deny for one service while the leaf of another is still being signed.
func (p *planner) planIntentions(subs *subscriptions, src *source, now time.Time) []response {
	p.responses.reset(now)
	for t := range resource.Type(resource.NumTypes) {
		// A client that holds nothing has no rules to correct.
		if len(subs[t].held) > 0 || subs[t].resumed {
			p.responses.addAlone(t, subs, src, diff(t, &subs[t], src).urgent)
		}
	}
	return p.responses.built
}

// planEndpoints returns the responses for a client with OnlyEndpoints. Its other requests stay unanswered, since an
// empty answer would make it ready before its registration has come.
func (p *planner) planEndpoints(subs *subscriptions, src *source, now time.Time) []response {
	const mayRemove = true
	p.responses.reset(now)
	p.responses.add(resource.Endpoint, subs, src, diff(resource.Endpoint, &subs[resource.Endpoint], src), mayRemove)
	return p.responses.built
}

// isWaiting reports whether the last plan left something for later.
func (p *planner) isWaiting() bool { return !p.retryAt.IsZero() }

// holdBack reports whether to wait while a condition lasts, which is for ackTimeout at most. It keeps the start of the
// wait in since.
func (p *planner) holdBack(since *time.Time, now time.Time, condition bool) bool {
	if condition && since.IsZero() {
		*since = now
	}
	deadline := since.Add(p.ackTimeout)
	if condition && now.Before(deadline) {
		p.retryBy(deadline)
		return true
	}
	*since = time.Time{}
	return false
}

// retryBy makes the next plan happen no later than a time, unless that is zero.
func (p *planner) retryBy(at time.Time) { p.retryAt = earliest(p.retryAt, at) }

// mayUseOldRouting reports whether the client may be using listeners or routes that are older than the snapshot.
func (p *planner) mayUseOldRouting(subs *subscriptions, src *source, now time.Time) bool {
	listeners := &subs[resource.Listener]
	routes := &subs[resource.Route]
	if listeners.awaitsAnswer() || routes.awaitsAnswer() {
		return true
	}

	// A client that has just reconnected may have yet to say what it holds.
	resubscribed := listeners.active
	if src.node.IsOwn() {
		resubscribed = routes.active
	}
	deadline := p.opened.Add(resubscribeTime)
	if p.aggregated && !resubscribed && now.Before(deadline) {
		p.retryBy(deadline)
		return true
	}

	// A new listener is ACKed at once, but the old one serves until the new one has its routes.
	for _, listener := range listeners.held {
		for _, name := range listener.Needs {
			if table, _ := src.lookUp(resource.Route, name); table != nil && routes.held[name] == nil {
				return true
			}
		}
	}
	return false
}

// earliest returns the earlier of two times, of which a zero one does not count.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
