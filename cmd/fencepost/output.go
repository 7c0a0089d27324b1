package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rivo/uniseg"

	"github.com/fencepost-go/fencepost/internal/display"
)

// page collects text for people. Everything that goes into it is made safe.
type page struct {
	text strings.Builder
	// program starts a command that the page suggests.
	program string
}

// show prints a command's result: value with --json, and otherwise what render writes.
func show[T any](a *app, value T, render func(*page)) error {
	p := page{program: a.program()}
	if !a.json {
		render(&p)
		_, err := io.WriteString(a.stdout, p.text.String())
		return err
	}
	enc := json.NewEncoder(&p.text)
	enc.SetEscapeHTML(false)
	enc.SetIndent("", "  ")
	if err := enc.Encode(value); err != nil {
		return err
	}
	_, err := io.WriteString(a.stdout, safeJSON(p.text.String()))
	return err
}

// note tells the person something that is not the result.
func (a *app) note(format string, args ...any) {
	fmt.Fprintln(a.stderr, safe(fmt.Sprintf(format, args...)))
}

func (p *page) line(format string, args ...any) {
	p.text.WriteString(safe(fmt.Sprintf(format, args...)) + "\n")
}

// heading starts a further section.
func (p *page) heading(title string) {
	p.text.WriteString("\n")
	p.line("%s", title)
}

// field writes a name and its value, which may have several lines, unless the value is empty.
func (p *page) field(name, value string) {
	const width = 17
	if value != "" {
		fmt.Fprintf(&p.text, "%-*s%s\n", width, safe(name), safeLines(value, strings.Repeat(" ", width)))
	}
}

// table writes rows in aligned columns. The header's names are separated by commas.
func (p *page) table(header string, rows [][]string) {
	cells := [][]string{strings.Split(header, ",")}
	widths := make([]int, len(cells[0]))
	for _, row := range rows {
		cleaned := make([]string, len(row))
		for i, cell := range row {
			if cleaned[i] = safe(cell); cell == "" {
				cleaned[i] = "-"
			}
		}
		cells = append(cells, cleaned)
	}
	for _, row := range cells {
		for i, cell := range row {
			widths[i] = max(widths[i], uniseg.StringWidth(cell))
		}
	}
	for _, row := range cells {
		last := len(row) - 1
		for i, cell := range row[:last] {
			p.text.WriteString(cell + strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell)+2))
		}
		p.text.WriteString(row[last] + "\n")
	}
}

func brief(s string) string { return display.Terminal.Brief(s) }

func cause(s string) string { return display.Terminal.Error(s) }

func span(d time.Duration) string { return display.Terminal.Span(d) }

func number[N int | int32 | int64](n N) string { return display.Terminal.Number(int64(n)) }

func count[N int | int64](n N, noun string) string {
	return display.Terminal.Count(int64(n), noun, noun+"s")
}

// moment writes a time, or nothing for the zero time.
func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return display.Terminal.Time(t)
}
