package translate

import (
	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// This file has short forms of Envoy's generic matchers, which choose filter chains and RBAC actions.

type (
	matchInput = xdscorev3.TypedExtensionConfig
	predicate  = xdsmatcherv3.Matcher_MatcherList_Predicate
	matchCase  = xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	// outcome is an action, or another matcher.
	outcome  = xdsmatcherv3.Matcher_OnMatch
	outcomes = map[string]*outcome
)

func matcherExtension(name string, config proto.Message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: pack(config)}
}

func action(name string, config proto.Message) *outcome {
	return &outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: matcherExtension(name, config)}}
}

// nested makes a matcher the outcome of another. One with nothing to match is replaced by its default.
func nested(matcher *xdsmatcherv3.Matcher) *outcome {
	if matcher.GetMatcherType() == nil {
		return matcher.GetOnNoMatch()
	}
	return &outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
}

// firstOf tries the cases in order.
func firstOf(cases []*matchCase, otherwise *outcome) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(cases) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{
			MatcherList: &xdsmatcherv3.Matcher_MatcherList{Matchers: cases},
		}
	}
	return matcher
}

// lookUp finds an input's exact value in a hash table.
func lookUp(input *matchInput, table outcomes, otherwise *outcome) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(table) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: &xdsmatcherv3.Matcher_MatcherTree{
			Input: input,
			TreeType: &xdsmatcherv3.Matcher_MatcherTree_ExactMatchMap{
				ExactMatchMap: &xdsmatcherv3.Matcher_MatcherTree_MatchMap{Map: table},
			},
		}}
	}
	return matcher
}

func when(condition *predicate, then *outcome) *matchCase {
	return &matchCase{Predicate: condition, OnMatch: then}
}

func anyOf(predicates []*predicate) *predicate {
	if len(predicates) == 1 {
		return predicates[0]
	}
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_OrMatcher{
		OrMatcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: predicates},
	}}
}

func allOf(predicates []*predicate) *predicate {
	if len(predicates) == 1 {
		return predicates[0]
	}
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_AndMatcher{
		AndMatcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: predicates},
	}}
}

func invertedIf(invert bool, p *predicate) *predicate {
	if !invert {
		return p
	}
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_NotMatcher{NotMatcher: p}}
}

// matchesValue ignores the match's Name and Invert. An input that is missing matches nothing.
func matchesValue(input *matchInput, v mesh.ValueMatch) *predicate {
	value := &xdsmatcherv3.StringMatcher{IgnoreCase: v.IgnoreCase}
	switch {
	case v.Exact != "":
		value.MatchPattern = &xdsmatcherv3.StringMatcher_Exact{Exact: v.Exact}
	case v.Prefix != "":
		value.MatchPattern = &xdsmatcherv3.StringMatcher_Prefix{Prefix: v.Prefix}
	case v.Suffix != "":
		value.MatchPattern = &xdsmatcherv3.StringMatcher_Suffix{Suffix: v.Suffix}
	case v.Contains != "":
		value.MatchPattern = &xdsmatcherv3.StringMatcher_Contains{Contains: v.Contains}
	case v.Regex != "":
		return matchesRegex(input, regex(v.Regex, v.IgnoreCase).GetRegex())
	default:
		return matchesRegex(input, anyBytes)
	}
	return inputIs(input, value)
}

func hasPrefix(input *matchInput, prefix string) *predicate {
	return inputIs(input, &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Prefix{Prefix: prefix}})
}

func hasSuffix(input *matchInput, suffix string) *predicate {
	return inputIs(input, &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Suffix{Suffix: suffix}})
}

func matchesRegex(input *matchInput, pattern string) *predicate {
	return inputIs(input, &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{
		SafeRegex: &xdsmatcherv3.RegexMatcher{
			EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
			Regex:      pattern,
		},
	}})
}

func inputIs(input *matchInput, value *xdsmatcherv3.StringMatcher) *predicate {
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{
		SinglePredicate: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate{
			Input:   input,
			Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{ValueMatch: value},
		},
	}}
}
