package translate

import (
	"regexp"
	"slices"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

// HTTP intentions are one RBAC filter that denies everything. The real rules override it from the route table, which
// changes without a drain.
const (
	// intentionsFilter is Consul's name for it.
	intentionsFilter = "envoy.filters.http.rbac"
	// spareIntentionsFilter is its name where a user's own filter has the other. It is also the first of the two filters
	// in a listener of the first release, which may still be draining.
	spareIntentionsFilter = "xds:callers"
	// releasedPermissionsFilter is the second of those.
	releasedPermissionsFilter = "xds:permissions"
)

func requestIntentions(name string) *hcmv3.HttpFilter {
	return httpFilter(name, &httprbacv3.RBAC{Rules: &rbacv3.RBAC{}})
}

// requestRules returns the overrides of requestIntentions, by the filter's name.
func requestRules(access mesh.Access) map[string]*anypb.Any {
	matcher := func(act actor) *xdsmatcherv3.Matcher {
		outcomeOf := newJudge(act)
		return callerMatcher(access, outcomeOf, forwardedCallers(access, outcomeOf)...)
	}
	rbac := &httprbacv3.RBAC{Matcher: matcher(plainAction)}
	if access.LogsDenials {
		rbac.ShadowMatcher = matcher(namedAction)
	}
	rules := pack(&httprbacv3.RBACPerRoute{Rbac: rbac})
	return map[string]*anypb.Any{
		intentionsFilter:      rules,
		spareIntentionsFilter: rules,
		// An override with no rules switches a filter off.
		releasedPermissionsFilter: pack(&httprbacv3.RBACPerRoute{}),
	}
}

// firstRule lets the first rule that matches a request decide.
func firstRule(verdict mesh.Verdict, act actor) *outcome {
	otherwise := act(verdict.Allow, verdict.Origin)
	var cases []*matchCase
	for _, rule := range verdict.Rules {
		result := withJWT(rule.JWT, act(rule.Allow, rule.Origin), act, rule.Origin)
		tests := requestTests(rule)
		if len(tests) == 0 {
			otherwise = result
			break
		}
		cases = append(cases, when(allOf(tests), result))
	}
	return withJWT(verdict.JWT, nested(firstOf(cases, otherwise)), act, verdict.Origin)
}

func requestTests(rule mesh.Rule) (tests []*predicate) {
	if rule.Match.HasPath() {
		tests = append(tests, invertedIf(rule.InvertPath, hasPath(rule.Match)))
	}
	if len(rule.Match.Methods) > 0 {
		tests = append(tests, matchesRegex(requestHeader(":method"), alternatives(rule.Match.Methods)))
	}
	for _, header := range rule.Match.Headers {
		// This inversion also matches a request without the header. That of a route never does, which would let a
		// request slip past a deny.
		tests = append(tests, invertedIf(header.Invert, matchesValue(requestHeader(header.Name), header)))
	}
	return tests
}

func hasPath(match mesh.Match) *predicate {
	return matchesRegex(requestHeader(":path"), pathPattern(match))
}

// alternatives returns an expression for any one of some texts.
func alternatives(texts []string) string {
	quoted := slices.Clone(texts)
	for i, text := range texts {
		quoted[i] = regexp.QuoteMeta(text)
	}
	return strings.Join(quoted, "|")
}

func requestHeader(name string) *matchInput {
	return matcherExtension("header", &matcherv3.HttpRequestHeaderMatchInput{HeaderName: name})
}
