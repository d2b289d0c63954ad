// Package snapshot is the cache of Envoy configuration, keyed by node. The changes of a catalog.Store go in; immutable
// snapshots and endpoints come out. It rebuilds only what read a changed key, and tells the Store what is wanted.
//
// Other programs use New, Run and Follow, which feed go-control-plane's SnapshotCache. The remaining methods take types
// that are internal to xds, and serve its own stream handler.
package snapshot

import (
	"cmp"
	"context"
	"log/slog"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Options tune a Cache. The zero value is usable.
type Options struct {
	// Logger also gets the mistakes in a node's metadata and in Consul's registrations.
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Cache builds and holds what is being watched.
type Cache struct {
	scheduler *scheduler
	parts     *partTable
	// Access rules have workers of their own, so that a deny waits for no other build.
	accessScheduler *scheduler
	accessParts     *partTable
	problems        *problemSet
}

// New returns a Cache. It builds nothing until Run is called and the Store has been filled.
func New(store *catalog.Store, options Options) *Cache {
	log := cmp.Or(options.Logger, slog.Default())
	metrics := promauto.With(options.Metrics)
	problems := newProblemSet(log, metrics)
	built := newBuildCounter(metrics)
	marshalled := newMarshalledCounter(metrics)
	return &Cache{
		scheduler:       newScheduler((*state.Store)(store), problems, log, built),
		parts:           &partTable{marshalled: marshalled},
		accessScheduler: newScheduler((*state.Store)(store), problems, log, built),
		accessParts:     &partTable{marshalled: marshalled},
		problems:        problems,
	}
}

// Run keeps the snapshots current until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	problems := c.WatchServerProblems(func() {})
	defer problems.Close()
	var running sync.WaitGroup
	running.Go(func() { c.accessScheduler.run(ctx) })
	c.scheduler.run(ctx)
	running.Wait()
}

// AwaitAccess returns once the access rules have caught up with the Store, or when ctx ends.
func (c *Cache) AwaitAccess(ctx context.Context) { c.accessScheduler.catchUp(ctx) }

// Findings returns the Problems of everything that is being watched, in a stable order.
func (c *Cache) Findings() []mesh.Finding { return c.problems.findings() }

// Reporter returns a function that sets the Problems of something outside the Cache. Nil clears them.
func (c *Cache) Reporter(label string) func([]mesh.Problem) {
	owner := &problemOwner{label: label}
	return func(problems []mesh.Problem) { c.problems.replace(owner, problems) }
}
