package main

import (
	"context"
	"log/slog"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	// gcPercent is below Go's 100, since the heap is mostly streams that last for days, and a push leaves little garbage.
	gcPercent = 45
	// baseHeap earns no room for garbage. So a small heap, which is cheap to collect, grows by less than gcPercent.
	baseHeap = 12 << 20
	// leastGarbage is how much a small heap may grow between collections. Without it, the first thousand proxies to
	// connect would spend a third of their time in the collector.
	leastGarbage = 18 << 20
)

// limitMemory makes Go collect sooner as the process nears the limit of its cgroup, unless GOMEMLIMIT is set.
func limitMemory(ctx context.Context, log *slog.Logger) {
	limit, err := memlimit.Set(memlimit.WithRefreshInterval(ctx, time.Minute))
	switch {
	case err != nil:
		log.Debug("found no memory limit", "cause", err)
	case limit < math.MaxInt64:
		log.Info("keeping within a memory limit", "mib", limit>>20)
	}
}

// paceCollector sets how far the heap may grow, now and after each collection, unless GOGC is set.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") != "" || ctx.Err() != nil {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercentFor(live[0].Value.Uint64()))
	// The next collection finds this garbage. Smaller objects share their memory, and may outlive it.
	runtime.AddCleanup(new([16]byte), paceCollector, ctx)
}

func gcPercentFor(liveBytes uint64) int {
	// The live heap is not known before the first collection.
	live := max(int64(liveBytes), leastGarbage/4)
	garbage := max(leastGarbage, (live-baseHeap)*gcPercent/100)
	return int(100 * garbage / live)
}
