package main

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// This file makes node.metadata.xds, in the types that JSON has.

func appendTo(values map[string]any, key string, item any) {
	list, _ := values[key].([]any)
	values[key] = append(list, item)
}

// rejoinValues puts back together the values that the flag has split at a comma.
func rejoinValues(pieces []string) (settings []string) {
	for _, piece := range pieces {
		if len(settings) > 0 && !strings.Contains(piece, "=") {
			settings[len(settings)-1] += "," + piece
		} else {
			settings = append(settings, piece)
		}
	}
	return settings
}

// applySetting takes [SERVICE:]KEY=VALUE, where KEY may be BLOCK.KEY.
func applySetting(own map[string]any, text string) error {
	name, value, hasValue := strings.Cut(text, "=")
	value = strings.TrimSpace(value)
	if !hasValue || value == "" {
		return fmt.Errorf("--set %q is not [SERVICE:]KEY=VALUE, such as request_timeout_ms=60s", text)
	}
	var block map[string]any
	if at := strings.LastIndex(name, ":"); at >= 0 {
		block, name = overrideOf(own, strings.TrimSpace(name[:at])), name[at+1:]
	} else {
		block = blockAt(own, "defaults")
	}
	keys := strings.Split(strings.ToLower(strings.TrimSpace(name)), ".")
	for _, key := range keys[:len(keys)-1] {
		block = blockAt(block, key)
	}
	if key := keys[len(keys)-1]; key == "routes" {
		for _, route := range trimmed(strings.Split(value, ",")) {
			appendTo(block, key, route)
		}
	} else {
		block[key] = value
	}
	return nil
}

// checkColon refuses a setting that is right but for a dot in place of the colon after its service.
func checkColon(text string) error {
	name, value, _ := strings.Cut(text, "=")
	if strings.Contains(name, ":") || hasKnownKey(text) {
		return nil
	}
	for i, c := range name {
		if c != '.' || i == 0 {
			continue
		}
		if meant := name[:i] + ":" + name[i+1:] + "=" + value; hasKnownKey(meant) {
			return fmt.Errorf("--set %q has an unknown key; a colon follows a service, so did you mean %q?", text, meant)
		}
	}
	return nil
}

// hasKnownKey reports whether the server would read the key of a setting, whatever its value.
func hasKnownKey(text string) bool {
	own := map[string]any{}
	isUnread := func(problem mesh.Problem) bool { return problem.Reason == mesh.KeyNotRead }
	return applySetting(own, text) == nil && !slices.ContainsFunc(resolve.CheckOwnClient(own), isUnread)
}

// blockAt returns the map under a key, which it adds if need be.
func blockAt(values map[string]any, key string) map[string]any {
	block, isBlock := values[key].(map[string]any)
	if !isBlock {
		block = map[string]any{}
		values[key] = block
	}
	return block
}

// overrideOf returns the item of overrides for a service, which it adds if need be.
func overrideOf(own map[string]any, service string) map[string]any {
	service = strings.ToLower(service)
	overrides, _ := own["overrides"].([]any)
	for _, item := range overrides {
		if override := item.(map[string]any); override["name"] == service {
			return override
		}
	}
	override := map[string]any{"name": service}
	appendTo(own, "overrides", override)
	return override
}

func checkIdentity(name string) error {
	if len(name) > mesh.MaxNameBytes {
		return fmt.Errorf("--identity has %d bytes; a service's name may have %d", len(name), mesh.MaxNameBytes)
	}
	if !utf8.ValidString(name) {
		return fmt.Errorf("--identity %q is not UTF-8", name)
	}
	return nil
}

// serverOutcome ends a Cause with what the server would do about the mistake. This command stops instead.
var serverOutcome = regexp.MustCompile(`, so (it|the item) is (ignored|left out)$`)

// checkMetadata returns the first mistake that the server would report, and warns of domains that it may not know.
func checkMetadata(own map[string]any, warnings io.Writer) error {
	if problems := resolve.CheckOwnClient(own); len(problems) > 0 {
		first := problems[0]
		return fmt.Errorf("%s: %s; %s", first.Subject, serverOutcome.ReplaceAllString(first.Cause, ""), first.Fix)
	}
	parsed := resolve.ParseOwnEnvoy(own)
	for _, name := range slices.Concat(parsed.Services, parsed.Forwarded) {
		if resolve.ForeignDomain(name) != "" {
			fmt.Fprintf(warnings, "xds: warning: %q is served only if it ends in the DNS domain of your Consul\n", name)
		}
	}
	return nil
}
