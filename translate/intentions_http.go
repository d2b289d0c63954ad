package translate

import (
	"encoding/json"
	"fmt"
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

// HTTP intentions are two RBAC filters that deny everything. The real rules override them from the route table, which
// changes without a drain.
const (
	// callersFilter decides by the caller's certificate, and names the permissions that apply to the request, if any.
	callersFilter = "xds:callers"
	// permissionsFilter applies those permissions.
	permissionsFilter = "xds:permissions"
)

func requestIntentions() []*hcmv3.HttpFilter {
	denyAll := &httprbacv3.RBAC{Rules: &rbacv3.RBAC{}}
	return []*hcmv3.HttpFilter{httpFilter(callersFilter, denyAll), httpFilter(permissionsFilter, denyAll)}
}

func removeRequestRules(overrides map[string]*anypb.Any) {
	delete(overrides, callersFilter)
	delete(overrides, permissionsFilter)
}

// requestRules returns the overrides of requestIntentions. Callers with equal permissions share one policy.
func requestRules(access mesh.Access) map[string]*anypb.Any {
	policies := map[string]*rbacv3.Policy{}
	namesByVerdict := map[string]string{}
	callers := callerMatcher(access, func(verdict mesh.Verdict) string {
		if len(verdict.Rules) == 0 {
			return actionName(verdict.Allow)
		}
		encoded, _ := json.Marshal(verdict) // plain data always encodes
		name, known := namesByVerdict[string(encoded)]
		if !known {
			name = fmt.Sprintf("permissions-%d", len(namesByVerdict)+1)
			namesByVerdict[string(encoded)] = name
			policies[name] = policy(name, permitted(verdict, access.StrictPaths)...)
		}
		return name
	})
	// An override with no rules switches the filter off.
	permissions := &httprbacv3.RBACPerRoute{}
	if len(policies) > 0 {
		policies[allowAction] = policy(allowAction, anyRequest())
		permissions.Rbac = &httprbacv3.RBAC{RulesStatPrefix: "permissions", Rules: &rbacv3.RBAC{Policies: policies}}
	}
	return map[string]*anypb.Any{
		callersFilter:     pack(&httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Matcher: callers}}),
		permissionsFilter: pack(permissions),
	}
}

// policy allows some requests to the callers for which callersFilter chose the named action.
func policy(actionName string, requests ...*rbacv3.Permission) *rbacv3.Policy {
	chosen := &matcherv3.MetadataMatcher{
		Filter: "envoy.filters.http.rbac",
		Path: []*matcherv3.MetadataMatcher_PathSegment{
			{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: "enforced_effective_policy_id"}},
		},
		Value: &matcherv3.ValueMatcher{
			MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: exactly(actionName)},
		},
	}
	return &rbacv3.Policy{
		Permissions: requests,
		Principals: []*rbacv3.Principal{{
			Identifier: &rbacv3.Principal_SourcedMetadata{
				SourcedMetadata: &rbacv3.SourcedMetadata{MetadataMatcher: chosen},
			},
		}},
	}
}

// permitted turns "the first rule that matches wins" into RBAC's "any of these": each allow, less the denies before it.
func permitted(verdict mesh.Verdict, strictPaths bool) []*rbacv3.Permission {
	var allows, notDenied []*rbacv3.Permission
	lastRule := mesh.Rule{Allow: verdict.Allow}
	for _, rule := range append(slices.Clip(verdict.Rules), lastRule) {
		match := requestMatch(rule, strictPaths)
		if rule.Allow {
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

func requestMatch(rule mesh.Rule, strictPaths bool) *rbacv3.Permission {
	parts := []*rbacv3.Permission{pathMatch(rule, strictPaths)}
	if len(rule.Match.Methods) > 0 {
		parts = append(parts, hasHeader(methodMatcher(rule.Match.Methods)))
	}
	for _, header := range rule.Match.Headers {
		parts = append(parts, headerMatch(header))
	}
	return allOf(parts...)
}

// headerMatch does not use Envoy's own inversion. That never matches a missing header, which would let a request slip
// past a deny.
func headerMatch(header mesh.ValueMatch) *rbacv3.Permission {
	if header.Invert {
		header.Invert = false
		return not(headerMatch(header))
	}
	return hasHeader(headerMatcher(header))
}

// pathMatch, when strict, matches as if repeated slashes were merged. A user's expression cannot be widened that way,
// so on such a path it errs towards denial.
func pathMatch(rule mesh.Rule, strict bool) *rbacv3.Permission {
	match := rule.Match
	switch {
	case !match.HasPath():
		return anyRequest()
	case match.PathExact != "":
		return hasPath(mesh.ValueMatch{Regex: spellings(match.PathExact, strict)})
	case match.PathPrefix != "":
		// \C is any byte: a dot would not match one that is not UTF-8.
		return hasPath(mesh.ValueMatch{Regex: spellings(match.PathPrefix, strict) + `\C*`})
	}
	expression := hasPath(mesh.ValueMatch{Regex: match.PathRegex})
	repeatsSlash := hasPath(mesh.ValueMatch{Contains: "//"})
	switch {
	case !strict:
		return expression
	case rule.Allow:
		return allOf(expression, not(repeatsSlash))
	}
	// This is expression or repeatsSlash.
	return not(allOf(not(expression), not(repeatsSlash)))
}

// spellings returns an expression for a path in which any character may or may not be percent-encoded, in either case.
func spellings(path string, mergeSlashes bool) string {
	var pattern strings.Builder
	for path != "" {
		c, rest, encoded := cutPathByte(path)
		path = rest
		switch {
		case c == '/' && !encoded && mergeSlashes:
			pattern.WriteString("/+")
		case c == '/' && !encoded:
			pattern.WriteString("/")
		case c <= ' ' || c > '~' || c == '/' || c == '%' && encoded:
			// Written plainly, these would be invalid or mean something else.
			fmt.Fprintf(&pattern, "(?i:%%%02X)", c)
		default:
			fmt.Fprintf(&pattern, "(?:%s|(?i:%%%02X))", regexp.QuoteMeta(string(rune(c))), c)
		}
	}
	return pattern.String()
}

// cutPathByte returns the first byte that a path stands for, and whether that was percent-encoded.
func cutPathByte(path string) (c byte, rest string, encoded bool) {
	const width = len("%2F")
	if path[0] == '%' && len(path) >= width {
		if decoded, err := url.PathUnescape(path[:width]); err == nil {
			return decoded[0], path[width:], true
		}
	}
	return path[0], path[1:], false
}

func anyRequest() *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_Any{Any: true}}
}

func hasPath(match mesh.ValueMatch) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_UrlPath{
		UrlPath: &matcherv3.PathMatcher{Rule: &matcherv3.PathMatcher_Path{Path: stringMatcher(match)}},
	}}
}

func hasHeader(matcher *routev3.HeaderMatcher) *rbacv3.Permission {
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
