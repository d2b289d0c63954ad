package snapshot

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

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

func TestProxiesWaitWhileIntentionsArrive(t *testing.T) {
	for name, end := range map[string]func(*state.Store){
		"until they are in": func(store *state.Store) { store.SetIntentions(api.ServiceIntentions, nil, false) },
		"but not for ever":  func(*state.Store) { time.Sleep(time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, c := startAccessCache(t)
				store.ExpectIntentions()
				var built atomic.Int64
				compute := func(*state.Reader, *int) (*int, []mesh.Problem) { return new(int(built.Add(1))), nil }
				// Each worker may finish one build.
				proxies := int64(runtime.GOMAXPROCS(0) + 1)
				for i := range proxies {
					watch(c.scheduler, buildSpec[int]{key: buildKey{proxyBuild, fmt.Sprint(i)}, compute: compute}, func() {})
				}
				lookup := c.WatchProxies("web", func() {})
				synctest.Wait()
				if built.Load() == proxies || lookup.Get() == nil {
					t.Errorf("meanwhile %d of %d proxies were built, and the lookup has %v", built.Load(), proxies, lookup.Get())
				}
				end(store)
				synctest.Wait()
				if built.Load() != proxies {
					t.Errorf("then %d of %d proxies were built", built.Load(), proxies)
				}
			})
		})
	}
}
