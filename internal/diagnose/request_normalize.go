package diagnose

import (
	"maps"
	"net/url"
	"regexp"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

var (
	escapedSlash    = regexp.MustCompile(`(?i)%2f|%5c`)
	percentEscape   = regexp.MustCompile(`%[0-9a-fA-F]{2}`)
	repeatedSlashes = regexp.MustCompile(`//+`)
)

// normalized applies a listener's rules, and returns why they refuse the request, if they do.
func (r request) normalized(rules mesh.Normalization) (_ request, refusal string) {
	if escapedSlash.MatchString(r.path) {
		switch rules.EscapedSlashes {
		case "UNESCAPE_AND_FORWARD":
			r.path = escapedSlash.ReplaceAllStringFunc(r.path, unescape)
		case "REJECT_REQUEST", "UNESCAPE_AND_REDIRECT":
			return r, "its path has an escaped slash"
		}
	}
	r.headers = maps.Clone(r.headers)
	for name := range r.headers {
		if !strings.Contains(name, "_") {
			continue
		}
		switch rules.Underscores {
		case "REJECT_REQUEST":
			return r, "a header's name has an underscore"
		case "DROP_HEADER":
			delete(r.headers, name)
		}
	}
	if rules.Path {
		r.path = percentEscape.ReplaceAllStringFunc(r.path, unescapeUnreserved)
		r.path = strings.ReplaceAll(r.path, `\`, "/")
		r.path = removeDotSegments(r.path)
	}
	if rules.MergeSlashes {
		r.path = mergeSlashes(r.path)
	}
	return r, ""
}

func mergeSlashes(path string) string { return repeatedSlashes.ReplaceAllString(path, "/") }

func unescape(escape string) string {
	text, _ := url.PathUnescape(escape) // the expressions match only valid escapes
	return text
}

// unescapeUnreserved decodes an escape only if its character needs none.
func unescapeUnreserved(escape string) string {
	text := unescape(escape)
	if url.QueryEscape(text) == text {
		return text
	}
	return escape
}

// removeDotSegments resolves "." and "..". Unlike path.Clean, it keeps repeated and trailing slashes.
func removeDotSegments(path string) string {
	var kept []string
	segments := strings.Split(path, "/")[1:]
	for i, segment := range segments {
		if segment != "." && segment != ".." {
			kept = append(kept, segment)
			continue
		}
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	return "/" + strings.Join(kept, "/")
}
