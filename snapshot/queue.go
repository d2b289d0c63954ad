package snapshot

import "github.com/xds/xds/internal/await"

// buildQueue holds builds that are due, for the workers that take from it. scheduler.mu guards it.
type buildQueue struct {
	due []*build
	// running counts the builds that workers have taken and not finished.
	running int
	// wake receives when a worker may have something to do.
	wake await.Signal
}

func (q *buildQueue) push(b *build) {
	q.due = append(q.due, b)
	q.wake.Notify()
}

// pop returns a build that is still watched, or nil.
func (q *buildQueue) pop() *build {
	for len(q.due) > 0 {
		first := q.due[0]
		// The array outlives the slice's start, and must not keep the build alive.
		q.due[0] = nil
		q.due = q.due[1:]
		if len(first.watchers) == 0 {
			continue
		}
		if len(q.due) > 0 {
			q.wake.Notify()
		}
		q.running++
		return first
	}
	return nil
}

func (q *buildQueue) isIdle() bool { return len(q.due) == 0 && q.running == 0 }
