package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// courseFinder makes Explain's checks for many calls. Each is made once for a source or for a cluster, and not for each
// of their calls. It waits for no lookup.
type courseFinder struct {
	view meshView
	// sources are those of the last caller alone, since all configurations together would not fit in memory.
	caller  mesh.ServiceID
	sources []*courseSource
	// landings is by cluster name.
	landings map[string][]knownLanding
}

func newCourseFinder(view meshView) *courseFinder {
	return &courseFinder{view: view, landings: map[string][]knownLanding{}}
}

// courseSource is a proxy that makes calls.
type courseSource struct {
	// proxyCall has no destination.
	proxyCall
	// start is the fate of all of its calls before their upstream.
	start fate
	// isOrdinary is set for a proxy whose clusters fare as those of any other with the same targets.
	isOrdinary bool
	// hasExtensions is set if a filter of its own may refuse a call.
	hasExtensions bool
	// targets is by cluster. Direct and indirect hold the indexes of the upstreams that name a service or lead to it.
	targets     map[string][]mesh.Target
	direct      map[mesh.ServiceID][]int
	indirect    map[mesh.ServiceID][]int
	failsOverTo []mesh.ServiceID
}

func newCourseSource(call proxyCall) *courseSource {
	config := call.source.config
	s := &courseSource{
		proxyCall:  call,
		isOrdinary: isOrdinary(call.source),
		targets:    make(map[string][]mesh.Target, len(config.Assignments)),
		direct:     make(map[mesh.ServiceID][]int, len(config.Upstreams)),
		indirect:   map[mesh.ServiceID][]int{},
	}
	for _, listener := range config.Listeners {
		for _, chain := range listener.Chains {
			_, found := mesh.FilterOf[mesh.Extension](chain)
			s.hasExtensions = s.hasExtensions || found && !listener.Inbound
		}
	}
	for _, assignment := range config.Assignments {
		s.targets[assignment.Name] = assignment.Targets
	}
	for i, upstream := range config.Upstreams {
		named := upstream.Service.Folded()
		s.direct[named] = append(s.direct[named], i)
		for _, route := range upstream.Routes {
			for _, split := range route.Splits {
				for rank, target := range s.targets[split.Cluster] {
					if end := target.Service; rank > 0 {
						s.failsOverTo = append(s.failsOverTo, end)
					} else if end != named && !slices.Contains(s.indirect[end], i) {
						s.indirect[end] = append(s.indirect[end], i)
					}
				}
			}
		}
	}
	return s
}

func isOrdinary(proxy resolvedProxy) bool {
	isHarmless := hasCode(mesh.UnknownKey, mesh.ChecksDelayed, mesh.TimeoutCut, mesh.HostPort, mesh.OpenToPeer)
	mayMatter := func(problem mesh.Problem) bool { return !isHarmless(problem) }
	isReplaced := func(cluster mesh.Cluster) bool { return !cluster.Override.IsZero() && cluster.Name != mesh.AppCluster }
	return !proxy.isOwn() &&
		!proxy.Wrong &&
		!slices.ContainsFunc(slices.Concat(proxy.config.Problems, proxy.stream.Problems()), mayMatter) &&
		!slices.ContainsFunc(proxy.config.Clusters, isReplaced)
}

// callTo returns the source's call to a service.
func (s *courseSource) callTo(service mesh.ServiceID) proxyCall {
	c := s.proxyCall
	c.to.service = service
	return c
}

func (s *courseSource) dialOf(upstream mesh.Upstream) dial {
	d := dial{address: cmp.Or(upstream.Dial, "a virtual IP"), host: upstream.Host, path: upstream.Path}
	if s.source.isKind(api.ServiceKindIngressGateway) || s.source.isKind(api.ServiceKindAPIGateway) {
		d.usesTLS = servesTLS(listenerNamed(s.source.config, upstream.Listener), upstream.Host)
	}
	return d
}

// judge goes by the caller's proxy that fares worst, and by that one's best upstream.
func (f *courseFinder) judge(call resolve.Call) judgement {
	sources := f.sourcesOf(call.From)
	if len(sources) == 0 {
		sources = []*courseSource{f.standIn(call)}
	}
	var all []judgement
	for _, source := range sources {
		all = append(all, bestOf(f.courses(source, call)).judge())
	}
	worst := slices.MinFunc(all, judgement.compare)
	if !worst.works() && slices.ContainsFunc(all, judgement.works) {
		worst.reason = "only from some of its proxies: " + worst.reason
	}
	return worst
}

func (f *courseFinder) sourcesOf(caller mesh.ServiceID) []*courseSource {
	if caller == f.caller {
		return f.sources
	}
	f.caller, f.sources = caller, nil
	if !caller.IsLocal() {
		return nil
	}
	defer clear(f.view.configs)
	name := state.Fold(caller.Name)
	for _, group := range f.view.groupTwins(f.view.bestSources(f.view.byService[name], name)) {
		if source := f.sourceOf(group.first); source != nil {
			f.sources = append(f.sources, source)
		}
	}
	return f.sources
}

// sourceOf takes an index of the view's proxies. It returns nil for none, and for one whose calls cannot be followed.
func (f *courseFinder) sourceOf(i int) *courseSource {
	if i == none {
		return nil
	}
	proxy := f.view.resolve(i)
	if proxy.passesOnCalls() || proxy.isLeftToConsul() {
		return nil
	}
	source := newCourseSource(proxyCall{view: f.view, caller: proxy.config.Identity, source: proxy})
	source.start = fateOf(Steps{checkStream(f.view, stepSource, proxy)}, down)
	return source
}

// standIn returns a source with one upstream, for a caller whose own proxy is not known.
func (f *courseFinder) standIn(call resolve.Call) *courseSource {
	type question struct{ to mesh.ServiceID }
	source := *state.Once(f.view.state, question{call.To}, func() *courseSource {
		return newCourseSource(proxyCall{view: f.view, source: resolvedProxy{config: f.view.resolved.Caller(call.To)}})
	})
	source.caller = call.From
	if call.From.Peer != "" {
		source.start = f.arrival(call)
	} else {
		source.start = fate{unseen, fmt.Sprintf("%s has no proxy that xds configures", describeService(call.From))}
	}
	return &source
}

// arrival returns the fate of a peer's call as far as a local service's intentions.
func (f *courseFinder) arrival(call resolve.Call) fate {
	v, peer := f.view, call.From.Peer
	hasGateway := state.Once(v.state, "has a gateway", func() bool { return len(v.resolved.Gateways("").Healthy) > 0 })
	isHidden := v.hidesPeers()
	switch peering := v.resolved.Peering(peer); {
	case !isHidden && !peering.Trusted:
		return fate{denied, checkPeering(peering).Text}
	case !isHidden && !v.resolved.IsReachedBy(peer, call.To):
		return fate{denied, fmt.Sprintf("%q is not exported to the peer %q", call.To.Name, peer)}
	case !hasGateway:
		return fate{down, "this datacenter has no healthy mesh gateway"}
	case isHidden:
		return fate{unseen, "the token of xds hides the peerings or the exports"}
	}
	if _, steps := checkLocalGateways(v, v.resolved.ExportSNI(call.To, peer), call.To); steps.has(Broken) {
		return fateOf(steps, down)
	}
	return passing
}

func (v meshView) hidesPeers() bool { return !v.state.Peerings().Known() || v.state.ExportsHidden() }

// courses has one for each upstream that names the destination, or else for each that leads there. It is never empty.
func (f *courseFinder) courses(source *courseSource, call resolve.Call) (found []course) {
	upstreams := source.source.config.Upstreams
	indexes := source.direct[call.To.Folded()]
	if len(indexes) == 0 {
		indexes = source.indirect[call.To.Folded()]
	}
	if len(indexes) == 0 && slices.Contains(source.failsOverTo, call.To.Folded()) {
		standIn := f.standIn(call)
		standIn.start = source.start.worse(fate{unseen, "it is made only on a failover"})
		found = f.courses(standIn, call)
		found[0].dial, found[0].indirect = dial{address: "a failover"}, true
		return found
	}
	if len(indexes) == 0 {
		return []course{{start: f.missingUpstream(source.callTo(call.To)).worse(source.start)}}
	}
	for _, i := range indexes {
		found = append(found, f.through(source, call.To, upstreams[i]))
	}
	return found
}

// missingUpstream is explainMissingUpstream, less the guesses at what was meant, which look at the whole mesh.
func (f *courseFinder) missingUpstream(c proxyCall) fate {
	to := c.to.service
	problem, hasProblem := c.upstreamProblem()
	switch {
	case to.Peer == "" && !c.view.resolved.Deciding(c.caller, to).MayAllow:
		return fate{denied, c.denied(to).Text}
	case hasProblem:
		return fate{blocked, brokenBy(stepUpstream, problem).Text}
	case c.source.Kind == grpcKind || c.source.stream.Takes.ClustersByName:
		return fate{unseen, fmt.Sprintf("%s has not asked for %s", c.source, describeService(to))}
	case c.source.config.Implicit && to.IsLocal() && !c.view.resolved.Callable(to):
		return fate{blocked, c.view.notInMesh(stepUpstream, to).Text}
	}
	return fate{blocked, fmt.Sprintf("%q has no upstream for %s", c.caller.Name, describeService(to))}
}

func (f *courseFinder) through(source *courseSource, to mesh.ServiceID, upstream mesh.Upstream) course {
	found := course{
		call:      &source.proxyCall,
		to:        to,
		start:     source.start,
		indirect:  upstream.Shared || !isSameService(upstream.Service, to),
		isShared:  upstream.Shared,
		skipsMesh: source.source.isOwn() && !f.view.readCluster(upstream.Dial).InMesh,
		dial:      source.dialOf(upstream),
	}
	u := upstreamCall{Upstream: upstream}
	hasUnseenRoutes := false
	if !source.isOrdinary || source.hasExtensions || upstream.Dial == "" {
		c := source.callTo(to)
		u.request = plainRequest()
		steps := append(Steps{c.checkUpstream(u)}, c.checkSourceFilters(u)...)
		if hasUnseenRoutes = c.hasUnseenRoutes(u); hasUnseenRoutes {
			steps.add(c.checkUnseenRoutes(u)...)
		}
		found.start = found.start.worse(fateOf(steps, blocked))
	}
	routes := upstream.Routes
	if !u.seesRequests() || hasUnseenRoutes {
		routes = []mesh.Route{{Splits: routes[0].Splits}}
	}
	leadsThere := func(split mesh.Split) bool {
		targets := source.targets[split.Cluster]
		return isSameService(split.Service, to) || len(targets) > 0 && isSameService(targets[0].Service, to)
	}
	for i := range routes {
		route := &routes[i]
		taken := courseRoute{Route: route}
		for _, split := range route.Splits {
			if !found.indirect || leadsThere(split) {
				taken.lanes = append(taken.lanes, f.lane(source, to, upstream, split))
			}
			if targets := source.targets[split.Cluster]; len(targets) > 0 && targets[0].Query != "" {
				found.isQuery = true
			}
		}
		found.routes = append(found.routes, taken)
		if matchesEverything(route.Match) {
			break
		}
	}
	return found
}

func matchesEverything(match mesh.Match) bool {
	anyPath := !match.HasPath() || match.PathPrefix == "/"
	return anyPath && len(match.Methods)+len(match.Headers)+len(match.Query) == 0
}
