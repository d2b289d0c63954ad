package snapshot

import (
	"sync/atomic"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// buildKind is what a build makes. It is a label of xds_builds_total.
type buildKind string

const (
	proxyBuild     buildKind = "proxy"
	endpointsBuild buildKind = "endpoints"
	lookupBuild    buildKind = "lookup"
	accessBuild    buildKind = "access"
	// recheck is no build. It counts the times that a change turned out to leave a build as it is.
	recheck buildKind = "recheck"
)

// buildKey identifies a build. Watches with equal keys share it.
type buildKey struct {
	kind buildKind
	name string
}

// build is one value that is derived from Consul's state, and kept current while it is watched.
type build struct {
	problemOwner
	key buildKey
	// compute makes the value. It returns last itself when nothing changed.
	compute func(r *state.Reader, last any) (any, []mesh.Problem)
	// afterPanic, if set, gives the value when compute panics. Otherwise the last one stays.
	afterPanic func(last any) any
	value      atomic.Value
	// changedAt is when the change that caused the value was noticed, in Unix nanoseconds.
	changedAt atomic.Int64

	// The rest is guarded by scheduler.mu.

	watchers []*watcher
	// reads is never nil.
	reads *reading
	// detail judges the changes of those keys.
	detail *state.Reads
	// effect is the strongest of the changes from dirtyAt until the build leaves its queue.
	effect  state.Effect
	dirtyAt time.Time
	// restUntil is the earliest time for the next computation.
	restUntil time.Time
	// isRunning is set while a worker has it. What it reads is not known until the end, so missed keeps all that changes
	// meanwhile.
	isRunning bool
	missed    []state.Key
}

// A build that keeps changing rests for a multiple of its own time plus the time to push it, up to maxRest.
const (
	restPerBuild   = 4
	restPerWatcher = 50 * time.Microsecond
	maxRest        = 250 * time.Millisecond
)

// publish notifies the watchers of a value, if it is new.
func (b *build) publish(value any, took time.Duration) {
	last := b.value.Load()
	if value == last {
		return
	}
	if last != nil {
		rest := restPerBuild*took + restPerWatcher*time.Duration(len(b.watchers))
		b.restUntil = time.Now().Add(min(rest, maxRest))
		b.changedAt.Store(b.dirtyAt.UnixNano())
	}
	b.value.Store(value)
	for _, w := range b.watchers {
		w.notify()
	}
}

// watcher is the part of a Watch that its build holds. scheduler.mu guards it.
type watcher struct {
	notify func()
	// index is its place among the build's watchers, or -1 once it has left.
	index int
}

func (b *build) addWatcher(w *watcher) {
	w.index = len(b.watchers)
	b.watchers = append(b.watchers, w)
}

// removeWatcher reports whether it was still there.
func (b *build) removeWatcher(w *watcher) bool {
	if w.index < 0 {
		return false
	}
	last := len(b.watchers) - 1
	b.watchers[w.index] = b.watchers[last]
	b.watchers[w.index].index = w.index
	b.watchers[last] = nil
	b.watchers = b.watchers[:last]
	w.index = -1
	return true
}
