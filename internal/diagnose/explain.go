package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// maxProxiesChecked bounds the proxies that are looked at on each side of a call. The ones that are wrong come first.
const maxProxiesChecked = 16

// Call is a question for Explain.
type Call struct {
	// Source is a service or a proxy, and Destination a service. One of a peer or another datacenter goes by its
	// DNS name, such as api.virtual.east.consul.
	Source      string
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
	// Peer is set if the destination is a peer's service, which a plain name does not show.
	Peer   string `json:"peer,omitempty"`
	Result Result `json:"result"`
	Steps  Steps  `json:"steps"`
}

// The names of an Explanation's steps. Those of the border are in the order in which a call meets them.
const (
	stepServer    = "server"
	stepSource    = "source"
	stepUpstream  = "upstream"
	stepRoute     = "route"
	stepPeering   = "peering"
	stepExport    = "export"
	stepGateway   = "gateway"
	stepInstances = "instances"
	stepIntention = "intention"
	stepCallee    = "callee"
	stepLocality  = "locality"
	stepJWT       = "jwt"
	stepLimit     = "limit"
	stepExtension = "extension"
	stepLog       = "log"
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
	rest := in.others(ctx)
	var questionErr error
	err = in.look(ctx, rest, func(view meshView) {
		call := proxyCall{view: view, to: parseDestination(view, explanation.Destination), request: req}
		call, explanation.Steps, questionErr = call.explainFrom(explanation.Source)
		explanation.Peer = call.to.service.Peer
	})
	if err != nil {
		return explanation, err
	}
	explanation.Steps = slices.Concat(in.checkServer(), rest.checkSilent(), explanation.Steps)
	explanation.Result = explanation.Steps.Result()
	return explanation, questionErr
}

// checkServer returns a step only if the server's copy of Consul's state may be out of date.
func (in *Inspector) checkServer() Steps {
	trouble := cmp.Or(in.Store.Trouble(), in.unready())
	if trouble == "" {
		return nil
	}
	step := unknownStep(stepServer, "what follows may be out of date: %s", trouble)
	return Steps{step.withFix("xds doctor, with the server's settings")}
}

// explainFrom follows the call from each proxy of the source. It returns the one with the worst outcome, and its steps.
func (c proxyCall) explainFrom(source string) (proxyCall, Steps, error) {
	proxies := c.view.sourcesNamed(source)
	if named := c.view.resolved.ServicesNamed(source); len(proxies) == 0 && len(named) > 0 {
		c.caller = named[0]
		if !c.caller.IsLocal() {
			steps, err := c.explainArrival()
			return c, steps, err
		}
		source = c.caller.Name
		proxies = c.view.sourcesNamed(source)
	}
	if len(proxies) == 0 && !c.view.exists(mesh.Local(source)) {
		prefixed := filter(c.view.proxies, func(proxy Proxy) bool { return proxy.hasPrefix(source) })
		if choices := distinctArguments(prefixed); len(choices) > 1 {
			return c, nil, ambiguous(source, choices)
		}
		if len(prefixed) > 0 {
			proxies = c.view.sourcesNamed(prefixed[0].ID)
		}
	}
	if len(proxies) == 0 {
		steps, err := explainMissingProxy(c.view, source, c.to.service)
		return c, steps, err
	}
	var worstCall proxyCall
	var worst Steps
	for _, i := range proxies {
		call, err := c.from(c.view.resolve(i))
		if err != nil {
			return call, nil, err
		}
		steps, err := call.explain()
		if err != nil || steps.has(Broken) {
			return call, steps, err
		}
		isWorse := worst.Result() == OK && steps.Result() != OK
		if worst == nil || isWorse {
			worstCall, worst = call, steps
		}
	}
	return worstCall, worst, nil
}

// from returns the call as a local proxy makes it.
func (c proxyCall) from(proxy resolvedProxy) (_ proxyCall, err error) {
	c.source = proxy
	c.caller = c.source.config.Identity
	c.to, err = c.to.meantBy(c.view, c.source.config)
	if err == nil && proxy.isOwn() {
		c = c.fromOwn()
	}
	return c, err
}

// explainMissingProxy says why a source has no proxy.
func explainMissingProxy(view meshView, source string, to mesh.ServiceID) (Steps, error) {
	service := view.state.Service(source)
	switch {
	case len(service.Providers) > 0:
		step := unknownStep(stepSource, "%q is Connect-native: it makes its own calls, through no proxy", service.Name)
		fix := fmt.Sprintf("consul intention check %s %s", ShellQuote(service.Name), ShellQuote(to.Name))
		if to.Peer != "" {
			fix = "look at the intentions in the peer's cluster"
		}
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
	view meshView
	// caller is the service whose rights count. It is the source's own, unless that is a gateway for another's call.
	caller  mesh.ServiceID
	source  resolvedProxy
	to      destination
	request request
}

// explain runs the checks in order, until one is broken.
func (c proxyCall) explain() (Steps, error) {
	if c.source.passesOnCalls() {
		return nil, questionErrorf("%q is a %s, which only passes on the calls of others; name the caller as the source",
			c.source.Service, strings.ReplaceAll(c.source.Kind, "-", " "))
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

	steps.add(c.checkCertificateFiles(upstream)...)

	clusters, routeSteps := c.checkRoute(upstream)
	steps.add(routeSteps...)
	if steps.has(Broken) {
		return steps, nil
	}
	steps.add(c.checkSourceFilters(upstream)...)
	if steps.has(Broken) {
		return steps, nil
	}
	return c.explainClusters(steps, clusters), nil
}

// explainClusters goes on from the route. It makes each check for all clusters before the next check.
func (c proxyCall) explainClusters(steps Steps, clusters []clusterCall) Steps {
	var inMesh []meshCall
	for _, cluster := range clusters {
		call, _, instanceSteps := c.followCluster(cluster)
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
