//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"
)

// chart draws a panel of bars for each charted row, on linear scales that start at zero.
func (t *table) chart() string {
	// The widths of a panel, of its labels and of its longest bar, and the height of a row.
	const (
		panel = 440
		label = 120
		bar   = 250
		row   = 22
	)
	columns := slices.DeleteFunc(slices.Clone(t.columns), func(c string) bool { return strings.Contains(c, dividedBy) })
	height := 44 + row*len(columns)
	var svg strings.Builder
	for n, figure := range t.charted {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)"><text y="16" font-weight="bold">%s</text>`+"\n",
			16+n%2*panel, 12+n/2*height, figure)
		longest := 0.0
		for _, column := range columns {
			longest = max(longest, t.median(figure, column))
		}
		for i, column := range columns {
			y := 28 + i*row
			width := bar * t.median(figure, column) / longest
			colour := "#9aa4b1"
			if strings.HasPrefix(column, ours) {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&svg, `<text y="%d">%s</text>`, y+13, column)
			fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, label, y, width, colour)
			fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%.0f</text>`+"\n", label+width+6, y+13, t.median(figure, column))
		}
		svg.WriteString("</g>\n")
	}
	const document = `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" ` +
		`font-family="sans-serif" font-size="13" fill="#1f2328">` + "\n" +
		`<rect width="100%%" height="100%%" fill="#fff"/>` + "\n" +
		"%s</svg>\n"
	return fmt.Sprintf(document, 2*panel+16, (len(t.charted)+1)/2*height+12, &svg)
}
