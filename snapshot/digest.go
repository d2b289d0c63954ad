package snapshot

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"reflect"
	"slices"
	"sync"
)

// digestBuffers holds those of digest, since allocating them would be a fifth of all that a build allocates.
var digestBuffers = sync.Pool{New: func() any { return new([]byte) }}

// digest returns a hash that is equal for equal plain data. Every part of every proxy passes through it, and JSON would
// take three times as long.
func digest(value any) [sha256.Size]byte {
	buffer := digestBuffers.Get().(*[]byte)
	defer digestBuffers.Put(buffer)
	*buffer = appendValue((*buffer)[:0], reflect.ValueOf(&value).Elem())
	return sha256.Sum256(*buffer)
}

func digestText(value any) string {
	sum := digest(value)
	return string(sum[:])
}

// appendValue encodes a value. No encoding is the start of another of its type: whatever varies in length is preceded
// by that length, and whatever can be nil by a byte that says so.
func appendValue(b []byte, v reflect.Value) []byte {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return appendText(b, v.String())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			b = appendValue(b, v.Field(i))
		}
		return b
	case kind == reflect.Array:
		return appendItems(b, v)
	case v.CanInt():
		return binary.AppendVarint(b, v.Int())
	case v.CanUint():
		return binary.AppendUvarint(b, v.Uint())
	case v.CanFloat():
		return binary.AppendUvarint(b, math.Float64bits(v.Float()))
	case v.IsZero():
		return append(b, 0)
	}
	return appendNonZero(append(b, 1), v)
}

func appendNonZero(b []byte, v reflect.Value) []byte {
	switch v.Kind() {
	case reflect.Bool:
		return b
	case reflect.Pointer:
		return appendValue(b, v.Elem())
	case reflect.Interface:
		return appendValue(appendText(b, v.Elem().Type().String()), v.Elem())
	case reflect.Slice:
		return appendItems(b, v)
	case reflect.Map:
		return appendEntries(b, v)
	default:
		panic("no digest for " + v.Type().String() + ", which is not plain data")
	}
}

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendItems(b []byte, list reflect.Value) []byte {
	b = binary.AppendUvarint(b, uint64(list.Len()))
	for i := range list.Len() {
		b = appendValue(b, list.Index(i))
	}
	return b
}

// appendEntries orders a map's entries by their encoding, which works for keys of any type.
func appendEntries(b []byte, m reflect.Value) []byte {
	entries := make([]string, 0, m.Len())
	for key, value := range m.Seq2() {
		encoded := appendValue(appendValue(b, key), value)
		entries = append(entries, string(encoded[len(b):]))
	}
	slices.Sort(entries)
	b = binary.AppendUvarint(b, uint64(len(entries)))
	for _, entry := range entries {
		b = append(b, entry...)
	}
	return b
}
