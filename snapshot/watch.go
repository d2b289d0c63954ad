package snapshot

import (
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Watch follows one value of a Cache, which keeps the value current until its last Watch is closed.
type Watch[T any] struct {
	scheduler *scheduler
	build     *build
	watcher   watcher
}

// computeFunc makes a value from Consul's state. It returns last itself, or nil, to keep that.
type computeFunc[T any] func(r *state.Reader, last *T) (*T, []mesh.Problem)

// buildSpec describes a value that can be watched.
type buildSpec[T any] struct {
	key buildKey
	// label names it in Findings.
	label   string
	compute computeFunc[T]
	// afterPanic may be nil. See build.
	afterPanic func(last any) any
}

// watch follows a value. All watches with one key share the build of the first.
func watch[T any](s *scheduler, spec buildSpec[T], notify func()) *Watch[T] {
	w := &Watch[T]{scheduler: s, watcher: watcher{notify: notify}}
	w.build = s.subscribe(spec.key, &w.watcher, func() *build {
		return &build{
			problemOwner: problemOwner{label: spec.label},
			key:          spec.key,
			compute:      spec.compute.untyped,
			afterPanic:   spec.afterPanic,
			reads:        &reading{},
		}
	})
	return w
}

func (compute computeFunc[T]) untyped(r *state.Reader, last any) (any, []mesh.Problem) {
	previous, _ := last.(*T)
	value, problems := compute(r, previous)
	if value == nil {
		return last, problems
	}
	return value, problems
}

// Get returns the current value, or nil while it is not loaded. A value that was there before the Watch began causes
// no notification.
func (w *Watch[T]) Get() *T {
	value, _ := w.build.value.Load().(*T)
	return value
}

// Changed returns when the mirror saw the change that caused the current value. For a first value that is 1970.
func (w *Watch[T]) Changed() time.Time { return time.Unix(0, w.build.changedAt.Load()) }

// Problems returns those of the current value.
func (w *Watch[T]) Problems() []mesh.Problem { return w.scheduler.problems.of(&w.build.problemOwner) }

// Close ends the Watch. It does nothing on a nil or closed one.
func (w *Watch[T]) Close() {
	if w != nil {
		w.scheduler.unsubscribe(w.build, &w.watcher)
	}
}
