package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	dto "github.com/prometheus/client_model/go"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/mesh"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestTheReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	want := "# Reference\n\nGenerated from the code by `go test ./cmd/xds -update`.\n" +
		problemReference(t) + metricReference(t) + flagReference()
	if *update {
		check(t, os.WriteFile(path, []byte(want), 0o644))
	}
	got, err := os.ReadFile(path)
	check(t, err)
	diff := cmp.Diff(string(got), want)
	if diff != "" {
		t.Errorf("run go test ./cmd/xds -update:\n%s", diff)
	}
}

// cell returns text as a sentence that fits in a cell of a Markdown table.
func cell(text string) string {
	sentence := strings.TrimSpace(strings.ToUpper(text[:1]) + text[1:])
	return strings.NewReplacer("|", `\|`, "*", `\*`, "\n", " ").Replace(sentence)
}

// problemReference takes each code's meaning from its comment.
func problemReference(t *testing.T) string {
	file, err := parser.ParseFile(token.NewFileSet(), "../../internal/mesh/code.go", nil, parser.ParseComments)
	check(t, err)
	page := "\n## Problem codes\n\n| Code | Meaning |\n|---|---|\n"
	var codes []mesh.Code
	for node := range ast.Preorder(file) {
		if spec, ok := node.(*ast.ValueSpec); ok {
			code := mesh.Code(strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`))
			meaning := strings.TrimPrefix(spec.Doc.Text(), spec.Names[0].Name+" is ")
			codes = append(codes, code)
			page += fmt.Sprintf("| `%s` | %s |\n", code, cell(meaning))
		}
	}
	if !slices.Equal(codes, mesh.Codes()) {
		t.Errorf("mesh.Codes lists %v, but the constants are %v", mesh.Codes(), codes)
	}
	return page
}

func gather(t *testing.T) []*dto.MetricFamily {
	var f serveFlags
	f.register(pflag.NewFlagSet("", pflag.ContinueOnError))
	s, err := newServer(&f, slog.New(slog.DiscardHandler))
	check(t, err)
	check(t, s.wireStages())
	families, err := s.metrics.Gather()
	check(t, err)
	return families
}

func metricReference(t *testing.T) string {
	page := "\n## Metrics\n\nGo's and the process's usual metrics come with these.\n\n" +
		"| Metric | Type | Label | Meaning |\n|---|---|---|---|\n"
	for _, family := range gather(t) {
		label := ""
		for _, pair := range family.GetMetric()[0].GetLabel() {
			label += "`" + pair.GetName() + "`"
		}
		if strings.HasPrefix(family.GetName(), "xds_") {
			kind := strings.ToLower(family.GetType().String())
			page += fmt.Sprintf("| `%s` | %s | %s | %s |\n", family.GetName(), kind, label, cell(family.GetHelp()))
		}
	}
	return page
}

// flagReference describes a flag that several commands share only once.
func flagReference() string {
	page := "\n## Flags\n\nEach flag has a variable: `--log-level` is `XDS_LOG_LEVEL`. " +
		"In a variable, commas separate the values of a flag that repeats.\n"
	described := map[string]string{}
	for _, cmd := range newRootCommand().Commands() {
		rows := ""
		shared := map[string][]string{}
		var owners []string
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			value := ""
			if !slices.Contains([]string{"", "[]", "0", "0s", "false"}, f.DefValue) {
				value = "`" + strings.Trim(f.DefValue, "[]") + "`"
			}
			if _, ok := f.Value.(choice); ok {
				f.Usage += ": " + strings.ReplaceAll(f.Value.Type(), "|", ", ")
			}
			row := fmt.Sprintf("| `--%s` | %s | %s |\n", f.Name, value, cell(f.Usage))
			if owner, known := described[row]; known {
				owners = append(owners, owner)
				shared[owner] = append(shared[owner], "`--"+f.Name+"`")
			} else {
				described[row] = cmd.Name()
				rows += row
			}
		})
		if cmd.HasFlags() {
			page += fmt.Sprintf("\n### xds %s\n\n%s.\n", cmd.Use, cmd.Short)
		}
		if rows != "" {
			page += "\n| Flag | Default | Meaning |\n|---|---|---|\n" + rows
		}
		for _, owner := range slices.Compact(slices.Sorted(slices.Values(owners))) {
			page += fmt.Sprintf("\nAs for `%s`: %s.\n", owner, strings.Join(shared[owner], ", "))
		}
	}
	return page
}

func TestTheDashboardAndTheAlertsUseMetricsThatExist(t *testing.T) {
	known := map[string][]string{}
	for _, family := range gather(t) {
		name := family.GetName()
		labels := []string{"job", "instance"}
		for _, pair := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		if family.GetType() == dto.MetricType_HISTOGRAM {
			name += "_bucket"
		}
		known[name] = labels
	}
	for _, path := range []string{"../../deploy/grafana/xds.json", "../../deploy/prometheus/alerts.yml"} {
		content, err := os.ReadFile(path)
		check(t, err)
		uses := regexp.MustCompile(`\b((?:xds|process|go)_\w+)(?:\{(\w+))?`).FindAllStringSubmatch(string(content), -1)
		if len(uses) < 5 {
			t.Errorf("%s uses only %v", path, uses)
		}
		for _, use := range uses {
			metric, label := use[1], use[2]
			labels, exists := known[metric]
			if !exists || label != "" && !slices.Contains(labels, label) {
				t.Errorf("%s uses %s, which the server does not export", path, use[0])
			}
		}
	}
}
