package ads

import (
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/resource"
)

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
	t, ok := resource.TypeOf(r.typeURL)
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
	if t == resource.Listener && r.nonce != "" {
		st.rebind.answered(sub, r)
	}
	st.answered(sub, r)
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

func (st *stream) subscribe(t resource.Type, r request) (changed bool) {
	sub := &st.subs[t]
	if !st.wire.delta {
		// Envoy drops the * from its request when it first asks for a cluster on demand, but still takes each
		// response for the complete set.
		return sub.applyWorld(r, t == resource.Cluster && st.client.envoy)
	}
	if t == resource.Endpoint && !sub.active && !st.subs[resource.Cluster].active && st.wire.only == "" {
		// An Envoy that reconnects while warming asks for no clusters until it has had their endpoints again.
		for name := range r.held {
			sub.mustResend(name)
		}
	}
	return sub.applyDelta(r)
}

func (st *stream) noteRejection(t resource.Type, r request) {
	st.server.metrics.rejections[t].Inc()
	reason := r.shortReason()
	for _, culprit := range st.subs[t].culprits(r) {
		if st.source != nil {
			st.source.reject(culprit, reason)
		}
	}
	if reason != st.lastRejection && st.server.warnings.Allow() {
		st.lastRejection = reason
		st.log.Warn("a proxy rejected an update", "type", t.String(), "reason", reason)
	}
}
