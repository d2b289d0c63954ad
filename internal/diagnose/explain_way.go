package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// findWay chooses among the source's ways to the destination.
func (w *walk) findWay() (mesh.Upstream, bool) {
	ways := those(w.proxy.Upstreams, func(u mesh.Upstream) bool {
		return strings.EqualFold(u.Service, w.destination) && (w.cluster == "" || w.source.Kind != ownKind || u.Dial == w.cluster)
	})
	host, _ := w.request.header("host")
	misfit := func(u mesh.Upstream) (n int) {
		plain := strings.HasSuffix(u.Dial, ".service.consul") && w.mesh.Callable(u.Service)
		for _, worse := range []bool{u.Dial == "", host != "" && !strings.EqualFold(u.Host, host), plain} {
			if n *= 2; worse {
				n++
			}
		}
		return n
	}
	if len(ways) == 0 {
		return mesh.Upstream{}, false
	}
	return slices.MinFunc(ways, func(a, b mesh.Upstream) int { return cmp.Compare(misfit(a), misfit(b)) }), true
}

// noWay says why the source has none.
func (w *walk) noWay() error {
	to, identity := w.destination, w.proxy.Identity
	problem, found := problemAbout(w.proxy.Problems, strconv.Quote(to), mesh.Conflict, mesh.NoListener, mesh.Unsupported, mesh.Unreachable)
	if w.source.Kind == string(api.ServiceKindIngressGateway) && !found {
		problem, found = problemAbout(w.proxy.Problems, "gateway", mesh.NoListener, mesh.Conflict)
	}
	switch {
	case found:
		w.brokenBy(upstreamStep, problem)
	case !w.exists(to):
		return notFound("service", to, w.serviceNames())
	case w.proxy.Implicit && !w.mesh.Callable(to):
		w.notInMesh(upstreamStep, to)
	case w.proxy.Implicit && !w.mesh.Deciding(identity, to).MayAllow:
		w.ok(upstreamStep, "%q gets the services that intentions allow; a call to any other is reset or not found", identity)
		w.denied(to)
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

func (w *walk) clusterToAdd() string {
	if w.proxy.Identity != "" && w.mesh.Callable(w.destination) {
		return cmp.Or(w.cluster, strings.ToLower(w.destination)+".virtual.consul")
	}
	return cmp.Or(w.cluster, strings.ToLower(w.destination)+".service.consul")
}

func (w *walk) similarUpstream() string {
	for _, u := range w.proxy.Upstreams {
		if !w.exists(u.Service) && suggestion(u.Service, []string{w.destination}) != "" {
			return fmt.Sprintf(", but one for %q, which does not exist", u.Service)
		}
	}
	return ""
}

func (w *walk) checkWay(way mesh.Upstream) bool {
	dial, transparent := "dial "+way.Dial, w.proxy.Transparent != nil && way.Listener == w.proxy.Transparent.Name
	switch {
	case !w.checkListener(upstreamStep, w.source, way.Listener):
		return false
	case way.Dial == "":
		return w.broken(upstreamStep, "register an instance with a sidecar under that name, or add an upstream with a port",
			"Consul has given %q no virtual IP", way.Service)
	case transparent:
		dial += ", its virtual IP, on any port; if that hangs, run xds doctor --pid on the app"
	case w.source.Kind == ownKind:
		dial = "route to the cluster " + way.Dial
	}
	if way.Host != "" && w.source.Kind != ownKind {
		dial += " with Host: " + way.Host
	}
	return w.ok(upstreamStep, "%s (%s)", dial, way.Protocol)
}

// leg is the part of a call that goes to one cluster.
type leg struct {
	cluster string
	// share introduces a sentence about a leg that is one of several.
	share   string
	request request

	// checkInstances fills these in. Done is set when nothing more can be checked.
	service   string
	instances []*api.ServiceEntry
	done      bool
}

// route returns no legs if the call ends here.
func (w *walk) route(way mesh.Upstream) (legs []leg) {
	q := w.request
	if !way.Protocol.IsHTTP() {
		return []leg{{cluster: way.Routes[0].Splits[0].Cluster, request: q}}
	}
	for _, l := range w.proxy.Listeners {
		if l.Name != way.Listener {
			continue
		}
		var refusal string
		if q, refusal = q.normalised(l.Handler.Paths); refusal != "" {
			w.broken(routeStep, normalizationFix, "%s is refused: %s", w.request, refusal)
			return nil
		}
	}
	// The last route takes every request.
	route := way.Routes[slices.IndexFunc(way.Routes, func(r mesh.Route) bool { return q.takes(r.Match) })]
	if len(route.Splits) == 0 {
		w.broken(routeStep, "correct the router or splitter of "+word(way.Service), "%s takes %s, which leads nowhere", q, describeRoute(route.Match))
		return nil
	}
	var total uint32
	for _, split := range route.Splits {
		total += split.Weight
	}
	var ends []string
	for _, split := range route.Splits {
		l, end := leg{cluster: split.Cluster, request: q.after(route, split)}, shortName(split.Cluster)
		if len(route.Splits) > 1 {
			share := fmt.Sprintf("%.4g%%", 100*float64(split.Weight)/float64(total))
			l.share, end = "for "+share+" of calls, ", end+" ("+share+")"
		}
		legs, ends = append(legs, l), append(ends, end)
	}
	text := fmt.Sprintf("%s takes %s to %s", q, describeRoute(route.Match), strings.Join(ends, " and "))
	if path := legs[0].request.path; path != q.path {
		text += ", as " + path
	}
	w.ok(routeStep, "%s", text)
	return legs
}

const normalizationFix = "change the request, or HTTP.Incoming.RequestNormalization in the mesh entry"

// shortName leaves SUBSET.SERVICE of a cluster that has Consul's name.
func shortName(cluster string) string {
	name, _, _ := strings.Cut(cluster, ".default.")
	return name
}

func describeRoute(m mesh.Match) string {
	if text := describeMatch(m); text != "" {
		return "the route for " + text
	}
	return "the default route"
}

func describeMatch(m mesh.Match) string {
	parts := slices.Clone(m.Methods)
	for _, path := range [][2]string{{"path", m.PathExact}, {"prefix", m.PathPrefix}, {"expression", m.PathRegex}} {
		if path[1] != "" {
			parts = append(parts, path[0]+" "+path[1])
		}
	}
	for _, h := range m.Headers {
		parts = append(parts, "header "+h.Name)
	}
	for _, q := range m.Query {
		parts = append(parts, "parameter "+q.Name)
	}
	return strings.Join(parts, ", ")
}
