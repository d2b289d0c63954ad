package main

import "testing"

func TestHowFarTheHeapMayGrow(t *testing.T) {
	for liveMiB, want := range map[uint64]int{0: 400, 9: 200, 50: 36, 120: 40, 6000: 44} {
		if got := gcPercentFor(liveMiB << 20); got != want {
			t.Errorf("a live heap of %d MiB may grow by %d%%, want %d%%", liveMiB, got, want)
		}
	}
}
