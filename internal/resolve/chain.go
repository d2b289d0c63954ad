package resolve

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// A discovery chain takes a call through a service's router, then splitters, then resolvers. This file compiles the
// first two; resolver.go has the third.

// chainRoute is a route whose destinations are not clusters yet.
type chainRoute struct {
	route  mesh.Route
	shares []share
}

// share is a destination's part of a route, in hundredths of a percent.
type share struct {
	to      destination
	weight  float64
	headers mesh.HeaderChanges
}

const wholeWeight = 10000

// compile returns the routes for HTTP calls to a service. The last one matches everything.
func (b *builder) compile(start ref) []chainRoute {
	var routes []chainRoute
	router := entryOrEmpty[api.ServiceRouterConfigEntry](b.r, api.ServiceRouter, start.service)
	for i, rule := range router.Routes {
		subject := fmt.Sprintf("route %d of %s", i+1, named(api.ServiceRouter, router.Name))
		match, err := routeMatch(orZero(orZero(rule.Match).HTTP))
		if err != nil {
			b.report(mesh.BadValue, subject, err.Error()+", so the route is skipped", "correct the match")
			continue
		}
		routes = append(routes, mendRewrite(b.compileRoute(subject, start, match, orZero(rule.Destination)))...)
	}
	return append(routes, b.compileRoute("", start, mesh.Match{}, api.ServiceRouteDestination{}))
}

func (b *builder) compileRoute(subject string, start ref, match mesh.Match, d api.ServiceRouteDestination) chainRoute {
	route := mesh.Route{
		Match: match, IdleTimeout: routeTimeout(d.IdleTimeout), Retry: b.retry(subject, d),
		Headers: b.headerChanges(subject, d.RequestHeaders, d.ResponseHeaders),
	}
	if route.PrefixRewrite = d.PrefixRewrite; strings.ContainsAny(d.PrefixRewrite, "\x00\r\n") {
		route.PrefixRewrite = ""
		b.report(mesh.BadValue, subject, "PrefixRewrite holds a line break, so it is ignored", "remove the line break")
	}
	next := ref{service: cmp.Or(d.Service, start.service), subset: d.ServiceSubset, datacenter: start.datacenter}
	var shares []share
	if isDefault(d.Namespace, d.Partition) {
		shares = b.split(next, nil)
	} else {
		b.unsupported(subject, "namespaces and partitions")
	}
	timeout := d.RequestTimeout
	for _, s := range shares {
		timeout = cmp.Or(timeout, s.to.resolver.RequestTimeout)
		if route.Hashes == nil {
			route.Hashes = b.hashes(s.to.resolver)
		}
	}
	setTimeout(&route, routeTimeout(timeout))
	return chainRoute{route, shares}
}

// routeTimeout reads a duration in which zero is the default and a negative one is no limit.
func routeTimeout(d time.Duration) *time.Duration {
	if d == 0 {
		return nil
	}
	return new(max(d, 0))
}

// mendRewrite keeps the prefix /v1, rewritten to /, from turning /v1/x into //x.
func mendRewrite(r chainRoute) []chainRoute {
	prefix := r.route.Match.PathPrefix
	if prefix == "" || strings.HasSuffix(prefix, "/") || !strings.HasSuffix(r.route.PrefixRewrite, "/") {
		return []chainRoute{r}
	}
	withSlash := r
	withSlash.route.Match.PathPrefix += "/"
	return []chainRoute{withSlash, r}
}

func (b *builder) retry(subject string, d api.ServiceRouteDestination) *mesh.Retry {
	retry := &mesh.Retry{Count: d.NumRetries, Statuses: d.RetryOnStatusCodes}
	for _, text := range d.RetryOn {
		condition := b.oneOf(subject, text, "5xx", "gateway-error", "reset", "connect-failure", "envoy-ratelimited", "retriable-4xx",
			"refused-stream", "cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable")
		if condition != "" {
			retry.On = append(retry.On, condition)
		}
	}
	if d.RetryOnConnectFailure && !slices.Contains(retry.On, "connect-failure") {
		retry.On = append(retry.On, "connect-failure")
	}
	if len(retry.Statuses) > 0 {
		retry.On = append(retry.On, "retriable-status-codes")
	}
	if retry.Count == 0 && len(retry.On) == 0 {
		return nil
	}
	return retry
}

// split flattens nested splitters. Visited holds the splitters that led here.
func (b *builder) split(from ref, visited []string) []share {
	var splitter *api.ServiceSplitterConfigEntry
	if from.subset == "" {
		splitter = entry[api.ServiceSplitterConfigEntry](b.r, api.ServiceSplitter, from.service)
	}
	if splitter == nil {
		return []share{{to: b.destination(from), weight: wholeWeight}}
	}
	subject := named(api.ServiceSplitter, splitter.Name)
	if slices.Contains(visited, splitter.Name) {
		b.report(mesh.BadChain, subject, "its splits lead back to it", "break the loop")
		return []share{{to: b.nowhere(from), weight: wholeWeight}}
	}
	var shares []share
	for _, s := range splitter.Splits {
		next := ref{service: cmp.Or(s.Service, from.service), subset: s.ServiceSubset, datacenter: from.datacenter}
		inner := []share{{weight: wholeWeight}}
		switch {
		case !isDefault(s.Namespace, s.Partition):
			b.unsupported(subject, "namespaces and partitions")
			inner[0].to = b.nowhere(next)
		case strings.EqualFold(next.service, from.service):
			inner[0].to = b.destination(next)
		default:
			inner = b.split(next, append(slices.Clip(visited), splitter.Name))
		}
		headers := b.headerChanges(subject, s.RequestHeaders, s.ResponseHeaders)
		for _, part := range inner {
			shares = append(shares, share{part.to, part.weight * float64(s.Weight) / 100, mergeHeaders(part.headers, headers)})
		}
	}
	return shares
}

// routes compiles a service's chain and adds its clusters. Name gives a cluster another name than Consul's.
func (b *builder) routes(start ref, config upstreamConfig, name func(destination) string) []mesh.Route {
	chain := []chainRoute{{shares: []share{{to: b.destination(start), weight: wholeWeight}}}}
	if config.protocol.IsHTTP() {
		chain = b.compile(start)
	}
	routes := make([]mesh.Route, len(chain))
	for i, c := range chain {
		routes[i] = c.route
		for _, s := range c.shares {
			// A split with no weight keeps its cluster, so that it is warm when traffic shifts to it.
			cluster := b.meshCluster(name(s.to), s.to, config)
			if weight := uint32(math.Round(s.weight)); weight > 0 {
				routes[i].Splits = append(routes[i].Splits, mesh.Split{Cluster: cluster, Weight: weight, Headers: s.headers})
			}
		}
		if len(routes[i].Splits) == 0 {
			routes[i].Status = http.StatusServiceUnavailable
		}
	}
	return routes
}

// hasChain reports whether config entries route calls to a service.
func (b *builder) hasChain(service string) bool {
	return slices.ContainsFunc(chainKinds(), func(kind string) bool { return b.r.Entry(kind, service) != nil })
}

func chainKinds() []string {
	return []string{api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver}
}

// longestTimeoutTo returns the longest route timeout for calls that end at a service, if it exceeds limit, and the
// entry that sets it. Zero is no limit.
func (b *builder) longestTimeoutTo(service string, limit *time.Duration) (longest *time.Duration, origin string) {
	exceeds := func(d *time.Duration) bool { return d != nil && *limit != 0 && (*d == 0 || *d > *limit) }
	for _, e := range slices.Concat(b.r.Entries(api.ServiceRouter), b.r.Entries(api.ServiceResolver)) {
		if !slices.ContainsFunc(requestTimeouts(e), func(d time.Duration) bool { return exceeds(routeTimeout(d)) }) {
			continue
		}
		for _, c := range b.quietly().compile(ref{service: e.GetName()}) {
			if exceeds(c.route.Timeout) && slices.ContainsFunc(c.shares, func(s share) bool { return s.to.reaches(service) }) {
				limit, longest, origin = c.route.Timeout, c.route.Timeout, named(e.GetKind(), e.GetName())
			}
		}
	}
	return longest, origin
}

func requestTimeouts(e api.ConfigEntry) (timeouts []time.Duration) {
	switch e := e.(type) {
	case *api.ServiceResolverConfigEntry:
		timeouts = append(timeouts, e.RequestTimeout)
	case *api.ServiceRouterConfigEntry:
		for _, route := range e.Routes {
			timeouts = append(timeouts, orZero(route.Destination).RequestTimeout)
		}
	}
	return timeouts
}
