package ads

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// stream owns the parts of one xDS stream, and starts their goroutines. The handler neither receives nor sends, so that
// it can end the stream whatever the client does.
type stream struct {
	server *Server
	wire   wire
	log    *slog.Logger
	// end ends the stream. The first cause becomes its status.
	end     context.CancelCauseFunc
	pending pendingChanges
	sender  sender
	// judgedBy is the last Canary that the stream was found to agree with. Only Server.Run uses it.
	judgedBy *Canary

	// mu guards the fields below. The record and the protocol share it, so that a Status shows both at one moment.
	mu sync.Mutex
	// client has only a peer until the first request. It never changes after that, and is then read without mu.
	client   client
	record   statusRecord
	protocol protocol
}

func newStream(server *Server, w wire, end context.CancelCauseFunc) *stream {
	peer := peerOf(w.Context())
	st := &stream{
		server: server,
		wire:   w,
		log:    server.log.With("peer", peer),
		end:    end,
		client: client{peer: peer},
	}
	st.sender = sender{
		pool:      server.senders,
		wire:      &st.wire,
		protocol:  &st.protocol,
		metrics:   &server.metrics,
		fail:      st.fail,
		wokeEarly: await.NewSignal(),
	}
	st.pending.sender = &st.sender
	st.record = statusRecord{mu: &st.mu, gauge: server.metrics.streams}
	return st
}

// begin takes what the first request says about the client, and sets up the protocol for it.
func (st *stream) begin(ctx context.Context, first *request) {
	c := newClient(ctx, first)
	st.log = st.log.With("proxy", shorten(c.id))
	options := &st.server.options
	if v := st.wire.variant; v.onlyType == resource.Cluster.URL() && c.own != nil && c.own.ServerCluster() != "" {
		st.wire.withoutADS = &mesh.ServerAccess{Cluster: c.own.ServerCluster(), Token: c.token, StateOfTheWorld: !v.delta}
	}

	st.mu.Lock()
	defer st.mu.Unlock()
	st.client = c
	st.record.unconfigured = first.holdsNothing()
	st.protocol = protocol{
		variant:  st.wire.variant,
		isEnvoy:  c.isEnvoy,
		names:    newNameLimit(c, options.Limits, st.server.store),
		mayRelay: options.Fallback.accepts(st.wire.variant, c),
		trusts:   func(pem string) { st.server.rootGate.awaitedTrusts(st.client, pem) },
		pending:  &st.pending,
		metrics:  &st.server.metrics,
		log:      st.log,
		warnings: st.server.warnings,
		mu:       &st.mu,
		planner:  newPlanner(st.wire.variant, options.AckTimeout),
	}
}

// run admits the client, serves or relays it, and returns why the stream ended.
func (st *stream) run(ctx context.Context, first *request) error {
	holdsNothing := first.holdsNothing()
	// The requests of a stream that may be relayed stay unread until it is known whom they are for.
	mayRelay := st.protocol.mayRelay
	if !mayRelay {
		st.startReceiver(first)
	}
	a, err := st.admit(ctx, holdsNothing)
	admitted := err == nil
	switch {
	case admitted && !a.isRelayed():
		if mayRelay {
			st.startReceiver(first)
		}
		isHeld := a.resumed && !holdsNothing
		err = st.serve(ctx, a, isHeld)
	case admitted:
		err = st.relay(ctx, a, first.deltaMessage)
	}
	st.release(a, err, admitted, holdsNothing)
	return err
}

// release closes an admission, or keeps it for a client that was served and may come back.
func (st *stream) release(a *admission, endedWith error, admitted, heldNothing bool) {
	switch {
	case isTokenRefusal(codeOf(endedWith)):
		st.server.staleProxies.refused(st.client, admitted, !heldNothing, endedWith)
		a.close()
	case admitted && !a.isRelayed():
		st.server.recentAdmissions.keep(st.client, a, st.protocol.sentVersions())
	default:
		a.close()
	}
}

// admit finds out who the client is. It returns an admission to close even with an error.
func (st *stream) admit(ctx context.Context, holdsNothing bool) (a *admission, err error) {
	ad := &admitter{
		store:        st.server.store,
		cache:        st.server.cache,
		authority:    st.server.authority,
		consul:       st.server.consul,
		recent:       &st.server.recentAdmissions,
		client:       &st.client,
		isAggregated: st.wire.variant.isAggregated(),
		holdsNothing: holdsNothing,
		record:       &st.record,
		log:          st.log,
		end:          st.end,
		leafChanged:  st.pending.leafChanged,
		sendRoots:    st.sendRoots,
		wake:         st.sender.wokeEarly,
	}
	if st.protocol.mayRelay {
		ad.fallback = st.server.options.Fallback
	}
	return ad.admitOrResume(ctx)
}

// startReceiver hands the client's requests to the protocol, from the first on. It empties that one, which is large.
func (st *stream) startReceiver(first *request) {
	next := &laterRequest{variant: st.wire.variant, request: *first}
	*first = request{}
	go func() { st.fail(receiveRequests(&st.wire, &st.protocol, next)) }()
}

// serve sends an admitted client its configuration until the stream must end. It waits with little on its stack, so
// that Go takes back what asking Consul has added to that.
func (st *stream) serve(ctx context.Context, a *admission, isHeld bool) error {
	roots := st.joinRootGate(a)
	defer roots.leave()
	defer st.protocol.detach()
	st.startServing(ctx, a, roots, isHeld)
	if isHeld && st.server.consul.awaitBack(ctx) == nil {
		st.record.serving()
		st.protocol.release()
	}
	return a.watch(ctx, &st.client, st.record.stillRelayed)
}

func (st *stream) startServing(ctx context.Context, a *admission, roots *rootHolder, isHeld bool) {
	st.accepted()
	st.log.Debug("serving a stream", "identity", a.node.Identity().Name)
	src := newSource(st.server.cache, &st.pending, st.client.id, a, roots)
	src.agents = agentAsker{
		connections: &st.server.toAgents,
		security:    st.server.options.AgentCredentials,
		proxyID:     a.proxy.ID,
		token:       a.session.Secret(),
		log:         st.log,
		notify:      st.pending.replan,
	}
	st.protocol.attach(src, st.server.recentAdmissions.lastSent(st.client), isHeld)
	if isHeld {
		st.record.waiting(NotSynced, notInSync)
	} else {
		st.record.serving()
	}
	st.sender.start(ctx)
}

// relay passes the stream on to Consul's own xDS, until either side ends it or the reason for relaying it passes.
func (st *stream) relay(ctx context.Context, a *admission, first *discoveryv3.DeltaDiscoveryRequest) error {
	st.record.relayed(a.relayReason)
	st.log.Info("relaying a proxy to Consul", "reason", a.relayReason)
	go func() { st.fail(a.watch(ctx, &st.client, st.record.stillRelayed)) }()

	consul, err := st.server.options.Fallback.open(ctx, a.session.Secret())
	if err != nil {
		return relayError(err)
	}
	if a.proxy.ConsulNode != "" {
		setNodeName(first.GetNode(), a.proxy.ConsulNode)
	}
	r := relay{
		client:  &st.wire,
		consul:  consul,
		record:  &st.record,
		metrics: &st.server.metrics,
	}
	go func() { st.fail(r.forwardRequests(first)) }()
	go func() { st.fail(r.forwardResponses(st.accepted)) }()
	<-ctx.Done()
	return context.Cause(ctx)
}

// accepted clears what is remembered against the client, now that it gets a configuration.
func (st *stream) accepted() {
	st.server.staleProxies.served(st.client)
	st.server.refusals.forget(st.client.key())
	st.record.configured()
}

// fail ends the stream with the error that one of its goroutines returned, if there is one.
func (st *stream) fail(err error) {
	if failed, ok := errors.AsType[receiveError](err); ok {
		// A message was too large or no request. gRPC has sent the status and cancelled the stream by now, so the
		// handler sees only a client that went away, and the refusal must be recorded here.
		if !isOrdinaryEnd(failed.cause) {
			_ = st.conclude(failed.cause)
		}
		err = errClientGone
	}
	if err != nil {
		st.end(err)
	}
}

// conclude turns the reason for a stream's end into its gRPC status, and records it if it is a refusal.
func (st *stream) conclude(err error) error {
	if isOrdinaryEnd(err) {
		st.log.Debug("a stream ended")
		return nil
	}
	code := codeOf(err)
	message := status.Convert(err).Message()
	if code == codes.Unavailable {
		st.log.Debug("asking a proxy to reconnect", "cause", message)
		return status.Error(code, message)
	}
	st.server.metrics.refused.Inc()
	last, key := st.status()
	st.server.refusals.add(key, last.refused(causeOf(err), message))
	if st.server.warnings.Allow() {
		st.log.Warn("refusing a stream", "status", code.String(), "cause", message)
	}
	return status.Error(code, message)
}

// status returns the stream's Status, and the key of its client.
func (st *stream) status() (Status, clientKey) {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.record.statusLocked(&st.client)
	s.isOneOfMany = !st.wire.variant.isAggregated() || st.client.profile() == mesh.Proxyless
	s.protocols = []*protocol{&st.protocol}
	source := st.protocol.source
	if source != nil {
		s.Node = source.key()
		s.Types = st.protocol.syncsLocked()
		if s.Node.IsOwn() {
			s.Takes = st.protocol.takesLocked()
		}
	}
	if s.Node.OnlyEndpoints && s.State == Serving {
		s.Reason = "it has neither a registration nor node.metadata.xds, so it gets only the endpoints that it names"
	}
	return s, st.client.key()
}
