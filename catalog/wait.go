package catalog

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// cancelGroup hands out contexts that can be cancelled all at once. The zero value is usable.
type cancelGroup struct {
	mu      sync.Mutex
	cancels map[context.Context]context.CancelFunc
}

// withCancel is context.WithCancel, for a context that the next cancelAll also ends.
func (g *cancelGroup) withCancel(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cancels == nil {
		g.cancels = map[context.Context]context.CancelFunc{}
	}
	g.cancels[ctx] = cancel
	return ctx, func() {
		cancel()
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.cancels, ctx)
	}
}

func (g *cancelGroup) cancelAll() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, cancel := range g.cancels {
		cancel()
	}
	g.cancels = nil
}

// repeat calls run until ctx ends, with a context that lasts until the next cancelAll. Run must block until then.
func (g *cancelGroup) repeat(ctx context.Context, run func(context.Context)) {
	for ctx.Err() == nil {
		round, cancel := g.withCancel(ctx)
		run(round)
		cancel()
	}
}

// newRetry returns the back-off after an error. It stays near one second, so that changes flow again soon after Consul
// returns.
func newRetry() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     50 * time.Millisecond,
		MaxInterval:         750 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.33,
	}
}
