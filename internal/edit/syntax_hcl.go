package edit

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
	"github.com/hashicorp/hcl/hcl/scanner"
	"github.com/hashicorp/hcl/hcl/token"
)

func parseHCL(text string) (root *node, mistake *MistakeError) {
	source := []byte(strings.ReplaceAll(text, "\r\n", "\n"))
	line := 1
	// The library panics on some input, such as a number that is too large or a bad escape.
	defer func() {
		if recover() != nil {
			root, mistake = nil, mistakeAt(line, "this is not valid HCL: a number or a string cannot be read")
		}
	}()
	if mistake := checkTokens(source, &line); mistake != nil {
		return nil, mistake
	}
	file, err := parser.Parse(source)
	if err != nil {
		if positioned, ok := errors.AsType[*parser.PosError](err); ok {
			line = min(line, positioned.Pos.Line)
		}
		// The parser's own words may quote a secret.
		return nil, mistakeAt(line, "this is not valid HCL: expected key = value or key { ... }, "+
			"with strings in double quotes and commas between a list's items")
	}
	return fromHCL(&ast.ObjectType{List: file.Node.(*ast.ObjectList)}), nil
}

// checkTokens finds what the parser would choke on, pass over, or report without its line. It keeps line current.
func checkTokens(source []byte, line *int) (mistake *MistakeError) {
	tokens := scanner.New(source)
	tokens.Error = func(_ token.Pos, message string) {
		if message == "illegal char" {
			message += "; if this is JSON, nothing may come before its {, not even a comment"
		}
		mistake = cmp.Or(mistake, &MistakeError{Message: "this is not valid HCL: " + message})
	}
	var open []token.Token
	var last token.Token
	// Each label of a block is a level too.
	labels := 0
	for next := tokens.Scan(); next.Type != token.EOF || mistake != nil; next = tokens.Scan() {
		*line = max(next.Pos.Line, 1)
		if mistake != nil {
			mistake.Line = *line
			return mistake
		}
		switch next.Type {
		case token.COMMENT:
			continue
		case token.LBRACE, token.LBRACK:
			open = append(open, next)
		case token.RBRACE, token.RBRACK:
			if len(open) == 0 || (open[len(open)-1].Type == token.LBRACE) != (next.Type == token.RBRACE) {
				return mistakeAt(*line, "this is not valid HCL: this %s closes nothing", next.Text)
			}
			open = open[:len(open)-1]
		case token.STRING, token.HEREDOC, token.NUMBER, token.FLOAT:
			next.Value()
		default:
		}
		if last.Type == token.ASSIGN && !startsValue(next.Type) {
			return lacksValue(last)
		}
		labels++
		if next.Type != token.IDENT && next.Type != token.STRING {
			labels = 0
		}
		if len(open)+labels > maxDepth {
			return nestedTooDeeply(*line)
		}
		last = next
	}
	if len(open) > 0 {
		innermost := open[len(open)-1]
		return mistakeAt(innermost.Pos.Line, "this is not valid HCL: this %s is never closed", innermost.Text)
	}
	if last.Type == token.ASSIGN {
		return lacksValue(last)
	}
	return nil
}

func startsValue(t token.Type) bool {
	return slices.Contains([]token.Type{
		token.STRING, token.HEREDOC, token.NUMBER, token.FLOAT, token.BOOL, token.LBRACE, token.LBRACK,
	}, t)
}

func lacksValue(assign token.Token) *MistakeError {
	return mistakeAt(assign.Pos.Line, "this is not valid HCL: no value follows the =; a string needs double quotes")
}

func fromHCL(value ast.Node) *node {
	n := &node{line: max(value.Pos().Line, 1)}
	switch value := value.(type) {
	case *ast.ObjectType:
		n.shape = aBlock
		for _, item := range value.List.Items {
			n.members = append(n.members, memberOf(item.Keys, fromHCL(item.Val)))
		}
	case *ast.ListType:
		n.shape = aList
		for _, item := range value.List {
			n.items = append(n.items, fromHCL(item))
		}
	case *ast.LiteralType:
		n.shape = shapeOf(value.Token.Type)
		n.text = fmt.Sprint(value.Token.Value())
	}
	return n
}

// memberOf reads `a "b" {...}` as `a { b {...} }`.
func memberOf(keys []*ast.ObjectKey, value *node) member {
	line := keys[0].Pos().Line
	if len(keys) > 1 {
		value = &node{line: line, shape: aBlock, members: []member{memberOf(keys[1:], value)}}
	}
	return member{line: line, key: fmt.Sprint(keys[0].Token.Value()), value: value}
}

func shapeOf(literal token.Type) shape {
	switch literal {
	case token.NUMBER, token.FLOAT:
		return aNumber
	case token.BOOL:
		return aBoolean
	default:
		return aString
	}
}
