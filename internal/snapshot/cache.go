// Package snapshot is the cache of Envoy configuration, keyed by node. Changes of a catalog.Store go in; immutable
// snapshots and endpoints come out. It rebuilds only what read a changed key, and tells the Store what is wanted.
package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/catalog"
	"github.com/xds/xds/internal/mesh"
)

const (
	// A build that keeps changing rests for a multiple of its own time plus the time to push it, up to maxRest.
	restPerBuild   = 4
	restPerWatcher = 150 * time.Microsecond
	maxRest        = 250 * time.Millisecond
	// quickRun is how many quick builds may go before a waiting proxy, which may carry a deny.
	quickRun = 32
	// demandEvery batches the calls to Store.Want while builds are queued.
	demandEvery = 20 * time.Millisecond
)

// Options tune a Cache. The zero value is usable.
type Options struct {
	Logger  *slog.Logger
	Metrics prometheus.Registerer
}

// Cache builds and holds what is being watched. It is the one consumer of its Store's changes.
type Cache struct {
	store *catalog.Store
	log   *slog.Logger
	wake  chan struct{}
	parts partTable
	built *prometheus.CounterVec

	mu     sync.Mutex
	builds map[buildKey]*build
	// readers is the reverse index from a catalog key to the builds that read it.
	readers map[catalog.Key]*readers
	// quick queues endpoints and lookups, which must not wait behind a thousand proxies in slow.
	quick, slow []*build
	quickStreak int
	demand      map[catalog.Key]int
	problems    problemSet
}

// readers are the builds that read one key.
type readers struct {
	key    catalog.Key
	builds map[*build]struct{}
}

type buildKind string

const (
	proxyBuild     buildKind = "proxy"
	endpointsBuild buildKind = "endpoints"
	lookupBuild    buildKind = "lookup"
)

type buildKey struct {
	kind buildKind
	name string
}

// build is one value that is derived from the catalog.
type build struct {
	key   buildKey
	label string
	// run returns last itself when nothing changed.
	run   func(r *catalog.Reader, last any) (any, []mesh.Problem)
	value atomic.Value
	// changed is when the change that caused the value was noticed, in Unix nanoseconds.
	changed atomic.Int64

	// These are guarded by Cache.mu.
	watchers           map[*func()]struct{}
	reads              []*readers
	problems           []mesh.Problem
	dirty              bool
	dirtyAt, restUntil time.Time
}

// New returns a Cache. It builds nothing until Run is called and the Store is synced.
func New(store *catalog.Store, options Options) *Cache {
	metrics := promauto.With(options.Metrics)
	c := &Cache{
		store: store, log: cmp.Or(options.Logger, slog.Default()), wake: make(chan struct{}, 1),
		builds: map[buildKey]*build{}, readers: map[catalog.Key]*readers{}, demand: map[catalog.Key]int{},
		built: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "xds_builds_total", Help: "Times that a proxy, a set of endpoints or a lookup of a proxy ID was built.",
		}, []string{"kind"}),
		parts: partTable{marshalled: metrics.NewCounter(prometheus.CounterOpts{
			Name: "xds_resources_marshalled_total", Help: "Envoy resources that were validated and marshalled.",
		})},
	}
	for _, kind := range []buildKind{proxyBuild, endpointsBuild, lookupBuild} {
		c.built.WithLabelValues(string(kind))
	}
	c.problems = newProblemSet(c.log, metrics)
	return c
}

// Synced is closed once the catalog has been read in full.
func (c *Cache) Synced() <-chan struct{} { return c.store.Synced() }

// Age returns the time since Consul last confirmed what the Cache is built from.
func (c *Cache) Age() time.Duration { return c.store.Age() }

// Away reports whether Consul is failing to answer right now.
func (c *Cache) Away() bool { return c.store.Away() }

// Run rebuilds what changes until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-c.store.Synced():
	}
	var told time.Time
	for ctx.Err() == nil {
		// Each build runs on the view that came with the latest changes, so none is missed.
		view, changed := c.store.TakeChanges()
		b := c.next(changed)
		if b != nil {
			c.execute(b, view)
		}
		if b == nil || time.Since(told) > demandEvery {
			c.tellDemand()
			told = time.Now()
		}
		if b == nil {
			select {
			case <-ctx.Done():
			case <-c.wake:
			case <-c.store.Changed():
			}
		}
	}
}

// next marks the readers of the changed keys, and returns a build that is due, if any.
func (c *Cache) next(changed []catalog.Key) *build {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range changed {
		if r := c.readers[key]; r != nil {
			for b := range r.builds {
				c.markDirty(b)
			}
		}
	}
	for len(c.quick)+len(c.slow) > 0 {
		queue := &c.quick
		if c.quickStreak++; len(c.quick) == 0 || len(c.slow) > 0 && c.quickStreak > quickRun {
			queue, c.quickStreak = &c.slow, 0
		}
		b := (*queue)[0]
		(*queue)[0], *queue = nil, (*queue)[1:]
		if b.dirty = false; len(b.watchers) > 0 {
			return b
		}
	}
	return nil
}

// markDirty has no fixed delay: a first change goes at once, and only a build that has just run waits.
func (c *Cache) markDirty(b *build) {
	if b.dirty {
		return
	}
	b.dirty, b.dirtyAt = true, time.Now()
	if rest := b.restUntil.Sub(b.dirtyAt); rest > 0 {
		time.AfterFunc(rest, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.enqueue(b)
		})
		return
	}
	c.enqueue(b)
}

func (c *Cache) enqueue(b *build) {
	if b.key.kind == proxyBuild {
		c.slow = append(c.slow, b)
	} else {
		c.quick = append(c.quick, b)
	}
	c.wakeUp()
}

func (c *Cache) wakeUp() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

func (c *Cache) execute(b *build, view catalog.View) {
	started, reader, last := time.Now(), view.Reader(), b.value.Load()
	value, problems := c.runSafely(b, reader, last)
	reads := reader.Keys()
	c.built.WithLabelValues(string(b.key.kind)).Inc()

	c.mu.Lock()
	defer c.mu.Unlock()
	if len(b.watchers) == 0 {
		return
	}
	c.setReads(b, reads)
	if reader.Waiting() {
		// "Not loaded" must not be sent as "empty". The missing key is among the reads, so its arrival comes back here.
		return
	}
	c.problems.replace(b, problems)
	if value == last {
		return
	}
	if last != nil {
		b.changed.Store(b.dirtyAt.UnixNano())
		b.restUntil = time.Now().Add(min(restPerBuild*time.Since(started)+restPerWatcher*time.Duration(len(b.watchers)), maxRest))
	}
	b.value.Store(value)
	for notify := range b.watchers {
		(*notify)()
	}
}

// runSafely keeps a bug that one registration triggers from costing any other.
func (c *Cache) runSafely(b *build, reader *catalog.Reader, last any) (value any, problems []mesh.Problem) {
	defer func() {
		if cause := recover(); cause != nil {
			c.log.Error("a build panicked", "for", b.label, "panic", cause, "stack", string(debug.Stack()))
			value, problems = last, []mesh.Problem{invalid(fmt.Errorf("building %q failed: %v", b.label, cause))}
		}
	}()
	return b.run(reader, last)
}

func (c *Cache) setReads(b *build, keys []catalog.Key) {
	// Most rebuilds read what they read before, in the same order.
	if slices.EqualFunc(b.reads, keys, func(r *readers, key catalog.Key) bool { return r.key == key }) {
		return
	}
	c.want(b, -len(b.watchers))
	for _, r := range b.reads {
		if delete(r.builds, b); len(r.builds) == 0 {
			delete(c.readers, r.key)
		}
	}
	b.reads = make([]*readers, len(keys))
	for i, key := range keys {
		r := c.readers[key]
		if r == nil {
			r = &readers{key, map[*build]struct{}{}}
			c.readers[key] = r
		}
		b.reads[i], r.builds[b] = r, struct{}{}
	}
	c.want(b, len(b.watchers))
}

func (c *Cache) want(b *build, delta int) {
	for _, r := range b.reads {
		if r.key.SteersMirror() {
			c.demand[r.key] += delta
		}
	}
}

func (c *Cache) tellDemand() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.demand) > 0 {
		c.store.Want(c.demand)
		c.demand = map[catalog.Key]int{}
	}
}
