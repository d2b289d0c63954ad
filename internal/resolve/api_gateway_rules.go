package resolve

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// maxWeightSum keeps the sum of a rule's weights, in hundredths of a percent, within what Envoy takes.
const maxWeightSum = 400_000

// compileRule returns a route for each match of a rule of an http-route. If an invalid match could leave requests to a
// rule that demands less, it also returns a refusal, which must go before all routes.
func (l *apiListener) compileRule(
	route *api.HTTPRouteConfigEntry, index int, to backends,
) (routes, refusals []mesh.Route) {
	problems := &to.clusters.out.Problems
	rule := route.Rules[index]
	subject := aboutRoute(api.HTTPRoute, route.Name)
	subject = subject.Worded("rule %d of %s", index+1, subject)
	refusal := mesh.Route{Status: http.StatusForbidden, Origin: subject}
	action := refusal
	if lacking := cmp.Or(l.lacking, lacksForRule(to.p.consul, route, index)); lacking != "" {
		problems.Add(guardedRoute(subject, lacking))
	} else {
		action = l.actionOf(rule, subject, to)
	}
	matches := rule.Matches
	if len(matches) == 0 {
		matches = []api.HTTPMatch{{}}
	}
	for i, written := range matches {
		match, err := gatewayMatch(written)
		switch {
		case err == nil:
			action.Match = match
			routes = append(routes, action)
		case l.demandsMore(to.p, action):
			problems.Report(mesh.GuardedRoute, subject,
				fmt.Sprintf("match %d is invalid, so all calls that it may mean are refused: %v", i+1, err),
				"correct the match")
			refusal.Match = mesh.Match{PathPrefix: "/"}
			if path, err := gatewayMatch(api.HTTPMatch{Path: written.Path}); err == nil {
				refusal.Match = path
			}
			refusals = append(refusals, refusal)
		default:
			problems.Report(mesh.InvalidMatch, subject,
				fmt.Sprintf("match %d is skipped: %v", i+1, err),
				"correct the match")
		}
	}
	return routes, refusals
}

// actionOf returns what becomes of a rule's requests. A service's splitter and resolver apply, and its router does not.
func (l *apiListener) actionOf(rule api.HTTPRouteRule, subject mesh.Subject, to backends) mesh.Route {
	problems := &to.clusters.out.Problems
	if len(rule.Services) == 0 {
		problems.Report(mesh.NotInMesh, subject, "it has no service, so its requests get 503", "give it a service")
		return mesh.Route{Status: http.StatusServiceUnavailable, Origin: subject}
	}
	filters := sharedFilters(rule, subject, problems)
	sum := 0.0
	for _, service := range rule.Services {
		sum += float64(max(service.Weight, 1))
	}
	var route mesh.Route
	for i, service := range rule.Services {
		id := mesh.Local(service.Name)
		config := to.configFor(id, l, subject)
		compiled := to.clusters.discoveryChain().route(id, asDestination(filters), subject)
		if i == 0 {
			route = compiled.route
		}
		headers := filterHeaders(service.Filters, service.ResponseFilters, subject, problems)
		for _, share := range compiled.shares {
			cluster := to.clusters.addDestination("", share.to, config)
			weight := share.weight * float64(max(service.Weight, 1)) * min(1, maxWeightSum/sum)
			if weight > 0 {
				route.Splits = append(route.Splits, mesh.Split{
					Cluster: cluster,
					Weight:  uint32(math.Round(weight)),
					Headers: mergeHeaders(share.headers, headers),
					Service: id,
				})
			}
		}
	}
	if len(route.Splits) == 0 {
		route.Status = http.StatusServiceUnavailable
	}
	route.Headers = filterHeaders(rule.Filters, rule.ResponseFilters, subject, problems)
	route.Origin = subject
	return l.withAuthz(route, filters.ExtAuthz, to)
}

// sharedFilters returns the filters that Envoy has only for a whole route. Those of the services win if they all agree.
func sharedFilters(rule api.HTTPRouteRule, subject mesh.Subject, problems *mesh.Problems) api.HTTPFilters {
	shared := func(f api.HTTPFilters) api.HTTPFilters {
		return api.HTTPFilters{
			URLRewrite:    f.URLRewrite,
			RetryFilter:   f.RetryFilter,
			TimeoutFilter: f.TimeoutFilter,
			ExtAuthz:      f.ExtAuthz,
		}
	}
	own := shared(rule.Services[0].Filters)
	for _, service := range rule.Services[1:] {
		if reflect.DeepEqual(shared(service.Filters), own) {
			continue
		}
		problems.Report(mesh.FilterOfOneService, subject,
			"its services differ in their rewrite, retry, timeout or ExtAuthz filters, so those are ignored",
			"put those filters on the rule")
		own = api.HTTPFilters{}
		if slices.ContainsFunc(rule.Services, asksForAuthz) {
			own.ExtAuthz = &api.HTTPRouteExtAuthzFilter{Enabled: true}
		}
		break
	}
	return api.HTTPFilters{
		URLRewrite:    cmp.Or(own.URLRewrite, rule.Filters.URLRewrite),
		RetryFilter:   cmp.Or(own.RetryFilter, rule.Filters.RetryFilter),
		TimeoutFilter: cmp.Or(own.TimeoutFilter, rule.Filters.TimeoutFilter),
		ExtAuthz:      cmp.Or(own.ExtAuthz, rule.Filters.ExtAuthz),
	}
}

func asksForAuthz(service api.HTTPService) bool { return orZero(service.Filters.ExtAuthz).Enabled }

// asDestination says in a router's terms what the filters do.
func asDestination(filters api.HTTPFilters) api.ServiceRouteDestination {
	retry, timeout := orZero(filters.RetryFilter), orZero(filters.TimeoutFilter)
	return api.ServiceRouteDestination{
		PrefixRewrite:         rootedPath(orZero(filters.URLRewrite).Path),
		RequestTimeout:        timeout.RequestTimeout,
		IdleTimeout:           timeout.IdleTimeout,
		NumRetries:            retry.NumRetries,
		RetryOn:               retry.RetryOn,
		RetryOnStatusCodes:    retry.RetryOnStatusCodes,
		RetryOnConnectFailure: retry.RetryOnConnectFailure,
	}
}

// rootedPath reads a path that may lack its first slash. An empty one stays empty.
func rootedPath(text string) string {
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	return "/" + strings.TrimPrefix(text, "/")
}

func filterHeaders(
	request api.HTTPFilters, response api.HTTPResponseFilters, subject mesh.Subject, problems *mesh.Problems,
) mesh.HeaderChanges {
	inTurn := func(filters []api.HTTPHeaderFilter) (edits mesh.HeaderEdits) {
		for _, filter := range filters {
			modifiers := api.HTTPHeaderModifiers{Add: filter.Add, Set: filter.Set, Remove: filter.Remove}
			edits = followedBy(edits, headerEdits(modifiers, subject, problems))
		}
		return edits
	}
	return mesh.HeaderChanges{Request: inTurn(request.Headers), Response: inTurn(response.Headers)}
}

// followedBy returns the edits that do what first and then next would. It takes ownership of first.
func followedBy(first, next mesh.HeaderEdits) mesh.HeaderEdits {
	for _, name := range next.Remove {
		delete(first.Add, name)
		delete(first.Set, name)
	}
	first.Remove = append(first.Remove, next.Remove...)
	for name, value := range next.Add {
		if earlier, isSet := first.Set[name]; isSet {
			first.Set[name] = earlier + "," + value
		} else if earlier, isAdded := first.Add[name]; isAdded {
			first.Add[name] = earlier + "," + value
		} else {
			first.Add = union(first.Add, map[string]string{name: value})
		}
	}
	first.Set = union(first.Set, next.Set)
	return first
}

// gatewayMatch reads a match of an http-route. As in Consul, a prefix is plain text: /dev matches /deviate.
func gatewayMatch(m api.HTTPMatch) (mesh.Match, error) {
	path, err := valueMatch("the path", string(m.Path.Match), m.Path.Value, "exact", "prefix", "regex")
	if m.Path.Value == "" && (m.Path.Match == "" || m.Path.Match == api.HTTPPathMatchPrefix) {
		path, err = mesh.ValueMatch{Prefix: "/"}, nil
	}
	match := mesh.Match{PathExact: rootedPath(path.Exact), PathPrefix: rootedPath(path.Prefix), PathRegex: path.Regex}
	if m.Method != api.HTTPMatchMethodAll {
		match.Methods = []string{string(m.Method)}
	}
	for _, h := range m.Headers {
		header, headerErr := valueMatch(h.Name, string(h.Match), h.Value, "exact", "prefix", "suffix", "regex", "present")
		header.Invert = h.Invert
		match.Headers = append(match.Headers, header)
		err = cmp.Or(err, headerErr)
	}
	for _, q := range m.Query {
		parameter, queryErr := valueMatch(q.Name, string(q.Match), q.Value, "exact", "regex", "present")
		match.Query = append(match.Query, parameter)
		err = cmp.Or(err, queryErr)
	}
	if err != nil {
		return match, err
	}
	return cleanMatch(match)
}

// valueMatch reads a test of one of some kinds.
func valueMatch(name, kind, value string, kinds ...string) (mesh.ValueMatch, error) {
	kind = strings.ToLower(strings.TrimSpace(kind))
	match := mesh.ValueMatch{Name: name}
	switch {
	case !slices.Contains(kinds, kind):
		return match, fmt.Errorf("the Match %q of %q is not one of %s", kind, name, strings.Join(kinds, ", "))
	case kind == "present":
	case value == "":
		return match, fmt.Errorf("the match on %q has no Value", name)
	case kind == "exact":
		match.Exact = value
	case kind == "prefix":
		match.Prefix = value
	case kind == "suffix":
		match.Suffix = value
	default:
		match.Regex = value
	}
	return match, nil
}
