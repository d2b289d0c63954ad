package resolve

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"

	"github.com/xds/xds/internal/mesh"
)

// settings reads one of Consul's free-form config maps as loosely as people write them: any letter case, snake_case
// or CamelCase, numbers as strings, blocks as one-item lists. A bad value is reported and the next layer's is used.
// settings_values.go has a method for each type of value.
type settings struct {
	problems *mesh.Problems
	// values holds the candidates for each folded key, strongest first.
	values map[string][]setting
	// asked holds the keys that are known, as the docs spell them.
	asked []string
}

// setting is a key and its value, as one layer has them.
type setting struct {
	key    string
	value  any
	origin mesh.Subject
	// checkedByName is set in a registration whose overrides Consul has checked the right to, by their keys.
	checkedByName bool
}

func (s setting) subject() mesh.Subject {
	return mesh.Subject{
		Kind:    mesh.AboutKey,
		Service: s.origin.Service,
		Name:    s.key,
		Text:    fmt.Sprintf("key %q in %s", s.key, s.origin),
	}
}

// shown returns the start of the value, for a Problem.
func (s setting) shown() string {
	encoded, _ := json.Marshal(s.value) // it came from JSON
	return fmt.Sprintf("%.80s", encoded)
}

func newSettings(problems *mesh.Problems) *settings {
	const usualKeys = 20
	return &settings{problems: problems, values: map[string][]setting{}, asked: make([]string, 0, usualKeys)}
}

// addLayer adds values that count where the earlier layers are silent.
func (s *settings) addLayer(origin mesh.Subject, values map[string]any) {
	s.add(setting{origin: origin}, values)
}

// addRegistered is addLayer for a config map in a registration.
func (s *settings) addRegistered(c *consul, origin mesh.Subject, values map[string]any) {
	s.add(setting{origin: origin, checkedByName: c.cluster.ChecksOverrides}, values)
}

// add makes a setting like layer of each value.
func (s *settings) add(layer setting, values map[string]any) {
	for _, key := range sortedKeys(values) {
		value := values[key]
		if text, isText := value.(string); value == nil || isText && strings.TrimSpace(text) == "" {
			continue
		}
		folded := foldKey(key)
		candidates := s.values[folded]
		// The agent copies central values into the registration. The place to fix them is still the central one.
		last := len(candidates) - 1
		if last >= 0 && fmt.Sprint(candidates[last].value) == fmt.Sprint(value) {
			candidates = candidates[:last]
		}
		layer.key = key
		layer.value = value
		s.values[folded] = append(candidates, layer)
	}
}

// foldKey gives all spellings of a key one form.
func foldKey(key string) string { return string(appendFolded(nil, key)) }

func appendFolded(folded []byte, key string) []byte {
	for _, r := range key {
		switch {
		case 'a' <= r && r <= 'z':
			folded = append(folded, byte(r))
		case r != '_' && r != '-' && r != ' ':
			folded = utf8.AppendRune(folded, unicode.ToLower(r))
		}
	}
	return folded
}

// candidates returns the values of a key. It allocates nothing, since each build asks for some hundred keys.
func (s *settings) candidates(key string) []setting {
	if len(s.values) == 0 {
		return nil
	}
	var room [64]byte
	return s.values[string(appendFolded(room[:0], key))]
}

// lookUp returns the value of a key in any spelling, or the zero value.
func lookUp[V any](values map[string]V, key string) (none V) {
	if value, ok := values[key]; ok {
		return value
	}
	for _, spelled := range sortedKeys(values) {
		if foldKey(spelled) == foldKey(key) {
			return values[spelled]
		}
	}
	return none
}

// sortedKeys allocates nothing for an empty map, as most are.
func sortedKeys[K cmp.Ordered, V any](values map[K]V) []K {
	if len(values) == 0 {
		return nil
	}
	return slices.Sorted(maps.Keys(values))
}

// read returns the strongest usable value among a key and its aliases. Want describes such a value to the user.
func read[T any](s *settings, keys []string, want string, parse func(setting) (T, bool)) (value T, set bool) {
	s.accept(keys...)
	for _, key := range keys {
		for _, candidate := range s.candidates(key) {
			if parsed, ok := parse(candidate); ok {
				return parsed, true
			}
			s.problems.Report(mesh.UnusableValue, candidate.subject(),
				fmt.Sprintf("%s is not %s, so it is ignored", candidate.shown(), want),
				"set it to "+want)
		}
	}
	return value, false
}

// has reports whether any layer sets a key, to a usable value or not.
func (s *settings) has(key string) bool { return len(s.candidates(key)) > 0 }

// lacks accepts a key, and reports whether no layer sets it.
func (s *settings) lacks(key string) bool {
	s.accept(key)
	return !s.has(key)
}

// accept marks keys as known.
func (s *settings) accept(keys ...string) { s.asked = append(s.asked, keys...) }

// reportUnread reports the keys that nothing asked for.
func (s *settings) reportUnread() {
	if len(s.values) == 0 {
		return
	}
	known := map[*setting]bool{}
	for _, key := range s.asked {
		if candidates := s.candidates(key); len(candidates) > 0 {
			known[&candidates[0]] = true
		}
		if len(known) == len(s.values) {
			return
		}
	}
	for _, key := range sortedKeys(s.values) {
		if known[&s.values[key][0]] {
			continue
		}
		fix := "remove it"
		if near := Nearest(key, s.asked); near != "" {
			fix = fmt.Sprintf("did you mean %q?", near)
		}
		s.problems.Report(mesh.KeyNotRead, s.values[key][0].subject(), "nothing reads this key", fix)
	}
}

// keys returns the keys as they were spelled, for a block whose keys are the user's own names.
func (s *settings) keys() (keys []string) {
	for _, candidates := range s.values {
		keys = append(keys, candidates[0].key)
	}
	slices.Sort(keys)
	return keys
}

// Nearest returns the candidate that a typo most likely stands for, or "".
func Nearest(typed string, candidates []string) (nearest string) {
	limit := len(typed)/3 + 2
	for _, candidate := range candidates {
		if distance := levenshtein.ComputeDistance(foldKey(typed), foldKey(candidate)); distance < limit {
			nearest = candidate
			limit = distance
		}
	}
	return nearest
}

// asMap gives a typed part of a config entry the form of a config map, without its zero values.
func asMap(typed any) (values map[string]any) {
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
