package translate

import (
	"cmp"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// originalDestinationHeader is where a transparent listener of the first release puts the address that the app dialled.
// It does not leave the proxy.
const originalDestinationHeader = "x-xds-dialled"

func routeMatch(m mesh.Match) *routev3.RouteMatch {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: cmp.Or(m.PathPrefix, "/")}}
	switch {
	case m.PathExact != "":
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: m.PathExact}
	case m.PathRegex != "":
		match.PathSpecifier = &routev3.RouteMatch_SafeRegex{SafeRegex: regex(m.PathRegex, m.IgnoreCase)}
	}
	if m.IgnoreCase {
		match.CaseSensitive = wrapperspb.Bool(false)
	}
	if m.OriginalDestination.IsValid() {
		destination := mesh.ValueMatch{Name: originalDestinationHeader, Exact: m.OriginalDestination.String()}
		match.Headers = append(match.Headers, headerMatcher(destination))
	}
	for _, h := range m.Headers {
		match.Headers = append(match.Headers, headerMatcher(h))
	}
	if len(m.Methods) > 0 {
		match.Headers = append(match.Headers, methodMatcher(m.Methods))
	}
	for _, parameter := range m.Query {
		match.QueryParameters = append(match.QueryParameters, parameterMatcher(parameter))
	}
	return match
}

func parameterMatcher(parameter mesh.ValueMatch) *routev3.QueryParameterMatcher {
	matcher := &routev3.QueryParameterMatcher{
		Name:                         parameter.Name,
		QueryParameterMatchSpecifier: &routev3.QueryParameterMatcher_PresentMatch{PresentMatch: true},
	}
	if text := stringMatcher(parameter); text != nil {
		matcher.QueryParameterMatchSpecifier = &routev3.QueryParameterMatcher_StringMatch{StringMatch: text}
	}
	return matcher
}

func methodMatcher(methods []string) *routev3.HeaderMatcher {
	return headerMatcher(mesh.ValueMatch{Name: ":method", Regex: alternatives(methods)})
}

func headerMatcher(h mesh.ValueMatch) *routev3.HeaderMatcher {
	matcher := &routev3.HeaderMatcher{
		Name:                 h.Name,
		InvertMatch:          h.Invert,
		HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: true},
	}
	if text := stringMatcher(h); text != nil {
		matcher.HeaderMatchSpecifier = &routev3.HeaderMatcher_StringMatch{StringMatch: text}
	}
	return matcher
}

// stringMatcher returns nil for a test of presence.
func stringMatcher(v mesh.ValueMatch) *matcherv3.StringMatcher {
	matcher := &matcherv3.StringMatcher{IgnoreCase: v.IgnoreCase}
	switch {
	case v.Exact != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Exact{Exact: v.Exact}
	case v.Prefix != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Prefix{Prefix: v.Prefix}
	case v.Suffix != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Suffix{Suffix: v.Suffix}
	case v.Contains != "":
		matcher.MatchPattern = &matcherv3.StringMatcher_Contains{Contains: v.Contains}
	case v.Regex != "":
		// Envoy does not apply IgnoreCase to an expression.
		matcher.IgnoreCase = false
		matcher.MatchPattern = &matcherv3.StringMatcher_SafeRegex{SafeRegex: regex(v.Regex, v.IgnoreCase)}
	default:
		return nil
	}
	return matcher
}

func exactly(text string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: text}}
}

func regex(pattern string, ignoreCase bool) *matcherv3.RegexMatcher {
	if ignoreCase {
		pattern = "(?i)" + pattern
	}
	return &matcherv3.RegexMatcher{Regex: pattern}
}
