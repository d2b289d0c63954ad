package diagnose

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/heaptest"
	"github.com/xds/xds/internal/state"
)

// meshShapes are the ways in which one row of Consul can concern every service. Each has two calls for a service.
var meshShapes = []struct {
	name string
	fill func(*state.Store, []string)
}{
	{"intentions", allCallOneHub},
	{"gateways", allBehindGateways},
	{"one sidecar name", allSidecarsUnderOneName},
}

func TestTheMapAllocatesInProportionToItsCalls(t *testing.T) {
	for _, shape := range meshShapes {
		t.Run(shape.name, func(t *testing.T) {
			perCall := func(services int) float64 {
				view := meshOf(services, shape.fill)
				var built Map
				allocated := heaptest.Allocated(func() { built = buildMap(newMeshView(view.Survey(), nil, others{})) })
				if len(built.Calls) != 2*services {
					t.Fatalf("%d services have %d calls", services, len(built.Calls))
				}
				return allocated / float64(len(built.Calls))
			}
			small := perCall(100)
			large := perCall(1000)
			if large > 1.5*small {
				t.Errorf("a call costs %.0f bytes among 100 services, and %.0f among 1,000", small, large)
			}
		})
	}
}

func TestTheMapExpandsAWildcardOnceForAllListeners(t *testing.T) {
	allocated := func(listeners int) float64 {
		view := meshOf(300, func(store *state.Store, names []string) {
			allCallOneHub(store, names)
			ingress := &api.IngressGatewayConfigEntry{Name: "ingress"}
			for port := range listeners {
				ingress.Listeners = append(ingress.Listeners,
					api.IngressListener{Port: 8000 + port, Protocol: "grpc", Services: []api.IngressService{{Name: "*"}}})
			}
			store.SetEntries(map[string][]api.ConfigEntry{api.IngressGateway: {ingress}})
		})
		return heaptest.Allocated(func() { buildMap(newMeshView(view.Survey(), nil, others{})) })
	}
	one := allocated(1)
	many := allocated(50)
	if many > 1.5*one {
		t.Errorf("with no more calls, the map costs %.0f bytes with one listener and %.0f with 50", one, many)
	}
}

// BenchmarkMap also shows the scans that allocate nothing.
func BenchmarkMap(b *testing.B) {
	for _, shape := range meshShapes {
		for _, services := range []int{2_000, 20_000} {
			b.Run(fmt.Sprint(shape.name, "/", services), func(b *testing.B) {
				view := meshOf(services, shape.fill)
				b.ReportAllocs()
				before := cpuTime(b)
				for b.Loop() {
					buildMap(newMeshView(view.Survey(), nil, others{}))
				}
				b.ReportMetric((cpuTime(b)-before).Seconds()/float64(b.N), "cpu-s/op")
			})
		}
	}
}

// cpuTime is that of the process, which other programs disturb less than they do the clock.
func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func meshOf(services int, fill func(*state.Store, []string)) state.View {
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1"})
	names := make([]string, services)
	for i := range names {
		names[i] = fmt.Sprintf("service-%05d", i)
	}
	fill(store, names)
	return store.View()
}

func virtualIPOf(i int) api.ServiceAddress {
	return api.ServiceAddress{Address: fmt.Sprintf("240.0.%d.%d", i/250, i%250+1)}
}

func instanceOf(service *api.AgentService) *api.ServiceEntry {
	service.Port = 8080
	return &api.ServiceEntry{Node: &api.Node{Node: "node", Address: "10.0.0.1"}, Service: service}
}

// sidecarOf returns the sidecar of one of the names, which has the next as its upstream.
func sidecarOf(names []string, i int, registeredAs string) *api.ServiceEntry {
	return instanceOf(&api.AgentService{
		Kind:            api.ServiceKindConnectProxy,
		ID:              names[i] + "-proxy",
		Service:         registeredAs,
		TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual": virtualIPOf(i)},
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: names[i],
			Upstreams:              []api.Upstream{{DestinationName: names[(i+1)%len(names)], LocalBindPort: 9000}},
		},
	})
}

// allowAll writes the intentions to hub and to *, each with every name as a source.
func allowAll(store *state.Store, names []string) {
	var sources []*api.SourceIntention
	for _, name := range names {
		sources = append(sources, &api.SourceIntention{Name: name, Action: api.IntentionActionAllow})
	}
	store.SetEntries(map[string][]api.ConfigEntry{api.ServiceIntentions: {
		&api.ServiceIntentionsConfigEntry{Name: "hub", Sources: sources},
		&api.ServiceIntentionsConfigEntry{Name: "*", Sources: sources},
	}})
}

func allCallOneHub(store *state.Store, names []string) {
	for i, name := range names {
		store.SetInstances(name+"-proxy", []*api.ServiceEntry{sidecarOf(names, i, name+"-proxy")})
	}
	allowAll(store, names)
}

func allSidecarsUnderOneName(store *state.Store, names []string) {
	var sidecars []*api.ServiceEntry
	for i := range names {
		sidecars = append(sidecars, sidecarOf(names, i, "sidecar"))
	}
	store.SetInstances("sidecar", sidecars)
	allowAll(store, names)
}

// allBehindGateways links every name to a terminating gateway, and publishes each by name beside a *.
func allBehindGateways(store *state.Store, names []string) {
	gateway := &api.AgentService{
		Kind:            api.ServiceKindTerminatingGateway,
		ID:              "terminating",
		Service:         "terminating",
		TaggedAddresses: map[string]api.ServiceAddress{},
	}
	terminating := &api.TerminatingGatewayConfigEntry{Name: "terminating"}
	listener := api.IngressListener{Port: 80, Protocol: "http", Services: []api.IngressService{{Name: "*"}}}
	for i, name := range names {
		store.SetInstances(name, []*api.ServiceEntry{instanceOf(&api.AgentService{ID: name, Service: name})})
		gateway.TaggedAddresses["consul-virtual:"+name] = virtualIPOf(i)
		terminating.Services = append(terminating.Services, api.LinkedService{Name: name})
		listener.Services = append(listener.Services, api.IngressService{Name: name})
	}
	store.SetInstances("terminating", []*api.ServiceEntry{instanceOf(gateway)})
	defaults := &api.ProxyConfigEntry{Name: api.ProxyConfigGlobal, Config: map[string]any{"protocol": "http"}}
	store.SetEntries(map[string][]api.ConfigEntry{
		api.ProxyDefaults:      {defaults},
		api.TerminatingGateway: {terminating},
		api.IngressGateway:     {&api.IngressGatewayConfigEntry{Name: "ingress", Listeners: []api.IngressListener{listener}}},
	})
	allowAll(store, names)
}
