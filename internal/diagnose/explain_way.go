package diagnose

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// way is an upstream of the source, and what becomes of the request there.
type way struct {
	mesh.Upstream
	secure bool
	// request is as the routes see it, unless the listener has a refusal.
	request request
	refusal string
	route   mesh.Route
	// strayed says where the request's Host leads, if not along this way.
	strayed string
	// wanted is set on another service's upstream, and holds the clusters of the destination.
	wanted map[string]bool
}

func (y way) leadsThere(r mesh.Route) bool {
	return y.wanted == nil || slices.ContainsFunc(r.Splits, func(s mesh.Split) bool { return y.wanted[s.Cluster] })
}

// findWay chooses among the source's ways to the destination, which include other services' routers and redirects.
func (w *walk) findWay() (way, bool) {
	wanted := map[string]bool{}
	for _, a := range w.proxy.Assignments {
		wanted[a.Name] = len(a.Targets) > 0 && strings.EqualFold(a.Targets[0].Service.Name, w.destination)
	}
	var ways []way
	for _, u := range w.proxy.Upstreams {
		y := way{Upstream: u}
		if !strings.EqualFold(u.Service.Name, w.destination) {
			y.wanted = wanted
		}
		if !slices.ContainsFunc(u.Routes, y.leadsThere) || w.cluster != "" && w.source.Kind == ownKind && u.Dial != w.cluster {
			continue
		}
		// Where upstreams follow the intentions, a missing one says more than another's route that is not taken.
		if w.try(&y); !w.proxy.Implicit || y.leadsThere(y.route) {
			ways = append(ways, y)
		}
	}
	misfit := func(y way) (n int) {
		plain := strings.HasSuffix(y.Dial, ".service.consul") && w.mesh.Callable(y.Service)
		for _, worse := range []bool{y.Dial == "", y.strayed != "", !y.leadsThere(y.route), y.wanted != nil, plain} {
			if n *= 2; worse {
				n++
			}
		}
		return n
	}
	if len(ways) == 0 {
		return way{}, false
	}
	return slices.MinFunc(ways, func(a, b way) int { return cmp.Compare(misfit(a), misfit(b)) }), true
}

// try sends the request along a way, as far as its route.
func (w *walk) try(y *way) {
	var listener mesh.Listener
	if i := slices.IndexFunc(w.proxy.Listeners, func(l mesh.Listener) bool { return l.Name == y.Listener }); i >= 0 {
		listener = w.proxy.Listeners[i]
	}
	y.secure = slices.ContainsFunc(listener.Chains, func(chain mesh.Chain) bool {
		return chain.TLS != nil && (chain.Match.Default || slices.Contains(chain.Match.ServerNames, resolve.CleanName(y.Host)))
	})
	if y.request, y.route = w.request, y.Routes[0]; !y.Protocol.IsHTTP() {
		return
	}
	router := routerOf(listener)
	y.request, y.refusal = w.request.received(router, y.secure).normalised(router.Normalization)
	y.route = y.request.routeIn(y.Routes)
	host, given := y.request.header("host")
	table := slices.IndexFunc(w.proxy.Routes, func(t mesh.RouteTable) bool { return t.Name == router.Routes })
	if !given || y.Host == "" || table < 0 {
		return
	}
	if virtual, known := y.request.hostIn(w.proxy.Routes[table]); !known {
		y.strayed = fmt.Sprintf("no service has the Host %q there, so the answer is 404", host)
	} else if taken := y.request.routeIn(virtual.Routes); !reflect.DeepEqual(taken.Splits, y.route.Splits) {
		y.strayed = fmt.Sprintf("the Host %q leads to %s there", host, describeEnds(taken))
	}
}

// noWay says why the source has none.
func (w *walk) noWay() error {
	to, identity := w.destination, w.proxy.Identity.Name
	problem, found := findProblem(w.proxy.Problems, hasCode(mesh.Conflict, mesh.NoListener, mesh.Unsupported, mesh.Unreachable), concerns(to))
	if w.source.Kind == string(api.ServiceKindIngressGateway) && !found {
		problem, found = findProblem(w.proxy.Problems, hasCode(mesh.NoListener, mesh.Conflict), isAbout(mesh.AboutGateway, mesh.AboutIngressListener, mesh.AboutHost))
	}
	switch sidecar := w.sidecarNamed(to); {
	case found:
		w.brokenBy(upstreamStep, problem)
	case sidecar != nil:
		return &QuestionError{fmt.Sprintf("%q is a sidecar, and calls go to services; did you mean %q?", to, sidecar.Proxy.DestinationServiceName)}
	case !w.exists(to):
		return notFound("service", to, w.serviceNames())
	case w.proxy.Implicit && !w.mesh.Callable(mesh.Local(to)):
		w.notInMesh(upstreamStep, to)
	case w.proxy.Implicit && !w.mesh.Deciding(w.proxy.Identity, mesh.Local(to)).MayAllow:
		w.ok(upstreamStep, "%q gets the services that intentions allow; a call to any other is reset or not found", identity)
		w.denied(mesh.Local(to))
	case w.source.Kind == ownKind:
		w.broken(upstreamStep, fmt.Sprintf("add %s to node.metadata.xds.services", w.clusterToAdd()), "%s has no cluster for %q", w.source, to)
	case w.proxy.Implicit:
		w.broken(upstreamStep, "add it to xds_upstreams, or let the proxy's token read it", "intentions allow %q, but xds_upstreams or the proxy's token leaves it out", to)
	case w.source.Kind == string(api.ServiceKindConnectProxy):
		w.broken(upstreamStep, fmt.Sprintf("add to its sidecar: upstreams { destination_name = %q, local_bind_port = PORT }", to),
			"%q has no upstream for %q%s", identity, to, w.similarUpstream())
	default:
		w.broken(upstreamStep, fmt.Sprintf("add %q to a listener in the ingress-gateway entry %q", to, identity), "no listener of %q leads to %q", identity, to)
	}
	return nil
}

func (w *walk) sidecarNamed(name string) *api.AgentService {
	for _, p := range w.r.AllProxies() {
		if s := p.Service; s.Kind == api.ServiceKindConnectProxy && s.Proxy != nil && (strings.EqualFold(s.ID, name) || strings.EqualFold(s.Service, name)) {
			return s
		}
	}
	return nil
}

func (w *walk) clusterToAdd() string {
	if !w.proxy.Identity.IsZero() && w.mesh.Callable(mesh.Local(w.destination)) {
		return cmp.Or(w.cluster, strings.ToLower(w.destination)+".virtual.consul")
	}
	return cmp.Or(w.cluster, strings.ToLower(w.destination)+".service.consul")
}

func (w *walk) similarUpstream() string {
	for _, u := range w.proxy.Upstreams {
		if !w.exists(u.Service.Name) && suggestion(u.Service.Name, []string{w.destination}) != "" {
			return fmt.Sprintf(", but one for %q, which does not exist", u.Service.Name)
		}
	}
	return ""
}

func (w *walk) checkWay(y way) bool {
	outbound, hasOutbound := transparentListener(w.proxy)
	dial, transparent := "dial "+y.Dial, hasOutbound && y.Listener == outbound.Name
	switch {
	case !w.checkListener(upstreamStep, w.source, y.Listener):
		return false
	case y.Dial == "":
		return w.broken(upstreamStep, "register an instance with a sidecar under that name, or add an upstream with a port",
			"Consul has given %q no virtual IP", y.Service.Name)
	case y.strayed != "":
		return w.broken(upstreamStep, "send Host: "+y.Host, "%q is at %s, but %s", y.Service.Name, y.Dial, y.strayed)
	case transparent:
		dial += ", its virtual IP, on any port; if that hangs, run xds doctor --pid on the app"
	case w.source.Kind == ownKind:
		dial = "route to the cluster " + y.Dial
	case y.secure:
		dial += " over TLS"
	}
	if y.Host != "" && w.source.Kind != ownKind {
		dial += " with Host: " + y.Host
	}
	if y.wanted != nil {
		dial = fmt.Sprintf("call %q: %s", y.Service.Name, dial)
	}
	return w.ok(upstreamStep, "%s (%s)", dial, y.Protocol)
}
