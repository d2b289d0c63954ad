package state

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// The api module drops the fields that it does not know, and one of those may restrict access. This file keeps them.

// NewerField is a field of a config entry that the api module lacks, and that is set.
type NewerField struct {
	// Path is such as TLS.Incoming.ECDHCurves or Routes[0].Match.Body.
	Path string
	// Value is as JSON decodes it.
	Value any
	// Source is set for a field in a source of a service-intentions entry. Path then starts there.
	Source *api.SourceIntention
}

// newerEntry carries such fields into the Store, where a Reader finds them beside the plain entry.
type newerEntry struct {
	api.ConfigEntry
	fields []NewerField
}

// WithNewerFields returns an entry that takes some fields along into the Store.
func WithNewerFields(plain api.ConfigEntry, fields []NewerField) api.ConfigEntry {
	if len(fields) == 0 {
		return plain
	}
	return newerEntry{ConfigEntry: plain, fields: fields}
}

// SplitEntry undoes WithNewerFields.
func SplitEntry(entry api.ConfigEntry) (plain api.ConfigEntry, fields []NewerField) {
	if newer, ok := entry.(newerEntry); ok {
		return newer.ConfigEntry, newer.fields
	}
	return entry, nil
}

// NewerFields returns those of a config entry.
func (r *Reader) NewerFields(kind, name string) []NewerField {
	found := r.entryRow(kind, name)
	if found == nil {
		return nil
	}
	return found.Newer
}

// NewerFieldOf returns the path of a newer field that bears on a source: its own, or one of its whole entry.
func NewerFieldOf(fields []NewerField, source *api.SourceIntention) string {
	for _, field := range fields {
		if field.Source == nil || SameCallers(field.Source, source) {
			return field.Path
		}
	}
	return ""
}

// SameCallers reports whether two sources name the same callers.
func SameCallers(a, b *api.SourceIntention) bool {
	return a.Name == b.Name &&
		a.Namespace == b.Namespace &&
		a.Partition == b.Partition &&
		a.Peer == b.Peer &&
		a.SamenessGroup == b.SamenessGroup
}

// DecodeEntry reads a config entry from decoded JSON, WithNewerFields.
func DecodeEntry(raw map[string]any) (api.ConfigEntry, error) {
	entry, err := api.DecodeConfigEntry(raw)
	if err != nil {
		return nil, err
	}
	fields := slices.DeleteFunc(newerFields(raw, reflect.ValueOf(entry), NewerField{}), func(field NewerField) bool {
		// Consul derives this one from Config.
		return entry.GetKind() == api.ProxyDefaults && field.Path == "Protocol"
	})
	return WithNewerFields(entry, fields), nil
}

// newerFields returns what some JSON holds and the value decoded from it does not. At says where both are.
func newerFields(raw any, decoded reflect.Value, at NewerField) (found []NewerField) {
	if decoded.Kind() == reflect.Pointer {
		if source, ok := decoded.Interface().(*api.SourceIntention); ok {
			at = NewerField{Source: source}
		}
		decoded = decoded.Elem()
	}
	switch raw := raw.(type) {
	case []any:
		for i := 0; decoded.Kind() == reflect.Slice && i < min(len(raw), decoded.Len()); i++ {
			item := NewerField{Path: fmt.Sprintf("%s[%d]", at.Path, i), Source: at.Source}
			found = append(found, newerFields(raw[i], decoded.Index(i), item)...)
		}
	case map[string]any:
		// A map of plain values, such as Config or Meta, takes any key.
		isMapOfStructs := decoded.Kind() == reflect.Map && decoded.Type().Elem().Kind() == reflect.Struct
		if decoded.Kind() != reflect.Struct && !isMapOfStructs {
			return nil
		}
		for _, key := range slices.Sorted(maps.Keys(raw)) {
			field := NewerField{Path: strings.TrimPrefix(at.Path+"."+key, "."), Source: at.Source}
			if known := member(decoded, key); known.IsValid() {
				found = append(found, newerFields(raw[key], known, field)...)
			} else if !isUnset(raw[key]) && !isBookkeeping(key, raw[key]) {
				field.Value = raw[key]
				found = append(found, field)
			}
		}
	}
	return found
}

// member returns the part of a struct or a map into which the api module decodes a key, or the zero Value.
func member(decoded reflect.Value, key string) reflect.Value {
	if decoded.Kind() == reflect.Map {
		return decoded.MapIndex(reflect.ValueOf(key))
	}
	if field := decoded.FieldByName(key); field.IsValid() {
		return field
	}
	return decoded.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, key) })
}

// isUnset reports whether a value is what Consul sends for a field that nobody has set.
func isUnset(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		for key, inner := range value {
			if !isUnset(inner) && !isDefaultTenant(key, inner) {
				return false
			}
		}
		return true
	case []any:
		return len(value) == 0
	case string:
		return value == "" || value == "0s" || value == "0001-01-01T00:00:00Z"
	}
	return value == nil || reflect.ValueOf(value).IsZero()
}

// isBookkeeping reports whether a field means nothing to a proxy. Consul fills in most of these by itself.
func isBookkeeping(key string, value any) bool {
	switch key {
	case "Hash", "CreateIndex", "ModifyIndex", "CreatedAt", "UpdatedAt", "Meta":
		return true
	case "Kind", "Name":
		// The api module's mesh entry has neither, and its exported-services no Kind.
		return value == api.MeshConfig || key == "Kind" && value == api.ExportedServices
	}
	return isDefaultTenant(key, value)
}

func isDefaultTenant(key string, value any) bool {
	return (key == "Namespace" || key == "Partition") && value == "default"
}
