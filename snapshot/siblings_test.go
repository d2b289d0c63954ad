package snapshot_test

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

func TestInstancesOfAService(t *testing.T) {
	const dbListener = "db:127.0.0.1:9000"
	run(t, "share their upstreams, and all follow a change to those", func(w *world) {
		w.register("web", sidecars("web", 3, "db"))
		web := w.follow("web")
		old := web[0].version(resource.Listener, dbListener)
		http := &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "db", Protocol: "http"}
		w.store.SetEntries(map[string][]api.ConfigEntry{api.ServiceDefaults: {http}})
		w.settle()
		for i, f := range web {
			if f.Shared[0] != web[0].Shared[0] || len(f.Shared) != 2 {
				w.Errorf("instance %d has built its own", i)
			}
			if old == "" || f.version(resource.Listener, dbListener) == old || f.Resource(resource.Route, "db") == nil {
				w.Errorf("instance %d does not call db over HTTP", i)
			}
		}
	})
	run(t, "keep what differs between them", func(w *world) {
		list := sidecars("web", 3, "db")
		list[1].Service.Proxy.Upstreams[0].LocalBindPort = 9001
		list[2].Service.Port = 9000
		w.register("web", list)
		web := w.follow("web")
		has := func(i int, listener string) bool { return web[i].Resource(resource.Listener, listener) != nil }
		if !has(0, dbListener) || has(1, dbListener) || !has(1, "db:127.0.0.1:9001") {
			w.Error("one has the port of another's upstream")
		}
		if has(2, dbListener) || len(web[2].Problems) != 1 || web[2].Problems[0].Reason != mesh.AddressInUse {
			w.Errorf("the one whose own port is that of its upstream has the Problems %v", web[2].Problems)
		}
	})
}
