package resolve

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-bexpr/grammar"
)

// subsetFilter selects the instances of a subset. The library only parses the expression: its evaluator no longer reads
// a selector such as Checks.Status as Consul does, which is true when any check matches.
type subsetFilter func(*api.ServiceEntry) bool

// maxFilterSteps bounds the parser, whose time grows exponentially with nested parentheses.
const maxFilterSteps = 2_000_000

// parseFilter returns a filter that selects nothing when it also returns an error.
func parseFilter(text string) (subsetFilter, error) {
	if strings.TrimSpace(text) == "" {
		return func(*api.ServiceEntry) bool { return true }, nil
	}
	tree, err := grammar.Parse("", []byte(keepSlashes(text)), grammar.MaxExpressions(maxFilterSteps))
	var f subsetFilter
	if err == nil {
		f, err = compileFilter(tree)
	}
	if err != nil {
		return func(*api.ServiceEntry) bool { return false }, err
	}
	return f, nil
}

var quoted = regexp.MustCompile("`[^`]*`|\"[^\"]*\"")

// keepSlashes escapes the slash that starts a string. The parser would take "/api" for a JSON pointer, and give api.
func keepSlashes(text string) string {
	return quoted.ReplaceAllStringFunc(text, func(literal string) string {
		if rest, ok := strings.CutPrefix(literal, `"/`); ok {
			return `"\x2f` + rest
		}
		return literal
	})
}

func compileFilter(node any) (subsetFilter, error) {
	switch n := node.(type) {
	case *grammar.UnaryExpression:
		operand, err := compileFilter(n.Operand)
		return func(i *api.ServiceEntry) bool { return !operand(i) }, err
	case *grammar.BinaryExpression:
		left, leftErr := compileFilter(n.Left)
		right, rightErr := compileFilter(n.Right)
		err := errors.Join(leftErr, rightErr)
		if n.Operator == grammar.BinaryOpAnd {
			return func(i *api.ServiceEntry) bool { return left(i) && right(i) }, err
		}
		return func(i *api.ServiceEntry) bool { return left(i) || right(i) }, err
	case *grammar.MatchExpression:
		return compileMatch(n)
	}
	return nil, errors.New("it uses syntax that Consul's filters do not have")
}

func compileMatch(m *grammar.MatchExpression) (subsetFilter, error) {
	if !selectable(reflect.TypeFor[api.ServiceEntry](), m.Selector.Path) {
		return nil, fmt.Errorf("an instance has no field %q", m.Selector)
	}
	text := orZero(m.Value).Raw
	var test func(reflect.Value) bool
	negated := false
	switch m.Operator {
	case grammar.MatchEqual, grammar.MatchNotEqual:
		negated = m.Operator == grammar.MatchNotEqual
		test = func(v reflect.Value) bool { return fmt.Sprint(v) == text }
	case grammar.MatchIn, grammar.MatchNotIn, grammar.MatchContains, grammar.MatchNotContains:
		negated = m.Operator == grammar.MatchNotIn || m.Operator == grammar.MatchNotContains
		test = func(v reflect.Value) bool { return holds(v, text) }
	case grammar.MatchIsEmpty, grammar.MatchIsNotEmpty:
		negated = m.Operator == grammar.MatchIsEmpty
		test = func(v reflect.Value) bool { return !v.IsZero() && (!isCollection(v.Kind()) || v.Len() > 0) }
	case grammar.MatchMatches, grammar.MatchNotMatches:
		negated = m.Operator == grammar.MatchNotMatches
		pattern, err := regexp.Compile(text)
		if err != nil {
			return nil, fmt.Errorf("%q is not an RE2 expression", text)
		}
		test = func(v reflect.Value) bool { return pattern.MatchString(fmt.Sprint(v)) }
	default:
		return nil, fmt.Errorf("the operator %s is not one of Consul's", m.Operator)
	}
	return func(instance *api.ServiceEntry) bool {
		values := selectValues(reflect.ValueOf(instance), m.Selector.Path)
		return slices.ContainsFunc(values, func(v reflect.Value) bool {
			if !v.IsValid() {
				// Consul finds that a missing key matches every expression, and also that it does not.
				return negated || m.Operator == grammar.MatchMatches
			}
			return test(v) != negated
		})
	}, nil
}

func isCollection(kind reflect.Kind) bool { return kind == reflect.Slice || kind == reflect.Map }

// holds reports whether a map has a key, a list an item, or a text a part.
func holds(v reflect.Value, text string) bool {
	is := func(item reflect.Value) bool { return fmt.Sprint(item) == text }
	switch v.Kind() { //nolint:exhaustive // everything else is read as text
	case reflect.Map:
		return slices.ContainsFunc(v.MapKeys(), is)
	case reflect.Slice:
		for _, item := range v.Seq2() {
			if is(item) {
				return true
			}
		}
		return false
	}
	return strings.Contains(fmt.Sprint(v), text)
}

// selectable reports whether a type has a path of fields and map keys, which passes through lists.
func selectable(t reflect.Type, path []string) bool {
	switch {
	case len(path) == 0:
		return true
	case t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice:
		return selectable(t.Elem(), path)
	case t.Kind() == reflect.Map:
		return selectable(t.Elem(), path[1:])
	case t.Kind() == reflect.Struct:
		field, ok := t.FieldByName(path[0])
		return ok && field.IsExported() && selectable(field.Type, path[1:])
	}
	return false
}

// selectValues returns one value for each item of a list on the path, and the zero Value for a missing map key.
func selectValues(v reflect.Value, path []string) (values []reflect.Value) {
	switch {
	case len(path) == 0 || !v.IsValid():
		return []reflect.Value{v}
	case v.Kind() == reflect.Pointer && v.IsNil():
		return selectValues(reflect.Zero(v.Type().Elem()), path)
	case v.Kind() == reflect.Pointer:
		return selectValues(v.Elem(), path)
	case v.Kind() == reflect.Map:
		return selectValues(v.MapIndex(reflect.ValueOf(path[0])), path[1:])
	case v.Kind() == reflect.Struct:
		return selectValues(v.FieldByName(path[0]), path[1:])
	}
	for _, item := range v.Seq2() {
		values = append(values, selectValues(item, path)...)
	}
	return values
}
