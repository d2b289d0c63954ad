package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

const (
	// defaultConnectTimeout is Consul's.
	defaultConnectTimeout = 5 * time.Second
	// These are Envoy's.
	defaultRequestTimeout = 15 * time.Second
	defaultStreamIdle     = 5 * time.Minute
)

// routeTimeout turns a config entry's duration, in which zero is the default and a negative one is no limit, into that
// of a mesh.Route.
func routeTimeout(d time.Duration) *time.Duration {
	if d == 0 {
		return nil
	}
	return new(max(d, 0))
}

// withTimeout also keeps Envoy's idle timeout from ending a request that is still within its time.
func withTimeout(route mesh.Route, timeout *time.Duration) mesh.Route {
	route.Timeout = timeout
	if route.IdleTimeout == nil && orZero(timeout) > defaultStreamIdle {
		route.IdleTimeout = timeout
	}
	return route
}

// inboundTimeout is that of the hop from a proxy to a service's app. It keeps Envoy's default of 15 s from cutting a
// longer timeout that callers were given.
func inboundTimeout(p *registered, own *time.Duration, service mesh.ServiceID, problems *mesh.Problems) *time.Duration {
	longest, origin := longerTimeoutTo(p.consul, service, *cmp.Or(own, new(defaultRequestTimeout)))
	if longest == nil {
		return own
	}
	if own == nil {
		return longest
	}
	hop := mesh.AboutProxy.Named(p.Service.ID).Worded("the hop from sidecar %q to its app", p.Service.ID)
	problems.Report(mesh.ShorterLocalTimeout, hop,
		fmt.Sprintf("local_request_timeout_ms ends requests after %s, but %s allows them longer", own, origin),
		"raise local_request_timeout_ms, or remove it to follow the routes")
	return own
}

// longerTimeoutTo returns the longest route timeout for calls that end at a service, and the entry that sets it. It
// returns nil unless that exceeds limit. Zero is no limit.
func longerTimeoutTo(
	c *consul, service mesh.ServiceID, limit time.Duration,
) (longest *time.Duration, origin mesh.Subject) {
	exceeds := func(d *time.Duration) bool { return d != nil && limit != 0 && (*d == 0 || *d > limit) }
	isService := func(end mesh.ServiceID) bool { return strings.EqualFold(end.Name, service.Name) }
	for _, e := range timedEntriesBefore(c, service) {
		// Most entries set no long timeout, and then need not be compiled.
		if !slices.ContainsFunc(requestTimeouts(e), exceeds) {
			continue
		}
		for _, compiled := range quietChain(c).compile(mesh.Local(e.GetName())) {
			if exceeds(compiled.route.Timeout) && compiled.reaches(isService) {
				longest = compiled.route.Timeout
				limit = *longest
				origin = aboutEntry(e.GetKind(), e.GetName())
			}
		}
	}
	return longest, origin
}

// timedEntriesBefore returns the routers, and then the resolvers, from which calls can lead to a service.
func timedEntriesBefore(c *consul, service mesh.ServiceID) (found []api.ConfigEntry) {
	names := namesLeadingTo(c, service)
	for _, kind := range []string{api.ServiceRouter, api.ServiceResolver} {
		for _, name := range names {
			if e := c.state.Entry(kind, name); e != nil {
				found = append(found, e)
			}
		}
	}
	return found
}

func requestTimeouts(e api.ConfigEntry) (timeouts []*time.Duration) {
	switch e := e.(type) {
	case *api.ServiceResolverConfigEntry:
		timeouts = append(timeouts, routeTimeout(e.RequestTimeout))
	case *api.ServiceRouterConfigEntry:
		for _, route := range e.Routes {
			timeouts = append(timeouts, routeTimeout(orZero(route.Destination).RequestTimeout))
		}
	}
	return timeouts
}
