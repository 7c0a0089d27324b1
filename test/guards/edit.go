package main

import (
	"fmt"
	"io/fs"
	"slices"
)

// guard is a safeguard, as the edits that remove it and the test that must then fail.
type guard struct {
	name  string
	test  test
	edits []edit
}

// edit replaces code that occurs once in its place. Spaces, line breaks and comments do not count.
type edit struct {
	place
	old, new string
}

func (p place) replace(old, with string) []edit { return []edit{{p, old, with}} }

// ignore makes an SQL condition true. It stays in the text, so that its parameters keep their types.
func (p place) ignore(condition string) []edit {
	return p.replace(condition, "("+condition+" OR true)")
}

// find returns the code that the edit replaces.
func (e edit) find(module fs.FS) (span, error) {
	in, err := e.locate(module)
	if err != nil {
		return span{}, err
	}
	have, want := e.words(in.text), e.words(e.old)
	var found []span
	for i := 0; len(want) > 0 && i+len(want) <= len(have); i++ {
		if run := have[i : i+len(want)]; slices.EqualFunc(run, want, func(a, b word) bool { return a.text == b.text }) {
			from, last := run[0].offset, run[len(run)-1]
			found = append(found, span{in.file, in.offset + from, in.text[from : last.offset+len(last.text)]})
		}
	}
	if len(found) != 1 {
		return span{}, fmt.Errorf("%s in %s has %q %d times, not once", e.name, in.file, e.old, len(found))
	}
	return found[0], nil
}

// removed returns the files that change when the guard is removed, by name.
func (g guard) removed(module fs.FS) (map[string]string, error) {
	type change struct {
		span
		with string
	}
	var changes []change
	for _, e := range g.edits {
		at, err := e.find(module)
		if err != nil {
			return nil, err
		}
		changes = append(changes, change{at, e.new})
	}
	// From the end of each file, so that the remaining offsets stay true.
	slices.SortFunc(changes, func(a, b change) int { return b.offset - a.offset })
	files := map[string]string{}
	for _, c := range changes {
		if files[c.file] == "" {
			source, err := fs.ReadFile(module, c.file)
			if err != nil {
				return nil, err
			}
			files[c.file] = string(source)
		}
		files[c.file] = files[c.file][:c.offset] + c.with + files[c.file][c.offset+len(c.text):]
	}
	return files, nil
}
