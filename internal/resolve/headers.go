package resolve

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

func headerChanges(
	request, response *api.HTTPHeaderModifiers, subject mesh.Subject, problems *mesh.Problems,
) mesh.HeaderChanges {
	return mesh.HeaderChanges{
		Request:  headerEdits(orZero(request), subject, problems),
		Response: headerEdits(orZero(response), subject, problems),
	}
}

// headerEdits leaves out the changes for which Envoy would reject the whole route table.
func headerEdits(modifiers api.HTTPHeaderModifiers, subject mesh.Subject, problems *mesh.Problems) mesh.HeaderEdits {
	usable := func(spelled, value string) (name string, ok bool) {
		name = strings.ToLower(strings.TrimSpace(spelled))
		if isEditable(name) && httpguts.ValidHeaderFieldValue(value) {
			return name, true
		}
		problems.Report(mesh.InvalidHeader, subject,
			fmt.Sprintf("Envoy cannot make this change to the header %q, so it is skipped", spelled),
			"use a plain header name other than Host, and a value on one line")
		return "", false
	}
	usableValues := func(values map[string]string) (kept map[string]string) {
		for _, spelled := range sortedKeys(values) {
			value := strings.TrimSpace(values[spelled])
			if name, ok := usable(spelled, value); ok {
				kept = union(kept, map[string]string{name: value})
			}
		}
		return kept
	}
	edits := mesh.HeaderEdits{Add: usableValues(modifiers.Add), Set: usableValues(modifiers.Set)}
	for _, spelled := range modifiers.Remove {
		if name, ok := usable(spelled, ""); ok {
			edits.Remove = append(edits.Remove, name)
		}
	}
	// A header that was to be overwritten must not keep the value that its sender chose.
	for _, spelled := range sortedKeys(modifiers.Set) {
		name := strings.ToLower(strings.TrimSpace(spelled))
		if _, isSet := edits.Set[name]; !isSet && isEditable(name) {
			edits.Remove = append(edits.Remove, name)
		}
	}
	return edits
}

func isEditable(header string) bool { return httpguts.ValidHeaderFieldName(header) && header != "host" }

// mergeHeaders combines two sets of changes. Where both give a header a value, the second wins.
func mergeHeaders(a, b mesh.HeaderChanges) mesh.HeaderChanges {
	merge := func(a, b mesh.HeaderEdits) mesh.HeaderEdits {
		return mesh.HeaderEdits{
			Add:    union(a.Add, b.Add),
			Set:    union(a.Set, b.Set),
			Remove: slices.Concat(a.Remove, b.Remove),
		}
	}
	return mesh.HeaderChanges{Request: merge(a.Request, b.Request), Response: merge(a.Response, b.Response)}
}

// union changes neither map, and may return the second.
func union(a, b map[string]string) map[string]string {
	if len(a) == 0 {
		return b
	}
	merged := maps.Clone(a)
	maps.Copy(merged, b)
	return merged
}

// hasLineBreak reports text that Envoy refuses in a header's name or a path.
func hasLineBreak(text string) bool { return strings.ContainsAny(text, "\x00\r\n") }
