package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// leg is the part of a call that goes to one cluster.
type leg struct {
	cluster string
	// share introduces a sentence about a leg that is one of several.
	share   string
	request request

	// checkInstances fills these in. Done is set when nothing more can be checked.
	service   mesh.ServiceID
	instances []*api.ServiceEntry
	done      bool
}

// route returns no legs if the call ends here.
func (w *walk) route(y way) (legs []leg) {
	q, route := y.request, y.route
	switch {
	case !y.Protocol.IsHTTP():
		return []leg{{cluster: route.Splits[0].Cluster, request: q}}
	case y.refusal != "":
		w.broken(routeStep, normalizationFix, "%s is refused: %s", w.request, y.refusal)
		return nil
	case !y.leadsThere(route):
		w.broken(routeStep, "send what takes "+describeRoute(y.Routes[slices.IndexFunc(y.Routes, y.leadsThere)].Match),
			"%s takes %s to %s, not to %q", q, describeRoute(route.Match), describeEnds(route), w.destination)
		return nil
	case len(route.Splits) == 0:
		w.broken(routeStep, "correct the router or splitter of "+word(y.Service.Name), "%s takes %s, which leads nowhere", q, describeRoute(route.Match))
		return nil
	}
	for _, split := range route.Splits {
		l := leg{cluster: split.Cluster, request: q.after(route, split)}
		if len(route.Splits) > 1 {
			l.share = "for " + shareOf(route, split) + " of calls, "
		}
		if y.wanted == nil || y.wanted[split.Cluster] {
			legs = append(legs, l)
		}
	}
	text := fmt.Sprintf("%s takes %s to %s", q, describeRoute(route.Match), describeEnds(route))
	if path := legs[0].request.path; path != q.path {
		text += ", as " + path
	}
	w.ok(routeStep, "%s", text)
	return legs
}

func shareOf(route mesh.Route, split mesh.Split) string {
	var total uint32
	for _, s := range route.Splits {
		total += s.Weight
	}
	return fmt.Sprintf("%.4g%%", 100*float64(split.Weight)/float64(total))
}

func describeEnds(route mesh.Route) string {
	var ends []string
	for _, split := range route.Splits {
		end := shortName(split.Cluster)
		if len(route.Splits) > 1 {
			end += " (" + shareOf(route, split) + ")"
		}
		ends = append(ends, end)
	}
	return cmp.Or(strings.Join(ends, " and "), "nothing")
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
