package ads

import (
	"context"
	"time"
)

// awaitFirstRequest returns a stream's first request, the only one whose node is read. It calls fail, which must end
// ctx, if that request cannot be read.
func awaitFirstRequest(ctx context.Context, w *wire, fail func(error)) (*request, error) {
	arrived := make(chan *request, 1)
	go func() {
		r, err := w.receiveFirst()
		if err != nil {
			fail(newReceiveError(err))
			return
		}
		arrived <- &r
	}()
	select {
	case r := <-arrived:
		return r, checkNode(r.node)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-time.After(firstRequestTimeout):
		return nil, exhausted("a stream must send its first request within %s", firstRequestTimeout)
	}
}

// receiveRequests applies a request and all that follow it, and returns why it cannot go on.
func receiveRequests(w *wire, p *protocol, next *laterRequest) error {
	for {
		err := p.apply(next.request)
		if err != nil {
			return err
		}
		next.request = request{}
		if err := w.RecvMsg(next); err != nil {
			return newReceiveError(err)
		}
	}
}
