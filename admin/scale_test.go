package admin_test

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// fill stores n jobs, a fifth each queued, queued with limits, dead, cancelled
// and completed, and n/5 effects, of which half are in doubt.
func fill(t *testing.T, pool *pgxpool.Pool, n int) {
	tx := testdb.Begin(t, pool)
	// Not testdb.Exec, whose deadline is too short for millions of rows.
	exec := func(sql string, args ...any) { try(tx.Exec(t.Context(), sql, args...)).must(t) }
	exec(`ALTER TABLE fencepost.jobs DISABLE TRIGGER USER; ALTER TABLE fencepost.side_effects DISABLE TRIGGER USER;
		ALTER TABLE fencepost.jobs SET (autovacuum_enabled = false); ALTER TABLE fencepost.side_effects SET (autovacuum_enabled = false);
		INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, ordered) VALUES ('limited', '', 'q0', 1, true, true)`)
	exec(`INSERT INTO fencepost.jobs (seed, kind, queue, state, limit_key, run_at, finished_at)
		SELECT (SELECT gen_random_uuid()), CASE WHEN i % 5 = 1 OR i % 10 = 2 THEN 'limited' ELSE 'k' || i % 7 END, 'q' || i % 3,
			(ARRAY['queued', 'queued', 'dead', 'cancelled', 'completed'])[i % 5 + 1],
			CASE WHEN i % 5 = 1 OR i % 10 = 2 THEN (i % 9973)::text END,
			now() + (i - $1::integer / 2) * interval '1 minute', CASE WHEN i % 5 > 1 THEN now() - ($1 - i) * interval '1 ms' END
		FROM generate_series(1, $1::integer) i`, n)
	exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, result, created_at)
		SELECT i, 1, 1, 'invoice:' || i, 'charge', 'external', (ARRAY['done', 'unknown'])[i % 2 + 1], 'fp-' || i, '1', now() + i * interval '1 us'
		FROM generate_series(1, $1::integer / 5) i`, n)
	harness.Must(t, tx.Commit(t.Context()))
}

// Set FENCEPOST_ADMIN_JOBS=5000000 and run with -v to see the cost at full size.
func TestReadsDoBoundedWork(t *testing.T) {
	t.Parallel()
	n := try(strconv.Atoi(cmp.Or(os.Getenv("FENCEPOST_ADMIN_JOBS"), "150000"))).must(t)
	pool, ctx := testdb.New(t), t.Context()
	fill(t, pool, n)

	measure := func(name string, mostRows int64, read func(admin.DB) error) {
		const work = `SELECT ARRAY[sum(pg_stat_get_xact_tuples_returned(oid)), sum(pg_stat_get_xact_blocks_fetched(oid))]::bigint[]
			FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
		tx := testdb.Begin(t, pool)
		defer tx.Rollback(ctx)
		before, began := testdb.Value[[]int64](t, tx, work), time.Now()
		harness.Must(t, read(tx))
		took, after := time.Since(began), testdb.Value[[]int64](t, tx, work)
		rows := after[0] - before[0]
		t.Logf("%-45s %7d rows %7d buffers %s", name, rows, after[1]-before[1], took.Round(time.Millisecond))
		if rows == 0 || rows > mostRows {
			t.Errorf("%s read %d rows; want 1 to %d", name, rows, mostRows)
		}
	}
	for _, statistics := range []string{"SELECT", "ANALYZE fencepost.jobs, fencepost.side_effects"} {
		testdb.Exec(t, pool, statistics)
		for _, state := range []string{"", "queued", "dead", "completed"} {
			for _, f := range []admin.JobFilter{{State: state}, {State: state, Kind: "k6", Queue: "q2"}, {State: state, Queue: "rare"}} {
				measure(fmt.Sprint("jobs ", f), 12_000, func(db admin.DB) error { return try(admin.ListJobs(ctx, db, f, admin.Paging{})).err })
			}
		}
		for _, f := range []admin.EffectFilter{{}, {ScopePrefix: "invoice:9"}, {Key: "rare"}, {JobID: 7}, {State: "calling"}, {State: "not_applied"}} {
			measure(fmt.Sprint("effects ", f), 12_000, func(db admin.DB) error { return try(admin.ListEffects(ctx, db, f, admin.Paging{})).err })
		}
		measure("retrying", 22_000, func(db admin.DB) error {
			return try(admin.ListJobs(ctx, db, admin.JobFilter{State: "retrying"}, admin.Paging{})).err
		})
		for _, f := range []admin.JobFilter{{State: "dead", Queue: "rare"}, {State: "dead", Search: "absent"}, {State: "retrying", Kind: "k6"}} {
			measure(fmt.Sprint("selection ", f), 22_000, func(db admin.DB) error {
				_, _, err := admin.SelectFirstJobs(ctx, db, f)
				return err
			})
		}
		measure("search", 40_000, func(db admin.DB) error { return try(admin.Search(ctx, db, "absent 7", "")).err })
		measure("failures", 26_000, func(db admin.DB) error { return try(admin.GroupFailures(ctx, db)).err })
		measure("job", 12_000, func(db admin.DB) error { return try(admin.GetJob(ctx, db, 7)).err })
		measure("call", 100, func(db admin.DB) error { return try(admin.GetCall(ctx, db, "fp-7")).err })
		measure("in doubt", 1000, func(db admin.DB) error { return try(admin.ListInDoubt(ctx, db, admin.Paging{})).err })
		measure("count in doubt", 12_000, func(db admin.DB) error { return try(admin.CountInDoubt(ctx, db)).err })
		measure("stats", 90_000, func(db admin.DB) error { return try(admin.Stats(ctx, db)).err })
		measure("doctor", 140_000, func(db admin.DB) error { return try(admin.Doctor(ctx, db)).err })
	}

	var due, scheduled, dead admin.Count
	for _, q := range try(admin.Stats(ctx, pool)).must(t).Queues {
		due, scheduled, dead = due.Add(q.Due), scheduled.Add(q.Scheduled), dead.Add(q.Dead)
	}
	for _, c := range []admin.Count{due, scheduled, dead} {
		if want := int64(n / 5); !c.Estimated || c.N < want*3/4 || c.N > want*5/4 {
			t.Errorf("counted %s; want an estimate near %d", c, want)
		}
	}
}

func TestStatsEstimatePastTheLanesThatTheyCount(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, priority) SELECT 'task', p FROM generate_series(-1000, 1000) p;
		INSERT INTO fencepost.jobs (kind, queue) VALUES ('unseen', 'mail')`)
	stats := try(admin.Stats(t.Context(), pool)).must(t)
	harness.WantEqual(t, "due", fmt.Sprint(stats.Queues[0].Due, stats.Queues[1].Due, len(stats.Unserved)), "~2001 ~1 2")
}
