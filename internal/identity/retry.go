package identity

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/xds/xds/internal/await"
)

const (
	// unknownTokenGrace is how long an unknown token is retried: Nomad starts a sidecar before its token has
	// replicated.
	unknownTokenGrace = 10 * time.Second
	// slowRetry paces the attempts that no proxy is waiting for.
	slowRetry = 5 * time.Second
)

// newBackOff paces the attempts that a proxy may be waiting for.
func newBackOff() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval:     50 * time.Millisecond,
		MaxInterval:         600 * time.Millisecond,
		Multiplier:          2,
		RandomizationFactor: 0.33,
	}
}

// untilAnswered repeats an attempt for as long as Consul gives no answer, and for unknownTokenGrace when it does not
// know the token. A denial is an answer.
func untilAnswered(ctx context.Context, attempt func() error) error {
	retry := newBackOff()
	var unknownSince time.Time
	for {
		err := attempt()
		if err == nil || IsDenied(err) {
			return err
		}
		if errors.Is(err, ErrUnknownToken) {
			if unknownSince.IsZero() {
				unknownSince = time.Now()
			}
			if time.Since(unknownSince) >= unknownTokenGrace {
				return err
			}
		}
		if !await.Sleep(ctx, retry.NextBackOff()) {
			return context.Cause(ctx)
		}
	}
}
