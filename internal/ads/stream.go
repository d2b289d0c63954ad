package ads

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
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

	mu sync.Mutex
	// These are for Status.
	state        State
	reason       string
	proxy        nodes.Proxy
	unconfigured bool
	// relayedAnswers is by resource type.
	relayedAnswers map[string]Sync

	subs [resource.NumTypes]subscription
	// source is nil until the client is admitted, and again once the stream has ended.
	source       *source
	namesChanged bool
	// warmingSince and removingSince say since when listeners and removals have been held back; retryAt is when that ends.
	now, warmingSince, removingSince, retryAt time.Time
	rebind                                    rebind
	nonces                                    uint64
	out                                       []response
	lastRejection                             string
	warnedOfType                              bool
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
	if len(metadata.ValueFromIncomingContext(ctx, relayedHeader)) > 0 {
		return status.Error(codes.FailedPrecondition, "--fallback leads to an xds; give it Consul's own gRPC port")
	}
	first, err := st.firstRequest(ctx)
	if err != nil {
		return st.conclude(err)
	}
	st.mu.Lock()
	st.client, st.opened, st.unconfigured = newClient(ctx, first.node), time.Now(), first.holdsNothing()
	st.mu.Unlock()
	st.log = st.log.With("proxy", fmt.Sprintf("%.256s", st.client.id))
	defer st.enter("", "")
	return st.conclude(st.run(ctx, &first))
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

// run clears the first request once it has been used, since its node is large.
func (st *stream) run(ctx context.Context, first *request) (err error) {
	holdsNothing := first.holdsNothing()
	listen := sync.OnceFunc(func() {
		first.node, first.delta = nil, nil
		go st.receive(*first)
	})
	if !st.mayRelay() {
		// Otherwise the next requests stay unread until it is known whom they are for.
		listen()
	}
	// Asking Consul takes a deep stack, which this goroutine would keep for as long as the stream lasts.
	var admitted *admission
	var asking sync.WaitGroup
	asking.Go(func() { admitted, err = st.admitOrResume(ctx, holdsNothing) })
	asking.Wait()
	served := err == nil
	if served && admitted.relayed != "" {
		err = st.serveRelayed(ctx, admitted, *first)
	} else if served {
		listen()
		err = st.serveAdmitted(ctx, admitted)
	}
	if code := codeOf(err); code == codes.PermissionDenied || code == codes.Unauthenticated {
		st.server.stale.refused(st.client, served, !holdsNothing, err)
	} else if served && admitted.relayed == "" {
		st.server.spares.keep(st.client, admitted)
		return err
	}
	admitted.close()
	return err
}

// accepted clears what is remembered against the client.
func (st *stream) accepted() {
	st.server.stale.served(st.client)
	st.server.refused.forget(st.client.key())
	st.mu.Lock()
	defer st.mu.Unlock()
	st.unconfigured = false
}

func (st *stream) serveAdmitted(ctx context.Context, admitted *admission) error {
	st.accepted()
	st.log.Debug("serving a stream", "identity", admitted.node.Identity().Name)
	st.setSource(admitted.source(st))
	defer st.setSource(nil)
	st.enter(Serving, "")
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
	if code == codes.Unavailable {
		st.log.Debug("asking a proxy to reconnect", "cause", message)
		return status.Error(code, message)
	}
	st.server.metrics.refused.Inc()
	st.server.refused.add(st, message)
	if st.server.warnings.Allow() {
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
