package resolve

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/xds/xds/internal/mesh"
)

// settings reads one of Consul's free-form config maps as loosely as people write them: any letter case, snake_case
// or CamelCase, numbers as strings, blocks as one-item lists. A bad value is reported and the next layer's is used.
type settings struct {
	*problems
	// values holds the candidates for each folded key, strongest first.
	values map[string][]setting
	asked  []string
}

type setting struct {
	key, origin string
	value       any
}

func (s setting) subject() string { return fmt.Sprintf("key %q in %s", s.key, s.origin) }

func newSettings(p *problems) *settings {
	return &settings{problems: p, values: map[string][]setting{}}
}

// under adds a layer that counts where the earlier ones are silent.
func (s *settings) under(origin string, values map[string]any) *settings {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := values[key]
		if value == nil || value == "" {
			continue
		}
		candidates := s.values[foldKey(key)]
		// The agent copies central values into the registration. The place to fix them is still the central one.
		if last := len(candidates) - 1; last >= 0 && fmt.Sprint(candidates[last].value) == fmt.Sprint(value) {
			candidates = candidates[:last]
		}
		s.values[foldKey(key)] = append(candidates, setting{key: key, origin: origin, value: value})
	}
	return s
}

func foldKey(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

func lookUp(values map[string]any, key string) any {
	if value, ok := values[key]; ok {
		return value
	}
	for _, spelled := range slices.Sorted(maps.Keys(values)) {
		if foldKey(spelled) == foldKey(key) {
			return values[spelled]
		}
	}
	return nil
}

// read returns the strongest usable value among the key and its aliases.
func read[T any](s *settings, want string, parse func(setting) (T, bool), keys ...string) (T, bool) {
	s.asked = append(s.asked, keys...)
	for _, key := range keys {
		if len(s.values) == 0 {
			break
		}
		for _, candidate := range s.values[foldKey(key)] {
			if value, ok := parse(candidate); ok {
				return value, true
			}
			shown, _ := json.Marshal(candidate.value)
			s.report(mesh.BadValue, candidate.subject(), fmt.Sprintf("%.80s is not %s, so it is ignored", shown, want), "set it to "+want)
		}
	}
	var zero T
	return zero, false
}

// accept marks keys that are valid but mean nothing to xDS.
func (s *settings) accept(keys ...string) { s.asked = append(s.asked, keys...) }

// finish reports the keys that nothing asked for.
func (s *settings) finish() {
	if len(s.values) == 0 {
		return
	}
	known := map[string]bool{}
	for _, key := range s.asked {
		known[foldKey(key)] = true
	}
	for _, key := range slices.Sorted(maps.Keys(s.values)) {
		if known[key] {
			continue
		}
		fix := "remove it"
		if near := Nearest(key, s.asked); near != "" {
			fix = fmt.Sprintf("did you mean %q?", near)
		}
		s.report(mesh.UnknownKey, s.values[key][0].subject(), "nothing reads this key", fix)
	}
}

// Nearest returns the candidate that a typo most likely stands for, or "".
func Nearest(typed string, candidates []string) string {
	best, limit := "", len(typed)/3+2
	for _, candidate := range candidates {
		if d := levenshtein.ComputeDistance(foldKey(typed), foldKey(candidate)); d < limit {
			best, limit = candidate, d
		}
	}
	return best
}

func (s *settings) text(keys ...string) string {
	text, _ := read(s, "a string", func(c setting) (string, bool) { return asText(c.value) }, keys...)
	return text
}

func (s *settings) choice(key string, choices ...string) string {
	text, _ := read(s, "one of "+strings.Join(choices, ", "), func(c setting) (string, bool) {
		text, _ := asText(c.value)
		return strings.ToLower(text), slices.Contains(choices, strings.ToLower(text))
	}, key)
	return text
}

func (s *settings) protocol() mesh.Protocol {
	return mesh.Protocol(s.choice("protocol", "tcp", "http", "http2", "grpc"))
}

func (s *settings) flag(keys ...string) bool {
	on, _ := read(s, "true or false", func(c setting) (bool, bool) {
		on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(fmt.Sprint(c.value))))
		return on, err == nil
	}, keys...)
	return on
}

// optional returns nil when the key is not set.
func (s *settings) optional(key string, most uint32) *uint32 {
	n, ok := read(s, fmt.Sprintf("a whole number from 0 to %d", most), func(c setting) (uint32, bool) {
		n, ok := asNumber(c.value)
		return uint32(n), ok && n <= float64(most)
	}, key)
	if !ok {
		return nil
	}
	return &n
}

func (s *settings) count(key string) uint32 { return orZero(s.optional(key, math.MaxUint32)) }

func (s *settings) port(key string) uint16 { return uint16(orZero(s.optional(key, math.MaxUint16))) }

// duration takes a number of units, or text such as "30s". It returns nil when the key is not set.
func (s *settings) duration(key string, unit time.Duration) *time.Duration {
	want := map[time.Duration]string{time.Nanosecond: "nanoseconds", time.Millisecond: "milliseconds"}[unit]
	d, ok := read(s, "a number of "+want+` or a duration such as "30s"`, func(c setting) (time.Duration, bool) {
		if n, ok := asNumber(c.value); ok {
			return time.Duration(n) * unit, n*float64(unit) < math.MaxInt64
		}
		text, _ := asText(c.value)
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		return d, err == nil && d >= 0
	}, key)
	if !ok {
		return nil
	}
	return &d
}

// list takes a list of strings or one string, either with commas or spaces between items.
func (s *settings) list(keys ...string) (items []string, set bool) {
	return read(s, "a list of strings", func(c setting) (items []string, ok bool) {
		for _, item := range asList(c.value) {
			text, ok := asText(item)
			if !ok {
				return nil, false
			}
			items = append(items, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
		}
		return items, true
	}, keys...)
}

// blocks returns the nested maps under a key. The caller must finish each.
func (s *settings) blocks(keys ...string) []*settings {
	blocks, _ := read(s, "a block of keys", func(c setting) (blocks []*settings, ok bool) {
		for _, item := range asList(c.value) {
			values, ok := item.(map[string]any)
			if !ok {
				return nil, false
			}
			blocks = append(blocks, newSettings(s.problems).under(c.key+" in "+c.origin, values))
		}
		return blocks, true
	}, keys...)
	return blocks
}

// block merges the maps under a key, as HCL gives one map for each time that a block is written. It is nil when the
// key is not set.
func (s *settings) block(keys ...string) *settings {
	var merged *settings
	for _, block := range s.blocks(keys...) {
		if merged != nil {
			maps.Copy(block.values, merged.values)
		}
		merged = block
	}
	return merged
}

// keys returns the keys as they were spelled, for a block whose keys are the user's own names.
func (s *settings) keys() []string {
	var keys []string
	for _, candidates := range s.values {
		keys = append(keys, candidates[0].key)
	}
	slices.Sort(keys)
	return keys
}

func (s *settings) override(key string) mesh.Override {
	override, _ := read(s, "a JSON object", func(c setting) (mesh.Override, bool) {
		text, ok := c.value.(string)
		if list := asList(c.value); !ok && len(list) == 1 {
			encoded, _ := json.Marshal(list[0])
			text = string(encoded)
		}
		text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
		return mesh.Override{JSON: text, Origin: c.subject()}, strings.HasPrefix(text, "{") && json.Valid([]byte(text))
	}, key)
	return override
}

func asList(value any) []any {
	if list, ok := value.([]any); ok {
		return list
	}
	return []any{value}
}

func asText(value any) (string, bool) {
	switch v := value.(type) {
	case string:
		return strings.TrimSpace(v), true
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64), true
	case int:
		return strconv.Itoa(v), true
	}
	return "", false
}

// asNumber accepts whole numbers that are not negative.
func asNumber(value any) (float64, bool) {
	text, _ := asText(value)
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && n == math.Trunc(n)
}

// asMap gives a typed part of a config entry the form of a config map, without its zero values.
func asMap(typed any) map[string]any {
	var values map[string]any
	if encoded, err := json.Marshal(typed); err == nil {
		_ = json.Unmarshal(encoded, &values) // what was just encoded decodes
	}
	maps.DeleteFunc(values, func(_ string, value any) bool {
		// A struct that is not a pointer encodes as {} when unset, and would hide the next layer's block.
		block, isBlock := value.(map[string]any)
		return value == 0.0 || isBlock && len(block) == 0
	})
	return values
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
