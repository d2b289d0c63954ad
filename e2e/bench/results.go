//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"
)

// results collects what the parts have measured.
type results struct {
	contenders []contender
	// targets holds the rows of a Markdown table.
	targets []string
}

// add records whether some work met its target, with the figures.
func (r *results) add(work, target string, met bool, format string, args ...any) {
	verdict := "**No**"
	if met {
		verdict = "Yes"
	}
	result := fmt.Sprintf(format, args...)
	r.targets = append(r.targets, fmt.Sprintf("| %s | %s | %s | %s |\n", work, target, result, verdict))
}

// figure is a row of the comparison.
type figure struct {
	name    string
	of      func(contender) float64
	charted bool
}

var figures = []figure{
	{"An endpoint change at the last proxy, ms", func(c contender) float64 { return c.lastProxy }, true},
	{"CPU for that change, ms", func(c contender) float64 { return c.changeCPU }, true},
	{"Added memory, MB", func(c contender) float64 { return c.memory }, true},
	{"The first configuration at the last proxy, ms", func(c contender) float64 { return c.firstConfig }, true},
	{"CPU for the first configuration, ms", func(c contender) float64 { return c.firstCPU }, false},
	{"CPU for an intention change, ms", func(c contender) float64 { return c.intention.cpu }, false},
	{"CPU for a proxy-defaults change, ms", func(c contender) float64 { return c.central.cpu }, false},
}

func (r *results) markdown() string {
	var page strings.Builder
	fmt.Fprintf(&page, "Measured on %d cores (%s) with %s.\n\n", runtime.NumCPU(), processor(), runtime.Version())
	if len(r.contenders) > 0 {
		fmt.Fprintf(&page, "| %d sidecars of 20 upstreams |", *proxies)
		for _, c := range r.contenders {
			fmt.Fprintf(&page, " %s |", c.name)
		}
		fmt.Fprintf(&page, "\n|---|%s\n", strings.Repeat("--:|", len(r.contenders)))
		for _, f := range figures {
			fmt.Fprintf(&page, "| %s |", f.name)
			for _, c := range r.contenders {
				value := f.of(c)
				if value > 0 {
					fmt.Fprintf(&page, " %.0f", value)
				}
				page.WriteString(" |")
			}
			page.WriteString("\n")
		}
		page.WriteString("\n")
	}
	return page.String() + "| Work | Target | Result | Met |\n|---|---|---|---|\n" + strings.Join(r.targets, "")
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

func (r *results) write(folder string) error {
	const begin = "<!-- make bench writes from here -->\n"
	const end = "<!-- to here -->\n"
	path := filepath.Join(folder, "performance.md")
	page, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	before, rest, _ := strings.Cut(string(page), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return fmt.Errorf("%s lacks the comments that mark the results", path)
	}
	return errors.Join(
		os.WriteFile(path, []byte(before+begin+r.markdown()+end+after), 0o644),
		os.WriteFile(filepath.Join(folder, "performance.svg"), []byte(r.chart()), 0o644),
	)
}

// chart draws a panel of bars for each figure, on linear scales that start at zero.
func (r *results) chart() string {
	// The widths of a panel, of its labels and of its longest bar, and the height of a row.
	const (
		panel = 440
		label = 120
		bar   = 250
		row   = 22
	)
	height := 44 + row*len(r.contenders)
	var svg strings.Builder
	n := 0
	for _, f := range figures {
		if !f.charted {
			continue
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)"><text y="16" font-weight="bold">%s</text>`+"\n",
			16+n%2*panel, 12+n/2*height, f.name)
		longest := 0.0
		for _, c := range r.contenders {
			longest = max(longest, f.of(c))
		}
		for i, c := range r.contenders {
			y := 28 + i*row
			width := bar * f.of(c) / longest
			colour := "#9aa4b1"
			if strings.HasPrefix(c.name, ours) {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&svg, `<text y="%d">%s</text>`, y+13, c.name)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, label, y, width, colour)
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%.0f</text>`+"\n", label+width+6, y+13, f.of(c))
		}
		svg.WriteString("</g>\n")
		n++
	}
	const document = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" ` +
		`font-family="sans-serif" font-size="13" fill="#1f2328">` + "\n" +
		`<rect width="100%%" height="100%%" fill="#fff"/>` + "\n" +
		"%s</svg>\n"
	return fmt.Sprintf(document, 2*panel+16, (n+1)/2*height+12, &svg)
}
