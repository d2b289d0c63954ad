package snapshot

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	// A build that keeps changing rests for a multiple of its own time plus the time to push it, up to maxRest.
	restPerBuild   = 4
	restPerWatcher = 150 * time.Microsecond
	maxRest        = 250 * time.Millisecond
	// demandEvery batches the calls to Store.Want while builds are queued.
	demandEvery = 20 * time.Millisecond
)

// scheduler decides which builds to redo and when, and runs them one at a time.
type scheduler struct {
	store    *state.Store
	feed     *state.Feed
	problems *problemSet
	log      *slog.Logger
	built    *prometheus.CounterVec
	// wake receives when a build is queued or the demand changes.
	wake await.Signal
	// idle takes a channel, which is closed when the queue is next empty.
	idle chan chan struct{}

	mu      sync.Mutex
	builds  map[buildKey]*build
	readers readerIndex
	queue   buildQueue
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
		wake:     await.NewSignal(),
		idle:     make(chan chan struct{}),
		builds:   map[buildKey]*build{},
		readers:  newReaderIndex(),
	}
}

// subscribe adds a watcher to the build with a key, which newBuild makes if it is the first.
func (s *scheduler) subscribe(key buildKey, notify *func(), newBuild func() *build) *build {
	s.mu.Lock()
	defer s.mu.Unlock()
	b := s.builds[key]
	if b == nil {
		b = newBuild()
		s.builds[key] = b
		s.markDirty(b, state.Outdated)
	}
	b.watchers[notify] = struct{}{}
	s.readers.addDemand(b, 1)
	s.wake.Notify()
	return b
}

// unsubscribe removes a watcher, and forgets the build if it was the last.
func (s *scheduler) unsubscribe(b *build, notify *func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, subscribed := b.watchers[notify]; !subscribed {
		return
	}
	delete(b.watchers, notify)
	s.readers.addDemand(b, -1)
	if len(b.watchers) == 0 {
		s.readers.setReads(b, nil)
		s.problems.replace(&b.problemOwner, nil)
		delete(s.builds, b.key)
	}
	s.wake.Notify()
}

func (s *scheduler) run(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-s.store.Synced():
	}
	var demandSentAt time.Time
	var caughtUp chan struct{}
	for ctx.Err() == nil {
		// Each build runs on the view that came with the latest changes, so none is missed.
		view, changed := s.feed.Take()
		b, effect := s.next(changed)
		if b != nil && (effect == state.Outdated || !s.stillHolds(b, view)) {
			s.execute(b, view)
		}
		if b == nil || time.Since(demandSentAt) > demandEvery {
			s.sendDemand()
			demandSentAt = time.Now()
		}
		if b != nil {
			continue
		}
		if caughtUp != nil {
			close(caughtUp)
			caughtUp = nil
		}
		select {
		case <-ctx.Done():
		case <-s.wake:
		case <-s.feed.Changed():
		case caughtUp = <-s.idle:
		}
	}
}

// catchUp returns once the changes so far have been built, except by builds that are resting, or when ctx ends.
func (s *scheduler) catchUp(ctx context.Context) {
	caughtUp := make(chan struct{})
	select {
	case <-ctx.Done():
	case s.idle <- caughtUp:
	}
	select {
	case <-ctx.Done():
	case <-caughtUp:
	}
}

// next marks the readers of the changed keys. It returns a build that is due and why, or nil.
func (s *scheduler) next(changed []state.Key) (*build, state.Effect) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range changed {
		s.markReaders(key, key)
		if list, ok := key.List(); ok {
			s.markReaders(list, key)
		}
	}
	for b := s.queue.pop(); b != nil; b = s.queue.pop() {
		effect := b.effect
		b.effect = state.Unaffected
		if len(b.watchers) > 0 {
			return b, effect
		}
	}
	return nil, state.Unaffected
}

// markReaders tells the builds that watch a key of a change.
func (s *scheduler) markReaders(watched, changed state.Key) {
	for b := range s.readers.readersOf(watched) {
		if b.effect != state.Outdated {
			s.markDirty(b, b.detail.Effect(changed))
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
	s.queue.push(b)
	s.wake.Notify()
}

// stillHolds reports whether the changes to a build that may be outdated have left it as it is.
func (s *scheduler) stillHolds(b *build, view state.View) (unchanged bool) {
	// After a panic the build runs, and reports it.
	defer func() { _ = recover() }()
	keys, detail, unchanged := b.detail.Recheck(view)
	if !unchanged {
		return false
	}
	s.built.WithLabelValues(string(recheck)).Inc()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(b.watchers) > 0 {
		s.readers.setReads(b, keys)
		b.detail = detail
	}
	return true
}

// execute computes a build's value, and notifies its watchers if that is new.
func (s *scheduler) execute(b *build, view state.View) {
	started := time.Now()
	reader := view.Reader()
	last := b.value.Load()
	value, problems := s.computeSafely(b, reader, last)
	reads, detail := reader.Reads()
	s.built.WithLabelValues(string(b.key.kind)).Inc()

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(b.watchers) == 0 {
		return
	}
	s.readers.setReads(b, reads)
	b.detail = detail
	if reader.Waiting() {
		// There is no value for a recheck to confirm.
		b.detail = nil
		// "Not loaded" must not be sent as "empty". The missing key is among the reads, so its arrival comes back here.
		return
	}
	s.problems.replace(&b.problemOwner, problems)
	if value == last {
		return
	}
	if last != nil {
		rest := restPerBuild*time.Since(started) + restPerWatcher*time.Duration(len(b.watchers))
		b.restUntil = time.Now().Add(min(rest, maxRest))
		b.changedAt.Store(b.dirtyAt.UnixNano())
	}
	b.value.Store(value)
	for notify := range b.watchers {
		(*notify)()
	}
}

// computeSafely turns a panic into a Problem, so that a bug which one registration triggers costs no other.
func (s *scheduler) computeSafely(b *build, reader *state.Reader, last any) (value any, problems []mesh.Problem) {
	defer func() {
		if cause := recover(); cause != nil {
			s.log.Error("a build panicked", "for", b.label, "panic", cause, "stack", string(debug.Stack()))
			value = last
			if b.afterPanic != nil {
				value = b.afterPanic(last)
			}
			problems = []mesh.Problem{invalidResource(fmt.Errorf("building %q failed: %v", b.label, cause))}
		}
	}()
	return b.compute(reader, last)
}

func (s *scheduler) sendDemand() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readers.flushDemand(s.store)
}
