package main

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

func TestMigrateUpStatusAndDown(t *testing.T) {
	t.Parallel()
	c := cliOn(t, testdb.Empty(t))
	const version = `SELECT version FROM fencepost.schema_version`
	c.fails(exitFailure, `run "fencepost migrate up"`, "enqueue", "k")
	mentions(t, c.ok("migrate", "status"), "1 pending 00001_schema.sql", "fencepost migrate up")
	c.expect("", `SELECT to_regclass('public.fencepost_migrations')`)

	mentions(t, c.ok("migrate", "up"), fmt.Sprintf("from version 0 to %d", store.Version))
	mentions(t, c.ok("migrate", "up"), "nothing to do")
	if status := c.ok("migrate", "status"); strings.Contains(status, "pending") {
		t.Errorf("status:\n%s", status)
	}

	c.fails(exitFailure, "undo 1 migration in database", "migrate", "down")
	c.fails(exitFailure, "every job and the whole ledger", "migrate", "down", "--to", "0")
	c.fails(exitFailure, "--to is 99", "migrate", "down", "--to", "99", "--yes")
	c.fails(exitUsage, "0 or more", "migrate", "down", "--to", "-1", "--yes")
	c.expect(fmt.Sprint(store.Version), version)
	c.typing("y\n").ok("migrate", "down")
	mentions(t, c.ok("migrate", "up"), fmt.Sprintf("from version %d to %d", store.Version-1, store.Version))
	if got := decoded[map[string]int](c, "migrate", "down", "--to", "0", "--yes"); got["from"] != store.Version || got["to"] != 0 {
		t.Errorf("result: %v", got)
	}
	c.expect("", `SELECT to_regnamespace('fencepost')`)
	mentions(t, c.ok("migrate", "down"), "nothing to do")
}

func TestMigrateDownLeavesALaterReleasesSchemaAlone(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	testdb.Exec(t, c.pool, `UPDATE fencepost.schema_version SET version = 999`)
	c.fails(exitFailure, "use the release that migrated it", "migrate", "down", "--to", "0", "--yes")
	mentions(t, c.ok("migrate", "status"), "from a later release")
}

func TestMigrateExportAddsFilesAndReplacesNone(t *testing.T) {
	t.Parallel()
	c := cli{t: t}
	dir := filepath.Join(t.TempDir(), "db", "fence post")
	mentions(t, c.ok("migrate", "export", dir), "goose -dir '"+dir+"' -table public.fencepost_migrations")
	names, err := fs.Glob(migrations.FS, "*.sql")
	must(t, err)
	for _, name := range names {
		want, _ := migrations.FS.ReadFile(name)
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != string(want) {
			t.Errorf("%s differs: %v", name, err)
		}
	}

	first := filepath.Join(dir, names[0])
	must(t, os.Remove(first))
	mentions(t, c.ok("migrate", "export", dir), "Wrote 1 file;")
	mentions(t, c.ok("migrate", "export", dir), "Wrote 0 files;")
	must(t, os.WriteFile(first, []byte("edited"), 0o600))
	c.fails(exitFailure, first+" differs", "migrate", "export", dir)
	if got, _ := os.ReadFile(first); string(got) != "edited" {
		t.Error("a refused export replaced the file")
	}
}
