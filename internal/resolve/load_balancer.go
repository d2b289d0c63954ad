package resolve

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// These are Envoy's default and bound for the size of a hash ring. Consul does not check them.
const (
	defaultMinRing = 1024
	largestRing    = 8 << 20
)

var balancerPolicies = []string{"random", "round_robin", "least_request", "ring_hash", "maglev"}

func loadBalancer(resolver *api.ServiceResolverConfigEntry, problems *mesh.Problems) mesh.LoadBalancer {
	config := resolver.LoadBalancer
	if config == nil {
		return mesh.LoadBalancer{}
	}
	subject := aboutEntry(api.ServiceResolver, resolver.Name)
	subject = subject.Worded("the load balancer of %s", subject)
	lb := mesh.LoadBalancer{
		Policy:  oneOf(config.Policy, balancerPolicies, subject, problems),
		Choices: orZero(config.LeastRequestConfig).ChoiceCount,
		MinRing: orZero(config.RingHashConfig).MinimumRingSize,
		MaxRing: orZero(config.RingHashConfig).MaximumRingSize,
	}
	if lb.Choices == 1 {
		lb.Choices = 0
		problems.Report(mesh.InvalidChoiceCount, subject,
			"a ChoiceCount of 1 is no choice, so 2 is used",
			"use 2 or more, or the random policy")
	}
	if lb.MaxRing > largestRing || cmp.Or(lb.MinRing, defaultMinRing) > cmp.Or(lb.MaxRing, largestRing) {
		lb.MinRing = 0
		lb.MaxRing = 0
		problems.Report(mesh.InvalidRingSize, subject,
			"the ring sizes are out of order or too large, so the defaults are used",
			fmt.Sprintf("keep the minimum (%d by default) at most the maximum, and that at most %d",
				defaultMinRing, largestRing))
	}
	return lb
}

func hashPolicies(resolver *api.ServiceResolverConfigEntry, problems *mesh.Problems) (policies []mesh.HashPolicy) {
	for _, config := range orZero(resolver.LoadBalancer).HashPolicies {
		subject := aboutEntry(api.ServiceResolver, resolver.Name)
		subject = subject.Worded("a hash policy of %s", subject)
		field := oneOf(config.Field, []string{"header", "cookie", "query_parameter"}, subject, problems)
		name := strings.TrimSpace(config.FieldValue)
		namesField := field != "" && name != "" && !hasLineBreak(name)
		if !namesField && !config.SourceIP {
			problems.Report(mesh.NothingToHash, subject,
				"it names nothing to hash, so it is skipped",
				"set Field and FieldValue, or SourceIP")
			continue
		}
		policy := mesh.HashPolicy{SourceIP: config.SourceIP, Terminal: config.Terminal}
		switch field {
		case "header":
			policy.Header = name
		case "query_parameter":
			policy.Query = name
		case "cookie":
			policy.Cookie = name
			policy.CookiePath = orZero(config.CookieConfig).Path
			policy.CookieTTL = cookieTTL(orZero(config.CookieConfig))
		}
		policies = append(policies, policy)
	}
	return policies
}

func cookieTTL(cookie api.CookieConfig) *time.Duration {
	switch {
	case cookie.Session:
		return new(time.Duration(0))
	case cookie.TTL > 0:
		return &cookie.TTL
	}
	return nil
}
