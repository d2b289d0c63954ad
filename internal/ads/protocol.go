package ads

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// protocol is the xDS state machine of one stream. The receiver applies requests to it, and the sender asks it which
// responses are due. It never touches the connection.
type protocol struct {
	// These never change.
	variant variant
	isEnvoy bool
	names   nameLimit
	// mayRelay is set when Consul could serve the client instead.
	mayRelay bool
	pending  *pendingChanges
	metrics  *metrics
	log      *slog.Logger
	warnings *rate.Limiter

	// mu is the stream's lock. It guards the fields below, and all that they hold.
	mu   *sync.Mutex
	subs subscriptions
	// trusts is told which roots the client has taken.
	trusts func(pem string)
	// source is nil until the client is admitted, and again once the stream has ended.
	source  *source
	planner planner
	// isHeld is set while the stream is held, and lastSent is what the client had from its last one; see held.go.
	isHeld   bool
	lastSent versions
	// namesChanged is set when a subscription has changed since the last plan.
	namesChanged bool
	// isSettled is set while changes of endpoints need no plan; see fast_path.go.
	isSettled bool
	// endpointsWait is set while some of those wait for an ACK, or for the pause after it.
	endpointsWait bool
	// overLimit is set once a request has named too much. The stream is about to end, and must not answer it.
	overLimit bool
	// lastRejection and warnedOfType keep a client from repeating a line in the log.
	lastRejection string
	warnedOfType  bool
}

// attach starts to answer the client's requests from a source.
func (p *protocol) attach(s *source, lastSent versions, isHeld bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.source = s
	p.lastSent = lastSent
	p.isHeld = isHeld
	s.open(&p.subs)
}

// release ends the hold on the stream.
func (p *protocol) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isHeld = false
	p.pending.replan()
}

// sentVersions returns what the client has from this server.
func (p *protocol) sentVersions() versions {
	p.mu.Lock()
	defer p.mu.Unlock()
	sent := p.lastSent
	p.subs.noteVersions(&sent)
	return sent
}

// detach closes the source. Nothing is due after that.
func (p *protocol) detach() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.trusts = func(string) {}
	if p.source != nil {
		p.source.close()
		p.source = nil
		p.endpointsWait = false
		p.pending.wakeAt(time.Time{})
	}
}

// apply takes a request, which may both answer a response and change a subscription. An error ends the stream.
func (p *protocol) apply(r request) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.variant.carries(r.typeURL) {
		return status.Errorf(codes.InvalidArgument, "type_url %.100q does not belong on this stream", r.typeURL)
	}
	t, served := resource.TypeOf(r.typeURL)
	if !served {
		p.warnOfType(r.typeURL)
		return nil
	}
	sub := &p.subs[t]
	p.planner.responses.noteAnswer(r.nonce)
	if r.rejected {
		p.logRejection(t, r)
	}
	p.takeAnswer(t, sub.answered(r))
	if t == resource.Secret {
		p.noteRoots()
	}
	changed, err := p.subscribeWithinLimits(t, r)
	if err != nil {
		p.overLimit = true
		return err
	}
	p.namesChanged = p.namesChanged || changed
	// Most requests are ACKs that nothing waits for.
	planWaits := len(sub.suspects) > 0 || p.planner.isWaiting() || p.endpointsWait && !p.isSettled
	switch {
	case changed || r.rejected || planWaits:
		p.pending.replan()
	case p.endpointsWait && t == resource.Endpoint:
		p.pending.wakeAt(cmp.Or(sub.busyUntil(), time.Now()))
	}
	return nil
}

func (p *protocol) warnOfType(typeURL string) {
	if p.warnedOfType {
		return
	}
	p.warnedOfType = true
	p.log.Warn("a proxy asks for a type that xds does not serve",
		"type", fmt.Sprintf("%.200s", typeURL),
		"fix", "point that part of its bootstrap at another server")
}

// takeAnswer asks for the substitutes of what the client has rejected, and has that tried again.
func (p *protocol) takeAnswer(t resource.Type, a answer) {
	if a.propagation > 0 {
		p.metrics.propagation.Observe(a.propagation.Seconds())
	}
	if p.source == nil {
		return
	}
	retrier := &p.planner.retrier
	var substituted []culprit
	for _, c := range a.culprits {
		// A listener's substitute has the same port, unless an override chose another.
		unbound := t == resource.Listener && nackSaysCannotBind(c.reason) && !c.Overridden
		switch {
		case !p.subs[t].holds(c.Resource):
			// Another version is on its way.
		case c.Urgent:
			p.source.rejectIntentions(c)
		case unbound:
			retrier.unbound.add(c.Name)
			retrier.schedule(time.Now())
		case c.HasSubstitute:
			substituted = append(substituted, c)
			retrier.schedule(time.Now())
		}
	}
	p.source.updateRejected(substituted, a.accepted)
}

func (p *protocol) logRejection(t resource.Type, r request) {
	p.metrics.rejections[t].Inc()
	reason := shortReason(r.reason)
	if reason != p.lastRejection && p.warnings.Allow() {
		p.lastRejection = reason
		p.log.Warn("a proxy rejected an update", "type", t.String(), "reason", reason)
	}
}

// subscribeWithinLimits is subscribe, with an error if the client has then named too much.
func (p *protocol) subscribeWithinLimits(t resource.Type, r request) (changed bool, err error) {
	sub := &p.subs[t]
	isFirst := !sub.active
	before := len(sub.names)
	changed = p.subscribe(t, r)
	// A client may still name what we have just taken away, so only growth counts.
	if isFirst || len(sub.names) > before {
		err = p.names.check(t, &p.subs, r, isFirst)
	}
	return changed, cmp.Or(err, checkNameSizes(sub, r))
}

// subscribe applies the names in a request, and reports whether they changed the subscription.
func (p *protocol) subscribe(t resource.Type, r request) (changed bool) {
	sub := &p.subs[t]
	if !p.variant.delta {
		// Envoy drops the * from its request when it first asks for a cluster on demand, but still takes each
		// response for the complete set.
		keepWildcard := t == resource.Cluster && p.isEnvoy
		return sub.applyStateOfTheWorld(r, keepWildcard)
	}
	endpointsFirst := t == resource.Endpoint && !sub.active && !p.subs[resource.Cluster].active
	if endpointsFirst && p.variant.isAggregated() {
		// An Envoy that reconnects while warming asks for no clusters until it has had their endpoints again.
		for name := range r.initialVersions {
			sub.mustResend(name)
		}
	}
	return sub.applyDelta(r)
}

// outgoing is what a sender must write in one turn.
type outgoing struct {
	// responses is valid until the next turn.
	responses []response
	// mayBlock is set when writing them may have to wait for the client to read.
	mayBlock bool
	// endAfter ends the stream after the responses.
	endAfter error
}

// due returns what to send now, and sets the time to look again if nothing happens.
func (p *protocol) due() (out outgoing) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.source == nil || p.overLimit {
		return out
	}
	now := time.Now()
	hadReadAll := p.planner.responses.unreadNonce == 0
	busyUntil := p.subs[resource.Endpoint].busyUntil()
	// This much room costs no allocation.
	var room [32]*endpointsWatch
	endpoints, changed, endpointsLeft := p.pending.drain(room[:0], now.Before(busyUntil))
	p.endpointsWait = endpointsLeft

	var done bool
	var retryAt time.Time
	if p.isSettled && !changed.needsPlan {
		out.responses, done = p.pushEndpoints(endpoints, now)
	}
	if !done {
		p.takeChanges(endpoints, changed, now)
		out.responses, retryAt, out.endAfter = p.plan(now)
	}
	if p.endpointsWait {
		retryAt = earliest(retryAt, busyUntil)
	}
	p.pending.wakeAt(retryAt)
	// gRPC takes one message of any size without waiting, as long as it holds no other for the stream.
	out.mayBlock = len(out.responses) > 1 || len(out.responses) == 1 && !hadReadAll
	return out
}

// takeChanges brings the source up to date, and marks what may differ as dirty.
func (p *protocol) takeChanges(endpoints []*endpointsWatch, changed changeFlags, now time.Time) {
	if p.namesChanged {
		p.source.coverNames(&p.subs)
		p.namesChanged = false
	}
	for _, w := range endpoints {
		p.subs[resource.Endpoint].dirty.add(w.assignment.Name)
	}
	if changed.leaves || p.source.secrets.takeRelease(now) {
		p.subs[resource.Secret].allDirty = true
	}
	p.source.refresh(&p.subs, changed)
}

// plan returns the responses for what is dirty, and when to plan again. An error ends the stream after the responses.
func (p *protocol) plan(now time.Time) (responses []response, retryAt time.Time, err error) {
	p.isSettled = false
	current := p.source.current
	switch {
	case p.source.latest == nil:
		return nil, time.Time{}, nil
	case p.isHeld:
		return p.planner.planHeld(&p.subs, p.source, now, p.lastSent), time.Time{}, nil
	case current == nil:
		return p.planner.planIntentions(&p.subs, p.source, now), time.Time{}, nil
	case p.source.node.OnlyEndpoints:
		return p.planner.planEndpoints(&p.subs, p.source, now), time.Time{}, nil
	case current.Replaced:
		return nil, time.Time{}, errReplaced
	}
	needsConsul, denies := p.source.needsConsul()
	if needsConsul && p.mayRelay {
		err = errRelayChoiceChanged
		// The stream ends, so that the proxy reconnects and is relayed. A snapshot that denies callers is sent first,
		// since the relay may fail. Any other would only break calls that Consul is about to serve.
		if !denies {
			return nil, time.Time{}, err
		}
	}
	secrets := &p.subs[resource.Secret]
	secretsMayChange := secrets.allDirty || len(secrets.dirty) > 0
	responses, retryAt = p.planner.plan(&p.subs, p.source, now)
	if secretsMayChange {
		// A client that has reconnected with the current roots is sent nothing to ACK.
		p.noteRoots()
	}
	p.isSettled = p.hasSettled()
	return responses, earliest(retryAt, p.source.secrets.releaseAt), err
}

// syncsLocked returns the Sync of each type that the client has asked for. The caller holds mu, and there is a source.
func (p *protocol) syncsLocked() map[string]Sync {
	timeout := p.planner.ackTimeout
	snapshotOverdue := p.source.current == nil && time.Since(p.planner.opened) > timeout
	syncs := map[string]Sync{}
	for t := range resource.Type(resource.NumTypes) {
		if p.subs[t].active {
			syncs[t.String()] = p.subs[t].sync(timeout, snapshotOverdue)
		}
	}
	return syncs
}

// takesLocked returns what the client has subscribed to. The caller holds mu.
func (p *protocol) takesLocked() Takes {
	clusters := &p.subs[resource.Cluster]
	return Takes{
		AllClusters:    clusters.wildcard && !p.source.node.OnlyEndpoints,
		ClustersByName: len(clusters.names) > 0 && !p.source.node.OnlyEndpoints,
		ReadyRoutes:    p.subs[resource.Route].names.has(mesh.OwnRoutes) && !p.source.node.OnlyEndpoints,
		Endpoints:      slices.Collect(maps.Keys(p.subs[resource.Endpoint].names)),
	}
}

// holdings returns what the client has been sent.
func (p *protocol) holdings() Holdings {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.source == nil || p.source.current == nil {
		return Holdings{}
	}
	var h Holdings
	// A user-run client may have its certificate from elsewhere.
	if !p.source.node.IsOwn() || p.subs[resource.Secret].held[mesh.LeafSecret] != nil {
		h.Expires = p.source.secrets.firstExpiry()
	}
	for t := range p.subs {
		for _, held := range p.subs[t].held {
			if held.Body != nil {
				h.Resources = append(h.Resources, held)
			}
		}
	}
	return h
}

func (p *protocol) problems() []mesh.Problem {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.source == nil || p.source.current == nil {
		return nil
	}
	return p.source.problems()
}
