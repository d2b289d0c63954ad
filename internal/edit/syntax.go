package edit

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// maxDepth is far beyond any real file. The parsers recurse, so they must not meet more.
const maxDepth = 64

const byteOrderMark = "\uFEFF"

// node is a value in a file, whichever its syntax.
type node struct {
	line  int
	shape shape
	// text is that of a string, a number or a boolean.
	text    string
	items   []*node
	members []member
}

// member is a key of a block with its value. A block may repeat a key.
type member struct {
	line  int
	key   string
	value *node
	// field is TYPE.FIELD, once it is known what the key stands for.
	field string
}

// holding returns the member with one of its items for a value.
func (m member) holding(item *node) member {
	m.line = item.line
	m.value = item
	return m
}

// shape is the type of a node.
type shape int

const (
	aNull shape = iota + 1
	aString
	aNumber
	aBoolean
	aList
	aBlock
)

// asList takes a lone value for a list of one.
func (n *node) asList() []*node {
	if n.shape == aList {
		return n.items
	}
	return []*node{n}
}

func (n *node) isScalar() bool { return n.shape != aList && n.shape != aBlock }

// find returns the last member that has one of some keys in any spelling, or nil.
func (n *node) find(keys ...string) (found *member) {
	for i := range n.members {
		for _, key := range keys {
			if foldKey(n.members[i].key) == foldKey(key) {
				found = &n.members[i]
			}
		}
	}
	return found
}

var separators = strings.NewReplacer("_", "", "-", "")

// foldKey gives all spellings of a key one form.
func foldKey(key string) string { return separators.Replace(strings.ToLower(key)) }

// parse returns the block that a file's text stands for. The caller fills in the File of a mistake.
func parse(text string) (*node, *MistakeError) {
	text = strings.TrimPrefix(text, byteOrderMark)
	start := strings.TrimSpace(text)
	switch {
	case strings.HasPrefix(text, "\xff\xfe"), strings.HasPrefix(text, "\xfe\xff"), strings.Contains(text, "\x00"):
		return nil, mistakeAt(1, "the file is UTF-16 or binary; save it as UTF-8")
	case !utf8.ValidString(text):
		return nil, mistakeAt(firstInvalidLine(text), "this line is not UTF-8; save the file as UTF-8")
	case strings.HasPrefix(start, "{"):
		return parseJSON(text)
	case strings.Contains(start, "\r") && !strings.Contains(start, "\n"):
		return nil, mistakeAt(1, "the lines end in CR alone; save the file with LF or CRLF")
	case strings.HasPrefix(start, "["):
		return nil, mistakeAt(1, "the file holds a list; give each config entry a file of its own")
	}
	return parseHCL(text)
}

func firstInvalidLine(text string) int {
	number := 1
	for line := range strings.Lines(text) {
		if !utf8.ValidString(line) {
			break
		}
		number++
	}
	return number
}

func mistakeAt(line int, format string, args ...any) *MistakeError {
	return &MistakeError{Line: max(line, 1), Message: fmt.Sprintf(format, args...)}
}

func nestedTooDeeply(line int) *MistakeError {
	return mistakeAt(line, "blocks and lists are nested more than %d deep", maxDepth)
}
