package translate

import (
	"fmt"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matchingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	descriptorsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	skipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	httplimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	networklimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/local_ratelimit/v3"
	exprv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/rate_limit_descriptors/expr/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

const (
	rateLimitStats     = "rate_limit"
	requestLimitFilter = "envoy.filters.http.local_ratelimit"
	// maxLimitedCallers is how many callers' allowances Envoy remembers for one rule.
	maxLimitedCallers = 10_000
)

func connectionRateLimit(limit mesh.RateLimit) *listenerv3.Filter {
	return networkFilter("envoy.filters.network.local_ratelimit", &networklimitv3.LocalRateLimit{
		StatPrefix:  rateLimitStats,
		TokenBucket: tokenBucket(limit.Overall),
	})
}

// requestRateLimits returns a filter for each allowance. They are not in the route table, whose every change would
// refill them.
func requestRateLimits(limit mesh.RateLimit) (filters []*hcmv3.HttpFilter) {
	// These hold the tests of the earlier rules without a path, and with one.
	var byCaller, byPath []*predicate
	isDetour := func() *predicate { return hasPath(mesh.Match{PathRegex: limit.Detours}) }
	taken := func() []*predicate {
		if len(byPath) == 0 {
			return slices.Clone(byCaller)
		}
		return append(slices.Clone(byCaller), allOf([]*predicate{anyOf(byPath), invertedIf(true, isDetour())}))
	}
	for i, rule := range limit.Rules {
		config := requestLimit(rule.Allowance)
		if rule.Caller.Name == mesh.EachCaller {
			limitEachCaller(config)
		}
		skips := taken()
		tests := callerTests(rule.Caller)
		if rule.Path.HasPath() {
			byPath = append(byPath, allOf(append(slices.Clone(tests), hasPath(rule.Path))))
			tests = append(tests, anyOf([]*predicate{hasPath(rule.Path), isDetour()}))
		} else {
			byCaller = append(byCaller, allOf(tests))
		}
		filter := httpFilter(fmt.Sprintf("%s.rule_%d", requestLimitFilter, i+1), config)
		filters = append(filters, skippedIf(append(skips, invertedIf(true, allOf(tests))), filter))
	}
	if limit.Overall.PerSecond > 0 {
		filters = append(filters, skippedIf(taken(), httpFilter(requestLimitFilter, requestLimit(limit.Overall))))
	}
	return filters
}

func callerTests(caller mesh.Caller) []*predicate {
	switch caller.Name {
	case "":
		return nil
	case mesh.EachCaller:
		return []*predicate{hasPrefix(uriSAN(), "spiffe://")}
	}
	return []*predicate{
		hasPrefix(uriSAN(), anyDatacenterPrefix(mesh.Access{TrustDomain: caller.TrustDomain})),
		hasSuffix(uriSAN(), "/svc/"+asInID(caller.Name)),
	}
}

func requestLimit(allowance mesh.Allowance) *httplimitv3.LocalRateLimit {
	always := &corev3.RuntimeFractionalPercent{DefaultValue: &typev3.FractionalPercent{Numerator: 100}}
	return &httplimitv3.LocalRateLimit{
		StatPrefix:     rateLimitStats,
		TokenBucket:    tokenBucket(allowance),
		FilterEnabled:  always,
		FilterEnforced: always,
	}
}

// limitEachCaller gives each certificate's URI a bucket like the filter's own.
func limitEachCaller(config *httplimitv3.LocalRateLimit) {
	const key = "caller"
	caller := extension("envoy.rate_limit_descriptors.expr", &exprv3.Descriptor{
		DescriptorKey: key,
		ExprSpecifier: &exprv3.Descriptor_Text{Text: "connection.uri_san_peer_certificate"},
	})
	config.RateLimits = []*routev3.RateLimit{{Actions: []*routev3.RateLimit_Action{
		{ActionSpecifier: &routev3.RateLimit_Action_Extension{Extension: caller}},
	}}}
	config.Descriptors = []*descriptorsv3.LocalRateLimitDescriptor{{
		Entries:     []*descriptorsv3.RateLimitDescriptor_Entry{{Key: key}},
		TokenBucket: config.GetTokenBucket(),
	}}
	config.AlwaysConsumeDefaultTokenBucket = wrapperspb.Bool(false)
	config.MaxDynamicDescriptors = wrapperspb.UInt32(maxLimitedCallers)
}

// skippedIf keeps a filter from the requests of which any of some tests holds.
func skippedIf(tests []*predicate, filter *hcmv3.HttpFilter) *hcmv3.HttpFilter {
	if len(tests) == 0 {
		return filter
	}
	skip := when(anyOf(tests), action("skip", &skipv3.SkipFilter{}))
	return httpFilter(filter.GetName(), &matchingv3.ExtensionWithMatcher{
		XdsMatcher:      firstOf([]*matchCase{skip}, nil),
		ExtensionConfig: &corev3.TypedExtensionConfig{Name: filter.GetName(), TypedConfig: filter.GetTypedConfig()},
	})
}

func tokenBucket(allowance mesh.Allowance) *typev3.TokenBucket {
	return &typev3.TokenBucket{
		MaxTokens:     allowance.Burst,
		TokensPerFill: wrapperspb.UInt32(allowance.PerSecond),
		FillInterval:  durationpb.New(time.Second),
	}
}
