// Package identity decides what the holder of a token may have. A stream's token goes in; out come the services that
// it may read and, where it may write a service, that service's leaf certificate, kept fresh.
//
// Each stream has a Session. Sessions with one secret share a token, tokens with equal rights share a scope, and the
// Leases of one token on one certificate share a leaf. Each token, scope and leaf is kept current until its last user
// has gone.
package identity

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
)

// Catalog is what an Authority needs from the mirror of Consul.
type Catalog interface {
	// Names returns the service names to ask about, by datacenter.
	Names() map[string][]string
	// NamesChanged receives when Names should be called again.
	NamesChanged() <-chan struct{}
	// SetRights says which names a scope may read, by datacenter. Nil forgets the scope.
	SetRights(scope string, rights map[string]mesh.Rights)
	// ActiveRoot returns the CA root that signs new leaves, in PEM.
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
	// These never change.
	consul  consul
	signer  serverSigner
	catalog Catalog
	options Options
	log     *slog.Logger
	issued  prometheus.Counter
	// These bound the concurrent requests for leaves. First ones have slots of their own, so that renewals never keep
	// a proxy without a leaf waiting.
	firstLeafSlots *semaphore.Weighted
	renewalSlots   *semaphore.Weighted

	// running counts the chores of tokens and leaves, and the goroutines of scopes.
	running   sync.WaitGroup
	operators operatorVerdicts

	// mu guards these maps, and the fields of their values and of Sessions that say so.
	mu sync.Mutex
	// tokens is by secret. It lacks those that have been ended.
	tokens map[string]*token
	scopes map[string]*scope
	leaves map[leafKey]*leaf
}

// New returns an Authority. Config must have been completed by catalog.NewMirror, whose HTTP client times its
// requests out and shares the back-off.
func New(config *api.Config, catalog Catalog, options Options) (*Authority, error) {
	// NewClient writes to its config, which a running Mirror reads.
	client, err := api.NewClient(new(*config))
	if err != nil {
		return nil, fmt.Errorf("cannot use the Consul settings: %w", err)
	}
	options.RecheckEvery = cmp.Or(options.RecheckEvery, DefaultRecheck)
	a := &Authority{
		consul: consul{
			config:      config,
			client:      client,
			slots:       semaphore.NewWeighted(maxTokenChecks),
			remoteSlots: semaphore.NewWeighted(maxTokenChecks),
		},
		signer:         serverSigner{config: config, client: client, address: options.SigningAddress},
		catalog:        catalog,
		options:        options,
		log:            cmp.Or(options.Logger, slog.Default()),
		firstLeafSlots: semaphore.NewWeighted(maxFirstLeafRequests),
		renewalSlots:   semaphore.NewWeighted(maxRenewalRequests),
		operators:      operatorVerdicts{allowedAt: map[string]time.Time{}},
		tokens:         map[string]*token{},
		scopes:         map[string]*scope{},
		leaves:         map[leafKey]*leaf{},
	}
	a.registerMetrics(options.Metrics)
	return a, nil
}

// Run passes the catalog's changes on to scopes and leaves until ctx ends.
func (a *Authority) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { a.followRoot(ctx) })
	var lastNames map[string][]string
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.catalog.NamesChanged():
		}
		names := a.catalog.Names()
		if !maps.EqualFunc(names, lastNames, slices.Equal) {
			lastNames = names
			a.wakeScopes()
		}
	}
}

func (a *Authority) followRoot(ctx context.Context) {
	var last string
	for await.Tick(ctx, time.Second) {
		if root := a.catalog.ActiveRoot(); root != last {
			last = root
			a.wakeLeaves()
		}
	}
}

// Wait returns once the work for all Sessions has stopped. Close them first.
func (a *Authority) Wait() { a.running.Wait() }

func (a *Authority) wakeScopes() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, s := range a.scopes {
		s.namesChanged.Notify()
	}
}

func (a *Authority) wakeLeaves() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.leaves {
		l.upkeep.hurry()
	}
}

// start runs work on a goroutine until the returned function is called.
func (a *Authority) start(work func(context.Context)) context.CancelFunc {
	ctx, cancel := context.WithCancel(context.Background())
	a.running.Go(func() { work(ctx) })
	return cancel
}
