package snapshot

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// demandEvery batches the calls to Store.Want while builds are queued.
const demandEvery = 20 * time.Millisecond

// scheduler decides which builds to redo and when. Its workers run them, on all cores.
type scheduler struct {
	store    *state.Store
	feed     *state.Feed
	problems *problemSet
	log      *slog.Logger
	built    *prometheus.CounterVec

	// exchanging keeps what is taken from the Store, and told to it, in order. It is apart from mu, since those calls wait
	// for a commit. It guards demandSentAt.
	exchanging   sync.Mutex
	demandSentAt time.Time

	mu      sync.Mutex
	builds  map[buildKey]*build
	readers readerIndex
	// quick holds all but proxies, which it must not wait behind. Those are in slow.
	quick   buildQueue
	slow    buildQueue
	running []*build
	// catchingUp holds channels, which are closed when quick is next idle.
	catchingUp []chan struct{}
}

func newBuildCounter(metrics promauto.Factory) *prometheus.CounterVec {
	built := metrics.NewCounterVec(prometheus.CounterOpts{
		Name: "xds_builds_total",
		Help: "Times that a proxy, a service's access rules, a set of endpoints or a lookup of a proxy ID was built, " +
			"or that a recheck found no need to.",
	}, []string{"kind"})
	for _, kind := range []buildKind{proxyBuild, accessBuild, endpointsBuild, lookupBuild, recheck} {
		built.WithLabelValues(string(kind))
	}
	return built
}

func newScheduler(store *state.Store, problems *problemSet, log *slog.Logger, built *prometheus.CounterVec) *scheduler {
	return &scheduler{
		store:    store,
		feed:     store.NewFeed(),
		problems: problems,
		log:      log,
		built:    built,
		quick:    buildQueue{wake: await.NewSignal()},
		slow:     buildQueue{wake: await.NewSignal()},
		builds:   map[buildKey]*build{},
		readers:  newReaderIndex(),
	}
}

// subscribe adds a watcher to the build with a key, which newBuild makes if it is the first.
func (s *scheduler) subscribe(key buildKey, w *watcher, newBuild func() *build) *build {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.builds[key]
	if b == nil {
		b = newBuild()
		s.builds[key] = b
		s.markDirty(b, state.Outdated)
	}
	b.addWatcher(w)
	s.readers.addDemand(b, 1)
	s.wakeForDemand()
	return b
}

// unsubscribe removes a watcher, and forgets the build if it was the last.
func (s *scheduler) unsubscribe(b *build, w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !b.removeWatcher(w) {
		return
	}
	s.readers.addDemand(b, -1)
	if len(b.watchers) == 0 {
		s.readers.setReads(b, nil)
		s.problems.replace(&b.problemOwner, nil)
		delete(s.builds, b.key)
	}
	s.wakeForDemand()
}

func (s *scheduler) wakeForDemand() {
	if len(s.readers.demand) > 0 {
		s.quick.wake.Notify()
	}
}

func (s *scheduler) run(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-s.store.Synced():
	}
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		for _, w := range []*worker{{queue: &s.quick, changed: s.feed.Changed()}, {queue: &s.slow}} {
			w.scheduler = s
			w.reader = state.View{}.Reader()
			workers.Go(func() { w.run(ctx) })
		}
	}
	workers.Wait()
}

// catchUp returns once the changes so far have been built, except by proxies and by builds that are resting, or when
// ctx ends.
func (s *scheduler) catchUp(ctx context.Context) {
	caughtUp := make(chan struct{})
	// A worker that has taken the changes already must not answer for later ones.
	s.exchanging.Lock()
	s.mu.Lock()
	s.catchingUp = append(s.catchingUp, caughtUp)
	s.mu.Unlock()
	s.exchanging.Unlock()
	s.quick.wake.Notify()
	select {
	case <-ctx.Done():
	case <-caughtUp:
	}
}

// next takes in the Store's changes, tells it the demand, and returns a job of a queue if there is one.
func (s *scheduler) next(queue *buildQueue) (j job, found bool) {
	s.exchanging.Lock()
	defer s.exchanging.Unlock()
	view, changed := s.feed.Take()

	s.mu.Lock()
	s.markReaders(changed)
	b := queue.pop()
	if b != nil {
		j = job{build: b, effect: b.effect, view: view}
		b.effect = state.Unaffected
		b.isRunning = true
		s.running = append(s.running, b)
	}
	s.releaseCaughtUp()
	var demand map[state.Key]int
	if b == nil || time.Since(s.demandSentAt) > demandEvery {
		demand = s.readers.takeDemand()
	}
	s.mu.Unlock()

	if demand != nil {
		s.store.Want(demand)
		s.demandSentAt = time.Now()
	}
	return j, b != nil
}

func (s *scheduler) releaseCaughtUp() {
	if !s.quick.isIdle() {
		return
	}
	for _, caughtUp := range s.catchingUp {
		close(caughtUp)
	}
	s.catchingUp = nil
}

// markReaders tells the builds that read some keys of their change.
func (s *scheduler) markReaders(changed []state.Key) {
	for _, b := range s.running {
		b.missed = append(b.missed, changed...)
	}
	for _, key := range changed {
		for b := range s.readers.readersOf(key) {
			if !b.isRunning && b.effect != state.Outdated {
				s.markDirty(b, b.detail.Effect(key))
			}
		}
	}
}

// markDirty queues a build. There is no fixed delay: a first change goes at once, and only a build that has just run
// waits.
func (s *scheduler) markDirty(b *build, effect state.Effect) {
	wasDirty := b.effect != state.Unaffected
	b.effect = max(b.effect, effect)
	if wasDirty || effect == state.Unaffected {
		return
	}
	b.dirtyAt = time.Now()
	rest := b.restUntil.Sub(b.dirtyAt)
	if rest <= 0 {
		s.enqueue(b)
		return
	}
	time.AfterFunc(rest, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.enqueue(b)
	})
}

func (s *scheduler) enqueue(b *build) {
	if b.key.kind == proxyBuild {
		s.slow.push(b)
	} else {
		s.quick.push(b)
	}
}

// finish takes the outcome of a job, and queues the build again if what it has read has changed meanwhile.
func (s *scheduler) finish(queue *buildQueue, b *build, result outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue.running--
	s.running = slices.DeleteFunc(s.running, func(other *build) bool { return other == b })
	missed := b.missed
	b.missed = nil
	b.isRunning = false
	if len(b.watchers) == 0 {
		return
	}
	s.readers.setReads(b, result.keys)
	b.detail = result.detail
	if result.hasValue {
		s.problems.replace(&b.problemOwner, result.problems)
		b.publish(result.value, result.took)
	}
	for _, key := range missed {
		if s.readers.concerns(key, b) {
			s.markDirty(b, b.detail.Effect(key))
		}
	}
}
