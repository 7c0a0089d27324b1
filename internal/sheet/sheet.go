// Package sheet writes CSV whose cells a spreadsheet keeps as text, and reads CSV as spreadsheets save it.
package sheet

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	// plainStart matches text that no spreadsheet takes for a formula or a number.
	plainStart = regexp.MustCompile(`^([\pL{\["]|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC$|$)`)
	// converted matches the words that a spreadsheet takes for a truth value or a date.
	converted = regexp.MustCompile(`(?i)^(true|false|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[ ./-]*\d[\d ,./-]*)$`)
)

// Write writes rows in UTF-8, with the byte order mark that Excel needs to recognise it. A cell
// that a spreadsheet would run or convert gets an apostrophe in front.
func Write(w io.Writer, rows [][]string) error {
	if _, err := io.WriteString(w, "\ufeff"); err != nil {
		return err
	}
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if !plainStart.MatchString(cell) || converted.MatchString(cell) {
				cell = "'" + cell
			}
			// Always quoted, or a spreadsheet that also splits at semicolons and tabs would start a cell there.
			cells[i] = `"` + strings.ReplaceAll(cell, `"`, `""`) + `"`
		}
		if _, err := io.WriteString(w, strings.Join(cells, ",")+"\r\n"); err != nil {
			return err
		}
	}
	return nil
}

// Row is a row under the header, with its cells by column name, trimmed.
type Row struct {
	Line  int
	Cells map[string]string
}

// Read returns the required and optional columns of the rows that follow the header, which is the
// first row to have the required ones. Names match whatever their capitals, with spaces for underscores.
func Read(r io.Reader, maxBytes int, required, optional []string) ([]Row, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxBytes)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxBytes {
		return nil, fmt.Errorf("the file is over the limit of %d MiB; split it", maxBytes>>20)
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, err
	}
	if !bytes.Contains(data, []byte("\n")) {
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	for _, separator := range ",;\t|" {
		in := csv.NewReader(bytes.NewReader(data))
		in.Comma, in.FieldsPerRecord, in.TrimLeadingSpace = separator, -1, separator != '\t'
		if header := findHeader(in, required); header != nil {
			return readRows(in, header, slices.Concat(required, optional))
		}
	}
	return nil, fmt.Errorf("no row names the columns %s; keep the header, and save the file as CSV in UTF-8", strings.Join(required, ", "))
}

func findHeader(in *csv.Reader, required []string) []string {
	for {
		cells, err := in.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		for i, cell := range cells {
			cells[i] = strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(cell), "-", " ")), "_")
		}
		if err == nil && !slices.ContainsFunc(required, func(name string) bool { return !slices.Contains(cells, name) }) {
			return cells
		}
	}
}

func readRows(in *csv.Reader, header, wanted []string) ([]Row, error) {
	for i, name := range header {
		if slices.Contains(wanted, name) && slices.Contains(header[:i], name) {
			return nil, fmt.Errorf("the header has the column %s twice", name)
		}
	}
	var rows []Row
	for {
		cells, err := in.Read()
		if errors.Is(err, io.EOF) {
			return rows, nil
		} else if err != nil {
			return nil, fmt.Errorf("%w; a cell that holds quotes must be in quotes, with its own doubled", err)
		}
		row := Row{Cells: map[string]string{}}
		row.Line, _ = in.FieldPos(0)
		for i, cell := range cells {
			switch cell = strings.TrimSpace(cell); {
			case i >= len(header) && cell != "":
				return nil, fmt.Errorf("line %d has more cells than the header; put a cell that holds %q in quotes", row.Line, in.Comma)
			case i >= len(header) || !slices.Contains(wanted, header[i]):
			case !utf8.ValidString(cell):
				return nil, fmt.Errorf("line %d is not in UTF-8; save the file as CSV in UTF-8", row.Line)
			default:
				row.Cells[header[i]] = cell
			}
		}
		rows = append(rows, row)
	}
}
