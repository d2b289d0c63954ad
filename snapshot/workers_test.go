package snapshot

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

func TestProxiesAreBuiltOnAllCoresAndHoldUpNoLookup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, c := startAccessCache(t)
		var started atomic.Int64
		endless := func(*state.Reader, *int) (*int, []mesh.Problem) {
			started.Add(1)
			<-t.Context().Done()
			return nil, nil
		}
		cores := runtime.GOMAXPROCS(0)
		for i := range cores + 1 {
			watch(c.scheduler, buildSpec[int]{key: buildKey{proxyBuild, fmt.Sprint(i)}, compute: endless}, func() {})
		}
		lookup := c.WatchProxies("web", func() {})
		synctest.Wait()
		if got := started.Load(); got != int64(cores) || lookup.Get() == nil {
			t.Errorf("%d builds run on %d cores, and the lookup has %v", got, cores, lookup.Get())
		}
	})
}

// Another worker takes the change while the build's reads are not yet known.
func TestAChangeDuringAFirstBuildIsNotMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c := startAccessCache(t)
		proceed := make(chan struct{})
		var builds atomic.Int64
		compute := func(r *state.Reader, _ *string) (*string, []mesh.Problem) {
			builds.Add(1)
			<-proceed
			return new(r.Cluster().Datacenter), nil
		}
		w := watch(c.scheduler, buildSpec[string]{key: buildKey{proxyBuild, "slow"}, compute: compute}, func() {})
		synctest.Wait()
		store.SetCluster(state.ConsulCluster{Datacenter: "other"})
		synctest.Wait()
		close(proceed)
		synctest.Wait()
		if got := *w.Get(); got != "other" || builds.Load() != 2 {
			t.Errorf("got %q after %d builds, want the change after 2", got, builds.Load())
		}
	})
}
