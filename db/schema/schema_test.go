// These tests keep current.sql true. After changing a migration, run go generate ./db/schema.
package schema_test

import (
	"flag"
	"io/fs"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/testkit/schema"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

//go:generate go test -run TestCurrentSQLIsUpToDate -update

var update = flag.Bool("update", false, "rewrite current.sql")

func TestMain(m *testing.M) { testdb.Main(m) }

const header = `-- Code generated from migrations/ by "go generate ./db/schema". DO NOT EDIT.
--
-- This is Fencepost's schema after the last migration, with each object's latest
-- definition. It is for reading: install the schema with the migrations.

-- A function may use an object that is defined below it.
SET check_function_bodies = off;
`

func generate(t *testing.T, files fs.FS) string {
	t.Helper()
	statements, err := schema.Current(files)
	if err != nil {
		t.Fatal(err)
	}
	return header + schema.Render(statements)
}

func TestCurrentSQLIsUpToDate(t *testing.T) {
	t.Parallel()
	want := generate(t, migrations.FS)
	if *update {
		if err := os.WriteFile("current.sql", []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile("current.sql"); err != nil || string(got) != want {
		t.Errorf("current.sql is out of date (%v): run go generate ./db/schema", err)
	}
}

// The generator reads text, so PostgreSQL has to confirm that it understood every migration.
func TestCurrentSQLBuildsWhatTheMigrationsBuild(t *testing.T) {
	t.Parallel()
	wantSameCatalog(t, migrations.FS)
}

func TestLaterMigrationsAreFoldedIn(t *testing.T) {
	t.Parallel()
	files := fstest.MapFS{}
	for _, name := range []string{"00001_first.sql", "00002_changes.sql"} {
		data, err := os.ReadFile("testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		files[name] = &fstest.MapFile{Data: data}
	}
	wantSameCatalog(t, files)
	script := generate(t, files)
	for text, want := range map[string]int{
		"-- Counts.\nCREATE FUNCTION fencepost.f() ":                     1,
		"-- Fires.\nCREATE TRIGGER g AFTER UPDATE":                       1,
		"    a integer,\n    -- Added.\n    b fencepost.d,\n    c text,": 1,
		"CREATE FUNCTION fencepost.f(":                                   1,
		"CREATE TRIGGER g ":                                              1,
		"DROP":                                                           0,
		"ADD COLUMN":                                                     0,
		"goose":                                                          0,
	} {
		if got := strings.Count(script, text); got != want {
			t.Errorf("%q occurs %d times, want %d, in:\n%s", text, got, want, script)
		}
	}
}

func wantSameCatalog(t *testing.T, files fs.FS) {
	t.Helper()
	migrated, loaded := testdb.Empty(t), testdb.Empty(t)
	if err := migrate.With(migrated, files, func(p *goose.Provider) error {
		_, err := p.Up(t.Context())
		return err
	}); err != nil {
		t.Fatal(err)
	}
	testdb.Exec(t, loaded, generate(t, files))
	want, got := catalog(t, migrated), catalog(t, loaded)
	for _, line := range want {
		if !slices.Contains(got, line) {
			t.Errorf("only the migrations make: %s", line)
		}
	}
	for _, line := range got {
		if !slices.Contains(want, line) {
			t.Errorf("only the generated script makes: %s", line)
		}
	}
}

func catalog(t *testing.T, pool *pgxpool.Pool) []string {
	t.Helper()
	return testdb.Value[[]string](t, pool, `
		WITH relation AS (SELECT * FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace)
		SELECT array_agg(line) FROM (
			SELECT concat_ws(' ', relname, relkind, reloptions, pg_get_indexdef(oid)) FROM relation
			UNION ALL SELECT concat_ws(' ', relname, attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid))
				FROM relation JOIN pg_attribute ON attrelid = relation.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
				WHERE attnum > 0 AND NOT attisdropped
			UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE NOT tgisinternal
			UNION ALL SELECT concat_ws(' ', conname, pg_get_constraintdef(oid)) FROM pg_constraint WHERE connamespace = 'fencepost'::regnamespace
			UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'fencepost'::regnamespace
		) lines (line)`)
}
