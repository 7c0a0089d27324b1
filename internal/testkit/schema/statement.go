// Package schema reads the migrations as text, and works out which of their statements still hold.
// Unlike pg_dump's output, the result keeps the comments and does not depend on a server's version.
package schema

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
)

// Statement is one statement of a migration's Up section.
type Statement struct {
	// Kind is what the statement creates, in lower case: "function", "trigger", "table", "index" and
	// so on. It is empty if the statement creates nothing.
	Kind string
	// Name is the created object's name, without the schema.
	Name string
	// File and Offset say where SQL begins.
	File   string
	Offset int
	SQL    string

	heading string // blank lines, and comments that stand apart from the statement
	comment string // the comment directly above the statement
	table   string // the table that a trigger is on
}

var (
	dollarQuote = regexp.MustCompile(`\$[a-zA-Z_]*\$`)
	lineComment = regexp.MustCompile(`--.*`)
	creation    = regexp.MustCompile(`(?i)^CREATE\s+(?:OR REPLACE\s+)?(?:UNIQUE\s+|CONSTRAINT\s+|UNLOGGED\s+)?(\w+)\s+(?:CONCURRENTLY\s+)?(?:IF NOT EXISTS\s+)?(?:fencepost\.)?(\w+)`)
	onTable     = regexp.MustCompile(`(?i)\sON\s+fencepost\.(\w+)`)
)

// split returns the statements of one migration's Up section.
func split(files fs.FS, name string) ([]Statement, error) {
	source, err := fs.ReadFile(files, name)
	if err != nil {
		return nil, err
	}
	up, _, _ := strings.Cut(string(source), "-- +goose Down")
	var all []Statement
	var s Statement
	offset := 0
	for line := range strings.Lines(up) {
		trimmed := strings.TrimSpace(line)
		switch {
		case s.SQL != "":
			s.SQL += line
		case trimmed == "-- +goose Up":
			s.heading, s.comment = "\n", "" // what stands above it describes the migration, not the schema
		case strings.HasPrefix(trimmed, "-- +goose"):
		case trimmed == "":
			s.heading, s.comment = s.heading+s.comment+"\n", ""
		case strings.HasPrefix(trimmed, "--"):
			s.comment += trimmed + "\n"
		default:
			s.File, s.Offset, s.SQL = name, offset, line
		}
		offset += len(line)
		if isWhole(s.SQL) {
			all, s = append(all, s.identified()), Statement{}
		}
	}
	if s.SQL != "" {
		return nil, fmt.Errorf("%s: this statement does not end: %.60s", name, s.SQL)
	}
	return all, nil
}

func isWhole(sql string) bool {
	code := strings.TrimSpace(lineComment.ReplaceAllString(sql, ""))
	return strings.HasSuffix(code, ";") && len(dollarQuote.FindAllString(code, -1))%2 == 0
}

func (s Statement) identified() Statement {
	s.SQL = strings.TrimRight(s.SQL, " \r\n")
	if m := creation.FindStringSubmatch(s.SQL); m != nil {
		s.Kind, s.Name = strings.ToLower(m[1]), m[2]
	}
	if m := onTable.FindStringSubmatch(s.SQL); m != nil && (s.Kind == "trigger" || s.Kind == "index") {
		s.table = m[1]
	}
	return s
}
