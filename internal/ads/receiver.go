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
		r, err := w.receive(withNode)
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
func receiveRequests(w *wire, p *protocol, r request) error {
	for {
		err := p.apply(r)
		if err != nil {
			return err
		}
		r, err = w.receive(withoutNode)
		if err != nil {
			return newReceiveError(err)
		}
	}
}
