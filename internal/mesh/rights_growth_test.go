package mesh

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/xds/xds/internal/heaptest"
)

func TestEqualRightsAreKeptOnce(t *testing.T) {
	names := make([]string, 20_000)
	for i := range names {
		names[i] = fmt.Sprintf("service-%05d", i)
	}
	all := make([]Rights, 200)
	before := heaptest.Live()
	for i := range all {
		all[i] = NewRights(names, func(name string) bool { return name < "service-10000" })
	}
	kept := heaptest.Live() - before
	runtime.KeepAlive(all)
	if bitset := float64(len(names) / 8); kept > 20*bitset {
		t.Errorf("%d equal Rights keep %.0f bytes, where one takes %.0f", len(all), kept, bitset)
	}
}
