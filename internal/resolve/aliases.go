package resolve

import (
	"slices"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// aliases collects a proxy's clusters, endpoints and route tables under the names that the first release gave them. A
// listener of that release may still be draining, and a user may have written such a name. A nil *aliases collects
// nothing, since most proxies need none.
type aliases struct {
	// names hands out the clusters' names as that release did.
	names     *reservations
	collected additions
}

func newAliases() *aliases { return &aliases{names: newReservations()} }

func (a *aliases) addCluster(cluster mesh.Cluster, assignment *mesh.Assignment) {
	if a == nil {
		return
	}
	if assignment != nil {
		named := *assignment
		cluster.Name = a.names.nameCluster(cluster, named)
		named.Name = cluster.Name
		a.collected.Assignments = append(a.collected.Assignments, named)
	}
	a.collected.Clusters = append(a.collected.Clusters, cluster)
}

func (a *aliases) addTable(table mesh.RouteTable) {
	if a != nil {
		a.collected.Routes = append(a.collected.Routes, table)
	}
}

// addTo adds the aliases whose names are free. A cluster is sent unasked only if one of the user's texts names it.
func (a *aliases) addTo(out *additions, texts []string) {
	if a == nil {
		return
	}
	taken := map[string]bool{}
	for _, cluster := range out.Clusters {
		taken[cluster.Name] = true
	}
	for _, cluster := range a.collected.Clusters {
		mentions := func(text string) bool { return strings.Contains(text, strconv.Quote(cluster.Name)) }
		// An override that gives itself the name is served under it anyway.
		if !taken[cluster.Name] && !mentions(cluster.Override.JSON) {
			cluster.Alias = true
			cluster.Lazy = !slices.ContainsFunc(texts, mentions)
			out.Clusters = append(out.Clusters, cluster)
		}
	}
	// Of two assignments or tables with one name, the first stays.
	out.Assignments = append(out.Assignments, a.collected.Assignments...)
	out.Routes = append(out.Routes, a.collected.Routes...)
}

// envoyTexts returns all that a user wrote for a proxy in Envoy's own terms, and that could name a resource.
func envoyTexts(p *registered, out additions) []string {
	texts := []string{p.config.staticListeners, p.config.tracing.JSON}
	for _, listener := range out.Listeners {
		if listener.Override.JSON != "" {
			texts = append(texts, listener.Override.JSON)
		}
	}
	for _, cluster := range out.Clusters {
		if cluster.Override.JSON != "" {
			texts = append(texts, cluster.Override.JSON)
		}
	}
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

// releasedOutboundTable is the one table that all HTTP services behind virtual IPs had.
func releasedOutboundTable(upstreams []implicitUpstream) mesh.RouteTable {
	var routes []mesh.Route
	for _, u := range upstreams {
		if !u.config.protocol.IsHTTP() {
			continue
		}
		for _, address := range u.virtual {
			for _, route := range u.routes {
				route.Match.OriginalDestination = address
				routes = append(routes, route)
			}
		}
	}
	return anyHost("outbound_listener", routes)
}
