// Package identity decides what the holder of a token may have. A stream's token goes in; out come the services that
// it may read and, where it may write a service, that service's leaf certificate, kept fresh.
package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
)

// The reasons for which a Session is refused or ended.
var (
	ErrUnknownToken = errors.New("the token in x-consul-token is not known to Consul (ACL not found)")
	// ErrRightsChanged is no refusal: the stream should be opened again.
	ErrRightsChanged = errors.New("the token's policies changed")
)

// DeniedError is a token that lacks a permission.
type DeniedError struct {
	Accessor, Permission string
}

func (e *DeniedError) Error() string {
	if e.Accessor == anonymousAccessor {
		return "no token was sent in x-consul-token, and the anonymous token lacks " + e.Permission
	}
	return fmt.Sprintf("the token with accessor %q lacks %s", e.Accessor, e.Permission)
}

// IsDenied reports whether an error is a *DeniedError.
func IsDenied(err error) bool {
	_, denied := errors.AsType[*DeniedError](err)
	return denied
}

const anonymousAccessor = "00000000-0000-0000-0000-000000000002"

// Catalog is what an Authority needs from the mirror of Consul.
type Catalog interface {
	// Names returns the service names to ask about, by datacenter; NamesChanged says when to call it again.
	Names() map[string][]string
	NamesChanged() <-chan struct{}
	SetRights(scope string, rights map[string]map[string]bool)
	ActiveRoot() string
}

// Options tune an Authority. The zero value is usable.
type Options struct {
	// RecheckEvery is how often tokens in use are checked again. Editing a policy wakes no query.
	RecheckEvery time.Duration
	Logger       *slog.Logger
	// SigningAddress is a server's gRPC port, with https:// for TLS. By default it is found in the catalog.
	SigningAddress string
	Metrics        prometheus.Registerer
}

// DefaultRecheck leaves room, within 90 s, for the 30 s that a client agent caches a token.
const DefaultRecheck = 50 * time.Second

// Authority checks tokens and obtains certificates.
type Authority struct {
	consul  consul
	catalog Catalog
	options Options
	log     *slog.Logger
	// Proxies without a leaf have signers of their own, so that renewals never keep them waiting.
	firstSigners, renewalSigners chan struct{}
	running                      sync.WaitGroup
	issued                       prometheus.Counter

	mu     sync.Mutex
	tokens map[string]*token
	scopes map[string]*scope
	leaves map[leafKey]*leaf
	// operators holds when each token was last found good enough for the admin port.
	operators map[string]time.Time
}

// New returns an Authority. Config must have been completed by api.NewClient or catalog.NewMirror.
func New(config *api.Config, catalog Catalog, options Options) (*Authority, error) {
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the Consul settings: %w", err)
	}
	options.RecheckEvery = cmp.Or(options.RecheckEvery, DefaultRecheck)
	a := &Authority{
		consul:  consul{config: config, client: client, slots: make(chan struct{}, checkers)},
		catalog: catalog, options: options, log: cmp.Or(options.Logger, slog.Default()),
		firstSigners: make(chan struct{}, firstSigners), renewalSigners: make(chan struct{}, renewalSigners),
		tokens: map[string]*token{}, scopes: map[string]*scope{}, leaves: map[leafKey]*leaf{}, operators: map[string]time.Time{},
	}
	a.registerMetrics(options.Metrics)
	return a, nil
}

// Run passes the catalog's changes on to scopes and leaves until ctx ends.
func (a *Authority) Run(ctx context.Context) {
	var names map[string][]string
	var root string
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.catalog.NamesChanged():
			if current := a.catalog.Names(); !maps.EqualFunc(names, current, slices.Equal) {
				names = current
				wakeAll(a, a.scopes, func(s *scope) chan struct{} { return s.wake })
			}
		case <-tick.C:
			if current := a.catalog.ActiveRoot(); current != root {
				root = current
				wakeAll(a, a.leaves, func(l *leaf) chan struct{} { return l.wake })
			}
		}
	}
}

// Wait returns once the work for all Sessions has stopped. Close them first.
func (a *Authority) Wait() { a.running.Wait() }

func wakeAll[K comparable, V any](a *Authority, all map[K]V, wake func(V) chan struct{}) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, item := range all {
		signal(wake(item))
	}
}

// start runs work until the returned function is called.
func (a *Authority) start(work func(context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(context.Background())
	a.running.Go(func() { work(ctx) })
	return cancel
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// pause waits for the time or a wake, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

func newRetry(longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{
		InitialInterval: 50 * time.Millisecond, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.33,
	}
}
