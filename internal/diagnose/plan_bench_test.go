package diagnose_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/state"
)

const (
	largeServices  = 2000
	largeUpstreams = 10
)

// largeEdits concern one service, every proxy, and every call.
var largeEdits = []struct{ name, text string }{
	{"deny", `Kind = "service-intentions", Name = "s-0", Sources = [{ Name = "*", Action = "deny" }]`},
	{"router", `Kind = "service-router", Name = "s-0"
		Routes = [{ Match { HTTP { PathPrefix = "/v2" } }, Destination { Service = "s-3" } }]`},
	{"proxy-defaults", `Kind = "proxy-defaults", Name = "global", Config { protocol = "http" }`},
	{"deny all", `Kind = "service-intentions", Name = "*", Sources = [{ Name = "*", Action = "deny" }]`},
}

// largeWorld has a sidecar for each service, of which a third speak HTTP and a tenth are transparent. Each calls ten
// services, of very unequal popularity.
func largeWorld(tb testing.TB, defaultAllow bool) *world {
	w := newWorld(tb, `{}`)
	w.Store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: defaultAllow})
	popular := rand.NewZipf(rand.New(rand.NewPCG(1, 0)), 1.1, 10, largeServices-1)
	sources := map[string][]*api.SourceIntention{}
	entries := map[string][]api.ConfigEntry{}
	for i := range largeServices {
		name := fmt.Sprint("s-", i)
		proxy := &api.AgentServiceConnectProxyConfig{DestinationServiceName: name, LocalServicePort: 8080}
		var called []int
		for len(called) < largeUpstreams {
			if n := int(popular.Uint64()); !slices.Contains(called, n) {
				called = append(called, n)
			}
		}
		for _, n := range called {
			callee := fmt.Sprint("s-", n)
			sources[callee] = append(sources[callee], &api.SourceIntention{Name: name, Action: api.IntentionActionAllow})
			proxy.Upstreams = append(proxy.Upstreams, api.Upstream{DestinationName: callee, LocalBindPort: 9000 + n})
		}
		if i%10 == 9 {
			proxy.Mode, proxy.Upstreams = api.ProxyModeTransparent, nil
		}
		if i%3 == 0 {
			defaults := &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"}
			entries[api.ServiceDefaults] = append(entries[api.ServiceDefaults], defaults)
		}
		at := func(net string) string { return fmt.Sprintf("%s.%d.%d", net, i/250, i%250+1) }
		w.Store.SetInstances(name+"-proxy", []*api.ServiceEntry{{
			Node: &api.Node{Node: fmt.Sprint("n-", i), Address: at("10.0"), Datacenter: "dc1"},
			Service: &api.AgentService{
				Kind: api.ServiceKindConnectProxy, ID: name + "-proxy", Service: name + "-proxy", Port: 21000, Proxy: proxy,
				TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual": {Address: at("240.0")}},
			},
		}})
	}
	for name, allowed := range sources {
		if !defaultAllow {
			entry := &api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: name, Sources: allowed}
			entries[api.ServiceIntentions] = append(entries[api.ServiceIntentions], entry)
		}
	}
	w.Store.SetEntries(entries)
	return w
}

func planOf(text string) diagnose.PlanQuestion {
	return diagnose.PlanQuestion{Request: edit.Request{Files: []edit.File{{Name: "edit.hcl", Text: text}}}}
}

func BenchmarkPlan(b *testing.B) {
	for _, defaultAllow := range []bool{false, true} {
		for _, e := range largeEdits {
			b.Run(fmt.Sprintf("default allow %t/%s", defaultAllow, e.name), func(b *testing.B) {
				benchmarkPlan(b, defaultAllow, planOf(e.text))
			})
		}
		b.Run(fmt.Sprintf("default allow %t/with diffs", defaultAllow), func(b *testing.B) {
			question := planOf(largeEdits[2].text)
			question.Diff = true
			benchmarkPlan(b, defaultAllow, question)
		})
	}
}

func benchmarkPlan(b *testing.B, defaultAllow bool, question diagnose.PlanQuestion) {
	w := largeWorld(b, defaultAllow)
	b.ReportAllocs()
	var plan diagnose.Plan
	for b.Loop() {
		var err error
		plan, err = w.Plan(b.Context(), question)
		check(b, err)
	}
	b.ReportMetric(float64(len(plan.Proxies)), "proxies")
	b.ReportMetric(float64(len(plan.Calls)), "calls")
}

// BenchmarkDenyBesidePlans times a deny from the store to the callee's proxy, alone and while plans never pause.
func BenchmarkDenyBesidePlans(b *testing.B) {
	for _, planners := range []int{0, 4} {
		b.Run(fmt.Sprint(planners, " planners"), func(b *testing.B) {
			w := largeWorld(b, true)
			deny := w.denier("s-1")
			var planning sync.WaitGroup
			b.Cleanup(planning.Wait)
			for range planners {
				planning.Go(func() {
					for b.Context().Err() == nil {
						_, _ = w.Plan(b.Context(), planOf(largeEdits[2].text)) // the last one is cut short
					}
				})
			}
			var times []time.Duration
			for b.Loop() {
				// A resource that has just changed rests for a moment.
				time.Sleep(20 * time.Millisecond)
				start := time.Now()
				deny(fmt.Sprint("caller-", len(times)))
				times = append(times, time.Since(start))
			}
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
			b.ReportMetric(times[len(times)*99/100].Seconds()*1000, "p99-ms")
			b.ReportMetric(0, "ns/op")
		})
	}
}

// denier connects a service's proxy. The function returns when that has got a deny of a caller.
func (w *world) denier(service string) func(caller string) {
	config := load.Config{Address: w.address, Token: rootToken, Delta: true, Node: &corev3.Node{Id: service + "-proxy"}}
	proxy, err := load.Connect(w.ctx, config)
	check(w.t, err)
	w.t.Cleanup(proxy.Close)
	check(w.t, proxy.Wait(w.ctx, func(s load.State) bool { return s.Ready }))
	versionIn := func(s load.State) string { return s.Resources[load.Extension]["xds:intentions"].Version }
	return func(caller string) {
		var held string
		proxy.Inspect(func(s load.State) { held = versionIn(s) })
		w.Store.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{
			Kind:    api.ServiceIntentions,
			Name:    service,
			Sources: []*api.SourceIntention{{Name: caller, Action: api.IntentionActionDeny}},
		}}, false)
		check(w.t, proxy.Wait(w.ctx, func(s load.State) bool { return versionIn(s) != held }))
	}
}
