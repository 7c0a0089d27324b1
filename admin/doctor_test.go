package admin_test

import (
	"context"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func find(t *testing.T, db admin.DB, check string, severity admin.Severity, text string) (admin.Finding, bool) {
	t.Helper()
	findings := try(admin.Doctor(t.Context(), db)).must(t)
	i := slices.IndexFunc(findings, func(f admin.Finding) bool {
		return f.Check == check && f.Severity == severity && strings.Contains(f.Message+f.Remedy, text) &&
			(f.Remedy == "") == (severity == admin.SeverityOK)
	})
	if i < 0 {
		t.Logf("findings: %+v", findings)
		return admin.Finding{}, false
	}
	return findings[i], true
}

func finding(t *testing.T, db admin.DB, check string, severity admin.Severity, text string) admin.Finding {
	t.Helper()
	f, found := find(t, db, check, severity, text)
	if !found {
		t.Fatalf("no finding of check %s is %s and says %q", check, severity, text)
	}
	return f
}

func TestDoctorChecksTheSchema(t *testing.T) {
	t.Parallel()
	empty := testdb.Empty(t)
	tx := testdb.Begin(t, empty)
	finding(t, tx, "schema", admin.SeverityError, "migrate up")
	finding(t, tx, "eviction", admin.SeverityOK, "")
	_, err := admin.Stats(t.Context(), empty)
	harness.WantEqual(t, "the error names the remedy", strings.Contains(err.Error(), "migrate up"), true)

	pool := testdb.New(t)
	for _, check := range []string{"schema", "grants", "unserved", "in_doubt", "dead", "stuck_slots", "blocked_keys"} {
		finding(t, pool, check, admin.SeverityOK, "")
	}
	testdb.Exec(t, pool, `UPDATE fencepost.schema_version SET version = 0`)
	finding(t, pool, "schema", admin.SeverityError, "version 0")
	testdb.Exec(t, pool, `UPDATE fencepost.schema_version SET version = 999`)
	finding(t, pool, "schema", admin.SeverityWarning, "newer")
}

func TestDoctorRemediesMissingRights(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, testdb.Begin(t, pool), `SET LOCAL application_name = 'fencepost:job:1:1'`)
	// The role is never committed, so nothing is left on the server.
	role := "doctor_" + strings.ToLower(rand.Text())
	tx := testdb.Begin(t, pool)
	become := `; SET LOCAL SESSION AUTHORIZATION ` + role
	testdb.Exec(t, tx, `CREATE ROLE `+role+become)
	finding(t, tx, "schema", admin.SeverityWarning, "could not check")
	finding(t, tx, "eviction", admin.SeverityWarning, "pg_signal_backend")
	_, grants, _ := strings.Cut(finding(t, tx, "grants", admin.SeverityError, "USAGE ON SCHEMA").Remedy, ": ")

	testdb.Exec(t, tx, `RESET SESSION AUTHORIZATION; `+grants+become)
	finding(t, tx, "grants", admin.SeverityOK, "")
	harness.Must(t, admin.Cancel(t.Context(), tx, enqueue(t, tx, task, 0, worker.Unique("a")), ""))
	testdb.Exec(t, tx, `RESET SESSION AUTHORIZATION; REVOKE EXECUTE ON FUNCTION pg_terminate_backend FROM PUBLIC`+become)
	finding(t, tx, "eviction", admin.SeverityWarning, "GRANT EXECUTE")
}

func TestDoctorFindsBloat(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `ALTER TABLE fencepost.jobs SET (autovacuum_enabled = off); ALTER TABLE fencepost.buckets SET (autovacuum_enabled = off)`)
	finding(t, pool, "bloat", admin.SeverityWarning, "autovacuum is off")
	tx := testdb.Begin(t, pool)
	testdb.Exec(t, tx, `INSERT INTO fencepost.buckets SELECT 'b', i::text, now() FROM generate_series(1, 100000) i`)
	harness.Must(t, tx.Rollback(t.Context()))
	pool.Reset() // a backend reports its statistics as it exits
	testdb.Await(t, pool, `SELECT pg_stat_get_dead_tuples('fencepost.buckets'::regclass) > 0`)
	finding(t, pool, "bloat", admin.SeverityWarning, "VACUUM (ANALYZE) fencepost.buckets")
}

func TestDoctorFindsStuckSlots(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	hasty := worker.Kind[int64]{Name: "hasty", Timeout: time.Millisecond, MaxAttempts: 1}
	enqueue(t, pool, hasty, 0)
	start(t, pool, worker.Config{Lease: time.Second}, hasty, func(context.Context, worker.Job[int64]) error {
		<-t.Context().Done()
		return nil
	})
	testdb.Await(t, pool, `SELECT stuck = 1 FROM fencepost.workers`)
	testdb.Eventually(t, "the finding", func() bool {
		_, found := find(t, pool, "stuck_slots", admin.SeverityWarning, "lost 1 of 8 slots")
		return found
	})
}
