package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"strings"
)

// digest is equal for equal plain data. Every part of every proxy passes through it, and JSON took three times as long.
func digest(values ...any) [sha256.Size]byte {
	return sha256.Sum256(appendValue(make([]byte, 0, 1024), reflect.ValueOf(values)))
}

// appendValue is unambiguous for values of one type: whatever varies in length is preceded by that length.
func appendValue(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return append(binary.AppendUvarint(b, uint64(v.Len())), v.String()...)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case v.IsZero():
		return append(b, 0)
	case kind == reflect.Bool:
		return append(b, 1)
	case kind == reflect.Pointer:
		return appendValue(append(b, 1), v.Elem())
	case kind == reflect.Interface:
		return appendValue(appendValue(append(b, 1), reflect.ValueOf(v.Elem().Type().String())), v.Elem())
	case kind == reflect.Slice:
		b = binary.AppendUvarint(append(b, 1), uint64(v.Len()))
		for i := range v.Len() {
			b = appendValue(b, v.Index(i))
		}
	case kind == reflect.Map && v.Type().Key().Kind() == reflect.String:
		b = binary.AppendUvarint(append(b, 1), uint64(v.Len()))
		for _, key := range slices.SortedFunc(v.Seq(), func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) }) {
			b = appendValue(appendValue(b, key), v.MapIndex(key))
		}
	default:
		panic("no digest for " + v.Type().String())
	}
	return b
}
