package schema

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// What only matters while a database is being changed.
	migrationOnly = regexp.MustCompile(`^(CREATE )(?:OR REPLACE )?((?:UNIQUE )?\w+ )(?:CONCURRENTLY )?(?:IF NOT EXISTS )?`)
	addColumns    = regexp.MustCompile(`(?s)^ALTER TABLE fencepost\.(\w+)\s+((?:--[^\n]*\s+)*ADD COLUMN .*);$`)
	addColumn     = regexp.MustCompile(`ADD COLUMN (IF NOT EXISTS )?`)
	otherAction   = regexp.MustCompile(`,\s*(ADD|ALTER|DROP|SET|RESET|VALIDATE|ENABLE|DISABLE)\s`)
	// The end of a table's last column: its constraints follow, or its closing parenthesis.
	lastColumnEnd = regexp.MustCompile(`,\n\s*(--.*\n\s*)*(PRIMARY KEY|CONSTRAINT|UNIQUE|CHECK|FOREIGN KEY)\b|\n\)`)
	lineStart     = regexp.MustCompile(`(?m)^[ \t]*`)
)

// Render writes statements as one script, with their comments. Added columns appear in their tables.
func Render(statements []Statement) string {
	var shown []Statement
	afterDomains := 0
	for _, s := range statements {
		s.SQL = migrationOnly.ReplaceAllString(s.SQL, "$1$2")
		switch {
		case s.Kind == "schema", s.Kind == "domain": // an earlier table may gain a column of a later domain
			shown = slices.Insert(shown, afterDomains, s)
			afterDomains++
		case !mergeColumns(shown, s):
			shown = append(shown, s)
		}
	}
	var script strings.Builder
	for _, s := range shown {
		script.WriteString(s.heading + s.comment + s.SQL + "\n")
	}
	return script.String()
}

// mergeColumns reports whether s only adds columns, and has been written into its table's definition.
func mergeColumns(shown []Statement, s Statement) bool {
	m := addColumns.FindStringSubmatch(s.SQL)
	if m == nil {
		return false
	}
	columns := addColumn.ReplaceAllString(m[2], "")
	at := slices.IndexFunc(shown, func(t Statement) bool { return t.Kind == "table" && t.Name == m[1] })
	if at < 0 || otherAction.MatchString(lineComment.ReplaceAllString(columns, "")) {
		return false
	}
	table := shown[at].SQL
	end := lastColumnEnd.FindStringIndex(table)
	if end == nil {
		return false
	}
	shown[at].SQL = table[:end[0]] + ",\n" + lineStart.ReplaceAllString(s.comment+columns, "    ") + table[end[0]:]
	return true
}
