package diagnose

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Map holds the calls that upstreams, ingress entries, routes, intentions and user-run Envoys' lists name.
type Map struct {
	Services []MapService `json:"services"`
	Calls    []MapCall    `json:"calls"`
}

// MapService counts the local instances at which calls to a service can end.
type MapService struct {
	// Name is the DNS name of a service that has a Peer or a Datacenter, so that no two share one.
	Name       string `json:"name"`
	Peer       string `json:"peer,omitempty"`
	Datacenter string `json:"datacenter,omitempty"`
	Healthy    int    `json:"healthy"`
	Total      int    `json:"total"`
}

// MapCall is a caller and a service that it calls.
type MapCall struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// State is allowed, denied or unhealthy.
	State string `json:"state"`
	// Conditional is set when HTTP permissions decide each request.
	Conditional bool `json:"conditional,omitempty"`
	// Unseen is set when an allowed call also depends on what this server cannot see, such as a peer's intentions.
	Unseen bool `json:"unseen,omitempty"`
}

// mapCache holds the last Map. Its mutex is held during a build, so that simultaneous requests share one.
type mapCache struct {
	mu      sync.Mutex
	value   Map
	builtAt time.Time
}

// Map is at most a second old, so that its cost does not grow with the number of open pages.
func (in *Inspector) Map() Map {
	cache := &in.latestMap
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Since(cache.builtAt) > time.Second {
		cache.value = buildMap(in.Store.View().Reader(), in.Server.Streams())
		cache.builtAt = time.Now()
	}
	return cache.value
}

func buildMap(r *state.Reader, streams []ads.Status) Map {
	resolved := resolve.NewMesh(r)
	services := map[mesh.ServiceID]bool{}
	for _, service := range r.Services() {
		if resolved.Callable(mesh.Local(service.Name)) {
			services[registeredID(r, service.Name)] = true
		}
	}
	calls := map[resolve.Call]bool{}
	for _, call := range slices.Concat(resolved.DeclaredCalls(), ownEnvoyCalls(r, streams)) {
		call.From = spelledOnce(r, call.From)
		call.To = spelledOnce(r, call.To)
		calls[call] = true
		services[call.From] = true
		services[call.To] = true
	}

	result := Map{Services: []MapService{}, Calls: []MapCall{}}
	healthOf := map[mesh.ServiceID]resolve.Health{}
	for _, service := range slices.SortedFunc(maps.Keys(services), mesh.ServiceID.Compare) {
		health := resolved.Health(service)
		healthOf[service] = health
		result.Services = append(result.Services, MapService{
			Name:       resolve.DNSName(service),
			Peer:       service.Peer,
			Datacenter: service.Datacenter,
			Healthy:    health.Healthy,
			Total:      health.Total,
		})
	}
	judge := callJudge{state: r, resolved: resolved, hasGateway: len(resolved.Gateways("").Healthy) > 0}
	for _, call := range slices.SortedFunc(maps.Keys(calls), compareCalls) {
		result.Calls = append(result.Calls, judge.describe(call, healthOf[call.To]))
	}
	return result
}

func compareCalls(a, b resolve.Call) int { return cmp.Or(a.From.Compare(b.From), a.To.Compare(b.To)) }

// spelledOnce gives a service of this cluster the catalog's spelling. A peer's keeps its own.
func spelledOnce(r *state.Reader, service mesh.ServiceID) mesh.ServiceID {
	if service.Peer == "" {
		service.Name = r.Service(service.Name).Name
	}
	return service
}

// ownEnvoyCalls returns the calls to the services that connected user-run clients name.
func ownEnvoyCalls(r *state.Reader, streams []ads.Status) []resolve.Call {
	resolved := resolve.NewMesh(r)
	var calls []resolve.Call
	seen := map[mesh.ServiceID][]nodes.Key{}
	for _, stream := range streams {
		caller := stream.Node.Identity()
		// The identity of a stream that is not being served is only a claim.
		isServed := len(stream.Types) > 0
		isTwin := func(other nodes.Key) bool { return reflect.DeepEqual(other, stream.Node) }
		if !stream.Node.IsOwn() || !isServed || caller.IsZero() || slices.ContainsFunc(seen[caller], isTwin) {
			continue
		}
		seen[caller] = append(seen[caller], stream.Node)
		config := newProxy(stream).resolve(r).config
		for _, upstream := range config.Upstreams {
			if !config.Implicit && (!upstream.Service.IsLocal() || resolved.Callable(upstream.Service)) {
				calls = append(calls, resolve.Call{From: config.Identity, To: upstream.Service})
			}
		}
	}
	return calls
}
