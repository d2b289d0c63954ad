package translate

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

// A gRPC server ignores RBAC's matcher and then lets everyone in, so its intentions are policies. As on a sidecar they
// come with the route table, and override a filter that denies all.

// grpcInbound returns the route tables of a gRPC server.
func grpcInbound(input inboundInput) (resources []proto.Message) {
	rules := pack(&httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: grpcRules(input.access)}})
	for _, name := range sortedKeys(input.routes) {
		resources = append(resources, &routev3.RouteConfiguration{Name: name, VirtualHosts: []*routev3.VirtualHost{{
			Name:                 name,
			Domains:              []string{"*"},
			TypedPerFilterConfig: map[string]*anypb.Any{intentionsFilter: rules},
			Routes: []*routev3.Route{{
				Match:  routeMatch(mesh.Match{}),
				Action: &routev3.Route_NonForwardingAction{NonForwardingAction: &routev3.NonForwardingAction{}},
			}},
		}}})
	}
	return resources
}

// grpcRules has a policy for each verdict that allows anything.
//
// gRPC's C core also tests a certificate's DNS names, and Consul signs any that a service asks for. So it is not enough
// that one name fits a caller: no name in the certificate may be another's ID.
func grpcRules(access mesh.Access) *rbacv3.RBAC {
	rules := &rbacv3.RBAC{Policies: map[string]*rbacv3.Policy{}}
	if access.TrustDomain == "" {
		return rules
	}
	const scheme = "spiffe://"
	domain := anyDatacenterPrefix(access)
	allow := func(verdict mesh.Verdict, callers ...*rbacv3.Principal) {
		permissions := allowedCalls(verdict)
		if len(permissions) == 0 {
			return
		}
		inMesh := []*rbacv3.Principal{
			hasName(mesh.ValueMatch{Prefix: domain}),
			hasNoName(mesh.ValueMatch{Regex: scheme + notStartingWith(strings.TrimPrefix(domain, scheme))}),
		}
		rules.Policies["intentions-"+strconv.Itoa(len(rules.Policies)+1)] = &rbacv3.Policy{
			Principals:  []*rbacv3.Principal{allPrincipals(append(callers, inMesh...))},
			Permissions: permissions,
		}
	}

	var verdicts []mesh.Verdict
	var callersOf [][]*rbacv3.Principal
	var unnamed []*rbacv3.Principal
	for _, caller := range namedCallers(access) {
		name := mesh.ValueMatch{Suffix: "/svc/" + caller.nameInID}
		unnamed = append(unnamed, hasNoName(name))
		if !caller.verdict.Allow && len(caller.verdict.Rules) == 0 {
			continue
		}
		i := slices.IndexFunc(verdicts, func(other mesh.Verdict) bool { return reflect.DeepEqual(other, caller.verdict) })
		if i < 0 {
			i = len(verdicts)
			verdicts = append(verdicts, caller.verdict)
			callersOf = append(callersOf, nil)
		}
		another := mesh.ValueMatch{Regex: idPattern(access) + otherThan(caller.nameInID)}
		callersOf[i] = append(callersOf[i], allPrincipals([]*rbacv3.Principal{hasName(name), hasNoName(another)}))
	}
	for i, verdict := range verdicts {
		oneOf := &rbacv3.Principal_OrIds{OrIds: &rbacv3.Principal_Set{Ids: callersOf[i]}}
		allow(verdict, &rbacv3.Principal{Identifier: oneOf})
	}
	allow(access.Others, unnamed...)
	return rules
}

// notStartingWith returns an expression for every ASCII text that does not start with a prefix. RE2 has no negation, so
// it says: the text ends, or differs, or has the next character and goes on likewise.
func notStartingWith(prefix string) string {
	pattern := ""
	for i := len(prefix) - 1; i >= 0; i-- {
		if pattern != "" {
			pattern = "|" + regexp.QuoteMeta(prefix[i:i+1]) + pattern
		}
		pattern = fmt.Sprintf(`(?:|[^\x%02x].*%s)`, prefix[i], pattern)
	}
	return pattern
}

// otherThan returns an expression for every ASCII text but one.
func otherThan(text string) string {
	return "(?:" + notStartingWith(text) + "|" + regexp.QuoteMeta(text) + ".+)"
}

// allowedCalls returns the calls that a verdict allows, as alternatives. The first rule that matches decides.
func allowedCalls(verdict mesh.Verdict) (allowed []*rbacv3.Permission) {
	if len(verdict.JWT) > 0 {
		return nil
	}
	// A deny would miss other spellings of a method: without the first slash, with a query, or outside ASCII.
	notDenied := []*rbacv3.Permission{onPath(mesh.ValueMatch{Regex: `/[!"$->@-~]*`})}
	for _, rule := range verdict.Rules {
		if rule.Allow && len(rule.JWT) == 0 {
			allowed = append(allowed, allPermissions(append(slices.Clone(notDenied), matchingCalls(rule))))
		} else {
			notDenied = append(notDenied, notPermission(matchingCalls(rule)))
		}
	}
	if verdict.Allow {
		allowed = append(allowed, allPermissions(notDenied))
	}
	return allowed
}

func matchingCalls(rule mesh.Rule) *rbacv3.Permission {
	match := rule.Match
	path := mesh.ValueMatch{Exact: match.PathExact, Regex: match.PathRegex}
	if path == (mesh.ValueMatch{}) {
		path.Prefix = cmp.Or(match.PathPrefix, "/")
	}
	tests := []*rbacv3.Permission{onPath(path)}
	if rule.InvertPath {
		tests[0] = notPermission(tests[0])
	}
	if len(match.Methods) > 0 {
		tests = append(tests, onHeader(methodMatcher(match.Methods)))
	}
	for _, header := range match.Headers {
		inverted := header.Invert
		header.Invert = false
		test := onHeader(headerMatcher(header))
		if stringMatcher(header) == nil {
			// Go's test of presence misses an empty value.
			header.Regex = `^$`
			either := &rbacv3.Permission_Set{Rules: []*rbacv3.Permission{test, onHeader(headerMatcher(header))}}
			test = &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: either}}
		}
		if inverted {
			// Unlike the matcher's own inversion, this also matches a call without the header.
			test = notPermission(test)
		}
		tests = append(tests, test)
	}
	return allPermissions(tests)
}

func onPath(path mesh.ValueMatch) *rbacv3.Permission {
	matcher := &matcherv3.PathMatcher{Rule: &matcherv3.PathMatcher_Path{Path: stringMatcher(path)}}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_UrlPath{UrlPath: matcher}}
}

func onHeader(matcher *routev3.HeaderMatcher) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_Header{Header: matcher}}
}

func notPermission(permission *rbacv3.Permission) *rbacv3.Permission {
	return &rbacv3.Permission{Rule: &rbacv3.Permission_NotRule{NotRule: permission}}
}

func allPermissions(permissions []*rbacv3.Permission) *rbacv3.Permission {
	if len(permissions) == 1 {
		return permissions[0]
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_AndRules{AndRules: &rbacv3.Permission_Set{Rules: permissions}}}
}

// hasName matches a caller if any name in its certificate does.
func hasName(name mesh.ValueMatch) *rbacv3.Principal {
	authenticated := &rbacv3.Principal_Authenticated{PrincipalName: stringMatcher(name)}
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_Authenticated_{Authenticated: authenticated}}
}

func hasNoName(name mesh.ValueMatch) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_NotId{NotId: hasName(name)}}
}

func allPrincipals(principals []*rbacv3.Principal) *rbacv3.Principal {
	return &rbacv3.Principal{Identifier: &rbacv3.Principal_AndIds{AndIds: &rbacv3.Principal_Set{Ids: principals}}}
}
