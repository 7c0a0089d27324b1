package main

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../.."

func TestEveryRemovalStillApplies(t *testing.T) {
	t.Parallel()
	for _, g := range catalogue() {
		if _, err := g.removed(root); err != nil {
			t.Errorf("%s: %v", g.name, err)
		}
	}
}

func TestEveryTokenComparisonInSQLIsListed(t *testing.T) {
	t.Parallel()
	// An assignment has no table before its column, and token 0 only means a job that has not started.
	comparison := regexp.MustCompile(`\w\.(fencing|lease)_token = [^0]`)
	var edits []edit
	for _, g := range tokenGuards() {
		edits = append(edits, g.edits...)
	}
	queries, _ := filepath.Glob(root + "/internal/store/*.sql.go")
	found := 0
	for _, path := range append(queries, root+"/"+schema) {
		source, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		text := string(source)
		for _, match := range comparison.FindAllStringIndex(text, -1) {
			found++
			if !slices.ContainsFunc(edits, func(e edit) bool {
				at, err := e.find(text)
				return strings.HasSuffix(filepath.ToSlash(path), e.file) && err == nil && at == match[0]
			}) {
				t.Errorf("%s:%d compares a token, and tokenGuards does not list it", path, 1+strings.Count(text[:match[0]], "\n"))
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
