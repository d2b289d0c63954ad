package harness

import "testing"

func TestAPortRangeNeverWrapsAround(t *testing.T) {
	for left := range 7 {
		ports.next = ports.count - left
		if first, last := freePortRange(t, 6); last-first < 5 {
			t.Errorf("with %d ports left, the range is %d to %d", left, first, last)
		}
	}
}

func TestEachPoolHasItsOwnPorts(t *testing.T) {
	t.Cleanup(func() { UsePorts(usualPorts) })
	end := 0
	for _, pool := range []PortPool{usualPorts, DemoPorts, EditsPorts} {
		if pool.first < end {
			t.Errorf("%+v overlaps the pool before it", pool)
		}
		end = pool.first + pool.count
		UsePorts(pool)
		if port := FreePort(t); port < pool.first || port >= end {
			t.Errorf("%d is not in %+v", port, pool)
		}
	}
}
