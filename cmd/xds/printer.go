package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/mattn/go-isatty"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/mesh"
)

// uncoloured stands in for the Result of a line that has none.
const uncoloured diagnose.Result = ""

// printer collects the output of a command, escaped and coloured. Names and messages from Consul or Envoy reach a
// terminal in no other way.
type printer struct {
	bytes.Buffer
	colour bool
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd()) && os.Getenv("TERM") != "dumb"
}

func newPrinter(w io.Writer) *printer {
	return &printer{colour: isTerminal(w) && os.Getenv("NO_COLOR") == ""}
}

// line prints one line, in the colour of a result.
func (p *printer) line(result diagnose.Result, format string, args ...any) {
	text := safeText(fmt.Sprintf(format, args...))
	code := ansiColour(result)
	if p.colour && code != 0 {
		text = fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
	}
	p.WriteString(text + "\n")
}

func (p *printer) blank() { p.WriteString("\n") }

// ansiColour returns the code of a result's colour, or zero.
func ansiColour(result diagnose.Result) int {
	const red, green, yellow = 31, 32, 33
	switch result {
	case diagnose.OK:
		return green
	case diagnose.Warning, diagnose.Unknown:
		return yellow
	case diagnose.Broken:
		return red
	default:
		return 0
	}
}

// row is one line of a table. Its result gives the colour.
type row struct {
	result diagnose.Result
	cells  []string
}

func newRow(result diagnose.Result, cells ...string) row { return row{result: result, cells: cells} }

// table prints rows with their cells aligned.
func (p *printer) table(rows ...row) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, r := range rows {
		for _, cell := range r.cells {
			fmt.Fprint(columns, safeText(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // it writes to memory
	for i, line := range strings.Split(aligned.String(), "\n")[:len(rows)] {
		p.line(rows[i].result, "%s", strings.TrimRight(line, " "))
	}
}

func (p *printer) steps(steps diagnose.Steps) {
	var rows []row
	for _, step := range steps {
		rows = append(rows, newRow(step.Result, string(step.Result), step.Name, step.Text))
		if step.Fix != "" {
			rows = append(rows, newRow(uncoloured, "", "fix", step.Fix))
		}
	}
	p.table(rows...)
}

func (p *printer) problem(problem mesh.Problem) {
	p.blank()
	p.line(diagnose.Broken, "%s: %s", problem.Code, problem.Subject)
	p.line(uncoloured, "  cause  %s", problem.Cause)
	p.line(uncoloured, "  fix    %s", problem.Fix)
}

func (p *printer) findings(findings []mesh.Finding) {
	for _, f := range findings {
		p.problem(f.Problem)
		more := f.Count - len(f.For)
		if more > 0 {
			f.For = append(f.For, fmt.Sprint("and ", more, " more"))
		}
		p.line(uncoloured, "  for    %s", strings.Join(f.For, ", "))
	}
}
