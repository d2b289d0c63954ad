package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/resolve"
)

const maxOnlyFileBytes = 1 << 20

// canary returns the list of --only or --only-file, or nil if there is neither.
func (f *fallbackFlags) canary(files *reloader) (func() *ads.Canary, error) {
	patterns, path := trimmed(f.only), strings.TrimSpace(f.onlyFile)
	switch {
	case f.only != nil && path != "":
		return nil, errors.New("--only and --only-file are both set; keep one")
	case f.only != nil && len(patterns) == 0:
		return nil, errors.New("--only is empty; " +
			"leave it out to serve every service, or write --only nothing to relay them all")
	case f.only != nil:
		fixed := newCanary(patterns)
		return func() *ads.Canary { return fixed }, nil
	case path == "":
		return nil, nil
	}
	var last *ads.Canary
	return follow(files, "list of --only-file", func() (*ads.Canary, error) {
		patterns, err := readOnlyFile(path)
		switch {
		case err != nil:
		case last == nil:
			last = newCanary(patterns)
		case !slices.Equal(patterns, last.Patterns):
			last = newCanary(patterns)
			files.log.Info("the list of --only-file has changed", "only", describeCanary(last))
		}
		return last, err
	})
}

func describeCanary(canary *ads.Canary) string {
	return fmt.Sprintf("%.500s", strings.Join(canary.Patterns, ","))
}

// newCanary matches in any letter case.
func newCanary(patterns []string) *ads.Canary {
	return &ads.Canary{Patterns: patterns, Match: func(pattern, service string) bool {
		return resolve.MatchGlob(strings.ToLower(pattern), strings.ToLower(service))
	}}
}

func readOnlyFile(path string) (patterns []string, err error) {
	text, err := readText(path, 2*maxOnlyFileBytes)
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot use --only-file: %w", err)
	case len(text) > maxOnlyFileBytes:
		return nil, fmt.Errorf("--only-file %s holds over 1 MiB; use patterns, such as web*", path)
	case strings.ContainsRune(text, 0):
		return nil, fmt.Errorf("--only-file %s is not plain text; save it as UTF-8", path)
	}
	isLineEnd := func(r rune) bool { return r == '\n' || r == '\r' }
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r) }
	for line := range strings.FieldsFuncSeq(text, isLineEnd) {
		line, _, _ = strings.Cut(line, "#")
		patterns = append(patterns, strings.FieldsFunc(line, isSeparator)...)
	}
	// A file is also empty for a moment while it is written, and that must move no proxy.
	if len(patterns) == 0 {
		return nil, fmt.Errorf("--only-file %s names no service; write * to serve them all, or nothing to relay them all",
			path)
	}
	return patterns, nil
}
