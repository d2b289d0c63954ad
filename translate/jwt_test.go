package translate_test

import (
	"slices"
	"strings"
	"testing"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/metadata/v3"
	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
)

func providerNamed(name string) *api.JWTProviderConfigEntry {
	return &api.JWTProviderConfigEntry{Name: name, JSONWebKeySet: &api.JSONWebKeySet{Local: &api.LocalJWKS{Filename: "keys"}}}
}

func (e envoyModel) hasInPayload(p *xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate, c call) bool {
	input := e.unpack(p.GetInput().GetTypedConfig()).(*networkinputsv3.DynamicMetadataInput)
	found := map[string]any{"envoy.filters.http.jwt_authn": c.payloads}[input.GetFilter()]
	for _, segment := range input.GetPath() {
		fields, _ := found.(map[string]any)
		found = fields[segment.GetKey()]
	}
	want := e.unpack(p.GetCustomMatch().GetTypedConfig()).(*metadatav3.Metadata).GetValue()
	list, _ := found.([]string)
	text, isText := found.(string)
	switch {
	case want.GetPresentMatch():
		return found != nil
	case want.GetListMatch() != nil:
		return slices.Contains(list, want.GetListMatch().GetOneOf().GetStringMatch().GetExact())
	}
	return isText && text == want.GetStringMatch().GetExact()
}

func drawJWTRule(t *rapid.T) *api.IntentionJWTRequirement {
	rule := &api.IntentionJWTRequirement{}
	for range oneOf(t, "providers", 0, 0, 1, 2) {
		provider := &api.IntentionJWTProvider{Name: oneOf(t, "provider", "a", "b", "missing")}
		for range oneOf(t, "claims", 0, 1, 2) {
			claim := &api.IntentionJWTClaimVerification{Path: []string{"user", "role"}, Value: oneOf(t, "role", "admin", "dev")}
			provider.VerifyClaims = append(provider.VerifyClaims, claim)
		}
		rule.Providers = append(rule.Providers, provider)
	}
	return rule
}

// meets takes the roles in the valid tokens of a request, by provider.
func meets(rule *api.IntentionJWTRequirement, roles map[string][]string) bool {
	return len(rule.Providers) == 0 || slices.ContainsFunc(rule.Providers, func(provider *api.IntentionJWTProvider) bool {
		has, isValid := roles[provider.Name]
		lacks := func(claim *api.IntentionJWTClaimVerification) bool { return !slices.Contains(has, claim.Value) }
		return isValid && !slices.ContainsFunc(provider.VerifyClaims, lacks)
	})
}

// Envoy must give a plain path the documented answer, and allow another spelling only if it would allow the plain one.
func TestEnvoyEnforcesTheJWTRules(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		source := &api.SourceIntention{Name: "web"}
		for range oneOf(t, "permissions", 1, 2, 3) {
			source.Permissions = append(source.Permissions, &api.IntentionPermission{
				Action: oneOf(t, "action", api.IntentionActionAllow, api.IntentionActionAllow, api.IntentionActionDeny),
				HTTP:   &api.IntentionHTTPPermission{PathPrefix: oneOf(t, "prefix", "/", "/admin", "/user")},
				JWT:    drawJWTRule(t),
			})
		}
		p := policy{protocol: mesh.HTTP, defaultAllow: rapid.Bool().Draw(t, "default"), toCallee: []*api.SourceIntention{source}, jwt: drawJWTRule(t)}
		reader, proxy := p.resolve(oneOf(t, "kind", api.ServiceKindConnectProxy, api.ServiceKindTerminatingGateway))
		envoy := sentTo(t, reader, proxy)

		roles, payloads := map[string][]string{}, map[string]any{}
		for _, provider := range oneOf(t, "tokens", nil, []string{"a"}, []string{"b"}, []string{"a", "b"}) {
			roles[provider] = oneOf(t, "roles", nil, []string{"admin"}, []string{"dev", "admin"}, []string{"administrator"})
			var claim any = roles[provider]
			if len(roles[provider]) == 1 {
				claim = roles[provider][0]
			}
			payloads[provider] = map[string]any{"user": map[string]any{"role": claim}}
		}
		for _, path := range []string{"/", "/admin", "/user"} {
			allowed := p.defaultAllow
			if i := slices.IndexFunc(source.Permissions, func(p *api.IntentionPermission) bool { return strings.HasPrefix(path, p.HTTP.PathPrefix) }); i >= 0 {
				allowed = source.Permissions[i].Action == api.IntentionActionAllow && meets(source.Permissions[i].JWT, roles)
			}
			admits := func(caller, path string) bool {
				return envoy.admits(call{uriSAN: mesh.SPIFFEID(trustDomain, "dc1", caller), method: "GET", path: path, payloads: payloads})
			}
			want := allowed && meets(p.jwt, roles)
			if admits("web", path) != want || !want && admits("web", "/x/.."+path) {
				t.Fatalf("%s with %v should be allowed: %t", path, roles, want)
			}
			if want := p.defaultAllow && meets(p.jwt, roles); admits("stranger", path) != want {
				t.Fatalf("a caller with no intention and %v should be allowed: %t", roles, want)
			}
		}
	})
}
