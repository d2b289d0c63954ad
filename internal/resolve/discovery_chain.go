package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// discoveryChain takes a call through a service's router, then splitters, then resolvers. This file has the first two,
// and resolver.go the third. It reports the mistakes in those entries, and adds nothing to a proxy.
type discoveryChain struct {
	consul   *consul
	problems *mesh.Problems
}

// quietChain is for looking at other services, whose mistakes are not this proxy's Problems.
func quietChain(c *consul) discoveryChain {
	return discoveryChain{consul: c, problems: new(mesh.Problems)}
}

// chainRoute is a route whose destinations are not clusters yet.
type chainRoute struct {
	route  mesh.Route
	shares []share
}

// share is a destination's part of a route.
type share struct {
	to destination
	// weight is in hundredths of a percent.
	weight  float64
	headers mesh.HeaderChanges
}

const wholeWeight = 10000

// allTo gives a whole route to one destination.
func allTo(to destination) []share { return []share{{to: to, weight: wholeWeight}} }

// reaches reports whether calls on the route can end at a wanted service, by failover too.
func (r chainRoute) reaches(wanted func(mesh.ServiceID) bool) bool {
	for _, share := range r.shares {
		for _, target := range share.to.targets() {
			if wanted(target.service) {
				return true
			}
		}
	}
	return false
}

// compile returns the routes for HTTP calls to a service. The last one matches everything.
func (d discoveryChain) compile(service mesh.ServiceID) (routes []chainRoute) {
	if service.Peer != "" {
		// The peer's gateway applies its routers and splitters.
		return []chainRoute{{shares: allTo(d.destination(subsetID{service: service}))}}
	}
	router := entryOrEmpty[api.ServiceRouterConfigEntry](d.consul.state, api.ServiceRouter, service.Name)
	d.problems.Add(newerProblems(d.consul, api.ServiceRouter, service.Name)...)
	for i, rule := range router.Routes {
		subject := aboutEntry(api.ServiceRouter, router.Name)
		subject = subject.Worded("route %d of %s", i+1, subject)
		match, err := routeMatch(orZero(orZero(rule.Match).HTTP))
		if err != nil {
			d.problems.Report(mesh.InvalidMatch, subject, err.Error()+", so the route is skipped", "correct the match")
			continue
		}
		route := d.route(service, orZero(rule.Destination), subject)
		route.route.Match = match
		routes = append(routes, withSlashVariant(route)...)
	}
	return append(routes, d.route(service, api.ServiceRouteDestination{}, mesh.Subject{}))
}

// route compiles the destination of one rule of a service's router.
func (d discoveryChain) route(service mesh.ServiceID, to api.ServiceRouteDestination, subject mesh.Subject) chainRoute {
	route := mesh.Route{
		IdleTimeout:   routeTimeout(to.IdleTimeout),
		Retry:         retryPolicy(to, subject, d.problems),
		Headers:       headerChanges(to.RequestHeaders, to.ResponseHeaders, subject, d.problems),
		PrefixRewrite: to.PrefixRewrite,
	}
	if hasLineBreak(route.PrefixRewrite) {
		route.PrefixRewrite = ""
		d.problems.Report(mesh.InvalidRewrite, subject,
			"PrefixRewrite holds a line break, so it is ignored",
			"remove the line break")
	}
	var shares []share
	if isDefault(to.Namespace, to.Partition) {
		service.Name = cmp.Or(to.Service, service.Name)
		shares = d.split(subsetID{service: service, subset: to.ServiceSubset})
	} else {
		d.problems.Add(unsupported(subject, "namespaces and partitions"))
	}
	// Where the rule is silent, the first resolver that says something counts.
	timeout := to.RequestTimeout
	for _, share := range shares {
		timeout = cmp.Or(timeout, share.to.resolver.RequestTimeout)
		if route.HashPolicies == nil {
			route.HashPolicies = hashPolicies(share.to.resolver, d.problems)
		}
	}
	return chainRoute{route: withTimeout(route, routeTimeout(timeout)), shares: shares}
}

// withSlashVariant keeps the prefix /v1, rewritten to /, from turning /v1/x into //x: a route for /v1/ goes first.
func withSlashVariant(r chainRoute) []chainRoute {
	prefix := r.route.Match.PathPrefix
	if prefix == "" || strings.HasSuffix(prefix, "/") || !strings.HasSuffix(r.route.PrefixRewrite, "/") {
		return []chainRoute{r}
	}
	withSlash := r
	withSlash.route.Match.PathPrefix += "/"
	return []chainRoute{withSlash, r}
}

// retryPolicy returns nil for a route that does not retry.
func retryPolicy(to api.ServiceRouteDestination, subject mesh.Subject, problems *mesh.Problems) *mesh.RetryPolicy {
	conditions := []string{
		"5xx", "gateway-error", "reset", "connect-failure", "envoy-ratelimited", "retriable-4xx",
		"refused-stream", "cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable",
	}
	retry := mesh.RetryPolicy{Count: to.NumRetries, Statuses: to.RetryOnStatusCodes}
	for _, text := range to.RetryOn {
		if condition := oneOf(text, conditions, subject, problems); condition != "" {
			retry.On = append(retry.On, condition)
		}
	}
	if to.RetryOnConnectFailure && !slices.Contains(retry.On, "connect-failure") {
		retry.On = append(retry.On, "connect-failure")
	}
	if len(retry.Statuses) > 0 {
		retry.On = append(retry.On, "retriable-status-codes")
	}
	if retry.Count == 0 && len(retry.On) == 0 {
		return nil
	}
	return new(retry)
}

// maxSplits bounds those of one route. Layers of splitters multiply them.
const maxSplits = 1000

// split flattens nested splitters. A route with too many leads nowhere.
func (d discoveryChain) split(from subsetID) []share {
	left := maxSplits
	shares := d.flatten(from, nil, &left)
	if left < 0 {
		d.problems.Report(mesh.TooManySplits, aboutEntry(api.ServiceSplitter, from.service.Name),
			fmt.Sprintf("with the splitters behind it, it has over %d splits, so its calls fail", maxSplits),
			"use fewer layers of splitters")
		return allTo(destination{chainTarget: deadEnd(from)})
	}
	return shares
}

// flatten counts down the splits that are left. Visited holds the names of the splitters that led here.
func (d discoveryChain) flatten(from subsetID, visited []string, left *int) (shares []share) {
	if from.subset != "" {
		return allTo(d.destination(from))
	}
	splitter := entry[api.ServiceSplitterConfigEntry](d.consul.state, api.ServiceSplitter, from.service.Name)
	if splitter == nil {
		return allTo(d.destination(from))
	}
	d.problems.Add(newerProblems(d.consul, api.ServiceSplitter, splitter.Name)...)
	subject := aboutEntry(api.ServiceSplitter, splitter.Name)
	if slices.Contains(visited, splitter.Name) {
		d.problems.Report(mesh.SplitLoop, subject, "its splits lead back to it", "break the loop")
		return allTo(destination{chainTarget: deadEnd(from)})
	}
	for _, split := range splitter.Splits {
		if *left--; *left < 0 {
			return nil
		}
		next := subsetID{service: from.service, subset: split.ServiceSubset}
		next.service.Name = cmp.Or(split.Service, from.service.Name)
		var inner []share
		switch {
		case !isDefault(split.Namespace, split.Partition):
			d.problems.Add(unsupported(subject, "namespaces and partitions"))
			inner = allTo(destination{chainTarget: deadEnd(next)})
		case strings.EqualFold(next.service.Name, from.service.Name):
			// A split to the service itself goes on to its resolver.
			inner = allTo(d.destination(next))
		default:
			inner = d.flatten(next, append(slices.Clip(visited), splitter.Name), left)
		}
		headers := headerChanges(split.RequestHeaders, split.ResponseHeaders, subject, d.problems)
		for _, part := range inner {
			shares = append(shares, share{
				to:      part.to,
				weight:  part.weight * float64(split.Weight) / 100,
				headers: mergeHeaders(part.headers, headers),
			})
		}
	}
	return shares
}

// namesLeadingTo returns the sorted, lower-case names whose chains may lead to a service, with its own.
func namesLeadingTo(c *consul, service mesh.ServiceID) []string {
	names := []string{service.Folded().Name}
	seen := map[string]bool{names[0]: true}
	for i := 0; i < len(names); i++ {
		for _, kind := range state.ChainKinds() {
			for _, name := range sortedKeys(c.state.Mentions(kind, names[i])) {
				if !seen[name] {
					seen[name] = true
					names = append(names, name)
				}
			}
		}
	}
	slices.Sort(names)
	return names
}

// allNamesLeadingTo is namesLeadingTo for several local services.
func allNamesLeadingTo(c *consul, services []string) map[string]bool {
	type question struct{ leadingTo string }
	all := make(map[string]bool, len(services))
	for _, service := range services {
		names := state.Once(c.state, question{service}, func() []string { return namesLeadingTo(c, mesh.Local(service)) })
		for _, name := range names {
			all[name] = true
		}
	}
	return all
}
