package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Map holds the calls that upstreams, ingress entries, intentions and user-run Envoys' lists name.
type Map struct {
	Services []MapService `json:"services"`
	Calls    []MapCall    `json:"calls"`
}

// MapService counts the local instances at which calls to a service can end.
type MapService struct {
	Name    string `json:"name"`
	Healthy int    `json:"healthy"`
	Total   int    `json:"total"`
}

// MapCall is a caller and a service that it calls.
type MapCall struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// State is allowed, denied or unhealthy.
	State string `json:"state"`
	// Conditional is set when HTTP permissions decide each request.
	Conditional bool `json:"conditional,omitempty"`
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
		call.From = registeredID(r, call.From.Name)
		call.To = registeredID(r, call.To.Name)
		calls[call] = true
		services[call.From] = true
		services[call.To] = true
	}

	result := Map{Services: []MapService{}, Calls: []MapCall{}}
	healthOf := map[mesh.ServiceID]resolve.Health{}
	for _, service := range slices.SortedFunc(maps.Keys(services), mesh.ServiceID.Compare) {
		health := resolved.Health(service)
		healthOf[service] = health
		row := MapService{Name: service.Name, Healthy: health.Healthy, Total: health.Total}
		result.Services = append(result.Services, row)
	}
	for _, call := range slices.SortedFunc(maps.Keys(calls), compareCalls) {
		result.Calls = append(result.Calls, newMapCall(resolved, call, healthOf[call.To]))
	}
	return result
}

func compareCalls(a, b resolve.Call) int { return cmp.Or(a.From.Compare(b.From), a.To.Compare(b.To)) }

// newMapCall judges by the services at which a call ends, since a redirect's own intentions are never consulted.
func newMapCall(resolved resolve.Mesh, call resolve.Call, health resolve.Health) MapCall {
	callees := health.Services
	if len(callees) == 0 {
		callees = []mesh.ServiceID{call.To}
	}
	result := MapCall{Source: call.From.Name, Destination: call.To.Name}
	allowed := false
	for _, callee := range callees {
		intention := resolved.Deciding(call.From, callee)
		if intention.MayAllow {
			allowed = true
			result.Conditional = result.Conditional || intention.Conditional
		}
	}
	switch {
	case !allowed:
		result.State = "denied"
	case health.Healthy == 0 && !health.Elsewhere:
		result.State = "unhealthy"
	default:
		result.State = "allowed"
	}
	return result
}

// ownEnvoyCalls returns the calls to the services that connected user-run Envoys list.
func ownEnvoyCalls(r *state.Reader, streams []ads.Status) []resolve.Call {
	resolved := resolve.NewMesh(r)
	var calls []resolve.Call
	seen := map[mesh.ServiceID]bool{}
	for _, stream := range streams {
		caller := stream.Node.Identity()
		// The identity of a stream that is not being served is only a claim.
		isServed := len(stream.Types) > 0
		if !stream.Node.IsOwn() || !isServed || caller.IsZero() || seen[caller] {
			continue
		}
		seen[caller] = true
		config, _, _ := stream.Node.Resolve(r)
		for _, upstream := range config.Upstreams {
			if !config.Implicit && resolved.Callable(upstream.Service) {
				calls = append(calls, resolve.Call{From: config.Identity, To: upstream.Service})
			}
		}
	}
	return calls
}
