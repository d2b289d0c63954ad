package resolve

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// This file leaves of a service's routes what a gRPC client can apply, and reports the rest.

// routes returns those for the calls to a name, and adds their clusters.
func (b grpcClusters) routes(n clusterName) []mesh.Route {
	subject := mesh.AboutUpstream.Of(n.spelledServiceID(b.client.consul))
	var fitted []chainRoute
	for _, compiled := range b.compileFor(n) {
		if route, ok := fitRoute(compiled, subject, &b.out.Problems); ok {
			fitted = append(fitted, route)
		}
	}
	return routesOver(fitted, func(to destination) string { return b.addDestination(n, to) })
}

// fitRoute reports false for a route that no call can take.
func fitRoute(compiled chainRoute, subject mesh.Subject, problems *mesh.Problems) (_ chainRoute, ok bool) {
	route := compiled.route
	// Every call is a POST without a query, with a proxy too.
	takesPost := len(route.Match.Methods) == 0 || slices.Contains(route.Match.Methods, http.MethodPost)
	if len(route.Match.Query) > 0 || !takesPost {
		return chainRoute{}, false
	}
	route.Match.Methods = nil
	for _, header := range route.Match.Headers {
		if isHiddenByGRPC(header.Name) || strings.HasPrefix(header.Name, ":") || header.Name == "user-agent" {
			problems.Add(notInGRPC(subject, fmt.Sprintf("a route on the header %q", header.Name), "that route is skipped"))
			return chainRoute{}, false
		}
	}
	ignore := func(isSet bool, what string) {
		if isSet {
			problems.Add(notInGRPC(subject, what, "its routes go without"))
		}
	}
	ignore(route.PrefixRewrite != "", "PrefixRewrite")
	// One that equals the timeout only keeps Envoy's default from cutting that short.
	ignore(orZero(route.IdleTimeout) > 0 && *route.IdleTimeout != orZero(route.Timeout), "IdleTimeout")
	ignore(route.Headers.Any(), "header changes")
	fitted := chainRoute{route: mesh.Route{
		Match:   route.Match,
		Timeout: route.Timeout,
		Retry:   fitRetries(route.Retry, ignore),
	}}
	for _, policy := range route.HashPolicies {
		usable := policy.SourceIP || policy.Header != "" && !isHiddenByGRPC(strings.ToLower(policy.Header))
		ignore(!usable, "a hash of a cookie, a query or a header of its own")
		if usable {
			fitted.route.HashPolicies = append(fitted.route.HashPolicies, policy)
		}
	}
	for _, part := range compiled.shares {
		ignore(part.headers.Any(), "header changes")
		fitted.shares = append(fitted.shares, share{to: part.to, weight: part.weight})
	}
	return fitted, true
}

// fitRetries keeps the conditions that are gRPC's own status codes. It returns nil if there are none.
func fitRetries(retry *mesh.RetryPolicy, ignore func(bool, string)) *mesh.RetryPolicy {
	const mostRetries = 4
	fitted := &mesh.RetryPolicy{Count: min(orZero(retry).Count, mostRetries)}
	for _, condition := range orZero(retry).On {
		switch condition {
		case "cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable":
			fitted.On = append(fitted.On, condition)
		case "connect-failure", "refused-stream":
			// gRPC calls only instances that it is connected to, and sends a refused call again by itself.
		default:
			ignore(true, "retries on "+condition)
		}
	}
	if len(fitted.On) == 0 {
		return nil
	}
	ignore(retry.Count > mostRetries, fmt.Sprintf("retries beyond %d", mostRetries))
	return fitted
}

// isHiddenByGRPC reports a lower-case header that gRPC's matchers refuse, or do not see as it was sent.
func isHiddenByGRPC(name string) bool {
	return strings.HasPrefix(name, "grpc-") ||
		strings.HasSuffix(name, "-bin") ||
		slices.Contains([]string{":scheme", "te", "content-type"}, name)
}
