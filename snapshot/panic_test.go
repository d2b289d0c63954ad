package snapshot

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// This test is inside the package so that it can supply the panic: any input that caused one would be a bug to fix.
func TestAPanicCostsOnlyItsOwnBuild(t *testing.T) {
	for _, kind := range []buildKind{proxyBuild, endpointsBuild, lookupBuild} {
		t.Run(string(kind), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { survivePanics(t, kind) })
		})
	}
}

func survivePanics(t *testing.T, kind buildKind) {
	const fatalPort = 666
	var log strings.Builder
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1"})
	store.SetRoots(state.Roots{TrustDomain: "test.consul", PEM: "root", ActivePEM: "root"})
	c := New((*catalog.Store)(store), Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	go c.Run(t.Context())

	// The faulty build is first in its queue, and reads the same instances as the others.
	var notified atomic.Int64
	compute := func(r *state.Reader, _ *int) (*int, []mesh.Problem) {
		port := r.Instances("db-proxy")[0].Service.Port
		if port == fatalPort {
			panic("a bug")
		}
		return &port, nil
	}
	faulty := watch(c.scheduler, buildSpec[int]{key: buildKey{kind, "faulty"}, label: "the faulty one", compute: compute}, func() { notified.Add(1) })
	proxy := nodes.Proxy{ConsulNode: "node", ID: "db-proxy", Identity: mesh.Local("db"), Kind: string(api.ServiceKindConnectProxy), Served: true}
	db := mesh.Assignment{Name: "db", Targets: []mesh.Target{{Service: mesh.Local("db"), Mesh: true}}}
	var others [3]atomic.Int64
	node := c.WatchNode(proxy.Key(), func() { others[0].Add(1) })
	endpoints := c.WatchEndpoints(withDigest(nodes.Assignment{Assignment: db}), func() { others[1].Add(1) })
	lookup := c.WatchProxies(proxy.ID, func() { others[2].Add(1) })

	problems := func() (list []mesh.Problem) {
		for _, finding := range c.Findings() {
			list = append(list, finding.Problem)
		}
		return list
	}
	var panics, lastGood, successes int
	for i, port := range []int{fatalPort, 21001, fatalPort, fatalPort, 21002, fatalPort} {
		address := "10.0.0." + string(rune('1'+i))
		store.SetInstances("db-proxy", []*api.ServiceEntry{{Node: &api.Node{Node: "node"}, Service: &api.AgentService{
			Kind: api.ServiceKindConnectProxy, ID: proxy.ID, Service: "db-proxy", Address: address, Port: port,
			Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: "db", LocalServicePort: 8080},
		}}})
		store.MarkSynced()
		time.Sleep(2 * maxRest) // on the fake clock
		synctest.Wait()

		for n, name := range []string{"snapshot", "endpoints", "lookup"} {
			if got := others[n].Load(); got != int64(i+1) {
				t.Fatalf("step %d: the %s had %d updates", i, name, got)
			}
		}
		listeners := node.Get().GetVersionMap(resource.Listener.URL())
		var listening bool
		for name := range listeners {
			listening = listening || strings.Contains(name, address)
		}
		if !listening || !strings.Contains(string(endpoints.Get().Body.GetValue()), address) || (*lookup.Get())[0].Address != address {
			t.Errorf("step %d: %s is not in all of %v, %v and %v", i, address, listeners, endpoints.Get().Message(), *lookup.Get())
		}

		if got := problems(); port == fatalPort {
			panics++
			if len(got) != 1 || got[0].Code != mesh.InvalidResource || !strings.Contains(got[0].Cause, `"the faulty one" failed: a bug`) {
				t.Errorf("step %d: the problems after a panic are %v", i, got)
			}
		} else if lastGood, successes = port, successes+1; len(got) > 0 {
			t.Errorf("step %d: the problems after a good build are %v", i, got)
		}
		if got := faulty.Get(); (got == nil) != (successes == 0) || got != nil && *got != lastGood || notified.Load() != int64(successes) {
			t.Errorf("step %d: after %d notifications the faulty watch does not hold its last good value, %d", i, notified.Load(), lastGood)
		}
		// More would mean that it is retried with no change, which would spin.
		if got := strings.Count(log.String(), `msg="a build panicked"`); got != panics || !strings.Contains(log.String(), "panic_test.go") {
			t.Errorf("step %d: want %d panics with their stack in the log:\n%s", i, panics, &log)
		}
	}
	if faulty.Close(); len(problems()) > 0 {
		t.Errorf("the problems after its last watch closed are %v", problems())
	}
}
