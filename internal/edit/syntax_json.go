package edit

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"
)

func parseJSON(text string) (*node, *MistakeError) {
	// Only Unmarshal tells where a syntax error is in the whole text.
	err := json.Unmarshal([]byte(text), new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		read := strings.TrimRight(text[:syntax.Offset], "\r\n")
		return nil, mistakeAt(1+strings.Count(read, "\n"), "this is not valid JSON: %v", err)
	}
	tokens := &jsonTokens{Decoder: json.NewDecoder(strings.NewReader(text)), text: text, line: 1}
	tokens.UseNumber()
	return tokens.value(0)
}

// jsonTokens reads valid JSON, and counts its lines.
type jsonTokens struct {
	*json.Decoder
	text string
	// line is that of the last token, which ends at offset.
	line   int
	offset int64
}

func (t *jsonTokens) next() json.Token {
	token, _ := t.Token() // the text is valid
	t.line += strings.Count(t.text[t.offset:t.InputOffset()], "\n")
	t.offset = t.InputOffset()
	return token
}

func (t *jsonTokens) value(depth int) (*node, *MistakeError) {
	switch token := t.next().(type) {
	case string:
		return &node{line: t.line, shape: aString, text: token}, nil
	case json.Number:
		return &node{line: t.line, shape: aNumber, text: token.String()}, nil
	case bool:
		return &node{line: t.line, shape: aBoolean, text: strconv.FormatBool(token)}, nil
	case json.Delim:
		if depth == maxDepth {
			return nil, nestedTooDeeply(t.line)
		}
		if token == '[' {
			return t.list(depth + 1)
		}
		return t.block(depth + 1)
	}
	return &node{line: t.line, shape: aNull}, nil
}

func (t *jsonTokens) list(depth int) (*node, *MistakeError) {
	list := &node{line: t.line, shape: aList}
	for t.More() {
		item, mistake := t.value(depth)
		if mistake != nil {
			return nil, mistake
		}
		list.items = append(list.items, item)
	}
	t.next()
	return list, nil
}

func (t *jsonTokens) block(depth int) (*node, *MistakeError) {
	block := &node{line: t.line, shape: aBlock}
	for t.More() {
		key, _ := t.next().(string)
		line := t.line
		value, mistake := t.value(depth)
		if mistake != nil {
			return nil, mistake
		}
		block.members = append(block.members, member{line: line, key: key, value: value})
	}
	t.next()
	return block, nil
}
