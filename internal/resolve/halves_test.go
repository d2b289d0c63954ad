package resolve

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// checkHalves demands that the halves of a world's proxy add up to the whole, and reports whether it has halves.
func (w *world) checkHalves(t testing.TB) (split bool) {
	t.Helper()
	var rest mesh.Proxy
	own := w.resolveBy(func(r *state.Reader, registration *state.Registration, asker Asker) mesh.Proxy {
		own, upstreams := InHalves(r, registration, asker)
		if upstreams == nil {
			return own
		}
		if rest, split = upstreams.Resolve(r); !split {
			rest = mesh.Proxy{}
			return Registered(r, registration, asker)
		}
		return own
	})
	whole := w.resolve()
	for field, want := range reflect.ValueOf(whole).Fields() {
		first, second := reflect.ValueOf(own).FieldByName(field.Name), reflect.ValueOf(rest).FieldByName(field.Name)
		if want.Kind() != reflect.Slice {
			if !reflect.DeepEqual(first.Interface(), want.Interface()) {
				t.Errorf("in halves, its %s is %v, want %v", field.Name, first, want)
			}
			continue
		}
		got := slices.Concat(itemsOf(first), itemsOf(second))
		if lacking, extra := without(itemsOf(want), got), without(got, itemsOf(want)); lacking+extra != "" {
			t.Errorf("in halves, its %s lack [%s] and have besides [%s]", field.Name, lacking, extra)
		}
	}
	return split
}

func itemsOf(list reflect.Value) (items []any) {
	for _, item := range list.Seq2() {
		items = append(items, item.Interface())
	}
	return items
}

func without(items, others []any) string {
	var texts []string
	for _, item := range items {
		if !slices.ContainsFunc(others, func(other any) bool { return reflect.DeepEqual(item, other) }) {
			texts = append(texts, fmt.Sprintf("%+v", item))
		}
	}
	return strings.Join(texts, ", ")
}

func TestTheHalvesOfASidecarAddUpToTheWhole(t *testing.T) {
	split := 0
	for _, path := range goldenFiles(t) {
		t.Run(path, func(t *testing.T) {
			if readGolden(t, path).world.checkHalves(t) {
				split++
			}
		})
	}
	t.Log(split)
	if split < 10 {
		t.Errorf("only %d of the cases have halves", split)
	}
}
