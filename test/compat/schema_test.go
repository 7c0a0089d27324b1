package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

func TestReleasedMigrationsAreUnchanged(t *testing.T) {
	t.Parallel()
	released := map[string]string{
		"00001_schema.sql": "e9dc7cf4c636b7eec3a00f8738beb7128c2c1f96ca254cfdf64212aa84f0f68f",
	}
	if len(released) != store.Version {
		t.Errorf("the schema is at version %d, and %d migrations are listed here", store.Version, len(released))
	}
	for name, want := range released {
		text, err := migrations.FS.ReadFile(name)
		if got := fmt.Sprintf("%x", sha256.Sum256(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")))); err != nil || got != want {
			t.Errorf("%s has the SHA-256 %s (%v); a released migration is never edited, so add another", name, got, err)
		}
	}
}

func TestStableColumnsAndEnqueueKeepTheirNamesAndTypes(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	columns := testdb.Value[[]string](t, pool, `SELECT ARRAY(
		SELECT format('%s.%s %s', table_name, column_name, udt_name) FROM information_schema.columns WHERE table_schema = 'fencepost')`)
	for _, want := range []string{
		"jobs.id int8", "jobs.queue text", "jobs.kind text", "jobs.args jsonb", "jobs.state text", "jobs.priority int4",
		"jobs.run_at timestamptz", "jobs.attempt int4", "jobs.max_attempts int4", "jobs.fencing_token int8", "jobs.lease_owner text",
		"jobs.lease_expires_at timestamptz", "side_effects.job_id int8", "side_effects.fencing_token int8", "side_effects.scope text",
		"side_effects.key text", "side_effects.result json",
	} {
		if !slices.Contains(columns, want) {
			t.Errorf("the stable column %s is gone", want)
		}
	}

	const want = "bigint from kind text, args jsonb, queue text, priority integer, run_at timestamp with time zone, delay interval, " +
		"max_attempts integer, metadata jsonb, unique_key text, unique_for interval, debounce boolean, limit_key text"
	got := testdb.Value[string](t, pool, `SELECT pg_get_function_result(oid) || ' from ' || pg_get_function_identity_arguments(oid)
		FROM pg_proc WHERE oid = 'fencepost.enqueue'::regproc AND pronargs - pronargdefaults = 1`)
	if !strings.HasPrefix(got, want) {
		t.Errorf("fencepost.enqueue may only gain optional parameters at its end, and is now %s", got)
	}
}
