package diagnose

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Map holds the calls that upstreams, ingress entries, routes, intentions and user-run Envoys' lists name.
type Map struct {
	Services []MapService `json:"services"`
	Calls    []MapCall    `json:"calls"`
}

// MapService counts a service's local instances in the mesh. For one that is only config entries, it counts those at
// which its calls can end.
type MapService struct {
	// Name is the DNS name of a service that has a Peer or a Datacenter, so that no two share one.
	Name       string `json:"name"`
	Peer       string `json:"peer,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`
	Healthy    int    `json:"healthy"`
	Total      int    `json:"total"`
	*MapCounts

	// hasOnlyProxies is set for one that takes no calls, and is not known to make any.
	hasOnlyProxies bool
}

// MapCounts sum up a Service.
type MapCounts struct {
	Kind     string `json:"kind,omitempty"`
	Proxies  int    `json:"proxies"`
	Wrong    int    `json:"wrong"`
	Problems int    `json:"problems"`
}

// MapCall is a caller and a service that it calls.
type MapCall struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// State is allowed, denied or unhealthy, which is any other failure.
	State string `json:"state"`
	// Conditional is set when only some requests of an allowed call may pass.
	Conditional bool `json:"conditional,omitempty"`
	// Unseen is set when an allowed call also depends on what this server cannot see, such as a peer's intentions.
	Unseen bool `json:"unseen,omitempty"`
	// Reason is set unless the call is plainly allowed.
	Reason string `json:"reason,omitempty"`
}

// mapCache holds the last Map. Its mutex is held during a build, so that simultaneous requests share one.
type mapCache struct {
	mu         sync.Mutex
	value      Map
	freshUntil time.Time
}

// Map is kept for a second, or for four times as long as it took. So its cost is bounded, whatever pages are open.
func (in *Inspector) Map(ctx context.Context) Map {
	cache := &in.latestMap
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Now().After(cache.freshUntil) {
		view := in.glance(in.others(ctx))
		start := time.Now()
		cache.value = buildMap(view)
		cache.freshUntil = time.Now().Add(max(time.Second, 4*time.Since(start)))
	}
	return cache.value
}

func buildMap(view meshView) Map {
	calls := view.declaredCalls()
	view.narrowing = newNarrowing(calls, nil, 0)
	services := map[mesh.ServiceID]bool{}
	for _, service := range view.state.Services() {
		if view.resolved.Callable(mesh.Local(service.Name)) {
			services[registeredID(view.state, service.Name)] = true
		}
	}
	result := Map{Services: []MapService{}, Calls: make([]MapCall, 0, len(calls))}
	finder := newCourseFinder(view)
	for _, call := range calls {
		services[call.From] = true
		services[call.To] = true
		result.Calls = append(result.Calls, mapCallOf(call, finder.judge(call)))
	}
	all := maps.Clone(services)
	for _, proxy := range view.proxies {
		// The identity of a client that is not admitted is only a claim.
		if proxy.Service != "" && (proxy.registered != nil || !proxy.isUnadmitted()) {
			all[registeredID(view.state, proxy.Service)] = true
		}
	}
	for _, id := range slices.SortedFunc(maps.Keys(all), mesh.ServiceID.Compare) {
		service := view.mapServiceOf(id)
		service.hasOnlyProxies = !services[id]
		result.Services = append(result.Services, service)
	}
	return result
}

func mapCallOf(call resolve.Call, j judgement) MapCall {
	result := MapCall{
		Source:      resolve.DNSName(call.From),
		Destination: resolve.DNSName(call.To),
		State:       "allowed",
		Conditional: j.conditional,
		Unseen:      j.grade == unseen,
		Reason:      j.reason,
	}
	if j.grade == denied {
		result.State = "denied"
	} else if !j.works() {
		result.State = "unhealthy"
	}
	return result
}

func (v meshView) mapServiceOf(id mesh.ServiceID) MapService {
	service := MapService{Name: resolve.DNSName(id), Peer: id.Peer, Datacenter: id.Datacenter, MapCounts: &MapCounts{}}
	if !id.IsLocal() {
		return service
	}
	instances := v.resolved.Instances(id)
	service.Healthy, service.Total = len(instances.Healthy), instances.Total()
	proxies := v.proxiesOf(id.Name)
	service.MapCounts = &MapCounts{
		Kind:     kindOfService(proxies),
		Proxies:  len(proxies),
		Wrong:    len(filter(proxies, func(proxy Proxy) bool { return proxy.Wrong })),
		Problems: len(problemsOf(proxies)),
	}
	return service
}

// declaredCalls returns those of the Map, in its order.
func (v meshView) declaredCalls() []resolve.Call {
	callees := map[mesh.ServiceID][]mesh.ServiceID{}
	count := 0
	add := func(call resolve.Call) {
		from, to := spelledOnce(v.state, call.From), spelledOnce(v.state, call.To)
		// Each instance of a service names the same few.
		if known := callees[from]; !slices.Contains(known[:min(len(known), 64)], to) {
			callees[from] = append(known, to)
			count++
		}
	}
	v.resolved.DeclaredCalls(add)
	for _, call := range v.ownCalls() {
		add(call)
	}
	calls := make([]resolve.Call, 0, count)
	for _, from := range slices.SortedFunc(maps.Keys(callees), mesh.ServiceID.Compare) {
		slices.SortFunc(callees[from], mesh.ServiceID.Compare)
		for _, to := range slices.Compact(callees[from]) {
			calls = append(calls, resolve.Call{From: from, To: to})
		}
	}
	return calls
}

func compareCalls(a, b resolve.Call) int {
	if order := a.From.Compare(b.From); order != 0 {
		return order
	}
	return a.To.Compare(b.To)
}

// spelledOnce gives a service of this cluster the catalog's spelling. A peer's keeps its own.
func spelledOnce(r *state.Reader, service mesh.ServiceID) mesh.ServiceID {
	if service.Peer == "" {
		service.Name = r.Service(service.Name).Name
	}
	return service
}

// ownCalls returns the calls to the services that connected user-run clients name.
func (v meshView) ownCalls() (calls []resolve.Call) {
	seen := map[string][]Proxy{}
	for _, proxy := range v.proxies {
		// The identity of a stream that is not being served is only a claim.
		isServed := len(proxy.Types) > 0
		isTwin := func(other Proxy) bool { return reflect.DeepEqual(other.stream.Node, proxy.stream.Node) }
		if !proxy.isOwn() || !isServed || proxy.Service == "" || slices.ContainsFunc(seen[proxy.Service], isTwin) {
			continue
		}
		seen[proxy.Service] = append(seen[proxy.Service], proxy)
		config := proxy.resolve(v.state).config
		for _, upstream := range config.Upstreams {
			if !config.Implicit && (!upstream.Service.IsLocal() || v.resolved.Callable(upstream.Service)) {
				calls = append(calls, resolve.Call{From: config.Identity, To: upstream.Service})
			}
		}
	}
	return calls
}
