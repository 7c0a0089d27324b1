package main

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"testing"
)

var module = os.DirFS("../..")

func TestEveryRemovalStillApplies(t *testing.T) {
	t.Parallel()
	for _, g := range catalogue() {
		if _, err := g.removed(module); err != nil {
			t.Errorf("%s: %v", g.name, err)
		}
	}
}

func TestEveryTokenComparisonInSQLIsListed(t *testing.T) {
	t.Parallel()
	// An assignment has no table before its column, and token 0 only means a job that has not started.
	comparison := regexp.MustCompile(`\w\.(fencing|lease)_token = [^0]`)
	var listed []span
	for _, g := range tokenGuards() {
		for _, e := range g.edits {
			if at, err := e.find(module); err == nil {
				listed = append(listed, at)
			}
		}
	}
	generated, queriesErr := queries(module)
	objects, objectsErr := schemaObjects(module)
	if err := errors.Join(queriesErr, objectsErr); err != nil {
		t.Fatal(err)
	}
	found := 0
	for _, d := range append(generated, objects...) {
		for _, match := range comparison.FindAllStringIndex(d.text, -1) {
			found++
			if at := d.offset + match[0]; !slices.ContainsFunc(listed, func(s span) bool {
				return s.file == d.file && s.offset <= at && at < s.offset+len(s.text)
			}) {
				t.Errorf("%s %s in %s compares a token (%.40q), and tokenGuards does not list it", d.kind, d.name, d.file, d.text[match[0]:])
			}
		}
	}
	if found == 0 {
		t.Error("found no comparison at all")
	}
}

func TestOnlyAFailureOfTheNamedTestCounts(t *testing.T) {
	t.Parallel()
	for out, want := range map[string]error{
		"--- FAIL: TestA (0.1s)":                                nil,
		"--- PASS: TestA (0.1s)":                                errUnnoticed,
		"--- FAIL: TestAB (0.1s)":                               errBroken,
		"FAIL ledger [build failed]":                            errBroken,
		"syntax error (SQLSTATE 42601)\n--- FAIL: TestA (0.1s)": errBroken,
	} {
		if got := verdict(test{".", "TestA"}, out); !errors.Is(got, want) {
			t.Errorf("%q: got %v, want %v", out, got, want)
		}
	}
}
