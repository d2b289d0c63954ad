package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/mattn/go-isatty"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/mesh"
)

// printer is the one way by which names and messages from Consul or Envoy reach a terminal.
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

// escaped replaces the characters that a terminal would obey rather than show.
func escaped(text string, escape func(rune) string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(escape(r))
		}
	}
	return safe.String()
}

func plain(text string) string {
	return escaped(text, func(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") })
}

// plainJSON is indented, unless it must be one line.
func plainJSON(value any, oneLine bool) []byte {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	if encoder.SetEscapeHTML(false); !oneLine {
		encoder.SetIndent("", "  ")
	}
	_ = encoder.Encode(value) // plain data always encodes
	return []byte(escaped(text.String(), func(r rune) (escape string) {
		if r == '\n' {
			return "\n"
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escape += fmt.Sprintf(`\u%04x`, unit)
		}
		return escape
	}))
}

func (p *printer) line(result diagnose.Result, format string, args ...any) {
	text := plain(fmt.Sprintf(format, args...))
	code := map[diagnose.Result]int{diagnose.OK: 32, diagnose.Warning: 33, diagnose.Unknown: 33, diagnose.Broken: 31}[result]
	if p.colour && code != 0 {
		text = fmt.Sprintf("\x1b[%dm%s\x1b[0m", code, text)
	}
	p.WriteString(text + "\n")
}

type row struct {
	result diagnose.Result
	cells  []string
}

func (p *printer) table(rows ...row) {
	var aligned strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, r := range rows {
		for _, cell := range r.cells {
			fmt.Fprint(columns, plain(cell), "\t")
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
		rows = append(rows, row{step.Result, []string{string(step.Result), step.Name, step.Text}})
		if step.Fix != "" {
			rows = append(rows, row{cells: []string{"", "fix", step.Fix}})
		}
	}
	p.table(rows...)
}

func (p *printer) problem(problem mesh.Problem) {
	p.line("", "")
	p.line(diagnose.Broken, "%s: %s", problem.Code, problem.Subject)
	p.line("", "  cause  %s", problem.Cause)
	p.line("", "  fix    %s", problem.Fix)
}

func (p *printer) findings(findings []mesh.Finding) {
	for _, f := range findings {
		p.problem(f.Problem)
		if more := f.Count - len(f.For); more > 0 {
			f.For = append(f.For, fmt.Sprint("and ", more, " more"))
		}
		p.line("", "  for    %s", strings.Join(f.For, ", "))
	}
}
