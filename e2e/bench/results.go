//go:build linux

package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/xds/xds/internal/loadtest"
)

// results collects what the runs of one part have measured.
type results struct{ tables []*table }

// table holds a value from each run for each of its figures. Rows and columns stand in the order of their first values.
type table struct {
	title   string
	rows    []string
	columns []string
	values  map[cell][]float64
	// charted names the rows that the chart shows.
	charted []string
}

type cell struct{ row, column string }

// dividedBy stands between the names of two columns in that of their ratio.
const dividedBy = " ÷ "

// table returns the table with a title, which is new at the first call.
func (r *results) table(format string, args ...any) *table {
	title := fmt.Sprintf(format, args...)
	for _, t := range r.tables {
		if t.title == title {
			return t
		}
	}
	t := &table{title: title, values: map[cell][]float64{}}
	r.tables = append(r.tables, t)
	return t
}

func (t *table) add(row, column string, value float64) {
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	at := cell{row, column}
	t.values[at] = append(t.values[at], value)
}

// addRatios divides one column by another in each row, for the run that has just added to them.
func (t *table) addRatios(dividend, divisor string) {
	for _, row := range t.rows {
		above, below := t.values[cell{row, dividend}], t.values[cell{row, divisor}]
		if len(above) > 0 && len(below) > 0 && below[len(below)-1] > 0 {
			t.add(row, dividend+dividedBy+divisor, above[len(above)-1]/below[len(below)-1])
		}
	}
}

func (t *table) median(row, column string) float64 { return median(t.values[cell{row, column}]) }

func median(values []float64) float64 { return quantile(values, 0.5) }

// quantile leaves the values in the order of their runs, which ratios go by.
func quantile(values []float64, share float64) float64 {
	return loadtest.Quantile(slices.Clone(values), share)
}

// number has three significant digits, or all that stand before the point.
func number(value float64) string {
	decimals := 0
	switch size := math.Abs(value); {
	case value == math.Trunc(value):
	case size < 10:
		decimals = 2
	case size < 100:
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// These write the values of one figure.
func onlyMedian(values []float64) string { return number(median(values)) }

func withRange(values []float64) string {
	if len(values) == 1 {
		return onlyMedian(values)
	}
	return fmt.Sprintf("%s (%s to %s)", onlyMedian(values), number(slices.Min(values)), number(slices.Max(values)))
}

func (r *results) markdown(format func([]float64) string) string {
	var tables []string
	for _, t := range r.tables {
		tables = append(tables, t.markdown(format))
	}
	return strings.Join(tables, "\n")
}

func (t *table) markdown(format func([]float64) string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "| %s | %s |\n", t.title, strings.Join(t.columns, " | "))
	fmt.Fprintf(&text, "|---|%s\n", strings.Repeat("--:|", len(t.columns)))
	for _, row := range t.rows {
		fmt.Fprintf(&text, "| %s |", row)
		for _, column := range t.columns {
			if values := t.values[cell{row, column}]; len(values) > 0 {
				text.WriteString(" " + format(values))
			}
			text.WriteString(" |")
		}
		text.WriteString("\n")
	}
	return text.String()
}

// write puts the tables of a part, and its chart if it has one, into the docs.
func (r *results) write(folder string, p part) error {
	page := filepath.Join(folder, "performance.md")
	machine := fmt.Sprintf("Measured on %d cores (%s) with %s.\n", runtime.NumCPU(), processor(), runtime.Version())
	if err := replaceSection(page, "machine", machine); err != nil {
		return err
	}
	for _, t := range r.tables {
		if len(t.charted) == 0 {
			continue
		}
		if err := os.WriteFile(filepath.Join(folder, "performance.svg"), []byte(t.chart()), 0o644); err != nil {
			return err
		}
	}
	return replaceSection(page, p.name, fmt.Sprintf("%s\nMedians of %d runs.\n", r.markdown(onlyMedian), p.runs))
}

// replaceSection writes a text between two comments of a page.
func replaceSection(path, name, text string) error {
	begin := "<!-- make bench: " + name + " -->\n"
	const end = "<!-- end -->\n"
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the comments that mark the section %q", path, name)
	}
	return os.WriteFile(path, []byte(before+begin+text+end+after), 0o644)
}

func processor() string {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return runtime.GOARCH
	}
	cores, _ := fs.CPUInfo()
	if len(cores) == 0 {
		return runtime.GOARCH
	}
	return cores[0].ModelName
}
