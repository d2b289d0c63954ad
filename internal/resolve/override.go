package resolve

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// overrideKey is a key that holds Envoy's own JSON.
type overrideKey struct {
	name string
	// restricts matches the overrides that may restrict access. It reads text, since that may not parse. Nil is none.
	restricts *regexp.Regexp
}

const tlsWords = `transport_?socket|tls_?context`

var (
	// Nobody can know what an override of the public listener checks.
	publicListenerKey = overrideKey{"envoy_public_listener_json", regexp.MustCompile(``)}
	// The app's cluster must not fall back to plain text.
	localClusterKey = overrideKey{"envoy_local_cluster_json", regexp.MustCompile(`(?i)` + tlsWords)}
	// An upstream's listener can limit who calls in the sidecar's name.
	upstreamListenerKey = overrideKey{"envoy_listener_json", regexp.MustCompile(`(?i)` + tlsWords +
		`|filter_?chain_?match|direct_?response|rbac|auth[nz]|oauth|(basic|key|ssl)_?auth|csrf|rate_?limit` +
		`|\blua\b|wasm|golang|ext_?proc|dynamic_?module`)}
	// An upstream's cluster has the mesh's mTLS with or without its override.
	upstreamClusterKey = overrideKey{name: "envoy_cluster_json"}
	tracingKey         = overrideKey{name: "envoy_listener_tracing_json"}
)

// override takes a JSON object, as text or as a block. One that cannot be used gives way to the next layer's, unless it
// restricts access.
func (s *settings) override(key overrideKey) mesh.Override {
	s.accept(key.name)
	if !s.has(key.name) {
		return mesh.Override{}
	}
	for _, candidate := range s.candidates(key.name) {
		text := overrideText(candidate.value)
		override := mesh.Override{
			JSON:      text,
			Origin:    candidate.subject(),
			Restricts: key.restricts != nil && key.restricts.MatchString(text),
		}
		switch {
		case candidate.checkedByName && !equalInASCII(candidate.key, key.name):
			// Anyone who may register a service could get past that check with another spelling.
			override.Refusal = fmt.Sprintf("Consul checks the right to set it only when it is spelled %q", key.name)
			if !override.Restricts {
				s.problems.Report(mesh.UncheckedSpelling, override.Origin,
					override.Refusal+", so it is ignored",
					"use that spelling")
			}
		case !strings.HasPrefix(text, "{") || !json.Valid([]byte(text)):
			override.Refusal = candidate.shown() + " is not a JSON object"
			if !override.Restricts {
				s.problems.Report(mesh.UnusableValue, override.Origin,
					override.Refusal+", so it is ignored",
					"set it to a JSON object")
			}
		}
		if override.Refusal == "" || override.Restricts {
			return override
		}
	}
	return mesh.Override{}
}

// json returns the text of a key that holds JSON, unchecked.
func (s *settings) json(key string) string {
	if !s.has(key) {
		return ""
	}
	return overrideText(s.candidates(key)[0].value)
}

func overrideText(value any) string {
	text, isText := value.(string)
	if !isText {
		if list := asList(value); len(list) == 1 {
			value = list[0]
		}
		encoded, _ := json.Marshal(value) // it came from JSON
		text = string(encoded)
	}
	const byteOrderMark = "\uFEFF"
	return strings.TrimSpace(strings.TrimPrefix(text, byteOrderMark))
}

// equalInASCII is strings.EqualFold for an ASCII key. A letter of another alphabet that folds to one of its letters
// takes more bytes.
func equalInASCII(spelled, key string) bool {
	return len(spelled) == len(key) && strings.EqualFold(spelled, key)
}
