package resolve

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/xds/xds/internal/mesh"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// A golden file starts with the section "input", a world in YAML. Then come "problems" and any parts of the mesh.Proxy,
// each named by its path and optionally some of its fields: "Listeners.Chains" or "Clusters: Name Limits". Last come the
// Envoy resources that the case concerns, by type, name and optionally fields: "envoy cluster api.*: name lb_policy".
func TestGolden(t *testing.T) {
	for _, path := range goldenFiles(t) {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			g := readGolden(t, path)
			proxy := g.world.resolve()
			if !reflect.DeepEqual(proxy, g.world.resolve()) {
				t.Error("the same input gave two results")
			}
			got := fmt.Appendf(nil, "%s-- problems --\n%s", g.head, renderProblems(append(proxy.Problems, g.world.translated(t, proxy)...)))
			resources := envoyResources(t, g.world, proxy)
			for _, section := range g.sections {
				got = fmt.Appendf(got, "-- %s --\n", section)
				if selector, ok := strings.CutPrefix(section, "envoy "); ok {
					got = append(got, renderEnvoy(t, resources, selector)...)
				} else {
					got = append(got, renderSection(t, g.world.show(proxy), section)...)
				}
			}
			if !strings.Contains(g.text, "\n-- envoy ") {
				t.Error("the case shows no Envoy resource")
			}
			if *update {
				if err := os.WriteFile(path, got, 0o600); err != nil {
					t.Fatal(err)
				}
			} else if diff := cmp.Diff(g.text, string(got)); diff != "" {
				t.Errorf("(-want +got), which go test ./internal/resolve -update accepts:\n%s", diff)
			}
		})
	}
}

func goldenFiles(t *testing.T) []string {
	t.Helper()
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no golden files: %v", err)
	}
	return paths
}

type golden struct {
	// head is the part of text that -update keeps: the description and the input.
	text, head string
	world      *world
	sections   []string
}

func readGolden(t *testing.T, path string) golden {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	head, output, hasProblems := strings.Cut(string(data), "-- problems --\n")
	_, input, hasInput := strings.Cut(head, "-- input --\n")
	if !hasInput || !hasProblems {
		t.Fatalf("%s must start with the sections input and problems", path)
	}
	g := golden{text: string(data), head: head, world: parseWorld(t, input)}
	for _, marker := range regexp.MustCompile(`(?m)^-- (.+) --$`).FindAllStringSubmatch(output, -1) {
		g.sections = append(g.sections, marker[1])
	}
	return g
}

func renderProblems(problems []mesh.Problem) (text []byte) {
	for i, p := range problems {
		if slices.Index(problems, p) == i {
			text = fmt.Appendf(text, "%s: %s: %s\n  fix: %s\n", p.Code, p.Subject, p.Cause, p.Fix)
		}
	}
	return text
}

// shownProxy is a mesh.Proxy whose Inbounds have their Access.
type shownProxy struct {
	mesh.Proxy
	Inbounds []shownInbound
}

type shownInbound struct {
	Service mesh.ServiceID
	Name    string
	Access  mesh.Access
	Routes  map[string]mesh.Route
	App     *mesh.Address
}

func (w *world) show(proxy mesh.Proxy) shownProxy {
	shown := shownProxy{Proxy: proxy}
	for _, in := range proxy.Inbounds {
		access, problems := Access(w.reader(), in.Callee)
		shown.Problems.Add(problems...)
		shown.Inbounds = append(shown.Inbounds, shownInbound{in.Service, in.Name, access, in.Routes, in.App})
	}
	return shown
}

func renderSection(t *testing.T, proxy shownProxy, name string) (text []byte) {
	t.Helper()
	path, fields, _ := strings.Cut(name, ":")
	steps := strings.Split(path, ".")
	if !selectable(reflect.TypeOf(proxy), steps) {
		t.Fatalf("a proxy has no %s", path)
	}
	for _, field := range strings.Fields(fields) {
		if !selectable(reflect.TypeOf(proxy), append(slices.Clip(steps), field)) {
			t.Fatalf("%s has no %s", path, field)
		}
	}
	for _, v := range selectValues(reflect.ValueOf(proxy), steps) {
		items := []reflect.Value{v}
		if v.Kind() == reflect.Slice {
			items = nil
			for _, item := range v.Seq2() {
				items = append(items, item)
			}
		}
		for _, item := range items {
			text = fmt.Appendln(text, render(item, strings.Fields(fields)...))
		}
	}
	return text
}

// render leaves out zero fields, and with only, all others.
func render(v reflect.Value, only ...string) string {
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Interface {
		if v.IsNil() {
			return "none"
		}
		if _, isFilter := v.Interface().(mesh.Filter); isFilter && kind == reflect.Interface {
			return v.Elem().Type().Name() + render(v.Elem(), only...)
		}
		return render(v.Elem(), only...)
	}
	if a, ok := v.Interface().(mesh.Address); ok && a.Mode != 0 {
		return fmt.Sprintf("%s (%#o)", a, a.Mode)
	}
	if service, ok := v.Interface().(mesh.ServiceID); ok && service.IsLocal() {
		return service.Name
	}
	if caller, ok := v.Interface().(mesh.Caller); ok {
		return caller.TrustDomain + "/" + caller.Name
	}
	if s, ok := v.Interface().(fmt.Stringer); ok {
		return s.String()
	}
	var parts []string
	switch v.Kind() {
	case reflect.Struct:
		for field, value := range v.Fields() {
			empty := value.IsZero() || isCollection(value.Kind()) && value.Len() == 0
			if !empty && (len(only) == 0 || slices.Contains(only, field.Name)) {
				parts = append(parts, field.Name+": "+render(value))
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, render(key)+": "+render(value))
		}
		slices.Sort(parts)
	case reflect.Slice:
		for _, item := range v.Seq2() {
			parts = append(parts, render(item))
		}
		return enclose("[", parts, "]")
	default:
		return strings.ReplaceAll(fmt.Sprint(v), "\n", `\n`)
	}
	return enclose("{", parts, "}")
}

func enclose(left string, parts []string, right string) string {
	if line := strings.Join(parts, ", "); len(parts) < 2 || len(line) < 150 && !strings.Contains(line, "\n") {
		return left + line + right
	}
	return left + strings.ReplaceAll("\n"+strings.Join(parts, "\n"), "\n", "\n  ") + "\n" + right
}
