package translate

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

const (
	// callersFilter decides by the caller's certificate, and names the rules that apply to the request, if any.
	callersFilter = "xds:callers"
	// permissionsFilter applies those rules.
	permissionsFilter = "xds:permissions"

	doubleSlash = `\C*//\C*`
)

// requestGuards deny everything. The real rules override them from the route table, which changes without a drain.
func requestGuards() []*hcmv3.HttpFilter {
	denyAll := &httprbacv3.RBAC{Rules: &rbacv3.RBAC{}}
	return []*hcmv3.HttpFilter{httpFilter(callersFilter, denyAll), httpFilter(permissionsFilter, denyAll)}
}

func withoutGuards(configs map[string]*anypb.Any) map[string]*anypb.Any {
	kept := map[string]*anypb.Any{}
	maps.Copy(kept, configs)
	delete(kept, callersFilter)
	delete(kept, permissionsFilter)
	return kept
}

// requestRules returns the overrides of requestGuards. Callers with equal rules share one policy.
func requestRules(access mesh.Access) map[string]*anypb.Any {
	policies, names := map[string]*rbacv3.Policy{}, map[string]string{}
	callers := callerMatcher(access, func(v mesh.Verdict) string {
		if len(v.Rules) == 0 {
			return map[bool]string{true: allowed, false: denied}[v.Allow]
		}
		encoded, _ := json.Marshal(v) // plain data always encodes
		name, known := names[string(encoded)]
		if !known {
			name = fmt.Sprintf("permissions-%d", len(names)+1)
			names[string(encoded)], policies[name] = name, policy(name, permitted(v, access.StrictPaths)...)
		}
		return name
	})
	// An override with no rules switches the filter off.
	permissions := &httprbacv3.RBACPerRoute{}
	if len(policies) > 0 {
		policies[allowed] = policy(allowed, anyRequest())
		permissions.Rbac = &httprbacv3.RBAC{RulesStatPrefix: "permissions", Rules: &rbacv3.RBAC{Policies: policies}}
	}
	return map[string]*anypb.Any{
		callersFilter:     pack(&httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Matcher: callers}}),
		permissionsFilter: pack(permissions),
	}
}

// policy allows requests to the callers for which callersFilter gave the named outcome.
func policy(outcome string, requests ...*rbacv3.Permission) *rbacv3.Policy {
	return &rbacv3.Policy{Permissions: requests, Principals: []*rbacv3.Principal{{
		Identifier: &rbacv3.Principal_SourcedMetadata{SourcedMetadata: &rbacv3.SourcedMetadata{MetadataMatcher: &matcherv3.MetadataMatcher{
			Filter: "envoy.filters.http.rbac",
			Path: []*matcherv3.MetadataMatcher_PathSegment{
				{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: "enforced_effective_policy_id"}},
			},
			Value: &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: exactly(outcome)}},
		}}},
	}}}
}

// permitted turns "the first rule that matches wins" into RBAC's "any of these": each allow, less the denies before it.
func permitted(v mesh.Verdict, strict bool) []*rbacv3.Permission {
	var allows, notDenied []*rbacv3.Permission
	for _, rule := range append(slices.Clip(v.Rules), mesh.Rule{Allow: v.Allow}) {
		if match := requestMatch(rule, strict); rule.Allow {
			allows = append(allows, allOf(append(slices.Clip(notDenied), match)...))
		} else {
			notDenied = append(notDenied, not(match))
		}
	}
	if len(allows) == 0 {
		return []*rbacv3.Permission{not(anyRequest())}
	}
	return allows
}

func requestMatch(rule mesh.Rule, strict bool) *rbacv3.Permission {
	parts := []*rbacv3.Permission{pathMatch(rule, strict)}
	if len(rule.Match.Methods) > 0 {
		parts = append(parts, header(methodMatcher(rule.Match.Methods)))
	}
	for _, h := range rule.Match.Headers {
		// Envoy's own inversion never matches a missing header, which would let a request slip past a deny.
		inverted := h.Invert
		h.Invert = false
		if match := header(headerMatcher(h)); inverted {
			parts = append(parts, not(match))
		} else {
			parts = append(parts, match)
		}
	}
	return allOf(parts...)
}

// pathMatch, when strict, matches as if repeated slashes were merged. A user's expression cannot be widened that way,
// so on such a path it errs towards denial.
func pathMatch(rule mesh.Rule, strict bool) *rbacv3.Permission {
	m := rule.Match
	path := func(v mesh.ValueMatch) *rbacv3.Permission {
		return &rbacv3.Permission{Rule: &rbacv3.Permission_UrlPath{
			UrlPath: &matcherv3.PathMatcher{Rule: &matcherv3.PathMatcher_Path{Path: stringMatcher(v)}},
		}}
	}
	switch {
	case m.PathExact+m.PathPrefix+m.PathRegex == "":
		return anyRequest()
	case m.PathExact != "":
		return path(mesh.ValueMatch{Regex: spellings(m.PathExact, strict)})
	case m.PathPrefix != "":
		// \C is any byte: a dot would not match one that is not UTF-8.
		return path(mesh.ValueMatch{Regex: spellings(m.PathPrefix, strict) + `\C*`})
	case !strict:
		return path(mesh.ValueMatch{Regex: m.PathRegex})
	case rule.Allow:
		return allOf(path(mesh.ValueMatch{Regex: m.PathRegex}), not(path(mesh.ValueMatch{Contains: "//"})))
	}
	return not(allOf(not(path(mesh.ValueMatch{Regex: m.PathRegex})), not(path(mesh.ValueMatch{Contains: "//"}))))
}

// spellings returns an expression for a path in which any character may or may not be percent-encoded, in either case.
func spellings(path string, mergeSlashes bool) string {
	var pattern strings.Builder
	for i := 0; i < len(path); i++ {
		c, encoded := path[i], false
		if decoded, err := url.PathUnescape(path[i:min(i+3, len(path))]); c == '%' && err == nil {
			c, encoded, i = decoded[0], true, i+2
		}
		switch {
		case c == '/' && !encoded && mergeSlashes:
			pattern.WriteString("/+")
		case c == '/' && !encoded:
			pattern.WriteString("/")
		case c <= ' ' || c > '~' || c == '/' || c == '%' && encoded:
			fmt.Fprintf(&pattern, "(?i:%%%02X)", c)
		default:
			fmt.Fprintf(&pattern, "(?:%s|(?i:%%%02X))", regexp.QuoteMeta(string(rune(c))), c)
		}
	}
	return pattern.String()
}

func anyRequest() *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_Any{Any: true}}
}

func header(matcher *routev3.HeaderMatcher) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_Header{Header: matcher}}
}

func not(p *rbacv3.Permission) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_NotRule{NotRule: p}}
}

func allOf(parts ...*rbacv3.Permission) *rbacv3.Permission {
	if len(parts) == 1 {
		return parts[0]
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_AndRules{AndRules: &rbacv3.Permission_Set{Rules: parts}}}
}
