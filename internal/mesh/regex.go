package mesh

import (
	"slices"
	"strings"
)

// ClassHas reports whether a class of a regular expression has all of some characters. Ranges holds the first and the
// last rune of each of its ranges, as in regexp/syntax.
func ClassHas(ranges []rune, characters string) bool {
	lacks := func(c rune) bool {
		for pair := range slices.Chunk(ranges, 2) {
			if pair[0] <= c && c <= pair[1] {
				return false
			}
		}
		return true
	}
	return !strings.ContainsFunc(characters, lacks)
}
