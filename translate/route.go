package translate

import (
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	previoushostsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/retry/host/previous_hosts/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) routeTable(table mesh.RouteTable) []proto.Message {
	config := &routev3.RouteConfiguration{Name: table.Name, IgnorePortInHostMatching: table.IgnorePort}
	for _, host := range table.Hosts {
		virtualHost := &routev3.VirtualHost{
			Name:                    host.Name,
			Domains:                 host.Domains,
			RequestHeadersToAdd:     headersToAdd(host.Headers.Request),
			RequestHeadersToRemove:  host.Headers.Request.Remove,
			ResponseHeadersToAdd:    headersToAdd(host.Headers.Response),
			ResponseHeadersToRemove: host.Headers.Response.Remove,
		}
		t.reviewHeaders(host.Headers)
		for _, r := range host.Routes {
			virtualHost.Routes = append(virtualHost.Routes, route(r))
			t.reviewHeaders(r.Headers)
			for _, split := range r.Splits {
				t.reviewHeaders(split.Headers)
			}
		}
		config.VirtualHosts = append(config.VirtualHosts, virtualHost)
	}
	t.adapt(config)
	return []proto.Message{patched(config, mesh.PatchedRoutes, table.Patches, t.problems)}
}

func route(r mesh.Route) *routev3.Route {
	built := &routev3.Route{
		Match:                   routeMatch(r.Match),
		RequestHeadersToAdd:     headersToAdd(r.Headers.Request),
		RequestHeadersToRemove:  r.Headers.Request.Remove,
		ResponseHeadersToAdd:    headersToAdd(r.Headers.Response),
		ResponseHeadersToRemove: r.Headers.Response.Remove,
	}
	if r.Match.OriginalDestination.IsValid() {
		built.RequestHeadersToRemove = append(slices.Clip(built.RequestHeadersToRemove), originalDestinationHeader)
	}
	if r.SkipsAuthz {
		built.TypedPerFilterConfig = withoutAuthz()
	}
	if len(r.Splits) == 0 {
		built.Action = &routev3.Route_DirectResponse{DirectResponse: &routev3.DirectResponseAction{Status: r.Status}}
	} else {
		built.Action = &routev3.Route_Route{Route: routeAction(r)}
	}
	return built
}

func routeAction(r mesh.Route) *routev3.RouteAction {
	action := &routev3.RouteAction{
		ClusterSpecifier: &routev3.RouteAction_Cluster{Cluster: r.Splits[0].Cluster},
		PrefixRewrite:    r.PrefixRewrite,
		Timeout:          optionalDuration(r.Timeout),
		IdleTimeout:      optionalDuration(r.IdleTimeout),
	}
	if len(r.Splits) > 1 || r.Splits[0].Headers.Any() {
		action.ClusterSpecifier = &routev3.RouteAction_WeightedClusters{WeightedClusters: weightedClusters(r.Splits)}
	}
	if r.RewriteHost {
		action.HostRewriteSpecifier = &routev3.RouteAction_AutoHostRewrite{AutoHostRewrite: wrapperspb.Bool(true)}
	}
	if r.Retry != nil {
		action.RetryPolicy = retryPolicy(*r.Retry)
	}
	for _, policy := range r.HashPolicies {
		action.HashPolicy = append(action.HashPolicy, hashPolicy(policy))
	}
	return action
}

func retryPolicy(retry mesh.RetryPolicy) *routev3.RetryPolicy {
	policy := &routev3.RetryPolicy{
		NumRetries:           positiveUint32(retry.Count),
		RetryOn:              strings.Join(retry.On, ","),
		RetriableStatusCodes: retry.Statuses,
	}
	if retry.Elsewhere {
		// A random or weighted balancer may pick the same endpoint many times in a row.
		const picks = 50
		policy.HostSelectionRetryMaxAttempts = picks
		policy.RetryHostPredicate = []*routev3.RetryPolicy_RetryHostPredicate{{
			Name: "envoy.retry_host_predicates.previous_hosts",
			ConfigType: &routev3.RetryPolicy_RetryHostPredicate_TypedConfig{
				TypedConfig: pack(&previoushostsv3.PreviousHostsPredicate{}),
			},
		}}
	}
	return policy
}

func weightedClusters(splits []mesh.Split) *routev3.WeightedCluster {
	weighted := &routev3.WeightedCluster{}
	for _, split := range splits {
		weighted.Clusters = append(weighted.Clusters, &routev3.WeightedCluster_ClusterWeight{
			Name:                    split.Cluster,
			Weight:                  wrapperspb.UInt32(max(split.Weight, 1)),
			RequestHeadersToAdd:     headersToAdd(split.Headers.Request),
			RequestHeadersToRemove:  split.Headers.Request.Remove,
			ResponseHeadersToAdd:    headersToAdd(split.Headers.Response),
			ResponseHeadersToRemove: split.Headers.Response.Remove,
		})
	}
	return weighted
}

// reviewHeaders reports the unknown variables in header values.
func (t translator) reviewHeaders(changes mesh.HeaderChanges) {
	request, response := changes.Request, changes.Response
	for _, values := range []map[string]string{request.Add, request.Set, response.Add, response.Set} {
		for _, name := range sortedKeys(values) {
			header := mesh.AboutHeader.Named(name)
			t.reviewFormat(header.Worded("the value for the %s", header), values[name])
		}
	}
}

func headersToAdd(edits mesh.HeaderEdits) []*corev3.HeaderValueOption {
	return append(
		headerOptions(edits.Add, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		headerOptions(edits.Set, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)...)
}

func headerOptions(
	values map[string]string, how corev3.HeaderValueOption_HeaderAppendAction,
) []*corev3.HeaderValueOption {
	var options []*corev3.HeaderValueOption
	for _, name := range sortedKeys(values) {
		value, _ := safeFormat(values[name])
		options = append(options, &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: name, Value: value},
			AppendAction: how,
		})
	}
	return options
}

func hashPolicy(h mesh.HashPolicy) *routev3.RouteAction_HashPolicy {
	policy := &routev3.RouteAction_HashPolicy{Terminal: h.Terminal}
	switch {
	case h.SourceIP:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}
	case h.Header != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{
			Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: h.Header},
		}
	case h.Query != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{
			QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: h.Query},
		}
	default:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{
			Cookie: &routev3.RouteAction_HashPolicy_Cookie{
				Name: h.Cookie,
				Ttl:  optionalDuration(h.CookieTTL),
				Path: h.CookiePath,
			},
		}
	}
	return policy
}
