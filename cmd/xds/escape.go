package main

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
)

// safeText escapes, as Go does, the characters that a terminal would obey rather than show.
func safeText(text string) string {
	return escapeControls(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// safeJSON returns indented JSON that a terminal can show.
func safeJSON(value any) []byte { return encodeSafeJSON(value, "  ") }

// safeJSONLine is safeJSON on one line.
func safeJSONLine(value any) []byte { return encodeSafeJSON(value, "") }

func encodeSafeJSON(value any, indent string) []byte {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	_ = encoder.Encode(value) // plain data always encodes
	return []byte(escapeControls(text.String(), jsonEscape))
}

// jsonEscape escapes a character of encoded JSON. A newline there is layout, and stays.
func jsonEscape(r rune) string {
	if r == '\n' {
		return "\n"
	}
	var escape string
	for _, unit := range utf16.AppendRune(nil, r) {
		escape += fmt.Sprintf(`\u%04x`, unit)
	}
	return escape
}

func escapeControls(text string, escape func(rune) string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(escape(r))
		}
	}
	return safe.String()
}
