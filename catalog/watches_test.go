package catalog

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// countingAgent counts blocking health queries as Consul does: until their wait is over, even if the client has gone.
type countingAgent struct {
	quietConsul
	services []string

	counts sync.Mutex
	// ends has the time at which each query ends.
	ends []time.Time
	// peak is the most that there have been at once.
	peak int
	// watched holds every name that has had one.
	watched map[string]bool
}

func (a *countingAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name, isHealth := strings.CutPrefix(r.URL.Path, "/v1/health/service/")
	wait, _ := time.ParseDuration(r.URL.Query().Get("wait"))
	w.Header().Set("X-Consul-Index", "5")
	w.Header().Set("X-Consul-LastContact", "0")
	switch {
	case isHealth && wait > 0:
		wait += wait / 16
		a.count(name, wait)
		select {
		case <-time.After(wait):
			fmt.Fprint(w, "[]")
		case <-r.Context().Done():
		}
	case r.URL.Path == "/v1/catalog/services" && wait == 0:
		fmt.Fprintf(w, `{"%s": []}`, strings.Join(a.services, `": [], "`))
	default:
		a.quietConsul.ServeHTTP(w, r)
	}
}

func (a *countingAgent) count(name string, wait time.Duration) {
	a.counts.Lock()
	defer a.counts.Unlock()
	now := time.Now()
	a.ends = slices.DeleteFunc(a.ends, func(end time.Time) bool { return !end.After(now) })
	a.ends = append(a.ends, now.Add(wait))
	a.peak = max(a.peak, len(a.ends))
	a.watched[name] = true
}

// check fails unless just these names have had a watch, and so many at once.
func (a *countingAgent) check(t *testing.T, peak int, names ...string) {
	t.Helper()
	a.counts.Lock()
	defer a.counts.Unlock()
	if a.peak != peak {
		t.Errorf("the agent has counted %d queries at once, want %d", a.peak, peak)
	}
	if got := slices.Sorted(maps.Keys(a.watched)); !slices.Equal(got, names) {
		t.Errorf("%v have had a watch, want %v", got, names)
	}
}

// withCountingAgent runs a test on a fake clock, with a Mirror of some services that has one watch.
func withCountingAgent(t *testing.T, services []string, test func(*testing.T, *countingAgent, *state.Store)) {
	synctest.Test(t, func(t *testing.T) {
		agent := &countingAgent{services: services, watched: map[string]bool{}}
		agent.self = "{}"
		agent.setVersions("1.14.5")
		store, stop := startMirror(t, inProcessConfig(agent))
		defer stop()
		test(t, agent, store)
	})
}

// addWatchers adds to the watchers of what read reads.
func addWatchers(store *state.Store, watchers int, read func(*state.Reader)) {
	reader := store.View().Reader()
	read(reader)
	deltas := map[state.Key]int{}
	for _, key := range reader.Keys() {
		deltas[key] = watchers
	}
	store.Want(deltas)
}

func TestAWatchMovesOnlyOnceTheAgentHasEndedItsQuery(t *testing.T) {
	withCountingAgent(t, []string{"a", "b", "unused"}, func(t *testing.T, agent *countingAgent, store *state.Store) {
		time.Sleep(2 * time.Second)
		agent.check(t, 0)

		addWatchers(store, 1, func(r *state.Reader) { r.Instances("a") })
		time.Sleep(2 * time.Second)
		agent.check(t, 1, "a")

		addWatchers(store, 2, func(r *state.Reader) { r.Instances("b") })
		time.Sleep(13 * time.Second)
		agent.check(t, 1, "a", "b")
	})
}

func TestARepairAbandonsNoQuery(t *testing.T) {
	withCountingAgent(t, []string{"a"}, func(t *testing.T, agent *countingAgent, _ *state.Store) {
		time.Sleep(2 * repairEvery)
		agent.check(t, 1, "a")
	})
}

func TestALookupKeepsItsWatchUntilTheAgentHasEndedItsQuery(t *testing.T) {
	withCountingAgent(t, []string{"unused", "also-unused"}, func(t *testing.T, agent *countingAgent, store *state.Store) {
		var names []string
		for _, prefix := range []string{"first", "second"} {
			var services []mesh.ServiceID
			for i := range remoteWatches {
				name := fmt.Sprintf("%s-%02d", prefix, i)
				names = append(names, name)
				services = append(services, mesh.ServiceID{Datacenter: "dc2", Name: name})
			}
			readAll := func(r *state.Reader) {
				for _, service := range services {
					r.Remote(service, false)
				}
			}
			addWatchers(store, 1, readAll)
			time.Sleep(time.Minute)
			agent.check(t, remoteWatches, names...)
			addWatchers(store, -1, readAll)
		}
	})
}
