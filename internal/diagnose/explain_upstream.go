package diagnose

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// upstreamCall is an upstream of the source, and what becomes of the request there.
type upstreamCall struct {
	mesh.Upstream
	// indirect is set for another service's upstream, whose router or redirect leads to the destination.
	indirect bool
	// destinationClusters holds the source's clusters whose first target is the destination.
	destinationClusters map[string]bool
	destination         mesh.ServiceID

	usesTLS bool
	// request is as the routes see it, unless there is a refusal.
	request request
	// refusal is why the listener refuses the request, if it does.
	refusal string
	// route is the one that the request takes.
	route mesh.Route
	// hostMismatch says where the request's Host leads, if not to this upstream.
	hostMismatch string
}

// splitReaches reports whether the calls of a split count as calls to the destination.
func (u upstreamCall) splitReaches(split mesh.Split) bool {
	return u.leadsOnlyThere() || u.destinationClusters[split.Cluster] || isSameService(split.Service, u.destination)
}

// seesRequests is also true for a TCP service that a route table has a host for.
func (u upstreamCall) seesRequests() bool { return u.Protocol.IsHTTP() || u.Host != "" }

func (u upstreamCall) leadsOnlyThere() bool {
	return !u.indirect && !u.Shared
}

// routeReaches reports whether any calls of a route count as calls to the destination.
func (u upstreamCall) routeReaches(route mesh.Route) bool {
	return u.leadsOnlyThere() || slices.ContainsFunc(route.Splits, u.splitReaches)
}

// chooseUpstream returns the source's best upstream for the call.
func (c proxyCall) chooseUpstream() (upstreamCall, bool) {
	candidates := c.candidateUpstreams()
	if len(candidates) == 0 {
		return upstreamCall{}, false
	}
	return slices.MinFunc(candidates, c.compareUpstreams), true
}

// candidateUpstreams returns the upstreams that can lead to the destination, by other services' routers and redirects
// too.
func (c proxyCall) candidateUpstreams() []upstreamCall {
	isDestination := func(service mesh.ServiceID) bool { return isSameService(service, c.to.service) }
	destinationClusters := map[string]bool{}
	for _, assignment := range c.source.config.Assignments {
		targets := assignment.Targets
		destinationClusters[assignment.Name] = len(targets) > 0 && isDestination(targets[0].Service)
	}
	if c.to.service.Peer != "" {
		// The target is empty while the peer's service cannot be called, and then the call must be followed all the more.
		for _, upstream := range c.source.config.Upstreams {
			for _, route := range upstream.Routes {
				for _, split := range route.Splits {
					first := c.view.resolved.ServicesBehind(upstream.Service, split.Cluster)[0]
					destinationClusters[split.Cluster] = destinationClusters[split.Cluster] || isDestination(first)
				}
			}
		}
	}
	namesCluster := c.to.cluster != "" && c.source.isOwn()

	var candidates []upstreamCall
	for _, upstream := range c.source.config.Upstreams {
		if namesCluster && !c.to.isCluster(c.view, upstream) {
			continue
		}
		candidate := upstreamCall{
			Upstream:            upstream,
			indirect:            !isDestination(upstream.Service),
			destinationClusters: destinationClusters,
			destination:         c.to.service,
		}
		if !slices.ContainsFunc(upstream.Routes, candidate.routeReaches) {
			continue
		}
		candidate.receive(c.request, c.source)
		// Where upstreams follow the intentions, a missing one says more than another's route that is not taken.
		if c.source.config.Implicit && !candidate.routeReaches(candidate.route) {
			continue
		}
		candidates = append(candidates, candidate)
	}
	return candidates
}

// compareUpstreams puts the better upstream first. Each flaw outweighs all that follow it.
func (c proxyCall) compareUpstreams(a, b upstreamCall) int {
	skipsMesh := func(u upstreamCall) bool {
		return c.source.isOwn() && !c.view.readCluster(u.Dial).InMesh && c.view.resolved.Callable(u.Service)
	}
	isUnpublished := func(u upstreamCall) bool { return c.hasUnseenRoutes(u) && !u.Forwarded }
	return cmp.Or(
		falseFirst(a.Dial == "", b.Dial == ""),
		falseFirst(isUnpublished(a), isUnpublished(b)),
		falseFirst(a.hostMismatch != "", b.hostMismatch != ""),
		falseFirst(!a.routeReaches(a.route), !b.routeReaches(b.route)),
		falseFirst(a.indirect, b.indirect),
		falseFirst(skipsMesh(a), skipsMesh(b)),
		falseFirst(c.view.readCluster(a.Dial).IsPart, c.view.readCluster(b.Dial).IsPart),
	)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}

// receive takes a request from the upstream's listener to its route, and records what becomes of it.
func (u *upstreamCall) receive(req request, source resolvedProxy) {
	if req.anyPath {
		req.path = cmp.Or(u.Path, req.path)
	}
	config := source.config
	listener := listenerNamed(config, u.Listener)
	u.usesTLS = servesTLS(listener, u.Host)
	if !u.seesRequests() {
		u.request = req
		u.route = u.Routes[0]
		return
	}
	router := routerOf(listener, u.Host)
	switch source.Kind {
	case grpcKind:
		u.request = req
		u.route = req.selectRoute(u.Routes)
		return
	case ownKind:
		router.Routes = mesh.OwnRoutes
	}
	u.request, u.refusal = req.withProxyHeaders(router, u.usesTLS).normalized(router.Normalization)
	u.route = u.request.selectRoute(u.Routes)
	i := slices.IndexFunc(config.Routes, func(table mesh.RouteTable) bool { return table.Name == router.Routes })
	if i >= 0 {
		u.hostMismatch = u.describeHostMismatch(config.Routes[i])
	}
}

// describeHostMismatch returns "" unless the request has a Host that leads elsewhere than the upstream's route.
func (u upstreamCall) describeHostMismatch(table mesh.RouteTable) string {
	host, given := u.request.header("host")
	if !given || u.Host == "" {
		return ""
	}
	virtualHost, found := u.request.selectVirtualHost(table)
	if !found {
		return fmt.Sprintf("no service has the Host %q there, so the answer is 404", host)
	}
	taken := u.request.selectRoute(virtualHost.Routes)
	if taken.Origin != u.route.Origin {
		return fmt.Sprintf("the Host %q leads to %s there", host, describeRoute(taken))
	}
	if !reflect.DeepEqual(taken.Splits, u.route.Splits) {
		return fmt.Sprintf("the Host %q leads to %s there", host, describeClusters(taken))
	}
	return ""
}

func (c proxyCall) checkUpstream(upstream upstreamCall) Step {
	if step, ok := rejectedListener(stepUpstream, c.source, upstream.Listener); ok {
		return step
	}
	problems := c.source.config.Problems
	if problem, ok := findProblem(problems, hasReason(mesh.OutboundExtension)); ok {
		return brokenBy(stepUpstream, problem)
	}
	if problem, ok := findProblem(problems, hasReason(mesh.LambdaUpstream), concerns(upstream.Service)); ok {
		return brokenBy(stepUpstream, problem)
	}
	service := describeService(upstream.Service)
	outside, isOutside := findProblem(problems, hasReason(mesh.OutsideVirtualRanges), concerns(upstream.Service))
	switch {
	case upstream.Dial == "" && isOutside:
		return brokenBy(stepUpstream, outside)
	case upstream.Dial == "" && upstream.Service.Peer != "":
		return brokenStep(stepUpstream, "%s has no virtual IP that xds can use", service).
			withFix("add an upstream with a port, or name the range of virtual IPs with --virtual-ip-range")
	case upstream.Dial == "":
		return brokenStep(stepUpstream, "Consul has given %s no virtual IP", service).
			withFix("register an instance with a sidecar under that name, or add an upstream with a port")
	case upstream.hostMismatch != "":
		return brokenStep(stepUpstream, "%s is at %s, but %s", service, upstream.Dial, upstream.hostMismatch).
			withFix("send Host: " + upstream.Host)
	}
	return okStep(stepUpstream, "%s (%s)", c.describeDial(upstream), upstream.Protocol)
}

// checkCertificateFiles names one that a gateway cannot read. Only its stream knows that, and no one whether a call
// would need it.
func (c proxyCall) checkCertificateFiles(upstream upstreamCall) (steps Steps) {
	for _, files := range c.source.config.CertificateFiles {
		isIt := func(problem mesh.Problem) bool { return problem.Subject.Name == files.Secret }
		problem, found := findProblem(c.source.stream.Problems(), isAbout(mesh.AboutResource), isIt)
		if found && (upstream.usesTLS || c.source.isOwn()) {
			steps.add(doubtedBy(stepUpstream, problem))
		}
	}
	return steps
}

// describeDial tells the app how to call an upstream.
func (c proxyCall) describeDial(upstream upstreamCall) string {
	outbound, hasOutbound := transparentListener(c.source.config)
	text := "dial " + upstream.Dial
	switch {
	case hasOutbound && upstream.Listener == outbound.Name:
		text += ", its virtual IP, on any port; if that hangs, run xds doctor --pid on the app"
	case c.source.isOwn():
		text = c.describeOwnDial(upstream)
	case upstream.usesTLS:
		text += " over TLS"
	}
	takesAnyHost := upstream.Shared && upstream.Host == "*"
	if upstream.Host != "" && !takesAnyHost && !c.source.isOwn() {
		text += " with Host: " + upstream.Host
	}
	if upstream.indirect && !upstream.Shared || upstream.Service.Peer != "" {
		text = fmt.Sprintf("call %s: %s", describeService(upstream.Service), text)
	}
	return text
}
