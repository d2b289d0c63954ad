package ads

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/snapshot"
)

// stream is one xDS stream. One goroutine receives and one sends, so that a client which stops reading blocks
// nothing else, and the handler can still end the stream.
type stream struct {
	server *Server
	wire   wire
	client client
	log    *slog.Logger
	id     string
	opened time.Time
	end    context.CancelCauseFunc
	inbox  inbox

	mu   sync.Mutex
	subs [snapshot.NumTypes]subscription
	// source is nil until the client is admitted, and again once the stream has ended.
	source       *source
	namesChanged bool
	// warmingSince and removingSince say since when listeners and removals have been held back; retryAt is when that ends.
	warmingSince, removingSince, retryAt time.Time
	rebind                               rebind
	nonces                               uint64
	out                                  []response
	lastRejection                        string
	warnedOfType                         bool
}

func (s *Server) serve(w wire) error {
	ctx, end := context.WithCancelCause(w.Context())
	defer end(nil)
	st := &stream{
		server: s, wire: w, client: client{peer: peerOf(ctx)}, id: strconv.FormatUint(s.streamIDs.Add(1), 36),
		end: end, inbox: inbox{wake: make(chan struct{}, 1)},
	}
	st.log = s.log.With("peer", st.client.peer)
	remove, err := s.streams.add(st, st.client.address())
	if err != nil {
		return st.conclude(err)
	}
	defer remove()
	if s.draining.Load() {
		return errDraining()
	}
	first, err := st.firstRequest(ctx)
	if err != nil {
		return st.conclude(err)
	}
	st.client, st.opened = newClient(ctx, first.node), time.Now()
	st.log = st.log.With("proxy", fmt.Sprintf("%.256s", st.client.id))
	first.node = nil
	go st.receive(first)
	return st.conclude(st.run(ctx, len(first.held) == 0 && first.version == ""))
}

func (st *stream) firstRequest(ctx context.Context) (request, error) {
	arrived := make(chan request, 1)
	go func() {
		if r, err := st.wire.receive(true); err != nil {
			st.receiveFailed(err)
		} else {
			arrived <- r
		}
	}()
	select {
	case r := <-arrived:
		return r, checkNode(r.node)
	case <-ctx.Done():
		return request{}, context.Cause(ctx)
	case <-time.After(firstRequestTimeout):
		return request{}, exhausted("a stream must send its first request within %s", firstRequestTimeout)
	}
}

func (st *stream) run(ctx context.Context, holdsNothing bool) error {
	server := st.server
	server.metrics.waiting.Inc()
	admitted, err := st.admitOrResume(ctx, holdsNothing)
	server.metrics.waiting.Dec()
	served := err == nil
	if served {
		err = st.serveAdmitted(ctx, admitted)
	}
	if code := codeOf(err); code == codes.PermissionDenied || code == codes.Unauthenticated {
		server.stale.refused(st.client, served, err)
	} else if served {
		server.spares.keep(st.client, admitted)
		return err
	}
	admitted.close()
	return err
}

func (st *stream) serveAdmitted(ctx context.Context, admitted *admission) error {
	st.server.stale.served(st.client)
	st.server.metrics.serving.Inc()
	defer st.server.metrics.serving.Dec()
	st.log.Debug("serving a stream", "identity", admitted.node.Identity())
	st.setSource(admitted.source(st))
	defer st.setSource(nil)
	go st.push(ctx)
	return admitted.stay(ctx, st.client)
}

func (st *stream) setSource(s *source) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.source != nil {
		st.source.close()
	}
	if st.source = s; s != nil {
		if s.node.IsOwn() {
			s.ask(&st.subs)
		}
		if s.next == nil {
			s.follow()
		}
	}
}

// conclude turns the reason for a stream's end into its status. A proxy that simply goes away is not an error.
func (st *stream) conclude(err error) error {
	if err = quietly(err); err == nil {
		st.log.Debug("a stream ended")
		return nil
	}
	code, message := codeOf(err), status.Convert(err).Message()
	if code != codes.Unavailable {
		st.server.metrics.refused.Inc()
	}
	if code == codes.Unavailable {
		st.log.Debug("asking a proxy to reconnect", "cause", message)
	} else if st.server.refusals.Allow() {
		st.log.Warn("refusing a stream", "status", code.String(), "cause", message)
	}
	return status.Error(code, message)
}

func codeOf(err error) codes.Code {
	switch {
	case errors.As(err, new(*identity.DeniedError)):
		return codes.PermissionDenied
	case errors.Is(err, identity.ErrUnknownToken):
		return codes.Unauthenticated
	case errors.Is(err, identity.ErrRightsChanged):
		return codes.Unavailable
	}
	return status.Code(err)
}

var errGone = errors.New("the client went away")

func quietly(err error) error {
	if errors.Is(err, errGone) || errors.Is(err, io.EOF) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}

func transportError(err error) error {
	if code := status.Code(err); code == codes.Canceled || code == codes.Unavailable || code == codes.DeadlineExceeded {
		return errGone
	}
	return err
}

func (st *stream) receive(r request) {
	for {
		err := st.apply(r)
		if err != nil {
			st.end(err)
			return
		}
		if r, err = st.wire.receive(false); err != nil {
			st.receiveFailed(err)
			return
		}
	}
}

// receiveFailed reports a message that is too large or no request. gRPC has sent the status and cancelled the stream
// by then, so the handler sees only a client that went away.
func (st *stream) receiveFailed(err error) {
	if err = quietly(transportError(err)); err != nil {
		_ = st.conclude(err)
	}
	st.end(errGone)
}

func (st *stream) apply(r request) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	t, ok := snapshot.TypeOf(r.typeURL)
	switch {
	case r.typeURL == "" || st.wire.only != "" && r.typeURL != st.wire.only:
		return status.Errorf(codes.InvalidArgument, "type_url %.100q does not belong on this stream", r.typeURL)
	case !ok:
		if !st.warnedOfType {
			st.log.Warn("a proxy asks for a type that xds does not serve", "type", fmt.Sprintf("%.200s", r.typeURL),
				"fix", "point that part of its bootstrap at another server")
		}
		st.warnedOfType = true
		return nil
	}
	sub := &st.subs[t]
	if r.rejected {
		st.noteRejection(t, r)
	}
	if t == snapshot.Listener && r.nonce != "" {
		st.rebind.answered(sub, r)
	}
	if r.nonce == sub.nonce {
		sub.awaiting = false
	}
	changed := st.subscribe(t, r)
	if err := st.checkNames(sub, r); err != nil {
		return err
	}
	st.namesChanged = st.namesChanged || changed
	// Most requests are ACKs that nothing waits for.
	if changed || r.rejected || !st.retryAt.IsZero() {
		st.inbox.poke()
	}
	return nil
}

func (st *stream) subscribe(t snapshot.Type, r request) (changed bool) {
	sub := &st.subs[t]
	if !st.wire.delta {
		// Envoy drops the * from its request when it first asks for a cluster on demand, but still takes each
		// response for the complete set.
		return sub.applyWorld(r, t == snapshot.Cluster && st.client.envoy)
	}
	if t == snapshot.Endpoint && !sub.active && !st.subs[snapshot.Cluster].active && st.wire.only == "" {
		// An Envoy that reconnects while warming asks for no clusters until it has had their endpoints again.
		for name := range r.held {
			sub.mustResend(name)
		}
	}
	return sub.applyDelta(r)
}

func (st *stream) noteRejection(t snapshot.Type, r request) {
	st.server.metrics.rejections[t].Inc()
	reason := fmt.Sprintf("%.2000s", strings.TrimSpace(r.reason))
	for _, culprit := range st.subs[t].culprits(r) {
		if st.source != nil {
			st.source.reject(culprit, reason)
		}
	}
	if reason != st.lastRejection && st.server.refusals.Allow() {
		st.lastRejection = reason
		st.log.Warn("a proxy rejected an update", "type", t.String(), "reason", reason)
	}
}

func (st *stream) push(ctx context.Context) {
	retry := time.NewTimer(0)
	defer retry.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-st.inbox.wake:
		case <-retry.C:
		}
		responses, retryAt := st.due()
		for _, r := range responses {
			if ctx.Err() != nil {
				return
			}
			if err := st.wire.send(r); err != nil {
				st.end(transportError(err))
				return
			}
			st.server.metrics.pushes[r.typ].Inc()
		}
		clear(responses)
		if !retryAt.IsZero() {
			retry.Reset(time.Until(retryAt))
		}
	}
}

// due returns the responses to send now, and when to look again if nothing happens.
func (st *stream) due() ([]response, time.Time) {
	st.mu.Lock()
	defer st.mu.Unlock()
	s := st.source
	if s == nil {
		return nil, time.Time{}
	}
	if st.namesChanged && s.node.IsOwn() {
		s.ask(&st.subs)
	}
	st.namesChanged = false
	if s.refresh(st.inbox.drain(&st.subs)) {
		for t := range st.subs {
			st.subs[t].allDirty = true
		}
	}
	if s.current == nil {
		return nil, time.Time{}
	}
	if s.current.Replaced() {
		st.end(status.Error(codes.Unavailable, "the proxy's registration was replaced"))
		return nil, time.Time{}
	}
	st.out = st.out[:0]
	st.plan(time.Now())
	return st.out, st.retryAt
}
