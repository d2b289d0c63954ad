package translate_test

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	sslinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	expr "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// failer is what testing.T and rapid.T have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// envoyModel evaluates access rules as Envoy's documentation describes. It fails the test on anything that it does not
// know, so that no rule passes unread. The e2e tests show the same rules on real Envoy.
type envoyModel struct {
	t         failer
	resources []proto.Message
}

// call is what Envoy sees of a caller. A TCP call has only the URI SAN.
type call struct {
	uriSAN  string
	method  string
	path    string
	headers map[string]string
	// payloads holds those of its valid tokens, by provider.
	payloads map[string]any
}

func (c call) header(name string) (value string, present bool) {
	switch name {
	case ":method":
		return c.method, true
	case ":path":
		return c.path, true
	}
	value, present = c.headers[name]
	return value, present
}

func find[M proto.Message](e envoyModel, matches func(M) bool) (found M) {
	e.t.Helper()
	for _, resource := range e.resources {
		if message, ok := resource.(M); ok && matches(message) {
			return message
		}
	}
	e.t.Fatalf("Envoy was not sent the %T that it needs", found)
	return found
}

func (e envoyModel) unpack(packed *anypb.Any) proto.Message {
	e.t.Helper()
	message, err := packed.UnmarshalNew()
	if err != nil {
		e.t.Fatalf("%v", err)
	}
	return message
}

// chain returns the first filter chain of the inbound listener.
func (e envoyModel) chain() *listenerv3.FilterChain {
	inbound := find(e, func(l *listenerv3.Listener) bool { return l.GetTrafficDirection() == corev3.TrafficDirection_INBOUND })
	return inbound.GetFilterChains()[0]
}

// admits reports whether a new call reaches the app.
func (e envoyModel) admits(c call) bool {
	for _, filter := range e.chain().GetFilters() {
		config := filter.GetTypedConfig()
		if filter.GetConfigDiscovery() != nil {
			config = find(e, func(x *corev3.TypedExtensionConfig) bool { return x.GetName() == filter.GetName() }).GetTypedConfig()
		}
		switch config := e.unpack(config).(type) {
		case *networkrbacv3.RBAC:
			// No endpoint has been chosen yet, so a condition on its metadata fails, and its policy does not match.
			if !e.allows(config.GetMatcher(), config.GetRules(), c, rbacContext{}) {
				return false
			}
		case *hcmv3.HttpConnectionManager:
			return e.admitsRequest(config, c)
		case *tcpproxyv3.TcpProxy:
			return true
		default:
			e.t.Fatalf("unknown network filter %T", config)
		}
	}
	return false
}

// keeps reports whether an open TCP connection passes its next byte. Only continuous filters see that byte, and only
// the endpoints have changed under them.
func (e envoyModel) keeps(c call) bool {
	filters := e.chain().GetFilters()
	cluster := e.unpack(filters[len(filters)-1].GetTypedConfig()).(*tcpproxyv3.TcpProxy).GetCluster()
	endpoints := find(e, func(a *endpointv3.ClusterLoadAssignment) bool { return a.GetClusterName() == cluster })
	context := rbacContext{upstreamHost: endpoints.GetEndpoints()[0].GetLbEndpoints()[0].GetMetadata()}
	for _, filter := range filters {
		config := &networkrbacv3.RBAC{}
		if filter.GetTypedConfig().UnmarshalTo(config) != nil || config.GetEnforcementType() != networkrbacv3.RBAC_CONTINUOUS {
			continue
		}
		if !e.allows(config.GetMatcher(), config.GetRules(), c, context) {
			return false
		}
	}
	return true
}

func (e envoyModel) admitsRequest(manager *hcmv3.HttpConnectionManager, c call) bool {
	table := find(e, func(t *routev3.RouteConfiguration) bool { return t.GetName() == manager.GetRds().GetRouteConfigName() })
	host := table.GetVirtualHosts()[0]
	route := host.GetRoutes()[slices.IndexFunc(host.GetRoutes(), func(r *routev3.Route) bool {
		if pattern := r.GetMatch().GetSafeRegex(); pattern != nil {
			return matchesWhole(pattern.GetRegex(), c.path)
		}
		return strings.HasPrefix(c.path, r.GetMatch().GetPrefix())
	})]
	for _, filter := range manager.GetHttpFilters() {
		config := &httprbacv3.RBAC{}
		if filter.GetTypedConfig().UnmarshalTo(config) != nil {
			continue
		}
		name := filter.GetName()
		override := cmp.Or(route.GetTypedPerFilterConfig()[name], host.GetTypedPerFilterConfig()[name], table.GetTypedPerFilterConfig()[name])
		if override != nil {
			config = e.unpack(override).(*httprbacv3.RBACPerRoute).GetRbac()
		}
		if !e.allows(config.GetMatcher(), config.GetRules(), c, rbacContext{}) {
			return false
		}
	}
	return route.GetRoute() != nil
}

// rbacContext is what an RBAC filter can read besides the call.
type rbacContext struct {
	upstreamHost *corev3.Metadata
}

// allows runs one RBAC filter.
func (e envoyModel) allows(matcher *xdsmatcherv3.Matcher, rules *rbacv3.RBAC, c call, context rbacContext) bool {
	if matcher != nil {
		action := e.match(matcher, c)
		return action != nil && action.GetAction() == rbacv3.RBAC_ALLOW
	}
	if rules == nil {
		return true
	}
	for _, policy := range rules.GetPolicies() {
		if !policy.GetPrincipals()[0].GetAny() || !policy.GetPermissions()[0].GetAny() {
			e.t.Fatalf("unknown policy %v", policy)
		}
		if e.holds(policy.GetCondition(), c, context) {
			return rules.GetAction() != rbacv3.RBAC_DENY
		}
	}
	return rules.GetAction() != rbacv3.RBAC_ALLOW
}

func (e envoyModel) match(matcher *xdsmatcherv3.Matcher, c call) *rbacv3.Action {
	next := matcher.GetOnNoMatch()
	if tree := matcher.GetMatcherTree(); tree != nil {
		key, _ := e.input(tree.GetInput().GetTypedConfig(), c)
		next = cmp.Or(tree.GetExactMatchMap().GetMap()[key], next)
	}
	for _, candidate := range matcher.GetMatcherList().GetMatchers() {
		if e.satisfies(candidate.GetPredicate(), c) {
			next = candidate.GetOnMatch()
			break
		}
	}
	switch {
	case next == nil:
		return nil
	case next.GetMatcher() != nil:
		return e.match(next.GetMatcher(), c)
	}
	return e.unpack(next.GetAction().GetTypedConfig()).(*rbacv3.Action)
}

func (e envoyModel) input(config *anypb.Any, c call) (value string, present bool) {
	switch input := e.unpack(config).(type) {
	case *sslinputsv3.UriSanInput:
		return c.uriSAN, c.uriSAN != ""
	case *matcherv3.HttpRequestHeaderMatchInput:
		return c.header(input.GetHeaderName())
	}
	e.t.Fatalf("a call is matched by %s", config.GetTypeUrl())
	return "", false
}

func (e envoyModel) satisfies(p *xdsmatcherv3.Matcher_MatcherList_Predicate, c call) bool {
	holds := func(p *xdsmatcherv3.Matcher_MatcherList_Predicate) bool { return e.satisfies(p, c) }
	switch {
	case p.GetOrMatcher() != nil:
		return slices.ContainsFunc(p.GetOrMatcher().GetPredicate(), holds)
	case p.GetAndMatcher() != nil:
		return !slices.ContainsFunc(p.GetAndMatcher().GetPredicate(), func(p *xdsmatcherv3.Matcher_MatcherList_Predicate) bool { return !holds(p) })
	case p.GetNotMatcher() != nil:
		return !holds(p.GetNotMatcher())
	case p.GetSinglePredicate().GetCustomMatch() != nil:
		return e.hasInPayload(p.GetSinglePredicate(), c)
	}
	value, present := e.input(p.GetSinglePredicate().GetInput().GetTypedConfig(), c)
	return present && e.matchesString(p.GetSinglePredicate().GetValueMatch(), value)
}

func (e envoyModel) matchesString(m *xdsmatcherv3.StringMatcher, text string) bool {
	fold := func(s string) string {
		if m.GetIgnoreCase() {
			return strings.ToLower(s)
		}
		return s
	}
	switch pattern := m.GetMatchPattern().(type) {
	case *xdsmatcherv3.StringMatcher_Exact:
		return fold(text) == fold(pattern.Exact)
	case *xdsmatcherv3.StringMatcher_Prefix:
		return strings.HasPrefix(fold(text), fold(pattern.Prefix))
	case *xdsmatcherv3.StringMatcher_Suffix:
		return strings.HasSuffix(fold(text), fold(pattern.Suffix))
	case *xdsmatcherv3.StringMatcher_Contains:
		return strings.Contains(fold(text), fold(pattern.Contains))
	case *xdsmatcherv3.StringMatcher_SafeRegex:
		return matchesWhole(pattern.SafeRegex.GetRegex(), text)
	}
	e.t.Fatalf("unknown string matcher %v", m)
	return false
}

// matchesWhole stands in for RE2's full match. Go has no \C, which is any byte.
func matchesWhole(pattern, text string) bool {
	return regexp.MustCompile("^(?:" + strings.ReplaceAll(pattern, `\C`, "(?s:.)") + ")$").MatchString(text)
}

// holds evaluates a policy's CEL condition. As in Envoy, one that fails is false.
func (e envoyModel) holds(condition *expr.Expr, c call, context rbacContext) bool {
	if condition == nil {
		return true
	}
	env, err := cel.NewEnv(cel.Function("re.extract", cel.Overload("re_extract",
		[]*cel.Type{cel.StringType, cel.StringType, cel.StringType}, cel.StringType, cel.FunctionBinding(extract))))
	if err != nil {
		e.t.Fatalf("%v", err)
	}
	program, err := env.Program(cel.ParsedExprToAst(&expr.ParsedExpr{Expr: condition}))
	if err != nil {
		e.t.Fatalf("%v", err)
	}
	metadata := map[string]any{}
	for filter, fields := range context.upstreamHost.GetFilterMetadata() {
		metadata[filter] = fields.AsMap()
	}
	result, _, err := program.Eval(map[string]any{
		"connection": map[string]any{"uri_san_peer_certificate": c.uriSAN},
		"xds":        map[string]any{"upstream_host_metadata": map[string]any{"filter_metadata": metadata}},
	})
	return err == nil && result == types.True
}

// extract is Envoy's re.extract(text, pattern, rewrite).
func extract(args ...ref.Val) ref.Val {
	text := func(i int) string { return args[i].Value().(string) }
	groups := regexp.MustCompile(text(1)).FindStringSubmatch(text(0))
	if groups == nil {
		return types.NewErr("no match")
	}
	var pairs []string
	for i, group := range groups {
		pairs = append(pairs, fmt.Sprint(`\`, i), group)
	}
	return types.String(strings.NewReplacer(pairs...).Replace(text(2)))
}
