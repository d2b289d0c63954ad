package harness

import "testing"

func TestAPortRangeNeverWrapsAround(t *testing.T) {
	for left := range 7 {
		ports.next = portCount - left
		if first, last := freePortRange(t, 6); last-first < 5 {
			t.Errorf("with %d ports left, the range is %d to %d", left, first, last)
		}
	}
}
