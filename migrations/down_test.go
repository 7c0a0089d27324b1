package migrations_test

import (
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

// newData adds, in turn, each kind of data that version 1 cannot hold.
var newData = []struct{ what, sql string }{
	{"workflows", `INSERT INTO fencepost.jobs (kind, in_workflow) VALUES ('k', true)`},
	{"follow-ups", `BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO fencepost.job_checks (job_id) VALUES (0); COMMIT`},
	{"signals", `SELECT fencepost.send_signal('paid', 'invoice:1')`},
	{"HTTP requests", `SELECT fencepost.claim_request('r', '', 1, '1 minute', '1 day')`},
	{"run-time schedules", `INSERT INTO fencepost.runtime_schedules (name, spec, zone, next_at, catch_up, kind, queue, priority, max_attempts, args)
		VALUES ('s', '@daily', 'UTC', now(), 0, 'k', 'q', 0, 1, '{}')`},
	{"paused schedules", `INSERT INTO fencepost.schedules (name, spec, zone, next_at, paused_at, catch_up, kind, queue, priority, max_attempts, args)
		VALUES ('s', '@daily', 'UTC', '9999-01-01Z', now(), 0, 'k', 'q', 0, 1, '{}')`},
	{"the audit log", `INSERT INTO fencepost.audit_log (action, operator, target) VALUES ('pause', '', 'q')`},
	{"results or progress", `INSERT INTO fencepost.jobs (kind, progress) VALUES ('k', '1')`},
	{"tags", `SELECT fencepost.enqueue('k', tags => '{tenant}')`},
	{"erasures", `INSERT INTO fencepost.jobs (kind, state, finished_at, erased_at) VALUES ('k', 'dead', now(), now())`},
	{"encrypted jobs", `SELECT fencepost.enqueue('k', '["$encrypted", ""]')`},
}

func TestDownRefusesToLoseDataUnlessTold(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	whole := testdb.Value[string](t, pool, shape)
	var held []string
	for _, data := range newData {
		testdb.Exec(t, pool, data.sql)
		held = append(held, data.what)
		refusal := "would lose " + strings.Join(held, ", ") + ";"
		if err := migrate.Revert(t.Context(), pool, migrations.FS, 1); err == nil || !strings.Contains(err.Error(), refusal) {
			t.Fatalf("going down returned %v, want %q", err, refusal)
		}
	}
	wantCurrent(t, pool)
	want(t, pool, whole, shape)

	told := testdb.Connect(t, testdb.URLOf(pool), func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["fencepost.discard_data"] = "on" })
	must(t, migrate.Revert(t.Context(), told, migrations.FS, 1))
	want(t, pool, "1", `SELECT version FROM fencepost.schema_version`)
	want(t, pool, "5", `SELECT count(*) FROM fencepost.jobs`)
	want(t, pool, "true", `SELECT next_at <= now() FROM fencepost.schedules`)
}

func TestDownToZeroDeletesEverything(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, data := range newData {
		testdb.Exec(t, pool, data.sql)
	}
	must(t, migrate.Revert(t.Context(), pool, migrations.FS, 0))
	want(t, pool, "", `SELECT to_regnamespace('fencepost')`)
}
