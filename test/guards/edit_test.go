package main

import (
	"slices"
	"strings"
	"testing"
	"testing/fstest"
)

var sample = fstest.MapFS{
	"migrations/00001_a.sql": {Data: []byte(`-- +goose Up
CREATE FUNCTION fencepost.f() RETURNS boolean LANGUAGE sql AS $$ SELECT a = b $$;
CREATE TRIGGER g AFTER INSERT ON fencepost.t WHEN (a = b) EXECUTE FUNCTION fencepost.f();`)},
	"migrations/00002_b.sql": {Data: []byte(`-- +goose Up
CREATE OR REPLACE FUNCTION fencepost.f() RETURNS boolean LANGUAGE sql AS $$
    -- Not this a = b.
    SELECT a
        = b AND aa = bb;
$$;
DROP TRIGGER g ON fencepost.t;
CREATE TRIGGER g AFTER UPDATE ON fencepost.t WHEN (a=b) EXECUTE FUNCTION fencepost.f();
-- +goose Down
CREATE OR REPLACE FUNCTION fencepost.f() RETURNS boolean LANGUAGE sql AS $$ SELECT a = b $$;`)},
	"internal/other/any.sql.go": {Data: []byte("const q = `-- name: Q :one\nSELECT $1, $10\n`\nconst qq = `-- name: QQ :one\nSELECT $1\n`")},
	"p/any.go": {Data: []byte(`package p
func Check() { use(a, b) }
func (l *Lease[T]) Check() {
	// Not this use(a, b).
	use(
		a,
		b,
	)
	twice(); twice()
}`)},
}

func TestARemovalFindsTheLatestDefinitionHoweverItIsLaidOut(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		edits      []edit
		file, want string
	}{
		{function("f").replace("a = b", "X"), "migrations/00002_b.sql", "SELECT X AND aa = bb"},
		{trigger("g").replace("a = b", "X"), "migrations/00002_b.sql", "UPDATE ON fencepost.t WHEN (X)"},
		{query("Q").replace("$1", "X"), "internal/other/any.sql.go", "SELECT X, $10"},
		{slices.Concat(query("Q").replace("$1", "Longer"), query("Q").replace("$10", "Y")), "internal/other/any.sql.go", "SELECT Longer, Y\n"},
		{goFunc("p", "Lease.Check").replace("use(a, b)", "X"), "p/any.go", "\tX\n\ttwice"},
		{goFunc("p", "Check").replace("use(a, b)", "X"), "p/any.go", "Check() { X }"},
	} {
		files, err := guard{edits: c.edits}.removed(sample)
		if err != nil || len(files) != 1 || !strings.Contains(files[c.file], c.want) {
			t.Errorf("want %q in %s, got %q, %v", c.want, c.file, files, err)
		}
	}
}

func TestARemovalThatDoesNotApplyOnceIsRefused(t *testing.T) {
	t.Parallel()
	for want, edits := range map[string][]edit{
		"func Gone has 0 definitions": goFunc("p", "Gone").replace("a", ""),
		`has "twice()" 2 times`:       goFunc("p", "Lease.Check").replace("twice()", ""),
		`has "INSERT" 0 times`:        trigger("g").replace("INSERT", ""),
	} {
		if _, err := (guard{edits: edits}).removed(sample); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
