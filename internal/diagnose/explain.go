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

// maxProxiesChecked bounds the proxies that are looked at on each side of a call. The ones that are wrong come first.
const maxProxiesChecked = 16

// Call is a question for Explain.
type Call struct {
	// Source is a service or a proxy's ID.
	Source string
	// Destination is a service.
	Destination string
	Path        string
	Method      string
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

// The names of an Explanation's steps, in their order.
const (
	stepServer    = "server"
	stepSource    = "source"
	stepUpstream  = "upstream"
	stepRoute     = "route"
	stepInstances = "instances"
	stepIntention = "intention"
	stepCallee    = "callee"
)

// Explain follows a call. If the source has several proxies, it describes the one that fares worst.
func (in *Inspector) Explain(ctx context.Context, call Call) (Explanation, error) {
	req, err := newRequest(call)
	if err != nil {
		return Explanation{}, err
	}
	explanation := Explanation{
		Source:      strings.TrimSpace(call.Source),
		Destination: strings.TrimSpace(call.Destination),
	}
	if explanation.Source == "" || explanation.Destination == "" {
		return explanation, questionErrorf("name a source and a destination")
	}
	var questionErr error
	err = in.Store.Read(ctx, func(r *state.Reader) {
		view := meshView{state: r, resolved: resolve.NewMesh(r), proxies: in.listProxies(r)}
		to := parseDestination(r, explanation.Destination)
		explanation.Steps, questionErr = explainCall(view, explanation.Source, to, req)
	})
	if err != nil {
		return explanation, fmt.Errorf("waiting for Consul: %w", err)
	}
	explanation.Steps = append(in.checkServer(), explanation.Steps...)
	explanation.Result = explanation.Steps.Result()
	return explanation, questionErr
}

// checkServer returns a step only if the server's copy of Consul's state may be out of date.
func (in *Inspector) checkServer() Steps {
	trouble := in.Store.Trouble()
	if err := in.Server.Ready(); err != nil {
		trouble = cmp.Or(trouble, err.Error())
	}
	if trouble == "" {
		return nil
	}
	step := unknownStep(stepServer, "what follows may be out of date: %s", trouble)
	return Steps{step.withFix("xds doctor, with the server's settings")}
}

// destination is what a question calls.
type destination struct {
	service mesh.ServiceID
	// cluster is set if the question gave one of the service's DNS names, which are clusters of a user-run Envoy.
	cluster string
}

func parseDestination(r *state.Reader, name string) destination {
	if service, ok := resolve.ServiceOfCluster(name); ok {
		return destination{
			service: registeredID(r, service),
			cluster: strings.TrimSuffix(strings.ToLower(name), "."),
		}
	}
	return destination{service: registeredID(r, name)}
}

// explainCall follows the call from each proxy of the source, and returns the worst outcome.
func explainCall(view meshView, source string, to destination, req request) (Steps, error) {
	proxies := view.sourcesNamed(source)
	if len(proxies) == 0 {
		return explainMissingProxy(view, source, to.service)
	}
	var worst Steps
	for _, proxy := range proxies {
		call := proxyCall{
			view:    view,
			source:  proxy.resolve(view.state),
			to:      to,
			request: req,
		}
		steps, err := call.explain()
		if err != nil || steps.has(Broken) {
			return steps, err
		}
		isWorse := worst.Result() == OK && steps.Result() != OK
		if worst == nil || isWorse {
			worst = steps
		}
	}
	return worst, nil
}

// explainMissingProxy says why a source has no proxy.
func explainMissingProxy(view meshView, source string, to mesh.ServiceID) (Steps, error) {
	service := view.state.Service(source)
	switch {
	case len(service.Providers) > 0:
		step := unknownStep(stepSource, "%q is Connect-native: it makes its own calls, through no proxy", service.Name)
		fix := fmt.Sprintf("consul intention check %s %s", shellQuote(service.Name), shellQuote(to.Name))
		return Steps{step.withFix(fix)}, nil
	case service.Registered:
		const fix = "register it with connect { sidecar_service {} }, or give an Envoy of your own this identity"
		const text = "%q has no sidecar, and no Envoy with that identity is connected here"
		step := brokenStep(stepSource, text, service.Name)
		return Steps{step.withFix(fix)}, nil
	}
	known := slices.Concat(namesOf(view.proxies), view.serviceNames())
	return nil, notFound("service or connected Envoy", source, known)
}

// proxyCall is a call as one proxy makes it. It never changes: each check, in an explain_*.go file, returns its steps.
type proxyCall struct {
	view    meshView
	source  resolvedProxy
	to      destination
	request request
}

// caller returns the service whose certificate the source presents.
func (c proxyCall) caller() mesh.ServiceID { return c.source.config.Identity }

// explain runs the checks in order, until one is broken.
func (c proxyCall) explain() (Steps, error) {
	if c.source.isKind(api.ServiceKindTerminatingGateway) {
		return nil, questionErrorf(
			"%q is a terminating gateway, which only passes on the calls of others; name the caller as the source",
			c.source.Service)
	}
	steps := Steps{checkStream(c.view, stepSource, c.source)}
	// A client that has not been identified has no configuration to follow.
	if steps.has(Broken) || !c.source.isIdentified() || c.source.isLeftToConsul() {
		return steps, nil
	}

	upstream, found := c.chooseUpstream()
	if !found {
		reasons, err := c.explainMissingUpstream()
		steps.add(reasons...)
		return steps, err
	}
	steps.add(c.checkUpstream(upstream))
	if steps.has(Broken) {
		return steps, nil
	}

	clusters, routeSteps := c.checkRoute(upstream)
	steps.add(routeSteps...)
	if steps.has(Broken) {
		return steps, nil
	}
	return c.explainClusters(steps, clusters), nil
}

// explainClusters goes on from the route. It makes each check for all clusters before the next check.
func (c proxyCall) explainClusters(steps Steps, clusters []clusterCall) Steps {
	var inMesh []meshCall
	for _, cluster := range clusters {
		call, instanceSteps := c.checkInstances(cluster)
		steps.add(instanceSteps...)
		if steps.has(Broken) {
			return steps
		}
		if call != nil {
			inMesh = append(inMesh, *call)
		}
	}
	for _, call := range inMesh {
		steps.add(c.checkIntentions(call)...)
		if steps.has(Broken) {
			return steps
		}
	}
	for _, call := range inMesh {
		steps.add(c.checkCallees(call, steps)...)
		if steps.has(Broken) {
			return steps
		}
	}
	return steps
}
