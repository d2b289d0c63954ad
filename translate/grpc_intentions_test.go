package translate_test

import (
	"slices"
	"strings"
	"testing"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// grpcModel evaluates a server's rules as gRPC's C core does, which tries every name in a certificate. The e2e tests
// show the same rules on the real libraries.
type grpcModel struct {
	envoyModel
	rules *rbacv3.RBAC
}

func (p policy) onGRPCServer(t failer) grpcModel {
	reader, _ := p.resolve(api.ServiceKindConnectProxy)
	own := resolve.ParseOwnEnvoy(map[string]any{"identity": callee})
	server := resolve.GRPC(reader, own, []string{mesh.ServerListenerPrefix + "[::]:50051"}, nil, "")
	sent := sentAs(t, reader, server, mesh.Proxyless)
	host := find(sent, func(*routev3.RouteConfiguration) bool { return true }).GetVirtualHosts()[0]
	override := sent.unpack(host.GetTypedPerFilterConfig()["envoy.filters.http.rbac"]).(*httprbacv3.RBACPerRoute).GetRbac()
	if override.GetRules() == nil || override.GetRules().GetAction() != rbacv3.RBAC_ALLOW {
		t.Fatalf("gRPC would let everyone in: %v", override)
	}
	return grpcModel{envoyModel: sent, rules: override.GetRules()}
}

func (g grpcModel) admits(names []string, c call) bool {
	for _, policy := range g.rules.GetPolicies() {
		if slices.ContainsFunc(policy.GetPrincipals(), func(p *rbacv3.Principal) bool { return g.is(p, names) }) &&
			slices.ContainsFunc(policy.GetPermissions(), func(p *rbacv3.Permission) bool { return g.covers(p, c) }) {
			return true
		}
	}
	return false
}

func (g grpcModel) is(p *rbacv3.Principal, names []string) bool {
	switch id := p.GetIdentifier().(type) {
	case *rbacv3.Principal_AndIds:
		return !slices.ContainsFunc(id.AndIds.GetIds(), func(p *rbacv3.Principal) bool { return !g.is(p, names) })
	case *rbacv3.Principal_OrIds:
		return slices.ContainsFunc(id.OrIds.GetIds(), func(p *rbacv3.Principal) bool { return g.is(p, names) })
	case *rbacv3.Principal_NotId:
		return !g.is(id.NotId, names)
	case *rbacv3.Principal_Authenticated_:
		return slices.ContainsFunc(names, func(name string) bool { return g.matches(id.Authenticated.GetPrincipalName(), name) })
	}
	g.t.Fatalf("unknown principal %v", p)
	return false
}

func (g grpcModel) covers(p *rbacv3.Permission, c call) bool {
	switch rule := p.GetRule().(type) {
	case *rbacv3.Permission_AndRules:
		return !slices.ContainsFunc(rule.AndRules.GetRules(), func(p *rbacv3.Permission) bool { return !g.covers(p, c) })
	case *rbacv3.Permission_OrRules:
		return slices.ContainsFunc(rule.OrRules.GetRules(), func(p *rbacv3.Permission) bool { return g.covers(p, c) })
	case *rbacv3.Permission_NotRule:
		return !g.covers(rule.NotRule, c)
	case *rbacv3.Permission_UrlPath:
		return g.matches(rule.UrlPath.GetPath(), c.path)
	case *rbacv3.Permission_Header:
		value, present := c.header(rule.Header.GetName())
		if rule.Header.GetPresentMatch() {
			// As in Go.
			return value != ""
		}
		return present && g.matches(rule.Header.GetStringMatch(), value) != rule.Header.GetInvertMatch()
	}
	g.t.Fatalf("unknown permission %v", p)
	return false
}

func (g grpcModel) matches(m *matcherv3.StringMatcher, text string) bool {
	// The two messages have the same fields.
	encoded, _ := proto.Marshal(m)
	same := &xdsmatcherv3.StringMatcher{}
	if err := proto.Unmarshal(encoded, same); err != nil {
		g.t.Fatalf("%v", err)
	}
	return g.matchesString(same, text)
}

func TestAGRPCServerEnforcesTheIntentions(t *testing.T) {
	idOf := func(name string) string { return mesh.SPIFFEID(trustDomain, "dc1", name) }
	rapid.Check(t, func(t *rapid.T) {
		p := drawPolicy(t, mesh.GRPC)
		server := p.onGRPCServer(t)
		name := oneOf(t, "caller", append(callerNames(), "stranger", "we")...)
		forged := idOf(oneOf(t, "forged", append(callerNames(), "stranger")...))
		for _, path := range []string{"/admin", "/admins", "/admin/x", "/a.b", "/x"} {
			c := call{method: "POST", path: path, headers: oneOf(t, "headers", requestHeaders()...)}
			want := p.allows(name, c)
			for _, id := range []string{idOf(name), mesh.SPIFFEID(trustDomain, "dc2", name)} {
				if server.admits([]string{id, "web.example.com"}, c) != want {
					t.Fatalf("gRPC says %t for %s and %+v", !want, id, c)
				}
			}
			if !want && server.admits([]string{idOf(name), forged}, c) {
				t.Fatalf("%s gets in with the DNS name %s", name, forged)
			}
			for _, id := range impostors(name)[1:] {
				if server.admits([]string{id, forged}, c) {
					t.Fatalf("%s gets in with the DNS name %s", id, forged)
				}
			}
			for _, c.path = range []string{path[1:], path + "?a", path + "#a", path + "\xe9"} {
				if server.admits([]string{idOf(name)}, c) {
					t.Fatalf("the path %q gets in", c.path)
				}
			}
		}
	})
}

// The model compiles each expression, as gRPC for Go does.
func TestAGRPCServerTakesTheLongestNameThatResolveAllows(t *testing.T) {
	for length, want := range map[int]bool{128: true, 129: false} {
		name := strings.Repeat(" ", length)
		p := policy{protocol: mesh.GRPC, toCallee: []*api.SourceIntention{{Name: name, Action: api.IntentionActionAllow}}}
		if p.onGRPCServer(t).admits([]string{mesh.SPIFFEID(trustDomain, "dc1", name)}, call{path: "/"}) != want {
			t.Errorf("a name of %d bytes is admitted: %t", length, !want)
		}
	}
}
