package edit

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
)

// maxMistakes bounds those of one file.
const maxMistakes = 20

// decoder fills the types of Consul's api module from one file, as loosely as Consul does. That module's own decoder
// knows no lines, no snake_case and no unknown keys. No message shows a value, since it may be a secret.
type decoder struct {
	file string
	// snakeCase is set for a format whose keys Consul takes only that way.
	snakeCase bool
	mistakes  []error
	// notes are about spellings that Consul would not take.
	notes []string
	// fields holds each struct field that has been set to something, as TYPE.FIELD.
	fields []string
}

func (d *decoder) fail(line int, format string, args ...any) {
	if len(d.mistakes) == maxMistakes {
		return
	}
	mistake := mistakeAt(line, format, args...)
	mistake.File = d.file
	d.mistakes = append(d.mistakes, mistake)
}

func (d *decoder) note(line int, format string, args ...any) {
	// A file in another style throughout would have one for each key.
	const maxNotes = 3
	text := fmt.Sprintf("line %d: ", line) + fmt.Sprintf(format, args...)
	if len(d.notes) < maxNotes && !slices.Contains(d.notes, text) {
		d.notes = append(d.notes, text)
	}
}

// decode adds a member's value to what target holds.
func (d *decoder) decode(m member, target reflect.Value) {
	switch {
	case m.value.shape == aNull:
	case target.Kind() == reflect.Pointer:
		if target.IsNil() {
			target.Set(reflect.New(target.Type().Elem()))
		}
		d.decode(m, target.Elem())
	case target.Kind() == reflect.Slice && target.Type() != reflect.TypeFor[[]byte]():
		d.decodeList(m, target)
	case m.value.shape == aList && (target.Kind() == reflect.Map || len(m.value.items) == 1):
		// That is how JSON spells HCL's blocks.
		for _, item := range m.value.items {
			d.decode(m.holding(item), target)
		}
	case m.value.shape == aBlock && target.Kind() == reflect.Map:
		d.decodeMap(m.value, target)
	case m.value.shape == aBlock && target.Kind() == reflect.Struct:
		d.decodeStruct(m.value, target)
	case !m.value.isScalar() || !setScalar(m.value, target):
		d.fail(m.line, "%s must be %s", shownKey(m.key), expected(target))
	case target.Kind() == reflect.String:
		d.respell(m, target)
	}
}

func (d *decoder) decodeList(m member, target reflect.Value) {
	for _, item := range m.value.asList() {
		if item.shape == aNull {
			d.fail(item.line, "%s must not hold a null", shownKey(m.key))
			continue
		}
		value := reflect.New(target.Type().Elem()).Elem()
		d.decode(m.holding(item), value)
		target.Set(reflect.Append(target, value))
	}
}

func (d *decoder) decodeMap(block *node, target reflect.Value) {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	if target.Type().Elem().Kind() == reflect.Interface {
		maps.Copy(target.Interface().(map[string]any), opaqueBlock(block))
		return
	}
	for _, m := range block.members {
		value := reflect.New(target.Type().Elem()).Elem()
		d.decode(m, value)
		target.SetMapIndex(reflect.ValueOf(m.key), value)
	}
}

func (d *decoder) decodeStruct(block *node, target reflect.Value) {
	// Consul merges two spellings of a key, but not the same one twice.
	seen := map[string]bool{}
	for _, m := range block.members {
		if len(d.mistakes) == maxMistakes {
			return
		}
		field := d.fieldFor(m, target.Type())
		if field == nil {
			continue
		}
		m.field = target.Type().Name() + "." + field.Name
		value := target.FieldByIndex(field.Index)
		switch kind := indirect(field.Type).Kind(); {
		case seen[m.key] && kind == reflect.Struct:
			d.fail(m.line, "%s is given twice; Consul takes only one such block", shownKey(m.key))
		case seen[m.key] && kind != reflect.Slice && kind != reflect.Map:
			d.note(m.line, "%s is given twice, and the last one counts", shownKey(m.key))
		}
		seen[m.key] = true
		d.decode(m, value)
		if !value.IsZero() {
			d.fields = append(d.fields, m.field)
		}
	}
}

func indirect(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}
