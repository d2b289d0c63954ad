package translate

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) routes(table mesh.RouteTable) []proto.Message {
	config := &routev3.RouteConfiguration{Name: table.Name, IgnorePortInHostMatching: table.IgnorePort}
	for _, host := range table.Hosts {
		virtual := &routev3.VirtualHost{Name: host.Name, Domains: host.Domains}
		for _, r := range host.Routes {
			virtual.Routes = append(virtual.Routes, route(r))
			t.reviewHeaders(r.Headers)
			for _, split := range r.Splits {
				t.reviewHeaders(split.Headers)
			}
		}
		config.VirtualHosts = append(config.VirtualHosts, virtual)
	}
	return []proto.Message{config}
}

func route(r mesh.Route) *routev3.Route {
	built := &routev3.Route{
		Match:               routeMatch(r.Match),
		RequestHeadersToAdd: headersToAdd(r.Headers.Request), RequestHeadersToRemove: r.Headers.Request.Remove,
		ResponseHeadersToAdd: headersToAdd(r.Headers.Response), ResponseHeadersToRemove: r.Headers.Response.Remove,
	}
	if r.Match.Dialled.IsValid() {
		built.RequestHeadersToRemove = append(slices.Clip(built.RequestHeadersToRemove), dialledHeader)
	}
	if len(r.Splits) == 0 {
		built.Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: r.Status}}
		return built
	}
	action := &routev3.RouteAction{
		PrefixRewrite: r.PrefixRewrite, Timeout: optionalDuration(r.Timeout), IdleTimeout: optionalDuration(r.IdleTimeout),
		ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: r.Splits[0].Cluster},
	}
	if weighted := weightedClusters(r.Splits); weighted != nil {
		action.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{WeightedClusters: weighted}
	}
	if r.RewriteHost {
		action.HostRewriteSpecifier = &routev3.RouteAction_AutoHostRewrite{AutoHostRewrite: wrapperspb.Bool(true)}
	}
	if r.Retry != nil {
		action.RetryPolicy = &routev3.RetryPolicy{
			NumRetries: positiveUint32(r.Retry.Count), RetryOn: strings.Join(r.Retry.On, ","), RetriableStatusCodes: r.Retry.Statuses,
		}
	}
	for _, hash := range r.Hashes {
		action.HashPolicy = append(action.HashPolicy, hashPolicy(hash))
	}
	built.Action = &routev3.Route_Route{Route: action}
	return built
}

// weightedClusters returns nil when naming the one cluster says it all.
func weightedClusters(splits []mesh.Split) *routev3.WeightedCluster {
	weighted, edits := &routev3.WeightedCluster{}, 0
	for _, s := range splits {
		c := &routev3.WeightedCluster_ClusterWeight{
			Name: s.Cluster, Weight: wrapperspb.UInt32(max(s.Weight, 1)),
			RequestHeadersToAdd: headersToAdd(s.Headers.Request), RequestHeadersToRemove: s.Headers.Request.Remove,
			ResponseHeadersToAdd: headersToAdd(s.Headers.Response), ResponseHeadersToRemove: s.Headers.Response.Remove,
		}
		edits += len(c.RequestHeadersToAdd) + len(c.RequestHeadersToRemove) + len(c.ResponseHeadersToAdd) + len(c.ResponseHeadersToRemove)
		weighted.Clusters = append(weighted.Clusters, c)
	}
	if len(splits) == 1 && edits == 0 {
		return nil
	}
	return weighted
}

func routeMatch(m mesh.Match) *routev3.RouteMatch {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: cmp.Or(m.PathPrefix, "/")}}
	switch {
	case m.PathExact != "":
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: m.PathExact}
	case m.PathRegex != "":
		match.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: regex(m.PathRegex, m.IgnoreCase)}
	}
	if m.IgnoreCase {
		match.CaseSensitive = wrapperspb.Bool(false)
	}
	if m.Dialled.IsValid() {
		match.Headers = append(match.Headers, headerMatcher(mesh.ValueMatch{Name: dialledHeader, Exact: m.Dialled.String()}))
	}
	if len(m.Methods) > 0 {
		match.Headers = append(match.Headers, methodMatcher(m.Methods))
	}
	for _, h := range m.Headers {
		match.Headers = append(match.Headers, headerMatcher(h))
	}
	for _, q := range m.Query {
		parameter := &routev3.QueryParameterMatcher{
			Name: q.Name, QueryParameterMatchSpecifier: &routev3.QueryParameterMatcher_PresentMatch{PresentMatch: true},
		}
		if text := stringMatcher(q); text != nil {
			parameter.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_StringMatch{StringMatch: text}
		}
		match.QueryParameters = append(match.QueryParameters, parameter)
	}
	return match
}

func methodMatcher(methods []string) *routev3.HeaderMatcher {
	quoted := make([]string, len(methods))
	for i, method := range methods {
		quoted[i] = regexp.QuoteMeta(method)
	}
	return headerMatcher(mesh.ValueMatch{Name: ":method", Regex: "(?:" + strings.Join(quoted, "|") + ")"})
}

func headerMatcher(h mesh.ValueMatch) *routev3.HeaderMatcher {
	matcher := &routev3.HeaderMatcher{
		Name: h.Name, InvertMatch: h.Invert, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true},
	}
	if text := stringMatcher(h); text != nil {
		matcher.HeaderMatchSpecifier = &routev3.HeaderMatcher_StringMatch{StringMatch: text}
	}
	return matcher
}

// stringMatcher returns nil for a test of presence.
func stringMatcher(v mesh.ValueMatch) *matcherv3.StringMatcher {
	matcher := &matcherv3.StringMatcher{IgnoreCase: v.IgnoreCase}
	switch {
	case v.Exact != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Exact{Exact: v.Exact}
	case v.Prefix != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Prefix{Prefix: v.Prefix}
	case v.Suffix != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Suffix{Suffix: v.Suffix}
	case v.Contains != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Contains{Contains: v.Contains}
	case v.Regex != "":
		matcher.MatchPattern, matcher.IgnoreCase = &matcherv3.StringMatcher_SafeRegex{SafeRegex: regex(v.Regex, v.IgnoreCase)}, false
	default:
		return nil
	}
	return matcher
}

func exactly(text string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: text}}
}

func regex(pattern string, ignoreCase bool) *matcherv3.RegexMatcher {
	if ignoreCase {
		pattern = "(?i)" + pattern
	}
	return &matcherv3.RegexMatcher{Regex: pattern}
}

func (t translator) reviewHeaders(h mesh.HeaderChanges) {
	for _, values := range []map[string]string{h.Request.Add, h.Request.Set, h.Response.Add, h.Response.Set} {
		for _, name := range sortedKeys(values) {
			t.reviewFormat("the value for the header "+strconv.Quote(name), values[name])
		}
	}
}

func headersToAdd(edits mesh.HeaderEdits) []*corev3.HeaderValueOption {
	return append(headerOptions(edits.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		headerOptions(edits.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)...)
}

func headerOptions(values map[string]string, action corev3.HeaderValueOption_HeaderAppendAction) (options []*corev3.HeaderValueOption) {
	for _, name := range sortedKeys(values) {
		value, _ := safeFormat(values[name])
		options = append(options, &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: value}, AppendAction: action})
	}
	return options
}

func hashPolicy(h mesh.Hash) *routev3.RouteAction_HashPolicy {
	policy := &routev3.RouteAction_HashPolicy{Terminal: h.Terminal}
	switch {
	case h.SourceIP:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}
	case h.Header != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: h.Header}}
	case h.Query != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
			QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: h.Query},
		}
	default:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{
			Cookie: &routev3.RouteAction_HashPolicy_Cookie{Name: h.Cookie, Ttl: optionalDuration(h.CookieTTL), Path: h.CookiePath},
		}
	}
	return policy
}
