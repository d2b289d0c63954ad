package snapshot

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// worker runs the builds of one queue, one at a time.
type worker struct {
	scheduler *scheduler
	queue     *buildQueue
	// changed receives when the Store has. It is nil for a worker that leaves those to others.
	changed <-chan struct{}
	// reader is used again for each build, since its tables would be a third of all that a build allocates.
	reader *state.Reader
}

// job is a build that is due.
type job struct {
	build  *build
	effect state.Effect
	// view has all the changes that made it due.
	view state.View
}

// outcome is what a job has found.
type outcome struct {
	keys   []state.Key
	detail *state.Reads
	// hasValue is clear after a recheck, and while the build waits for something to load.
	hasValue bool
	value    any
	problems []mesh.Problem
	took     time.Duration
}

func (w *worker) run(ctx context.Context) {
	s := w.scheduler
	for ctx.Err() == nil {
		j, found := s.next(w.queue)
		if !found {
			select {
			case <-ctx.Done():
			case <-w.queue.wake:
			case <-w.changed:
			}
			continue
		}
		result, holds := w.recheck(j)
		if !holds {
			result = w.execute(j)
		}
		s.finish(w.queue, j.build, result)
		w.reader.Reset()
		if j.build.key.kind == proxyBuild {
			// With these on all cores, a deny would otherwise wait for the end of a time slice at each of its steps.
			runtime.Gosched()
			s.store.YieldToIntentions()
		}
	}
}

// recheck reports whether the changes to a build that may be outdated have left it as it is.
func (w *worker) recheck(j job) (result outcome, holds bool) {
	if j.effect == state.Outdated {
		return result, false
	}
	// After a panic the build runs, and reports it.
	defer func() { _ = recover() }()
	result.keys, result.detail, holds = j.build.detail.Recheck(j.view)
	if holds {
		w.scheduler.built.WithLabelValues(string(recheck)).Inc()
	}
	return result, holds
}

// execute computes a build's value.
func (w *worker) execute(j job) (result outcome) {
	started := time.Now()
	w.reader.Open(j.view)
	result.value, result.problems = w.computeSafely(j.build)
	result.keys, result.detail = w.reader.Reads()
	result.took = time.Since(started)
	w.scheduler.built.WithLabelValues(string(j.build.key.kind)).Inc()
	// "Not loaded" must not be sent as "empty". The missing key is among the reads, so its arrival comes back here.
	result.hasValue = !w.reader.Waiting()
	if !result.hasValue {
		// There is no value for a recheck to confirm.
		result.detail = nil
	}
	return result
}

// computeSafely turns a panic into a Problem, so that a bug which one registration triggers costs no other.
func (w *worker) computeSafely(b *build) (value any, problems []mesh.Problem) {
	last := b.value.Load()
	defer func() {
		if cause := recover(); cause != nil {
			w.scheduler.log.Error("a build panicked", "for", b.label, "panic", cause, "stack", string(debug.Stack()))
			value = last
			if b.afterPanic != nil {
				value = b.afterPanic(last)
			}
			problems = []mesh.Problem{invalidResource(fmt.Errorf("building %q failed: %v", b.label, cause))}
		}
	}()
	return b.compute(w.reader, last)
}
