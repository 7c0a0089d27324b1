package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// guard is a safeguard, as the edits that remove it and the test that must then fail.
type guard struct {
	name  string
	test  test
	edits []edit
}

// place is the part of a file from the text start to the next end, or all of it.
type place struct{ file, start, end string }

func file(name string) place { return place{file: name} }

// query is one of the generated queries, from db/<source>.sql.
func query(source, name string) place {
	return place{"internal/store/" + source + ".sql.go", "`-- name: " + name + " :", "\n`"}
}

const schema = "migrations/00001_schema.sql"

func function(name string) place {
	return place{schema, "CREATE FUNCTION fencepost." + name + "(", "\n$$;"}
}

// edit replaces a text that occurs once in its place.
type edit struct {
	place
	old, new string
}

func (p place) replace(old, with string) []edit { return []edit{{p, old, with}} }

// ignore makes an SQL condition true. It stays in the text, so that its parameters keep their types.
func (p place) ignore(condition string) []edit {
	return p.replace(condition, "("+condition+" OR true)")
}

// find returns where in the file's text the edit's old text begins.
func (e edit) find(text string) (int, error) {
	from := strings.Index(text, e.start)
	if from < 0 {
		return 0, fmt.Errorf("%s has no %q", e.file, e.start)
	}
	part := text[from:]
	if e.end != "" {
		part, _, _ = strings.Cut(part, e.end)
	}
	if n := strings.Count(part, e.old); n != 1 {
		return 0, fmt.Errorf("%s %s has %q %d times, not once", e.file, e.start, e.old, n)
	}
	return from + strings.Index(part, e.old), nil
}

// removed returns the files that change when the guard is removed, by name.
func (g guard) removed(root string) (map[string]string, error) {
	files := map[string]string{}
	for _, e := range g.edits {
		if files[e.file] == "" {
			source, err := os.ReadFile(filepath.Join(root, e.file))
			if err != nil {
				return nil, err
			}
			files[e.file] = string(source)
		}
		text := files[e.file]
		at, err := e.find(text)
		if err != nil {
			return nil, err
		}
		files[e.file] = text[:at] + e.new + text[at+len(e.old):]
	}
	return files, nil
}
