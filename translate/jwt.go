package translate

import (
	"slices"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	metadatamatcherv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/metadata/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/xds/xds/internal/mesh"
)

// The JWT filter only records the payload of each valid token, under its provider's name. The intentions ask for those,
// so whatever keeps the filter from working denies.

// jwtMetadata is the namespace of those payloads.
const jwtMetadata = "envoy.filters.http.jwt_authn"

// jwtFilter gets its providers over ECDS, so that new keys reach open connections.
func jwtFilter(filter mesh.JWT) *hcmv3.HttpFilter {
	none := pack(&jwtv3.JwtAuthentication{})
	return &hcmv3.HttpFilter{
		Name: filter.Name,
		ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: &corev3.ExtensionConfigSource{
			ConfigSource:  adsSource(),
			DefaultConfig: none,
			TypeUrls:      []string{none.GetTypeUrl(), pack(&mutationv3.HeaderMutation{}).GetTypeUrl()},
		}},
	}
}

func (t translator) jwtPart(check mesh.JWTCheck) Part {
	part := newPart(t, check, translator.jwtCheck)
	part.Subject = aboutResource("the JWT providers in", check.Name)
	part.Substitute = func() Part {
		substitute := newPart(t, rejectedJWTCheck{check}, translator.dropPayloads)
		substitute.Denies = true
		return substitute
	}
	return part
}

// rejectedJWTCheck is one with a key set that Envoy cannot read.
type rejectedJWTCheck struct{ check mesh.JWTCheck }

// dropPayloads verifies nothing, and still lets no caller fill the headers that the app trusts.
func (translator) dropPayloads(rejected rejectedJWTCheck) []proto.Message {
	mutations := &mutationv3.Mutations{}
	for _, provider := range rejected.check.Providers {
		if provider.PayloadHeader != "" {
			mutations.RequestMutations = append(mutations.RequestMutations, &mutationrulesv3.HeaderMutation{
				Action: &mutationrulesv3.HeaderMutation_Remove{Remove: provider.PayloadHeader},
			})
		}
	}
	return []proto.Message{extension(rejected.check.Name, &mutationv3.HeaderMutation{Mutations: mutations})}
}

func (translator) jwtCheck(check mesh.JWTCheck) []proto.Message {
	config := &jwtv3.JwtAuthentication{Providers: map[string]*jwtv3.JwtProvider{}}
	var groups []*jwtv3.JwtRequirement
	groupOf := map[string]*jwtv3.JwtRequirementOrList{}
	for i, provider := range check.Providers {
		mayShareTokens := func(other mesh.JWTProvider) bool {
			return other.Issuer == provider.Issuer || other.Issuer == "" || provider.Issuer == ""
		}
		// A later provider could not verify a token that this one has taken out.
		provider.KeepsToken = provider.KeepsToken || slices.ContainsFunc(check.Providers[i+1:], mayShareTokens)
		config.Providers[provider.Name] = jwtProvider(provider)

		// Each provider clears its payload header, so of those that share one, none may run after one has succeeded.
		group := groupOf[provider.PayloadHeader]
		if group == nil || provider.PayloadHeader == "" {
			groups = append(groups, optionalToken(provider.Name))
			groupOf[provider.PayloadHeader] = groups[len(groups)-1].GetRequiresAny()
			continue
		}
		group.Requirements = slices.Insert(group.GetRequirements(), len(group.GetRequirements())-1, tokenOf(provider.Name))

		// The intentions may still ask for its verdict, so a twin that changes nothing in the request runs first.
		twin := provider.Name + "/verify"
		provider.PayloadHeader = ""
		provider.KeepsToken = true
		config.Providers[twin] = jwtProvider(provider)
		groups = slices.Insert(groups, 0, optionalToken(twin))
	}
	if len(groups) > 0 {
		all := groups[0]
		if len(groups) > 1 {
			list := &jwtv3.JwtRequirementAndList{Requirements: groups}
			all = &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_RequiresAll{RequiresAll: list}}
		}
		config.Rules = []*jwtv3.RequirementRule{{
			Match:           &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{}},
			RequirementType: &jwtv3.RequirementRule_Requires{Requires: all},
		}}
	}
	return []proto.Message{extension(check.Name, config)}
}

func tokenOf(provider string) *jwtv3.JwtRequirement {
	return &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: provider}}
}

// optionalToken is a list whose last item lets every request pass.
func optionalToken(provider string) *jwtv3.JwtRequirement {
	list := &jwtv3.JwtRequirementOrList{Requirements: []*jwtv3.JwtRequirement{
		tokenOf(provider),
		{RequiresType: &jwtv3.JwtRequirement_AllowMissingOrFailed{AllowMissingOrFailed: &emptypb.Empty{}}},
	}}
	return &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_RequiresAny{RequiresAny: list}}
}

func jwtProvider(p mesh.JWTProvider) *jwtv3.JwtProvider {
	provider := &jwtv3.JwtProvider{
		Issuer:                  p.Issuer,
		Audiences:               p.Audiences,
		FromParams:              p.Parameters,
		FromCookies:             p.Cookies,
		Forward:                 p.KeepsToken,
		ForwardPayloadHeader:    p.PayloadHeader,
		PadForwardPayloadHeader: p.PadsPayload,
		PayloadInMetadata:       p.Name,
		ClockSkewSeconds:        p.ClockSkewSeconds,
	}
	for _, header := range p.Headers {
		provider.FromHeaders = append(provider.FromHeaders, &jwtv3.JwtHeader{Name: header.Name, ValuePrefix: header.Prefix})
	}
	if p.CacheSize > 0 {
		provider.JwtCacheConfig = &jwtv3.JwtCacheConfig{JwtCacheSize: p.CacheSize}
	}
	switch remote := p.RemoteKeys; {
	case remote != nil:
		// It has no async_fetch: keys that Envoy fetched that way never expire, so a lost key server would deny nothing.
		provider.JwksSourceSpecifier = &jwtv3.JwtProvider_RemoteJwks{RemoteJwks: &jwtv3.RemoteJwks{
			HttpUri:       httpURI(remote.Download),
			RetryPolicy:   retries(remote.Retries),
			CacheDuration: positiveDuration(remote.CacheDuration),
		}}
	case p.KeysFile != "":
		provider.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{LocalJwks: file(p.KeysFile)}
	default:
		provider.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{LocalJwks: inlineText(p.Keys)}
	}
	return provider
}

// withJWT returns what becomes of a request, given its outcome if it meets a requirement.
func withJWT(required mesh.JWTRequirement, met *outcome, act actor, origin string) *outcome {
	if len(required) == 0 {
		return met
	}
	var tokens []*predicate
	for _, token := range required {
		present := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_PresentMatch{PresentMatch: true}}
		tests := []*predicate{payloadHas([]string{token.Provider}, present)}
		for _, claim := range token.Claims {
			path := append([]string{token.Provider}, claim.Path...)
			inList := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_ListMatch{
				ListMatch: &matcherv3.ListMatcher{MatchPattern: &matcherv3.ListMatcher_OneOf{OneOf: textValue(claim.Value)}},
			}}
			tests = append(tests, anyOf([]*predicate{payloadHas(path, textValue(claim.Value)), payloadHas(path, inList)}))
		}
		tokens = append(tokens, allOf(tests))
	}
	return nested(firstOf([]*matchCase{when(anyOf(tokens), met)}, act(false, origin+", no valid JWT")))
}

func payloadHas(path []string, value *matcherv3.ValueMatcher) *predicate {
	input := &networkinputsv3.DynamicMetadataInput{Filter: jwtMetadata}
	for _, key := range path {
		input.Path = append(input.Path, &networkinputsv3.DynamicMetadataInput_PathSegment{
			Segment: &networkinputsv3.DynamicMetadataInput_PathSegment_Key{Key: key},
		})
	}
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{
		SinglePredicate: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate{
			Input: matcherExtension("payload", input),
			Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_CustomMatch{
				CustomMatch: matcherExtension("value", &metadatamatcherv3.Metadata{Value: value}),
			},
		},
	}}
}
