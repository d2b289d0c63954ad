// Package heaptest measures memory for tests, whose verdicts then do not depend on a machine's speed. It counts for the
// whole process, so such a test must not be parallel.
package heaptest

import "runtime"

// Live returns the bytes that are still reachable.
func Live() float64 {
	// A sync.Pool takes two collections to empty.
	runtime.GC()
	runtime.GC()
	return float64(stats().HeapAlloc)
}

// Allocated returns the bytes that some work allocates, kept or not.
func Allocated(work func()) float64 {
	before := stats().TotalAlloc
	work()
	return float64(stats().TotalAlloc - before)
}

func stats() (s runtime.MemStats) {
	runtime.ReadMemStats(&s)
	return s
}
