package snapshot_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/internal/state/statetest"
	"github.com/xds/xds/snapshot"
)

func TestWorkFollowsTheChange(t *testing.T) {
	for _, n := range []int{1, 500} {
		run(t, fmt.Sprintf("an endpoint change marshals one resource and rebuilds none of %d proxies", n), func(w *world) {
			w.register("web", sidecars("web", n, "db"))
			followers := w.follow("web")
			failing := sidecars("db", 2)
			failing[1].Checks = api.HealthChecks{{CheckID: "alive", Status: api.HealthCritical}}
			for _, instances := range [][]*api.ServiceEntry{sidecars("db", 2), failing} {
				old := followers[0].version(resource.Endpoint, dbCluster)
				if got := w.workFor(func() { w.register("db", instances) }); got != (work{endpoints: 1, marshalled: 1}) {
					w.Errorf("the work was %+v", got)
				}
				shared := followers[0].Resource(resource.Endpoint, dbCluster)
				for i, f := range followers {
					if got := f.Resource(resource.Endpoint, dbCluster); got != shared || got.Version == old {
						w.Fatalf("proxy %d does not have the one new resource", i)
					}
				}
			}
		})
	}
	run(t, "an intention rebuilds no proxy, and the access rules once for all that it guards", func(w *world) {
		w.register("web", sidecars("web", 3, "db"))
		w.register("api", sidecars("api", 5, "web"))
		web, bystanders := w.follow("web"), slices.Concat(w.follow("api"), w.follow("db"))
		old := *web[0]
		if got := w.workFor(func() { w.allow("api", "web") }); got.proxies != 0 || got.access != 1 || got.endpoints != 0 {
			w.Errorf("the work was %+v", got)
		}
		for _, f := range web {
			if f.version(resource.Extension, intentions) == old.version(resource.Extension, intentions) {
				w.Error("a sidecar of web has its old intentions")
			}
		}
		if url := resource.Listener.URL(); web[0].GetVersion(url) != old.GetVersion(url) {
			w.Error("a listener changed, which cuts its connections")
		}
		for _, f := range bystanders {
			if f.Resource(resource.Extension, intentions) != bystanders[0].Resource(resource.Extension, intentions) {
				w.Error("another service's intentions changed")
			}
		}
	})
	run(t, "what nobody reads builds nothing", func(w *world) {
		w.register("web", sidecars("web", 1, "db"))
		w.follow("web")
		if got := w.workFor(func() { w.register("other", sidecars("other", 2)) }); got != (work{}) {
			w.Errorf("the work was %+v", got)
		}
	})
	run(t, "nothing is built after the last watch closes", func(w *world) {
		node := nodes.OwnEnvoy(map[string]any{"identity": "edge"})
		w.store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: true})
		first, second := w.cache.WatchNode(node, func() {}), w.cache.WatchNode(node, func() {})
		first.Close()
		first.Close()
		w.settle()
		if got := w.workFor(func() { w.register("one", sidecars("one", 1)) }); got.proxies != 1 {
			w.Errorf("with one watch left, the work was %+v", got)
		}
		second.Close()
		if got := w.workFor(func() { w.register("two", sidecars("two", 1)) }); got != (work{}) {
			w.Errorf("with none left, the work was %+v", got)
		}
	})
	run(t, "a first change goes at once, and a burst ends in its last state", func(w *world) {
		w.register("web", sidecars("web", 1, "db"))
		f := w.follow("web")[0]
		before := f.updates.Load()
		for n := 2; n <= 20; n++ {
			w.register("db", sidecars("db", n))
			// The clock stands still here.
			if synctest.Wait(); f.updates.Load() != before+1 {
				w.Fatalf("got %d updates for %d changes in one instant", f.updates.Load()-before, n-1)
			}
		}
		w.settle()
		fresh := newWorld(w.T)
		fresh.register("web", sidecars("web", 1, "db"))
		fresh.register("db", sidecars("db", 20))
		if f.version(resource.Endpoint, dbCluster) != fresh.follow("web")[0].version(resource.Endpoint, dbCluster) {
			w.Error("the last change was lost")
		}
	})
}

func TestSharing(t *testing.T) {
	run(t, "equal parts are one resource", func(w *world) {
		w.register("web", sidecars("web", 1, "db"))
		w.register("api", sidecars("api", 1, "db"))
		web, api := w.follow("web")[0], w.follow("api")[0]
		for t, name := range map[resource.Type]string{
			resource.Cluster: dbCluster, resource.Listener: "db:127.0.0.1:9000", resource.Secret: mesh.RootsSecret,
		} {
			if r := web.Resource(t, name); r == nil || r != api.Resource(t, name) {
				w.Errorf("the %s %q is not shared", t, name)
			}
		}
	})
	run(t, "two caches give equal versions, whatever their history", func(w *world) {
		w.register("web", sidecars("web", 1, "api"))
		one := w.follow("web")[0]
		replica := newWorld(w.T)
		for _, w := range []*world{w, replica} {
			w.register("web", sidecars("web", 1, "db", "api"))
			w.register("db", sidecars("db", 5))
			w.allow("api", "web")
		}
		two := replica.follow("web")[0]
		for t := range resource.Type(resource.NumTypes) {
			a, b := one.GetVersionMap(t.URL()), two.GetVersionMap(t.URL())
			if len(a) == 0 || !maps.Equal(a, b) || one.GetVersion(t.URL()) != two.GetVersion(t.URL()) {
				w.Errorf("the %s versions are %v and %v", t, a, b)
			}
		}
	})
	run(t, "only clients of one profile share a snapshot or a part", func(w *world) {
		w.register("web", sidecars("web", 1, "db"))
		current := nodes.ProxyOf(w.store.View().Reader().Proxies("web-proxy")[0]).Key()
		other := current
		other.Profile = mesh.CurrentEnvoy + 1
		var watches []*snapshot.Watch[nodes.Snapshot]
		for _, key := range []nodes.Key{current, current, other} {
			watches = append(watches, w.cache.WatchNode(key, func() {}))
		}
		w.settle()
		if watches[0].Get() != watches[1].Get() {
			w.Error("equal keys have two snapshots")
		}
		if watches[0].Get().Resource(resource.Cluster, dbCluster) == watches[2].Get().Resource(resource.Cluster, dbCluster) {
			w.Error("two profiles share a cluster")
		}
		if watches[0].Get().Assignments[dbCluster].Digest == watches[2].Get().Assignments[dbCluster].Digest {
			w.Error("two profiles share endpoints")
		}
	})
	run(t, "scopes do not share what only one may read", func(w *world) {
		w.store.SetInstances("db", []*api.ServiceEntry{{Node: &api.Node{Node: "n", Address: "10.0.0.1"}, Service: &api.AgentService{ID: "db", Service: "db", Port: 80}}})
		followers := map[bool]*follower{}
		for _, allowed := range []bool{true, false} {
			node := nodes.OwnEnvoy(true)
			node.Scope = fmt.Sprint(allowed)
			w.store.SetRights(node.Scope, statetest.Verdicts{"": {"db": allowed, "db-proxy": allowed}}.Rights())
			followers[allowed] = w.followNode(node)
		}
		w.settle()
		for allowed, f := range followers {
			if got := f.Resource(resource.Cluster, "db.service.consul") != nil; got != allowed {
				w.Errorf("with allowed %t, having the cluster is %t", allowed, got)
			}
		}
	})
}

func TestRegistrationsComeAndGo(t *testing.T) {
	deregistered := func(f *follower) bool {
		return slices.ContainsFunc(f.Problems, func(p mesh.Problem) bool { return p.Code == mesh.Deregistered })
	}
	run(t, "a deregistered proxy keeps its listeners and live intentions", func(w *world) {
		w.register("web", sidecars("web", 1, "db"))
		f := w.follow("web")[0]
		denying := *f
		w.allow("api", "web")
		w.settle()
		allowing := *f
		w.register("web", nil)
		w.settle()
		if url := resource.Listener.URL(); f.GetVersion(url) != allowing.GetVersion(url) || !deregistered(f) {
			w.Errorf("it has the listeners %v and the problems %v", f.GetVersionMap(url), f.Problems)
		}
		w.store.SetEntries(map[string][]api.ConfigEntry{api.ServiceIntentions: nil})
		w.settle()
		if got := f.version(resource.Extension, intentions); got != denying.version(resource.Extension, intentions) || got == allowing.version(resource.Extension, intentions) {
			w.Error("the intention's removal did not reach it")
		}
	})
	run(t, "the problem of a deregistered proxy ends when it is back", func(w *world) {
		f := w.follow("db")[0]
		for _, n := range []int{0, 1} {
			w.register("db", sidecars("db", n))
			w.settle()
			if got := w.metric("xds_problems", string(mesh.Deregistered)); got != 1-n || deregistered(f) != (n == 0) {
				w.Errorf("with %d registrations the gauge is %d and the problems are %v", n, got, f.Problems)
			}
		}
	})
	run(t, "an ID that passes to another service shows nothing of it", func(w *world) {
		f := w.follow("db")[0]
		other := sidecars("db", 1, "web")
		other[0].Service.Proxy.DestinationServiceName = "other"
		w.register("db", other)
		w.settle()
		if clusters := f.GetVersionMap(resource.Cluster.URL()); !f.Replaced || len(clusters) > 0 {
			w.Errorf("replaced is %t, with the clusters %v", f.Replaced, clusters)
		}
	})
	run(t, "endpoints that are not loaded are not given as empty", func(w *world) {
		list := sidecars("web", 1, "db")
		list[0].Service.Proxy.Upstreams[0].Datacenter = "dc2"
		w.register("web", list)
		if f := w.follow("web")[0]; f.Snapshot != nil {
			w.Errorf("got the endpoints %v", f.GetResources(resource.Endpoint.URL()))
		}
	})
}

func TestAnOverrideCannotTakeTheTransparentListenersName(t *testing.T) {
	run(t, "by an upstream's envoy_listener_json", func(w *world) {
		const name = "outbound_listener:127.0.0.1:15001"
		web := sidecars("web", 1, "api")
		web[0].Service.Proxy.Mode = api.ProxyModeTransparent
		web[0].Service.Proxy.Upstreams[0].Config = map[string]any{"envoy_listener_json": `{"name": "` + name + `"}`}
		w.register("web", web)

		served := w.follow("web")[0]
		listener := served.GetResources(resource.Listener.URL())[name].(*listenerv3.Listener)
		if port := listener.GetAddress().GetSocketAddress().GetPortValue(); port != 15001 {
			w.Errorf("%s listens on port %d", name, port)
		}
		nameTaken := func(p mesh.Problem) bool { return p.Reason == mesh.InvalidOverride && strings.Contains(p.Cause, name) }
		if !slices.ContainsFunc(served.Problems, nameTaken) {
			w.Errorf("the clash is not among the Problems: %v", served.Problems)
		}
	})
}
