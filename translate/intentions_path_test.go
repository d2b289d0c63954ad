package translate

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/xds/xds/internal/mesh"
)

// whole compiles an expression as Envoy applies it.
func whole(pattern string) *regexp.Regexp {
	return regexp.MustCompile("^(?:" + strings.ReplaceAll(pattern, `\C`, "(?s:.)") + ")$")
}

func TestAnExpressionMatchesEachSpellingOfWhatItMatches(t *testing.T) {
	pieces := []string{"a", "@", ".", "*", "+", "?", "|", "{2}", "[^/]", "[a-z@]", "[:/]", `\W`, `\S`, "[%-z]", "[%:]"}
	rapid.Check(t, func(t *rapid.T) {
		pattern := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 4).Draw(t, "pattern"), "")
		if _, err := regexp.Compile(pattern); err != nil {
			return
		}
		theirs, ours := whole(pattern), whole(pathPattern(mesh.Match{PathRegex: pattern}))
		for _, path := range []string{"@", ":", "a@", "@:", "a:a", "a@a:"} {
			for _, escaped := range []string{strings.ReplaceAll(path, "@", "%40"), strings.ReplaceAll(path, ":", "%3a")} {
				if theirs.MatchString(path) && !ours.MatchString(escaped) {
					t.Fatalf("%q misses %q", ours, escaped)
				}
			}
		}
	})
}

func TestAnExpressionJudgesThePathAloneWhateverTheQuery(t *testing.T) {
	pieces := []string{
		"a", "b", "/", ".", `\.`, `\?`, "*", "+", "?", "|", "(", ")", "(?i)", "^", "$", `\z`, `\b`, `\B`, "(?m:$)",
		"[^/]", "[a-z?]", `\W`, `\pL`, `[^\x00-/]`, `[\x01-\x{10ffff}]`, "{2}", "(?P<n>a)",
	}
	rapid.Check(t, func(t *rapid.T) {
		pattern := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 5).Draw(t, "pattern"), "")
		// Resolve refuses these.
		if _, err := regexp.Compile(pattern); err != nil || regexp.MustCompile(`(\$|\\z).*\\[bB]`).MatchString(pattern) {
			return
		}
		sent := pathPattern(mesh.Match{PathRegex: pattern})
		if regexp.MustCompile(`[^\x00-\x7f]|\\x\{[0-9a-f]{3}`).MatchString(sent) {
			t.Fatalf("%q is not ASCII", sent)
		}
		theirs, ours := whole(pattern), whole(sent)
		for _, path := range []string{"a", "A", "aa", "ab", "/", "/a", "a/", ".", "a.b", "/a/b"} {
			for _, query := range []string{"", "?", "?a", "?/a.b?"} {
				if ours.MatchString(path+query) != theirs.MatchString(path) {
					t.Fatalf("%q misjudges %q", sent, path+query)
				}
			}
		}
	})
}
