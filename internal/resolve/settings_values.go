package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xds/xds/internal/mesh"
)

// Each method here reads one type of value. Those that take several keys take a key and its aliases. All return the
// zero value for a key that is not set.

func (s *settings) text(keys ...string) string {
	text, _ := read(s, keys, "a string", func(c setting) (string, bool) { return asText(c.value) })
	return text
}

// textThat is text that must pass a test. Want describes such text to the user.
func (s *settings) textThat(key, want string, isValid func(string) bool) string {
	text, _ := read(s, []string{key}, want, func(c setting) (string, bool) {
		text, ok := asText(c.value)
		return text, ok && isValid(text)
	})
	return text
}

// verbatim is text with its spaces, and takes true and false too.
func (s *settings) verbatim(key string) string {
	text, _ := read(s, []string{key}, "a string", func(c setting) (string, bool) { return asVerbatim(c.value) })
	return text
}

// textBlocks returns blocks whose keys are the user's own names, and so stay as they are.
func (s *settings) textBlocks(key string) []map[string]string {
	blocks, _ := read(s, []string{key}, "a block of strings", func(c setting) (blocks []map[string]string, ok bool) {
		for _, item := range asList(c.value) {
			values, isBlock := item.(map[string]any)
			if !isBlock {
				return nil, false
			}
			block := map[string]string{}
			for name, value := range values {
				if block[name], ok = asVerbatim(value); !ok {
					return nil, false
				}
			}
			blocks = append(blocks, block)
		}
		return blocks, true
	})
	return blocks
}

// texts merges textBlocks.
func (s *settings) texts(key string) (values map[string]string) {
	for _, block := range s.textBlocks(key) {
		values = union(values, block)
	}
	return values
}

// anything returns a value as JSON decodes it.
func (s *settings) anything(key string) any {
	value, _ := read(s, []string{key}, "", func(c setting) (any, bool) { return c.value, true })
	return value
}

func (s *settings) choice(key string, choices ...string) string {
	if s.lacks(key) {
		return ""
	}
	text, _ := read(s, []string{key}, "one of "+strings.Join(choices, ", "), func(c setting) (string, bool) {
		text, _ := asText(c.value)
		text = strings.ToLower(text)
		return text, slices.Contains(choices, text)
	})
	return text
}

func (s *settings) protocol() mesh.Protocol {
	return mesh.Protocol(s.choice("protocol", "tcp", "http", "http2", "grpc"))
}

func (s *settings) flag(keys ...string) bool {
	on, _ := read(s, keys, "true or false", asFlag)
	return on
}

// optionalFlag is nil for a key that is not set.
func (s *settings) optionalFlag(key string) *bool {
	if on, set := read(s, []string{key}, "true or false", asFlag); set {
		return &on
	}
	return nil
}

// restriction is a flag that narrows access, so a value that cannot be read counts as true.
func (s *settings) restriction(keys ...string) bool {
	on, _ := read(s, keys, "true or false", func(c setting) (bool, bool) {
		on, ok := asFlag(c)
		if !ok {
			s.problems.Report(mesh.UnusableValue, c.subject(),
				fmt.Sprintf("%s is not true or false, so it counts as true, which allows less", c.shown()),
				"set it to true or false")
		}
		return on || !ok, true
	})
	return on
}

func (s *settings) ip(key string) netip.Addr {
	ip, _ := read(s, []string{key}, "an IP address", func(c setting) (netip.Addr, bool) {
		text, _ := asText(c.value)
		return parseIP(text)
	})
	return ip
}

func (s *settings) number(key string, most uint32) *uint32 {
	if s.lacks(key) {
		return nil
	}
	want := fmt.Sprintf("a whole number from 0 to %d", most)
	number, _ := read(s, []string{key}, want, func(c setting) (*uint32, bool) {
		n, ok := asNumber(c.value)
		return new(uint32(n)), ok && n <= float64(most)
	})
	return number
}

func (s *settings) count(key string) uint32 { return orZero(s.number(key, math.MaxUint32)) }

func (s *settings) port(key string) uint16 { return uint16(orZero(s.number(key, math.MaxUint16))) }

// duration takes a number of milliseconds or nanoseconds, or text such as "30s".
func (s *settings) duration(key string, unit time.Duration) *time.Duration {
	want := `a number of milliseconds or a duration such as "30s"`
	if unit == time.Nanosecond {
		want = `a number of nanoseconds or a duration such as "30s"`
	}
	duration, _ := read(s, []string{key}, want, func(c setting) (*time.Duration, bool) {
		if n, ok := asNumber(c.value); ok {
			return new(time.Duration(n) * unit), n*float64(unit) < math.MaxInt64
		}
		text, _ := asText(c.value)
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		return &d, err == nil && d >= 0
	})
	return duration
}

// list takes a list of strings or one string, either with commas or spaces between items.
func (s *settings) list(keys ...string) (items []string, set bool) {
	return read(s, keys, "a list of strings", func(c setting) (items []string, ok bool) {
		for _, item := range asList(c.value) {
			text, ok := asText(item)
			if !ok {
				return nil, false
			}
			items = append(items, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
		}
		return items, true
	})
}

// blocks returns the nested maps under a key. The caller must call reportUnread on each.
func (s *settings) blocks(keys ...string) []*settings {
	blocks, _ := read(s, keys, "a block of keys", func(c setting) (blocks []*settings, ok bool) {
		for _, item := range asList(c.value) {
			values, ok := item.(map[string]any)
			if !ok {
				return nil, false
			}
			block := newSettings(s.problems)
			block.addLayer(c.origin.Worded("%s in %s", c.key, c.origin), values)
			blocks = append(blocks, block)
		}
		return blocks, true
	})
	return blocks
}

// block merges the maps under a key, as HCL gives one map for each time that a block is written. The first wins.
func (s *settings) block(keys ...string) (merged *settings) {
	for _, block := range s.blocks(keys...) {
		if merged != nil {
			maps.Copy(block.values, merged.values)
		}
		merged = block
	}
	return merged
}

// section is block, but empty in place of nil.
func (s *settings) section(key string) *settings {
	return cmp.Or(s.block(key), newSettings(s.problems))
}

func asFlag(c setting) (on, ok bool) {
	on, err := strconv.ParseBool(strings.ToLower(strings.TrimSpace(fmt.Sprint(c.value))))
	return on, err == nil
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

func asVerbatim(value any) (string, bool) {
	switch value := value.(type) {
	case string:
		return value, true
	case bool:
		return strconv.FormatBool(value), true
	}
	return asText(value)
}

// asNumber accepts whole numbers that are not negative.
func asNumber(value any) (float64, bool) {
	text, _ := asText(value)
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && n >= 0 && n == math.Trunc(n)
}
