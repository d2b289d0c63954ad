package translate

import (
	"fmt"
	"net/url"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/xds/xds/internal/mesh"
)

// An RBAC matcher sees the path with its query. This file makes expressions that judge the path alone.

const (
	// anyBytes also matches what is not UTF-8, which a dot would not.
	anyBytes = `\C*`
	anyQuery = `(?:\?\C*)?`
)

func pathPattern(match mesh.Match) string {
	switch {
	case match.PathExact != "":
		return spellings(match.PathExact) + anyQuery
	case match.PathPrefix != "":
		return spellings(match.PathPrefix) + anyBytes
	}
	expression, err := syntax.Parse(match.PathRegex, syntax.Perl)
	if err != nil {
		// Guessing could allow too much.
		panic(fmt.Sprintf("resolve passed on the expression %q: %v", match.PathRegex, err))
	}
	// Go cannot parse \C, so a text that it never prints stands in for the query.
	pattern := withinPath(expression).String()
	return "(?:" + strings.ReplaceAll(pattern, queryMark.String(), anyQuery) + ")" + anyQuery
}

var queryMark = &syntax.Regexp{
	Op:   syntax.OpCapture,
	Name: "xds query",
	Sub:  []*syntax.Regexp{{Op: syntax.OpEmptyMatch}},
}

// withinPath changes an expression so that it matches no question mark, and finds its end where the query starts.
// Punctuation that it names, also in a class, may be percent-encoded.
func withinPath(re *syntax.Regexp) *syntax.Regexp {
	if re.Op == syntax.OpStar || re.Op == syntax.OpPlus {
		// A run such as .* takes escapes as it is, which keeps the usual expressions small.
		if ranges := rangesOf(re.Sub[0]); mesh.ClassHas(ranges, "%0123456789abcdefABCDEF") {
			re.Sub[0] = classWithinPath(ranges)
			return re
		}
	}
	switch re.Op {
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL, syntax.OpCharClass:
		return orEscaped(rangesOf(re))
	case syntax.OpEndLine, syntax.OpEndText:
		return &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{queryMark, re}}
	case syntax.OpLiteral:
		return literalWithinPath(re)
	default:
		for i, sub := range re.Sub {
			re.Sub[i] = withinPath(sub)
		}
		return re
	}
}

// rangesOf returns the first and the last rune of each range of a class, and nothing for another kind of expression.
func rangesOf(re *syntax.Regexp) []rune {
	switch re.Op {
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return []rune{0, unicode.MaxRune}
	case syntax.OpCharClass:
		return re.Rune
	default:
		return nil
	}
}

// orEscaped returns a class, or else the escape of any punctuation in it. Resolve denies the escapes of other ASCII.
func orEscaped(ranges []rune) *syntax.Regexp {
	var escapes []string
	for _, c := range " !\"#$&'()*+,:;<=>?@[]^`{|}" {
		if mesh.ClassHas(ranges, string(c)) {
			escapes = append(escapes, fmt.Sprintf("%02X", c))
		}
	}
	class := classWithinPath(ranges)
	if len(escapes) == 0 {
		return class
	}
	escaped, _ := syntax.Parse("(?i:%(?:"+strings.Join(escapes, "|")+"))", syntax.Perl) // it is a valid expression
	return &syntax.Regexp{Op: syntax.OpAlternate, Sub: []*syntax.Regexp{class, escaped}}
}

// classWithinPath names only ASCII, since newer Envoy reads an expression as Latin-1. Other characters are
// percent-encoded in a path, and count only if the class has them all.
func classWithinPath(ranges []rune) *syntax.Regexp {
	class := &syntax.Regexp{Op: syntax.OpCharClass}
	add := func(first, last rune) {
		if first <= last {
			class.Rune = append(class.Rune, first, last)
		}
	}
	for pair := range slices.Chunk(ranges, 2) {
		first, last := pair[0], pair[1]
		if first > utf8.RuneSelf || last < unicode.MaxRune {
			last = min(last, unicode.MaxASCII)
		}
		add(first, min(last, '?'-1))
		add(max(first, '?'+1), last)
	}
	// No path has a NUL. With it, a class is never empty, and a wide one is printed as the few characters that it lacks.
	switch {
	case len(class.Rune) == 0 || class.Rune[0] > 1:
		class.Rune = slices.Insert(class.Rune, 0, 0, 0)
	default:
		class.Rune[0] = 0
	}
	return class
}

func literalWithinPath(literal *syntax.Regexp) *syntax.Regexp {
	sequence := &syntax.Regexp{Op: syntax.OpConcat}
	for _, r := range literal.Rune {
		next := &syntax.Regexp{Op: syntax.OpLiteral, Flags: literal.Flags, Rune: []rune{r}}
		isPlain := r < unicode.MaxASCII && (unicode.IsLetter(r) || unicode.IsDigit(r)) || r == '/' || r == '%'
		if !isPlain {
			next, _ = syntax.Parse(spellings(string(r)), syntax.Perl) // it is a valid expression
		}
		sequence.Sub = append(sequence.Sub, next)
	}
	return sequence
}

// spellings returns an expression for a path in which any character may or may not be percent-encoded, in either case.
func spellings(path string) string {
	var pattern strings.Builder
	for path != "" {
		c, rest, encoded := cutPathByte(path)
		path = rest
		switch {
		case c == '/' && !encoded:
			pattern.WriteString("/")
		case c <= ' ' || c > '~' || c == '/' || c == '?' || c == '%' && encoded:
			// Written plainly, these would be invalid or mean something else.
			fmt.Fprintf(&pattern, "(?i:%%%02X)", c)
		default:
			fmt.Fprintf(&pattern, "(?:%s|(?i:%%%02X))", regexp.QuoteMeta(string(rune(c))), c)
		}
	}
	return pattern.String()
}

// cutPathByte returns the first byte that a path stands for, and whether that was percent-encoded.
func cutPathByte(path string) (c byte, rest string, encoded bool) {
	const width = len("%2F")
	if path[0] == '%' && len(path) >= width {
		if decoded, err := url.PathUnescape(path[:width]); err == nil {
			return decoded[0], path[width:], true
		}
	}
	return path[0], path[1:], false
}
