package edit

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/resolve"
)

func checkRoute(route api.ServiceRoute) error {
	match := orZero(orZero(route.Match).HTTP)
	destination := orZero(route.Destination)
	return firstError(
		checkPath(match.PathExact, match.PathPrefix, match.PathRegex),
		numbered("header", match.Header, func(h api.ServiceRouteHTTPMatchHeader) error {
			return checkMatcher(h.Name, ifSet(h.Present), h.Exact, h.Prefix, h.Suffix, h.Regex)
		}),
		numbered("query parameter", match.QueryParam, func(q api.ServiceRouteHTTPMatchQueryParam) error {
			return checkMatcher(q.Name, ifSet(q.Present), q.Exact, q.Regex)
		}),
		checkMethods(match.Methods),
		refuseIf(destination.PrefixRewrite != "" && match.PathExact == "" && match.PathPrefix == "",
			"PrefixRewrite needs a PathExact or a PathPrefix to replace"),
		each(destination.RetryOn, func(condition string) error { return oneOf("RetryOn", condition, retryOn...) }),
	)
}

func checkPath(exact, prefix, regex string) error {
	return firstError(
		refuseIf(countSet(exact, prefix, regex) > 1, "only one of PathExact, PathPrefix and PathRegex can be set"),
		refuseIf(!strings.HasPrefix(cmp.Or(exact, prefix, "/"), "/"), "the path must start with /"),
	)
}

func checkMatcher(name string, conditions ...string) error {
	return firstError(
		refuseIf(name == "", "there is no Name"),
		refuseIf(countSet(conditions...) != 1, "there must be exactly one condition, such as Present or Exact"),
	)
}

func checkMethods(methods []string) error {
	return firstError(
		each(methods, func(method string) error { return oneOf("a method", method, httpMethods...) }),
		unique(methods, func(method string) string { return "the method " + method }),
	)
}

func checkSplitter(entry *api.ServiceSplitterConfigEntry) error {
	const whole = 100 * 100
	sum := 0
	for _, split := range entry.Splits {
		sum += hundredths(split.Weight)
	}
	return firstError(
		refuseIf(len(entry.Splits) == 0, "there are no Splits"),
		unique(entry.Splits, func(split api.ServiceSplit) string {
			service := cmp.Or(split.Service, entry.Name)
			parts := []string{split.Partition, split.Namespace, service, split.ServiceSubset}
			return fmt.Sprintf("the split to %q", strings.Trim(strings.Join(parts, "/"), "/"))
		}),
		refuseIf(sum != whole, "the weights of the splits add up to %v, but must add up to 100", float64(sum)/100),
	)
}

var subsetName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$`)

func checkResolver(entry *api.ServiceResolverConfigEntry) error {
	return firstError(
		eachKey(entry.Subsets, func(name string, subset api.ServiceResolverSubset) error {
			return firstError(
				refuseIf(!subsetName.MatchString(name),
					"the subset %q needs a name of at most 63 lower-case letters, digits and inner hyphens", name),
				refuseIf(resolve.IsMalformedFilter(subset.Filter), "the Filter of the subset %q cannot be parsed", name),
			)
		}),
		within(checkOwnSubset(entry, "", entry.DefaultSubset), "DefaultSubset"),
		refuseIf(entry.Redirect != nil && len(entry.Failover) > 0, "a resolver cannot have both Redirect and Failover"),
		within(checkRedirect(entry), "Redirect"),
		eachKey(entry.Failover, func(subset string, failover api.ServiceResolverFailover) error {
			return within(checkFailover(entry, subset, failover), "the Failover for %q", subset)
		}),
		refuseIf(entry.ConnectTimeout < 0, "ConnectTimeout cannot be negative"),
		within(checkLoadBalancer(orZero(entry.LoadBalancer)), "LoadBalancer"),
	)
}

// checkOwnSubset passes over another service's subset, which only the whole chain shows.
func checkOwnSubset(entry *api.ServiceResolverConfigEntry, service, subset string) error {
	_, defined := entry.Subsets[subset]
	isOwn := service == "" || service == entry.Name
	return refuseIf(isOwn && subset != "" && !defined, "%q is not among the Subsets", subset)
}

func checkRedirect(entry *api.ServiceResolverConfigEntry) error {
	to := entry.Redirect
	if to == nil {
		return nil
	}
	return firstError(
		refuseIf(*to == api.ServiceResolverRedirect{}, "nothing is set"),
		refuseIf(to.Service == "" && countSet(to.ServiceSubset, to.Peer) > 0, "a ServiceSubset or a Peer needs a Service"),
		checkPeerTarget(to.Peer, to.ServiceSubset, to.Datacenter),
		checkOwnSubset(entry, to.Service, to.ServiceSubset),
	)
}

func checkPeerTarget(peer, subset, datacenter string) error {
	return refuseIf(peer != "" && countSet(subset, datacenter) > 0, "a Peer cannot have a ServiceSubset or a Datacenter")
}

func checkFailover(entry *api.ServiceResolverConfigEntry, subset string, failover api.ServiceResolverFailover) error {
	ownFields := countSet(failover.Service, failover.ServiceSubset) + len(failover.Datacenters)
	if subset == wildcard {
		subset = ""
	}
	return firstError(
		checkOwnSubset(entry, "", subset),
		refuseIf(ownFields+len(failover.Targets)+countSet(failover.Namespace, failover.SamenessGroup) == 0,
			"there is no Service, ServiceSubset, Datacenters or Targets"),
		refuseIf(ownFields > 0 && len(failover.Targets) > 0,
			"Targets cannot be set together with Service, ServiceSubset or Datacenters"),
		refuseIf(slices.Contains(failover.Datacenters, ""), "one of the Datacenters is empty"),
		checkOwnSubset(entry, failover.Service, failover.ServiceSubset),
		numbered("target", failover.Targets, func(to api.ServiceResolverFailoverTarget) error {
			return firstError(
				checkPeerTarget(to.Peer, to.ServiceSubset, to.Datacenter),
				checkOwnSubset(entry, to.Service, to.ServiceSubset),
			)
		}),
	)
}

func checkLoadBalancer(balancer api.LoadBalancer) error {
	hashes := balancer.Policy == "ring_hash" || balancer.Policy == "maglev"
	return firstError(
		oneOf("Policy", balancer.Policy, policies...),
		refuseIf(balancer.RingHashConfig != nil && balancer.Policy != "ring_hash",
			"RingHashConfig needs the Policy ring_hash"),
		refuseIf(balancer.LeastRequestConfig != nil && balancer.Policy != "least_request",
			"LeastRequestConfig needs the Policy least_request"),
		refuseIf(len(balancer.HashPolicies) > 0 && !hashes, "HashPolicies need the Policy ring_hash or maglev"),
		numbered("hash policy", balancer.HashPolicies, checkHashPolicy),
	)
}

func checkHashPolicy(policy api.HashPolicy) error {
	cookie := orZero(policy.CookieConfig)
	return firstError(
		oneOf("Field", policy.Field, hashFields...),
		refuseIf(policy.SourceIP && policy.Field != "", "SourceIP and Field cannot both be set"),
		refuseIf(countSet(policy.Field, policy.FieldValue) == 1, "Field and FieldValue need each other"),
		refuseIf(policy.CookieConfig != nil && policy.Field != "cookie", "CookieConfig needs the Field cookie"),
		refuseIf(cookie.Session && cookie.TTL != 0, "a Session cookie cannot have a TTL"),
	)
}
