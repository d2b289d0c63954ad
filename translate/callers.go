package translate

import (
	"maps"
	"slices"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	sslinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// The outcomes of callerMatcher, besides the name of a set of rules.
const (
	allowed = "allow"
	denied  = "deny"
)

type predicate = xdsmatcherv3.Matcher_MatcherList_Predicate

// callerMatcher finds the outcome for a caller's certificate. It reads the URI SAN alone: RBAC's "authenticated"
// principal also tries DNS SANs, which the holder of any service's token can have Consul sign. Local callers cost one
// hash lookup, however many there are.
func callerMatcher(access mesh.Access, outcome func(mesh.Verdict) string) *xdsmatcherv3.Matcher {
	if access.TrustDomain == "" {
		return &xdsmatcherv3.Matcher{OnNoMatch: decide(denied)}
	}
	local := localPrefix(access)
	anyDatacenter := local[:strings.LastIndex(local, "/dc/")+len("/dc/")]
	byID, bySuffix := map[string]*xdsmatcherv3.Matcher_OnMatch{}, map[string][]*predicate{}
	for _, caller := range sortedKeys(access.Callers) {
		id, result := mesh.SPIFFEID(access.TrustDomain, access.Datacenter, caller), outcome(access.Callers[caller])
		byID[id] = decide(result)
		bySuffix[result] = append(bySuffix[result], sanIs(&xdsmatcherv3.StringMatcher{
			MatchPattern: &xdsmatcherv3.StringMatcher_Suffix{Suffix: "/svc/" + strings.TrimPrefix(id, local)},
		}))
	}
	others := decide(outcome(access.Others))
	var remote []*xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	for _, result := range sortedKeys(bySuffix) {
		remote = append(remote, when(anyOf(bySuffix[result]), decide(result)))
	}
	unnamed := firstOf(decide(denied), when(sanStarts(local), others), when(sanStarts(anyDatacenter), nested(firstOf(others, remote...))))
	return lookUp(uriSAN(), byID, nested(unnamed))
}

// localPrefix is a local SPIFFE ID up to the service's name.
func localPrefix(access mesh.Access) string {
	return mesh.SPIFFEID(access.TrustDomain, access.Datacenter, "")
}

func decide(outcome string) *xdsmatcherv3.Matcher_OnMatch {
	action := &rbacv3.Action{Name: outcome}
	if outcome == denied {
		action.Action = rbacv3.RBAC_DENY
	}
	return act("action", action)
}

func uriSAN() *xdscorev3.TypedExtensionConfig {
	return matcherExtension("uri_san", &sslinputsv3.UriSanInput{})
}

func sanIs(value *xdsmatcherv3.StringMatcher) *predicate { return inputIs(uriSAN(), value) }

func sanStarts(prefix string) *predicate {
	return sanIs(&xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Prefix{Prefix: prefix}})
}

// The rest are short forms of Envoy's generic matchers.

func matcherExtension(name string, config proto.Message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: pack(config)}
}

func act(name string, action proto.Message) *xdsmatcherv3.Matcher_OnMatch {
	return &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: matcherExtension(name, action)}}
}

func nested(matcher *xdsmatcherv3.Matcher) *xdsmatcherv3.Matcher_OnMatch {
	if matcher.GetMatcherType() == nil {
		return matcher.GetOnNoMatch()
	}
	return &xdsmatcherv3.Matcher_OnMatch{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
}

func inputIs(input *xdscorev3.TypedExtensionConfig, value *xdsmatcherv3.StringMatcher) *predicate {
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{
		SinglePredicate: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate{
			Input: input, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{ValueMatch: value},
		},
	}}
}

func anyOf(predicates []*predicate) *predicate {
	if len(predicates) == 1 {
		return predicates[0]
	}
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_OrMatcher{
		OrMatcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: predicates},
	}}
}

func when(p *predicate, then *xdsmatcherv3.Matcher_OnMatch) *xdsmatcherv3.Matcher_MatcherList_FieldMatcher {
	return &xdsmatcherv3.Matcher_MatcherList_FieldMatcher{Predicate: p, OnMatch: then}
}

func firstOf(otherwise *xdsmatcherv3.Matcher_OnMatch, cases ...*xdsmatcherv3.Matcher_MatcherList_FieldMatcher) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(cases) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{MatcherList: &xdsmatcherv3.Matcher_MatcherList{Matchers: cases}}
	}
	return matcher
}

func lookUp(input *xdscorev3.TypedExtensionConfig, cases map[string]*xdsmatcherv3.Matcher_OnMatch, otherwise *xdsmatcherv3.Matcher_OnMatch) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(cases) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: &xdsmatcherv3.Matcher_MatcherTree{
			Input:    input,
			TreeType: &xdsmatcherv3.Matcher_MatcherTree_ExactMatchMap{ExactMatchMap: &xdsmatcherv3.Matcher_MatcherTree_MatchMap{Map: cases}},
		}}
	}
	return matcher
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
