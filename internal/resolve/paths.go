package resolve

import (
	"fmt"
	"reflect"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"

	"github.com/xds/xds/internal/mesh"
)

// Paths reach an app as they were sent, and the app may read two spellings as one. So a caller that is limited by path
// may not use the spellings that a rule could misjudge. Doing this in the rules leaves the listener, and every other
// caller, as they are. It also holds on a draining listener, which may normalise less than the mesh entry now says.

const (
	printablePath = `[!-~]*`
	// ambiguousPath has a repeated or escaped slash, a backslash, or a dot segment.
	ambiguousPath = `(?i).*(//|\\|%2f|%5c|/(\.|%2e){1,2}([/;]|%3b|$)).*`
	// detourPath is ambiguousPath but for escaped slashes, which ordinary clients send too.
	detourPath = `(?i).*(//|\\|/(\.|%2e){1,2}([/;]|%3b|$)).*`
	// needlessEscape has an escaped letter or digit, or one of -._~, which an expression would not recognise.
	needlessEscape = `(?i).*%(2[de]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5f|7e).*`
)

// withPathGuards returns a verdict that denies ambiguous spellings, from the first rule on where the path matters.
func withPathGuards(verdict mesh.Verdict) mesh.Verdict {
	deciding := decidingRules(verdict)
	first := slices.IndexFunc(deciding, limitsPath)
	if first < 0 {
		return verdict
	}
	guards := []mesh.Rule{
		{Guard: true, Match: mesh.Match{PathRegex: printablePath}, InvertPath: true},
		{Guard: true, Match: mesh.Match{PathRegex: ambiguousPath}},
	}
	hasExpression := func(rule mesh.Rule) bool { return limitsPath(rule) && rule.Match.PathRegex != "" }
	if slices.ContainsFunc(deciding, hasExpression) {
		guards = append(guards, mesh.Rule{Guard: true, Match: mesh.Match{PathRegex: needlessEscape}})
	}
	if escapes := excludedEscapes(deciding); len(escapes) > 0 {
		pattern := "(?i).*%(" + strings.Join(escapes, "|") + ").*"
		guards = append(guards, mesh.Rule{Guard: true, Match: mesh.Match{PathRegex: pattern}})
	}
	verdict.Rules = slices.Concat(verdict.Rules[:first], guards, verdict.Rules[first:])
	return verdict
}

// excludedEscapes returns, in hex, the punctuation that an allowing expression keeps out by a class such as [^@].
// That class would take the three characters of its escape.
func excludedEscapes(rules []mesh.Rule) (escapes []string) {
	var visit func(*syntax.Regexp)
	visit = func(re *syntax.Regexp) {
		if re.Op == syntax.OpCharClass && mesh.ClassHas(re.Rune, "%"+string(unicode.MaxRune)) {
			for _, c := range "!\"$&'()*+,:;<=>@[]^`{|}" {
				if !mesh.ClassHas(re.Rune, string(c)) {
					escapes = append(escapes, fmt.Sprintf("%02x", c))
				}
			}
		}
		for _, sub := range re.Sub {
			visit(sub)
		}
	}
	for _, rule := range rules {
		if re, err := syntax.Parse(rule.Match.PathRegex, syntax.Perl); err == nil && rule.Allow {
			visit(re)
		}
	}
	slices.Sort(escapes)
	return slices.Compact(escapes)
}

// decidingRules leaves out the last rules, as far as requests fare the same without them.
func decidingRules(verdict mesh.Verdict) []mesh.Rule {
	rules, otherwise := verdict.Rules, mesh.Rule{Allow: verdict.Allow}
	if i := slices.IndexFunc(rules, matchesEveryRequest); i >= 0 {
		rules, otherwise = rules[:i], rules[i]
	}
	faresTheSame := func(rule mesh.Rule) bool {
		return rule.Allow == otherwise.Allow && reflect.DeepEqual(rule.JWT, otherwise.JWT)
	}
	for len(rules) > 0 && faresTheSame(rules[len(rules)-1]) {
		rules = rules[:len(rules)-1]
	}
	return rules
}

func matchesEveryRequest(rule mesh.Rule) bool {
	return !limitsPath(rule) && len(rule.Match.Methods)+len(rule.Match.Headers) == 0
}

func limitsPath(rule mesh.Rule) bool {
	return rule.Match.HasPath() && rule.Match.PathPrefix != "/"
}
