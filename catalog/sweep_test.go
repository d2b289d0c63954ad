package catalog

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// renamingAgent is a countingAgent whose list of services can be replaced.
type renamingAgent struct {
	countingAgent
	lists chan []string
	index atomic.Int64
	// sweeps counts the requests that only a sweep makes.
	sweeps atomic.Int64
	// nodeQueries counts the queries on nodes that are open.
	nodeQueries atomic.Int64
}

func (a *renamingAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	w.Header().Set("X-Consul-LastContact", "0")
	switch {
	case r.URL.Path == "/v1/catalog/services":
		if query.Has("index") {
			select {
			case a.services = <-a.lists:
				a.index.Add(1)
			case <-time.After(globalWait):
			case <-r.Context().Done():
			}
		}
		w.Header().Set("X-Consul-Index", fmt.Sprint(5+a.index.Load()))
		fmt.Fprintf(w, `{"%s": []}`, strings.Join(a.services, `": [], "`))
		return
	case strings.HasPrefix(r.URL.Path, "/v1/config/service-defaults/"):
		http.NotFound(w, r)
		return
	case r.URL.Path == "/v1/catalog/nodes":
		a.nodeQueries.Add(1)
		defer a.nodeQueries.Add(-1)
	case query.Get("tag") == absentTag:
		a.sweeps.Add(1)
	}
	a.countingAgent.ServeHTTP(w, r)
}

func TestTheSweepLastsOnlyWhileANameLacksAWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		agent := &renamingAgent{lists: make(chan []string)}
		agent.services, agent.watched, agent.self = []string{"a", "b"}, map[string]bool{}, "{}"
		agent.setVersions("1.14.5")
		var log lockedLog
		_, stop := startLoggingMirror(t, inProcessConfig(agent), &log, 2)
		defer stop()
		expect := func(names []string, stillSweeps bool, lines int) {
			t.Helper()
			before := agent.sweeps.Load()
			agent.lists <- names
			time.Sleep(3 * abandonedFor)
			synctest.Wait()
			if agent.sweeps.Load() == before {
				t.Errorf("with %v, the names that lacked a watch were not swept", names)
			}
			if got := agent.nodeQueries.Load() > 0; got != stillSweeps {
				t.Errorf("with %v, still sweeping is %t", names, got)
			}
			if got := strings.Count(log.String(), "more service names than watches"); got != lines {
				t.Errorf("with %v, the shortage is logged %d times, want %d", names, got, lines)
			}
		}
		time.Sleep(time.Second)

		// The agent still counts the queries of the old names, so the new ones wait for their watches.
		expect([]string{"c", "d"}, false, 0)
		agent.check(t, 2, "a", "b", "c", "d")
		expect([]string{"c", "d", "e"}, true, 1)
	})
}
