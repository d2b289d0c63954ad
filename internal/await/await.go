// Package await has the two ways in which the server's goroutines wait: for a signal, and for a time.
package await

import (
	"context"
	"time"
)

// Signal wakes the one goroutine that receives from it. Notifications that arrive before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a Signal that has not been notified.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns on a notification, after a time limit, or when ctx ends. It reports whether ctx is still live.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	if limit > 0 {
		select {
		case <-ctx.Done():
		case <-s:
		case <-time.After(limit):
		}
	}
	return ctx.Err() == nil
}

// Sleep returns after a time, or when ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	var never Signal
	return never.Wait(ctx, d)
}

// Tick is Sleep until the clock shows the next multiple of a period. So the server's polls wake it together, and waking
// up is most of what it spends while idle.
func Tick(ctx context.Context, period time.Duration) bool {
	now := time.Now()
	return Sleep(ctx, now.Truncate(period).Add(period).Sub(now))
}
