package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

// releasedMigrations has the SHA-256 of each migration that was released. Later ones may still change.
var releasedMigrations = map[string]string{
	"00001_schema.sql":               "e9dc7cf4c636b7eec3a00f8738beb7128c2c1f96ca254cfdf64212aa84f0f68f",
	"00002_columns.sql":              "1d5e5f14cb8aecbc4e3032e0097dde182800312b17fa46ec6b9d0c3a4ddbc17c",
	"00003_indexes.sql":              "ec0dc02faa1477e2bda1892784d693f832bce94b17a646572f0767be232f63f4",
	"00004_tables_and_functions.sql": "c701a600399ab2229450775afa0345cfb7cbac84948135c161f48ed291d4679b",
	"00005_triggers.sql":             "a3f672724d5e560409cbb1269f60c9f47c260914bc9f82323158a897b66a4b12",
}

// releasedDumps has the SHA-256 of testdata/vN.sql for each schema version N that was released.
var releasedDumps = map[int]string{
	1: "53fea0f40f951b405e340ac7af648e10f70ba817c2310cdd324a084946a814dc",
	5: "545b71ac96aea21de2aabeccd19f57927a3c07210bf05e054e96b5c27b92ba16",
}

func wantUnchanged(t *testing.T, files fs.FS, name, want string) {
	t.Helper()
	text, err := fs.ReadFile(files, name)
	if got := fmt.Sprintf("%x", sha256.Sum256(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))); err != nil || got != want {
		t.Errorf("%s has the SHA-256 %s (%v); a released file is never edited, so add another", name, got, err)
	}
}

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	t.Parallel()
	latest := slices.Max(slices.Collect(maps.Keys(releasedDumps)))
	if len(releasedMigrations) != latest || store.Version < latest {
		t.Errorf("version %d was released, %d migrations are listed here, and the schema is at %d", latest, len(releasedMigrations), store.Version)
	}
	for name, want := range releasedMigrations {
		wantUnchanged(t, migrations.FS, name, want)
	}
}

func TestReleasedDumpsAreUnchanged(t *testing.T) {
	t.Parallel()
	for version, want := range releasedDumps {
		wantUnchanged(t, os.DirFS("testdata"), fmt.Sprintf("v%d.sql", version), want)
	}
}

func TestStableColumnsAndFunctionsKeepTheirNamesAndTypes(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	columns := testdb.Value[[]string](t, pool, `SELECT ARRAY(
		SELECT format('%s.%s %s', table_name, column_name, udt_name) FROM information_schema.columns WHERE table_schema = 'fencepost')`)
	for _, want := range []string{
		"jobs.id int8", "jobs.queue text", "jobs.kind text", "jobs.args jsonb", "jobs.state text", "jobs.priority int4",
		"jobs.run_at timestamptz", "jobs.attempt int4", "jobs.max_attempts int4", "jobs.fencing_token int8", "jobs.lease_owner text",
		"jobs.lease_expires_at timestamptz", "side_effects.job_id int8", "side_effects.fencing_token int8", "side_effects.scope text",
		"side_effects.key text", "side_effects.result json", "audit_log.at timestamptz", "audit_log.uncleared bool",
	} {
		if !slices.Contains(columns, want) {
			t.Errorf("the stable column %s is gone", want)
		}
	}

	for name, want := range map[string]struct {
		required  int
		signature string
	}{
		"fencepost.enqueue": {1, "bigint from kind text, args jsonb, queue text, priority integer, run_at timestamp with time zone, delay interval, " +
			"max_attempts integer, metadata jsonb, unique_key text, unique_for interval, debounce boolean, limit_key text, tags text[]"},
		"fencepost.send_signal": {2, "record from name text, topic text, payload jsonb, keep interval, tags text[], OUT duplicate boolean, OUT late boolean"},
	} {
		got := testdb.Value[string](t, pool, `SELECT pg_get_function_result(oid) || ' from ' || pg_get_function_identity_arguments(oid)
			FROM pg_proc WHERE oid = $1::text::regproc AND pronargs - pronargdefaults = $2`, name, want.required)
		if !strings.HasPrefix(got, want.signature) {
			t.Errorf("%s may only gain optional parameters at its end, and is now %s", name, got)
		}
	}
}
