package schema

import (
	"cmp"
	"io/fs"
	"regexp"
	"slices"
	"strings"
)

var (
	notSchema   = regexp.MustCompile(`(?i)^(SELECT|INSERT|UPDATE|DELETE|SET|RESET|LOCK|ANALYZE)\s`)
	replacement = regexp.MustCompile(`(?i)^CREATE\s+OR REPLACE\s`)
	removal     = regexp.MustCompile(`(?is)^DROP\s+(FUNCTION|TRIGGER|INDEX)\s+(?:CONCURRENTLY\s+)?(?:IF EXISTS\s+)?(.*)`)
	// A name at the start of a DROP's list, or after a comma once the arguments have been cut out.
	removedName   = regexp.MustCompile(`(?:^|,)\s*(?:fencepost\.)?(\w+)`)
	arguments     = regexp.MustCompile(`\([^)]*\)`)
	triggerSwitch = regexp.MustCompile(`(?i)^ALTER TABLE\s+fencepost\.(\w+)\s+(?:ENABLE|DISABLE)\s+(?:ALWAYS\s+|REPLICA\s+)?TRIGGER\s+(\w+);`)
)

// Current returns the statements that still hold after the last migration, in an order that can be
// run. A function, trigger or index that was replaced or dropped is left out, as are changes to rows.
// Overloads are told apart only by age: OR REPLACE replaces the newest, and DROP removes the oldest.
func Current(migrations fs.FS) ([]Statement, error) {
	names, err := fs.Glob(migrations, "*.sql")
	if err != nil {
		return nil, err
	}
	var current []Statement
	for _, name := range names {
		statements, err := split(migrations, name)
		if err != nil {
			return nil, err
		}
		for _, s := range statements {
			current = apply(current, s)
		}
	}
	// A dropped object stays in the list until here, so that its successor can inherit its comment.
	return slices.DeleteFunc(current, func(s Statement) bool { return s.SQL == "" }), nil
}

func apply(current []Statement, s Statement) []Statement {
	if notSchema.MatchString(s.SQL) {
		return current
	}
	if m := removal.FindStringSubmatch(s.SQL); m != nil {
		for _, name := range removedName.FindAllStringSubmatch(arguments.ReplaceAllString(m[2], ""), -1) {
			drop(current, strings.ToLower(m[1]), name[1], onTable.FindStringSubmatch(s.SQL))
		}
		return current
	}
	for i, old := range slices.Backward(current) {
		if s.Kind == "" || old.Kind != s.Kind || old.Name != s.Name || old.table != s.table {
			continue
		}
		s.comment = cmp.Or(s.comment, old.comment)
		// A replaced trigger may call a newer function, so only a function keeps its place.
		if replacement.MatchString(s.SQL) && old.SQL != "" {
			if s.Kind == "function" {
				s.heading = old.heading
				current[i] = s
				return current
			}
			drop(current, s.Kind, s.Name, onTable.FindStringSubmatch(s.SQL))
		}
		break
	}
	return append(current, s)
}

// drop empties an object's statement, and for a trigger those that enabled or disabled it. on is
// what onTable found in the DROP.
func drop(current []Statement, kind, name string, on []string) {
	at := slices.IndexFunc(current, func(s Statement) bool {
		return s.SQL != "" && s.Kind == kind && s.Name == name && (on == nil || s.table == on[1])
	})
	if at < 0 {
		return
	}
	current[at].SQL = ""
	for i, s := range current {
		if m := triggerSwitch.FindStringSubmatch(s.SQL); m != nil && kind == "trigger" && m[1] == current[at].table && m[2] == name {
			current[i].SQL = ""
		}
	}
}
