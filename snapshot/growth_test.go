package snapshot_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/heaptest"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

func TestMemoryReturnsAfterChurn(t *testing.T) {
	const (
		// waveSize is small enough that the transparent proxy is sent every cluster.
		waveSize = 10
		waves    = 25
		// mostBytes allows for tables that are swept only now and then. One leaked row takes several times as much.
		mostBytes = 250
	)
	run(t, "with a transparent proxy", func(w *world) {
		caller := sidecars("caller", 1)
		caller[0].Service.Proxy.Mode = api.ProxyModeTransparent
		w.register("caller", caller)
		transparent := w.follow("caller")[0]
		next := 0
		churn := func() {
			for range waves {
				w.comeAndGo(next, waveSize, func() {
					if got := len(transparent.GetVersionMap(resource.Endpoint.URL())); got < waveSize {
						w.Fatalf("the transparent proxy has the endpoints of %d services", got)
					}
				})
				next += waveSize
				// The tables of weak pointers are swept of what has been collected.
				heaptest.Live()
			}
		}
		// The first round takes pools and tables to their working size.
		churn()
		before := heaptest.Live()
		churn()
		each := (heaptest.Live() - before) / (waves * waveSize)
		w.Logf("a service that has gone keeps %.0f bytes", each)
		if each > mostBytes {
			w.Errorf("want at most %d", mostBytes)
		}
	})
}

// comeAndGo adds numbered services with config entries and a watched sidecar each, calls look, and removes them.
func (w *world) comeAndGo(first, count int, look func()) {
	entries := map[string][]api.ConfigEntry{}
	var leave []func()
	for i := first; i < first+count; i++ {
		name := fmt.Sprint("service", i)
		list := sidecars(name, 1, "db")
		ip := fmt.Sprintf("240.0.%d.%d", i/250, i%250+1)
		list[0].Service.TaggedAddresses = map[string]api.ServiceAddress{"consul-virtual": {Address: ip}}
		w.register(name, list)
		for _, entry := range []api.ConfigEntry{
			&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"},
			&api.ServiceResolverConfigEntry{Kind: api.ServiceResolver, Name: name},
			allowing(name, "caller", name),
		} {
			entries[entry.GetKind()] = append(entries[entry.GetKind()], entry)
		}
		ctx, stop := context.WithCancel(w.Context())
		key := nodes.ProxyOf(&state.Registration{Node: list[0].Node.Node, Service: list[0].Service}).Key()
		go w.cache.FollowNode(ctx, key, func(*nodes.Snapshot) {})
		leave = append(leave, stop, func() { w.register(name, nil) })
	}
	w.store.SetEntries(entries)
	w.settle()
	look()

	for _, undo := range leave {
		undo()
	}
	for kind := range entries {
		entries[kind] = nil
	}
	w.store.SetEntries(entries)
	w.settle()
}
