package main

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"
	"time"
)

func TestHowFarTheHeapMayGrow(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 400, 9: 200, 50: 36, 120: 40, 6000: 44} {
		if got := gcPercentFor(liveMiB << 20); got != want {
			t.Errorf("a live heap of %d MiB may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}

func TestGOGCWinsOverOurPace(t *testing.T) {
	t.Setenv("GOGC", "777")
	defer debug.SetGCPercent(debug.SetGCPercent(777))
	paceCollector(t.Context())
	if got := currentGCPercent(); got != 777 {
		t.Errorf("the heap may grow by %d%%, want 777%%", got)
	}
}

// This comes last, since the pace of its last collection may be set after it has ended.
func TestThePaceFollowsAGrowingHeap(t *testing.T) {
	t.Setenv("GOGC", "")
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	paceCollector(t.Context())

	// Pages that are never written take no memory.
	held := make([]byte, 1<<30)
	defer runtime.KeepAlive(held)
	for deadline := time.Now().Add(30 * time.Second); currentGCPercent() != 44; runtime.GC() {
		if time.Now().After(deadline) {
			t.Fatalf("a heap of 1 GiB may grow by %d%%, want 44%%", currentGCPercent())
		}
	}
}

func currentGCPercent() uint64 {
	sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
