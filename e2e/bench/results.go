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

type results struct {
	contenders []contender
	targets    []string
}

func (r *results) add(work, target string, met bool, format string, args ...any) {
	verdict := map[bool]string{true: "Yes", false: "**No**"}[met]
	r.targets = append(r.targets, fmt.Sprintf("| %s | %s | %s | %s |\n", work, target, fmt.Sprintf(format, args...), verdict))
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
				if value := f.of(c); value > 0 {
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
	if fs, err := procfs.NewDefaultFS(); err == nil {
		if cores, _ := fs.CPUInfo(); len(cores) > 0 {
			return cores[0].ModelName
		}
	}
	return runtime.GOARCH
}

func (r *results) write(folder string) error {
	const begin, end = "<!-- make bench writes from here -->\n", "<!-- to here -->\n"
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
	const panel, label, bar, row = 440, 120, 250, 22
	height := 44 + row*len(r.contenders)
	var svg strings.Builder
	n := 0
	for _, f := range figures {
		if !f.charted {
			continue
		}
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)"><text y="16" font-weight="bold">%s</text>`+"\n", 16+n%2*panel, 12+n/2*height, f.name)
		longest := 0.0
		for _, c := range r.contenders {
			longest = max(longest, f.of(c))
		}
		for i, c := range r.contenders {
			colour, y, width := "#9aa4b1", 28+i*row, bar*f.of(c)/longest
			if strings.HasPrefix(c.name, ours) {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&svg, `<text y="%d">%s</text><rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/><text x="%.1f" y="%[1]d">%.0[8]f</text>`+"\n",
				y+13, c.name, label, y, width, colour, label+width+6, f.of(c))
		}
		svg.WriteString("</g>\n")
		n++
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13" fill="#1f2328">`+
		"\n"+`<rect width="100%%" height="100%%" fill="#fff"/>`+"\n%s</svg>\n", 2*panel+16, (n+1)/2*height+12, &svg)
}
