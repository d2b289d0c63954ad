package resolve

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file keeps requests from getting around what an API gateway's entries demand of clients.

// newerGuard matches the places in those entries where a field that is newer than xds may restrict access.
var newerGuard = regexp.MustCompile(`^Listeners\[\d+\]\.(Default|Override)\.|^Rules\[.*\.(Filters\.|Matches\[)`)

// newerGuardIn names such a field in one item of an entry, such as Rules[2], or returns "".
func newerGuardIn(c *consul, kind, name, item string) string {
	for _, field := range c.state.NewerFields(kind, name) {
		if strings.HasPrefix(field.Path, item) && newerGuard.MatchString(field.Path) {
			return fmt.Sprintf("the newer field %q", field.Path)
		}
	}
	return ""
}

// lacksForListener names what a listener demands of its clients and xds cannot, or returns "".
func lacksForListener(c *consul, gateway *api.APIGatewayConfigEntry, index int) string {
	config := gateway.Listeners[index]
	for _, policy := range []*api.APIGatewayPolicy{config.Default, config.Override} {
		if len(orZero(orZero(policy).JWT).Providers) > 0 {
			return "JWT rules on a gateway"
		}
	}
	return newerGuardIn(c, api.APIGateway, gateway.Name, fmt.Sprintf("Listeners[%d]", index))
}

// lacksForRule is lacksForListener for a rule of a route.
func lacksForRule(c *consul, route *api.HTTPRouteConfigEntry, index int) string {
	lacksFilter := func(filters api.HTTPFilters) string {
		switch {
		case len(orZero(filters.JWT).Providers) > 0:
			return "JWT rules on a gateway"
		case len(filters.ExtProc) > 0:
			return "ExtProc filters"
		}
		return ""
	}
	rule := route.Rules[index]
	lacking := lacksFilter(rule.Filters)
	for _, service := range rule.Services {
		lacking = cmp.Or(lacking, lacksFilter(service.Filters))
		lacking = cmp.Or(lacking, lacksForService(service.Namespace, service.Partition, service.TLS))
	}
	return cmp.Or(lacking, newerGuardIn(c, api.HTTPRoute, route.Name, fmt.Sprintf("Rules[%d]", index)))
}

// lacksForService names what a route's service has and xds cannot honour, or returns "".
func lacksForService(namespace, partition string, tls *api.GatewayServiceTLSConfig) string {
	switch {
	case !isDefault(namespace, partition):
		return "namespaces and partitions"
	case orZero(tls).SDS != nil:
		return "a certificate for one service of a route"
	}
	return ""
}

func guardedRoute(subject mesh.Subject, lacking string) mesh.Problem {
	return needsConsul(mesh.GuardedRoute, subject,
		"xds does not support "+lacking+", so its calls are refused",
		"remove that")
}

// scrutiny is what a gateway does about the client of a request.
type scrutiny int

const (
	unchecked scrutiny = iota
	authorized
	refused
)

func scrutinyOf(p *registered, route mesh.Route) scrutiny {
	switch {
	case route.Status == http.StatusForbidden:
		return refused
	case !route.SkipsAuthz && p.extensions.authorizesOutbound():
		return authorized
	}
	return unchecked
}

// demandsMore reports whether another rule of the listener may pass a request with less scrutiny than a route.
func (l *apiListener) demandsMore(p *registered, route mesh.Route) bool {
	if scrutiny := scrutinyOf(p, route); scrutiny != authorized {
		return scrutiny == refused
	}
	isOff := func(filters api.HTTPFilters) bool { return filters.ExtAuthz != nil && !filters.ExtAuthz.Enabled }
	hasItOff := func(service api.HTTPService) bool { return isOff(service.Filters) }
	for _, other := range l.httpRoutes {
		for _, rule := range other.Rules {
			if isOff(rule.Filters) || slices.ContainsFunc(rule.Services, hasItOff) {
				return true
			}
		}
	}
	return l.gateway.ExtAuthz != nil && !l.gateway.ExtAuthz.Enabled
}

// withAuthz applies the ExtAuthz switches of the gateway and of a rule. One that is on needs the extension.
func (l *apiListener) withAuthz(route mesh.Route, own *api.HTTPRouteExtAuthzFilter, to backends) mesh.Route {
	isEnabled := orZero(l.gateway.ExtAuthz).Enabled
	if own != nil {
		isEnabled = own.Enabled
	}
	if isEnabled && !to.p.extensions.authorizesOutbound() {
		to.clusters.out.Problems.Report(mesh.GuardedRoute, route.Origin,
			"ExtAuthz is enabled but the gateway runs no ext-authz extension, so its calls are refused",
			`add one to the gateway's service-defaults, with ProxyType = "api-gateway"`)
		return mesh.Route{Status: http.StatusForbidden, Origin: route.Origin}
	}
	route.SkipsAuthz = !isEnabled && (own != nil || l.gateway.ExtAuthz != nil)
	return route
}

// pathGuards returns the routes that go before those of a host. If the path decides on a request's scrutiny, they
// refuse the spellings that an app may read as another path, as withPathGuards does for intentions.
func pathGuards(p *registered, routes []mesh.Route) (guards []mesh.Route) {
	differs := func(route mesh.Route) bool { return scrutinyOf(p, route) != scrutinyOf(p, routes[0]) }
	var paths string
	for _, route := range routes {
		if limitsPath(mesh.Rule{Match: route.Match}) {
			paths += route.Match.PathExact + route.Match.PathPrefix + route.Match.PathRegex
		}
	}
	if paths == "" || !slices.ContainsFunc(routes, differs) {
		return nil
	}
	// Unlike a permission, a route matches only the spelling that it has.
	escapes := needlessEscape
	for _, c := range "!&',:;=@" {
		if strings.ContainsRune(paths, c) {
			escapes += fmt.Sprintf("|.*%%%02x.*", c)
		}
	}
	unprintable := mesh.ValueMatch{Name: ":path", Regex: printablePath + `(\?\C*)?`, Invert: true}
	for _, match := range []mesh.Match{
		{Headers: []mesh.ValueMatch{unprintable}},
		{PathRegex: ambiguousPath},
		{PathRegex: escapes},
	} {
		guards = append(guards, mesh.Route{Match: match, Status: http.StatusForbidden})
	}
	return guards
}
