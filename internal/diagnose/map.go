package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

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

// MapCall is a caller's way to a service.
type MapCall struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	// State is allowed, denied or unhealthy.
	State string `json:"state"`
	// Conditional is set when HTTP permissions decide each request.
	Conditional bool `json:"conditional,omitempty"`
}

// Map is at most a second old, so that its cost does not grow with the number of open pages.
func (in *Inspector) Map() Map {
	in.mu.Lock()
	defer in.mu.Unlock()
	if time.Since(in.mappedAt) > time.Second {
		in.lastMap, in.mappedAt = in.drawMap(in.Store.View().Reader()), time.Now()
	}
	return in.lastMap
}

func (in *Inspector) drawMap(r *state.Reader) Map {
	questions := resolve.NewMesh(r)
	health := map[string]resolve.Health{}
	service := func(name string) string {
		name = r.Service(name).Name
		if _, known := health[name]; !known {
			health[name] = questions.Health(mesh.Local(name))
		}
		return name
	}
	for _, s := range r.Services() {
		if questions.Callable(mesh.Local(s.Name)) {
			service(s.Name)
		}
	}
	pairs := map[[2]string]bool{}
	for _, call := range append(questions.DeclaredCalls(), in.ownCalls(r)...) {
		pairs[[2]string{service(call.From.Name), service(call.To.Name)}] = true
	}
	m := Map{Services: []MapService{}, Calls: []MapCall{}}
	for pair := range pairs {
		m.Calls = append(m.Calls, mapCall(questions, pair[0], pair[1], health[pair[1]]))
	}
	slices.SortFunc(m.Calls, func(a, b MapCall) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Destination, b.Destination))
	})
	for _, name := range slices.Sorted(maps.Keys(health)) {
		m.Services = append(m.Services, MapService{name, health[name].Healthy, health[name].Total})
	}
	return m
}

// mapCall judges by the services at which a call ends, since a redirect's own intentions are never consulted.
func mapCall(questions resolve.Mesh, source, destination string, health resolve.Health) MapCall {
	call := MapCall{Source: source, Destination: destination, State: "denied"}
	ends := health.Services
	if len(ends) == 0 {
		ends = []mesh.ServiceID{mesh.Local(destination)}
	}
	for _, end := range ends {
		if intention := questions.Deciding(mesh.Local(source), end); intention.MayAllow {
			call.State, call.Conditional = "allowed", call.Conditional || intention.Conditional
		}
	}
	if call.State == "allowed" && health.Healthy == 0 && !health.Elsewhere {
		call.State = "unhealthy"
	}
	return call
}

func (in *Inspector) ownCalls(r *state.Reader) (calls []resolve.Call) {
	seen := map[string]bool{"": true}
	for _, stream := range in.Server.Streams() {
		identity := stream.Node.Identity().Name
		// Without types it is not being served, and its identity is only a claim.
		if !stream.Node.IsOwn() || len(stream.Types) == 0 || seen[identity] {
			continue
		}
		seen[identity] = true
		proxy, _, _ := stream.Node.Resolve(r)
		for _, u := range proxy.Upstreams {
			if !proxy.Implicit && resolve.NewMesh(r).Callable(u.Service) {
				calls = append(calls, resolve.Call{From: proxy.Identity, To: u.Service})
			}
		}
	}
	return calls
}
