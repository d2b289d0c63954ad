package diagnose

import (
	"cmp"
	"fmt"

	"github.com/aymanbagabas/go-udiff"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/resource"
)

// maxDiffs is more than anyone reads, and few enough to make in a second.
const maxDiffs = 300

// diffList holds each distinct diff once, since many proxies share a resource.
type diffList struct {
	wanted bool
	texts  []string
	// indexes is by the hashes before and after.
	indexes map[[2]uint64]int
	notes   Steps
}

// takesMore is false once it has had to refuse a diff.
func (d *diffList) takesMore() bool { return d.wanted && len(d.notes) == 0 }

// add returns the index of a pair's diff, or nil if it gets none.
func (d *diffList) add(pair resourcePair) *int {
	if !d.wanted {
		return nil
	}
	var none resource.Resource
	key := [2]uint64{cmp.Or(pair.before, &none).Hash, cmp.Or(pair.after, &none).Hash}
	i, known := d.indexes[key]
	if !known && len(d.texts) == maxDiffs {
		d.notes.add(warningStep(stepPlan, "only the first %d different diffs are shown", maxDiffs))
		return nil
	}
	if !known {
		i = len(d.texts)
		d.indexes[key] = i
		either := cmp.Or(pair.before, pair.after)
		name := fmt.Sprintf("%s %q", either.Type, either.Name)
		text := udiff.Unified(name, name, redactedYAML(pair.before), redactedYAML(pair.after))
		d.texts = append(d.texts, cmp.Or(text, "only a secret differs in "+name+"\n"))
	}
	return &i
}

// redactedYAML returns "" for nil.
func redactedYAML(r *resource.Resource) string {
	if r == nil {
		return ""
	}
	text, err := redactedJSON(r.Body)
	if err == nil {
		text, err = yaml.JSONToYAML(text)
	}
	if err != nil {
		return fmt.Sprintf("it cannot be shown: %v\n", err)
	}
	return string(text)
}
