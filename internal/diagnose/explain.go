package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// mostWalked bounds the proxies that are looked at on each side of a call. Those that are wrong come first.
const mostWalked = 16

// Call is a question for Explain. Source is a service or a proxy's ID, and Destination a service.
type Call struct {
	Source, Destination string
	Path, Method        string
	// Headers are "Name: value" lines.
	Headers []string
}

// Explanation follows a call to its first broken step, or to its end.
type Explanation struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Result      Result `json:"result"`
	Steps       Steps  `json:"steps"`
}

// The names of an Explanation's steps.
const (
	sourceStep    = "source"
	upstreamStep  = "upstream"
	routeStep     = "route"
	instancesStep = "instances"
	intentionStep = "intention"
	calleeStep    = "callee"
)

// Explain walks a call. If the source has several proxies, it describes the one that fares worst.
func (in *Inspector) Explain(ctx context.Context, call Call) (e Explanation, err error) {
	q, err := newRequest(call)
	if err != nil {
		return e, err
	}
	e.Source, e.Destination = strings.TrimSpace(call.Source), strings.TrimSpace(call.Destination)
	if e.Source == "" || e.Destination == "" {
		return e, &QuestionError{"name a source and a destination"}
	}
	if failure := in.Store.Read(ctx, func(r *state.Reader) {
		w := walk{r: r, mesh: resolve.NewMesh(r), proxies: in.proxies(r), request: q}
		w.destination, w.cluster = serviceOf(r, e.Destination)
		e.Steps, err = w.from(e.Source)
	}); failure != nil {
		return e, fmt.Errorf("waiting for Consul: %w", failure)
	}
	trouble := in.Store.Trouble()
	if unready := in.Server.Ready(); unready != nil {
		trouble = cmp.Or(trouble, unready.Error())
	}
	if trouble != "" {
		e.Steps = slices.Insert(e.Steps, 0, Step{"server", Unknown, "what follows may be out of date: " + trouble, "xds doctor, with the server's settings"})
	}
	e.Result = e.Steps.Result()
	return e, err
}

// serviceOf also reads a service's DNS names, which are clusters of a user-run Envoy.
func serviceOf(r *state.Reader, name string) (service, cluster string) {
	if service, ok := resolve.ServiceOfCluster(name); ok {
		return r.Service(service).Name, strings.TrimSuffix(strings.ToLower(name), ".")
	}
	return r.Service(name).Name, ""
}

// walk is one proxy's call. Its methods are spread over the explain_*.go files by step; those that return a bool say
// whether to go on.
type walk struct {
	r                    *state.Reader
	mesh                 resolve.Mesh
	proxies              []Proxy
	destination, cluster string
	request              request

	steps  Steps
	source Proxy
	proxy  mesh.Proxy
}

func (w walk) from(source string) (Steps, error) {
	sources := w.sourcesOf(source)
	if len(sources) == 0 {
		return w.withoutProxy(source)
	}
	var worst Steps
	for _, p := range sources[:min(len(sources), mostWalked)] {
		one := w
		if err := one.run(p); err != nil || one.steps.Result() == Broken {
			return one.steps, err
		}
		if worst == nil || worst.Result() == OK && one.steps.Result() != OK {
			worst = one.steps
		}
	}
	return worst, nil
}

func (w *walk) run(source Proxy) error {
	if source.Kind == string(api.ServiceKindTerminatingGateway) {
		return &QuestionError{fmt.Sprintf("%q is a terminating gateway, which only passes on the calls of others; name the caller as the source", source.Service)}
	}
	if !w.checkSource(source) {
		return nil
	}
	way, found := w.findWay()
	if !found {
		return w.noWay()
	}
	if !w.checkWay(way) {
		return nil
	}
	legs := w.route(way)
	for _, check := range []func(*leg) bool{w.checkInstances, w.checkIntention, w.checkCallees} {
		for i := range legs {
			if !legs[i].done && !check(&legs[i]) {
				return nil
			}
		}
	}
	return nil
}

func (w *walk) ok(name, format string, args ...any) bool {
	w.steps.add(name, OK, "", format, args...)
	return true
}

func (w *walk) unknown(name, fix, format string, args ...any) bool {
	w.steps.add(name, Unknown, fix, format, args...)
	return true
}

func (w *walk) broken(name, fix, format string, args ...any) bool {
	w.steps.add(name, Broken, fix, format, args...)
	return false
}

func (w *walk) brokenBy(name string, p mesh.Problem) bool {
	return w.broken(name, p.Fix, "%s: %s", p.Subject, p.Cause)
}

func (w *walk) serviceNames() (names []string) {
	for _, s := range w.r.Services() {
		names = append(names, s.Name)
	}
	return names
}

func (w *walk) exists(service string) bool {
	return w.r.Service(service).Registered || w.mesh.Callable(mesh.Local(service)) || w.r.Service(service).VirtualIP.IsValid()
}
