package resolve

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// virtualHosts merges the rules of all routes that have a hostname. Envoy gives a request to the host that fits best:
// an exact name, then the longest pattern.
func (l *apiListener) virtualHosts(to backends) (hosts []mesh.VirtualHost) {
	byHostname := map[string][]mesh.Route{}
	refusals := map[string][]mesh.Route{}
	for _, route := range l.httpRoutes {
		hostnames := l.hostnamesOf(route, &to.clusters.out.Problems)
		if len(hostnames) == 0 {
			continue
		}
		var routes, first []mesh.Route
		for i := range route.Rules {
			matching, refusing := l.compileRule(route, i, to)
			routes = append(routes, matching...)
			first = append(first, refusing...)
		}
		for _, hostname := range hostnames {
			byHostname[hostname] = append(byHostname[hostname], routes...)
			refusals[hostname] = append(refusals[hostname], first...)
		}
	}
	for _, hostname := range sortedKeys(byHostname) {
		merged := byHostname[hostname]
		slices.SortStableFunc(merged, byPrecedence)
		to.clusters.out.Problems.Add(shadowedProblems(hostname, merged)...)
		merged = slices.Concat(refusals[hostname], merged)
		host := mesh.VirtualHost{Name: hostname, Domains: []string{hostname}, Routes: pathGuards(to.p, merged)}
		for _, route := range merged {
			for _, variant := range withSlashVariant(chainRoute{route: route}) {
				host.Routes = append(host.Routes, variant.route)
			}
		}
		hosts = append(hosts, host)
	}
	return hosts
}

// byPrecedence puts the longer path first, then more header matches, then more query matches. Consul's docs give no
// order; this is that of its earlier, separate gateway.
func byPrecedence(a, b mesh.Route) int {
	pathLength := func(m mesh.Match) int { return len(m.PathExact) + len(m.PathPrefix) + len(m.PathRegex) }
	return cmp.Or(
		cmp.Compare(pathLength(b.Match), pathLength(a.Match)),
		cmp.Compare(len(b.Match.Headers), len(a.Match.Headers)),
		cmp.Compare(len(b.Match.Query), len(a.Match.Query)),
	)
}

// shadowedProblems reports the matches that a wider one of the same precedence leaves no request to.
func shadowedProblems(hostname string, sorted []mesh.Route) (problems mesh.Problems) {
	tied := 0
	for i, route := range sorted {
		if byPrecedence(sorted[tied], route) != 0 {
			tied = i
		}
		for _, earlier := range sorted[tied:i] {
			if covers(earlier.Match, route.Match) && earlier.Origin != route.Origin {
				problems.Report(mesh.RuleShadowed, route.Origin,
					fmt.Sprintf("for the host %q, %s comes first and takes all that one of its matches would",
						hostname, earlier.Origin),
					"put the narrower rule first, in the same route")
				break
			}
		}
	}
	return problems
}

// covers compares two matches of the same precedence.
func covers(wide, narrow mesh.Match) bool {
	return wide.PathRegex == narrow.PathRegex &&
		wide.PathExact+wide.PathPrefix == narrow.PathExact+narrow.PathPrefix &&
		(wide.PathExact == "" || narrow.PathExact != "") &&
		(len(wide.Methods) == 0 || slices.Equal(wide.Methods, narrow.Methods)) &&
		slices.Equal(wide.Headers, narrow.Headers) &&
		slices.Equal(wide.Query, narrow.Query)
}

// hostnamesOf returns those that a route and the listener have in common.
func (l *apiListener) hostnamesOf(route *api.HTTPRouteConfigEntry, problems *mesh.Problems) (hostnames []string) {
	if len(route.Hostnames) == 0 {
		return []string{l.hostname}
	}
	subject := aboutRoute(api.HTTPRoute, route.Name)
	for _, text := range route.Hostnames {
		switch hostname := CleanName(text); {
		case !isHostPattern(hostname):
			problems.Report(mesh.InvalidHost, subject,
				fmt.Sprintf("%q is not a host name, so it is skipped", text),
				"give it Hostnames such as api.example.com or *.example.com")
		case MatchGlob(l.hostname, hostname):
			hostnames = append(hostnames, hostname)
		case MatchGlob(hostname, l.hostname):
			hostnames = append(hostnames, l.hostname)
		}
	}
	if len(hostnames) == 0 && !fitsAnyListener(route, l.gateway) {
		problems.Report(mesh.RouteNotBound, subject,
			fmt.Sprintf("none of its Hostnames fits %q of %s, so it is not served", l.hostname, l.subject),
			"correct its Hostnames, or the listener's")
	}
	slices.Sort(hostnames)
	return slices.Compact(hostnames)
}

// fitsAnyListener reports whether a route has a hostname in common with some HTTP listener that it names. One for all
// listeners of a gateway need not fit each.
func fitsAnyListener(route *api.HTTPRouteConfigEntry, gateway *api.APIGatewayConfigEntry) bool {
	for _, listener := range gateway.Listeners {
		protocol, _ := mesh.ParseProtocol(listener.Protocol)
		pattern := cmp.Or(CleanName(listener.Hostname), wildcard)
		isNamed := func(parent api.ResourceReference) bool { return namesListener(parent, listener) }
		fits := func(text string) bool {
			return MatchGlob(pattern, CleanName(text)) || MatchGlob(CleanName(text), pattern)
		}
		if protocol.IsHTTP() && slices.ContainsFunc(route.Parents, isNamed) && slices.ContainsFunc(route.Hostnames, fits) {
			return true
		}
	}
	return false
}
