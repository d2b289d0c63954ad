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

// requestRateLimits returns a filter for each allowance, of which a request meets one at most. They are not in the
// route table, whose every change would refill them.
func requestRateLimits(limit mesh.RateLimit) (filters []*hcmv3.HttpFilter) {
	var earlier []*predicate
	for i, rule := range limit.Rules {
		config := requestLimit(rule.Allowance)
		if rule.Caller.Name == mesh.EachCaller {
			limitEachCaller(config)
		}
		applies := allOf(rateRuleTests(rule))
		filter := httpFilter(fmt.Sprintf("%s.rule_%d", requestLimitFilter, i+1), config)
		filters = append(filters, skippedIf(append(slices.Clip(earlier), invertedIf(true, applies)), filter))
		earlier = append(earlier, applies)
	}
	if limit.Overall.PerSecond > 0 {
		filters = append(filters, skippedIf(earlier, httpFilter(requestLimitFilter, requestLimit(limit.Overall))))
	}
	return filters
}

func rateRuleTests(rule mesh.RateRule) []*predicate {
	tests := requestTests(mesh.Rule{Match: rule.Path})
	switch rule.Caller.Name {
	case "":
		return tests
	case mesh.EachCaller:
		return append(tests, hasPrefix(uriSAN(), "spiffe://"))
	}
	return append(tests,
		hasPrefix(uriSAN(), anyDatacenterPrefix(mesh.Access{TrustDomain: rule.Caller.TrustDomain})),
		hasSuffix(uriSAN(), "/svc/"+asInID(rule.Caller.Name)))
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
