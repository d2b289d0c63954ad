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

	// watchers holds the function with which each Watch is notified.
	watchers map[*func()]struct{}
	// reads are the keys that the last computation read, in its order.
	reads []*keyReaders
	// detail judges the changes of those keys.
	detail *state.Reads
	// effect is the strongest of the changes from dirtyAt until the build leaves its queue.
	effect  state.Effect
	dirtyAt time.Time
	// restUntil is the earliest time for the next computation.
	restUntil time.Time
}

// buildQueue holds the builds that are due.
type buildQueue struct {
	// quick holds endpoints and lookups, which must not wait behind a thousand proxies in slow.
	quick []*build
	slow  []*build
	// quickStreak counts the quick builds since the last slow one.
	quickStreak int
}

// maxQuickStreak is how many quick builds may go before a waiting proxy.
const maxQuickStreak = 32

func (q *buildQueue) push(b *build) {
	if b.key.kind == proxyBuild {
		q.slow = append(q.slow, b)
	} else {
		q.quick = append(q.quick, b)
	}
}

// pop returns nil when the queue is empty.
func (q *buildQueue) pop() *build {
	switch {
	case len(q.slow) > 0 && (len(q.quick) == 0 || q.quickStreak >= maxQuickStreak):
		q.quickStreak = 0
		return shift(&q.slow)
	case len(q.quick) > 0:
		q.quickStreak++
		return shift(&q.quick)
	}
	return nil
}

func shift(list *[]*build) *build {
	first := (*list)[0]
	// The array outlives the slice's start, and must not keep the build alive.
	(*list)[0] = nil
	*list = (*list)[1:]
	return first
}
