package oracle

import (
	"fmt"
	"maps"
	"slices"
)

// object is a JSON object. Resources are compared in that form, so that no field can be overlooked.
type object = map[string]any

// at returns the object at a path, or nil.
func at(o object, path ...string) object {
	for _, key := range path {
		o, _ = o[key].(object)
	}
	return o
}

// items returns the objects in a list, or the values of an object in the order of their keys.
func items(value any) (found []object) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if o, ok := item.(object); ok {
				found = append(found, o)
			}
		}
	case object:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			found = append(found, value[key].(object))
		}
	}
	return found
}

func text(value any) string {
	if value == nil {
		return ""
	}
	return fmt.Sprint(value)
}

// walk visits each object in a value, the inner ones first.
func walk(value any, visit func(object)) {
	switch value := value.(type) {
	case object:
		for _, inner := range value {
			walk(inner, visit)
		}
		visit(value)
	case []any:
		for _, inner := range value {
			walk(inner, visit)
		}
	}
}

// keepItems removes from a list the objects that fail a test, and the list if that leaves it empty.
func keepItems(o object, key string, keep func(object) bool) {
	list, _ := o[key].([]any)
	list = slices.DeleteFunc(list, func(item any) bool { return !keep(item.(object)) })
	if len(list) == 0 {
		delete(o, key)
	} else {
		o[key] = list
	}
}

// clone copies a value and all that it holds.
func clone[T any](value T) T {
	switch original := any(value).(type) {
	case object:
		copied := object{}
		for key, inner := range original {
			copied[key] = clone(inner)
		}
		return any(copied).(T)
	case []any:
		copied := make([]any, len(original))
		for i, inner := range original {
			copied[i] = clone(inner)
		}
		return any(copied).(T)
	}
	return value
}

// mismatches returns a line for each field in which two values differ.
func mismatches(path string, consul, ours any) (lines []string) {
	consulObject, isObject := consul.(object)
	if ourObject, both := ours.(object); isObject && both {
		keys := slices.Concat(slices.Collect(maps.Keys(consulObject)), slices.Collect(maps.Keys(ourObject)))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			lines = append(lines, mismatches(path+"/"+key, consulObject[key], ourObject[key])...)
		}
		return lines
	}
	consulList, isList := consul.([]any)
	if ourList, both := ours.([]any); isList && both && len(consulList) == len(ourList) {
		for i := range consulList {
			lines = append(lines, mismatches(fmt.Sprintf("%s/%d", path, i), consulList[i], ourList[i])...)
		}
		return lines
	}
	if fmt.Sprintf("%#v", consul) == fmt.Sprintf("%#v", ours) {
		return nil
	}
	return []string{fmt.Sprintf("%s\n    Consul: %.400s\n    xds:    %.400s", path, fmt.Sprint(consul), fmt.Sprint(ours))}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
