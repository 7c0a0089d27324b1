package main

import (
	"bytes"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// number keeps about three digits, which is more than runs agree on.
func number(v float64) string {
	p := message.NewPrinter(language.English)
	switch {
	case v >= 10_000:
		return p.Sprintf("%d", int(v/100+0.5)*100)
	case v >= 1000:
		return p.Sprintf("%d", int(v/10+0.5)*10)
	}
	return fmt.Sprintf("%.3g", v)
}

func (f figure) String() string {
	return fmt.Sprintf("%s: %s (%s to %s)", f.label, number(f.median()), number(slices.Min(f.values)), number(slices.Max(f.values)))
}

// printTable writes the results as Markdown. A ratio is the first figure over the other.
func printTable(w io.Writer, results []result) {
	var table strings.Builder
	table.WriteString("| Work | Median (range) | Against | Ratio |\n|---|---|---|---|\n")
	for _, r := range results {
		var against, ratios []string
		for _, other := range r.figures[1:] {
			against = append(against, other.String())
			ratios = append(ratios, fmt.Sprintf("%.2f", r.figures[0].median()/other.median()))
		}
		fmt.Fprintf(&table, "| %s, %s | %s | %s | %s |\n", r.title, r.unit, r.figures[0], strings.Join(against, "<br>"), strings.Join(ratios, "<br>"))
	}
	_, _ = io.WriteString(w, table.String())
}

// drawChart draws the products' rates, each group to its own scale.
func drawChart(results []result) []byte {
	const left, width, line = 170, 470, 22
	var body bytes.Buffer
	y := 8
	for _, r := range results {
		if !r.peers || r.unit != "jobs/s" {
			continue
		}
		y += line
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="600">%s (%s)</text>`+"\n", y, html.EscapeString(r.title), r.unit)
		longest := slices.MaxFunc(r.figures, func(a, b figure) int { return int(a.median() - b.median()) }).median()
		for i, f := range r.figures {
			y += line
			bar, colour := int(width*f.median()/longest), "#9aa4b2"
			if i == 0 {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text><rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/><text x="%d" y="%d">%s</text>`+"\n",
				left-8, y, html.EscapeString(f.label), left, y-13, bar, colour, left+bar+6, y, number(f.median()))
		}
		y += line / 2
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 %[1]d" width="720" role="img" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<title>Jobs a second; longer is faster</title>
<rect width="720" height="%[1]d" rx="6" fill="#fff"/>
%s</svg>
`, y+8, body.Bytes())
}
