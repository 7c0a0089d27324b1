package worker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// maintenanceWorker returns a worker that has no jobs to run, and so does only maintenance.
func maintenanceWorker(t *testing.T, pool *pgxpool.Pool, cfg worker.Config) *worker.Worker {
	t.Helper()
	w := harness.NewWorker(t, pool, cfg)
	worker.Handle(w, worker.Kind[int]{Name: "unused"}, harness.Succeed)
	return w
}

// pruneJob adds a job that finished so many days ago, named by its kind.
func pruneJob(t *testing.T, pool *pgxpool.Pool, kind, state string, days int) int64 {
	t.Helper()
	return testdb.Value[int64](t, pool, `INSERT INTO fencepost.jobs (kind, state, finished_at)
		VALUES ($1, $2, now() - $3 * interval '1 day') RETURNING id`, kind, state, days)
}

// pruneCall adds a call made a year ago, in the job's own scope if scope is empty.
func pruneCall(t *testing.T, pool *pgxpool.Pool, job int64, scope, key, state, result string, parked ...int64) {
	t.Helper()
	testdb.Exec(t, pool, `INSERT INTO fencepost.side_effects
		(job_id, fencing_token, attempt, scope, key, method, state, result, idempotency_key, parked_jobs, created_at, updated_at)
		VALUES ($1::bigint, 1, 1, coalesce(nullif($2, ''), 'fencepost.job:' || $1), $3::text, 'external', $4, nullif($5, '')::json, $3::text, $6,
			now() - interval '1 year', now() - interval '1 year')`, job, scope, key, state, result, parked)
}

const (
	pruneKindsLeft = "SELECT string_agg(kind, ', ' ORDER BY id) FROM fencepost.jobs"
	pruneKeysLeft  = "SELECT string_agg(key, ', ' ORDER BY key) FROM fencepost.side_effects"
)

func TestPruneGoesByAgeAndState(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, state := range []string{"completed", "cancelled"} {
		pruneJob(t, pool, "young "+state, state, 6)
		pruneJob(t, pool, "old "+state, state, 8)
	}
	pruneJob(t, pool, "young dead", "dead", 179)
	pruneJob(t, pool, "old dead", "dead", 181)
	testdb.Exec(t, pool, "INSERT INTO fencepost.jobs (kind, created_at, run_at) VALUES ('queued', '2001-01-01', '2001-01-01')")

	never := worker.Retention{Completed: worker.Forever, Cancelled: worker.Forever, Dead: worker.Forever}
	harness.Drain(t, maintenanceWorker(t, pool, worker.Config{Retention: never}))
	testdb.Want(t, pool, "7", "SELECT count(*) FROM fencepost.jobs")
	harness.Drain(t, maintenanceWorker(t, pool, worker.Config{}))
	testdb.Want(t, pool, "young completed, young cancelled, young dead, queued", pruneKindsLeft)
}

func TestPruneTakesAJobsOwnLedgerAndLeavesNamedScopes(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	kind := worker.Kind[int]{Name: "charge"}
	w := harness.NewWorker(t, pool, worker.Config{PollInterval: 20 * time.Millisecond, Retention: worker.Retention{Completed: time.Nanosecond}})
	var charges atomic.Int32
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[int]) error {
		if err := ledger.Once(ctx, "own", func(context.Context, pgx.Tx) error { return nil }); err != nil {
			return err
		}
		return ledger.Once(ctx, "named", func(context.Context, pgx.Tx) error {
			charges.Add(1)
			return nil
		}, ledger.Scope("invoice:1"))
	})
	harness.Run(t, w)
	for range 2 {
		harness.Enqueue(t, pool, kind, 1)
		testdb.Await(t, pool, "SELECT count(*) = 0 FROM fencepost.jobs")
		testdb.Want(t, pool, "named", pruneKeysLeft)
	}
	if n := charges.Load(); n != 1 {
		t.Errorf("charged %d times", n)
	}
}

func TestPruneKeepsWhatIsStillNeeded(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	old := func(kind, state string) int64 { return pruneJob(t, pool, kind, state, 300) }
	pruneCall(t, pool, old("calling", "cancelled"), "", "calling", "calling", "")
	unknown := old("unknown", "completed")
	pruneCall(t, pool, unknown, "", "unknown", "unknown", "")
	pruneCall(t, pool, unknown, "", "beside unknown", "done", "1")
	pruneCall(t, pool, old("lost result", "dead"), "", "lost result", "done", "")
	pruneCall(t, pool, old("caller", "dead"), "invoice:1", "shared", "unknown", "", old("parked", "dead"))
	pruneCall(t, pool, old("gone: done", "dead"), "", "gone: done", "done", "null")
	pruneCall(t, pool, old("gone: not applied", "dead"), "", "gone: not applied", "not_applied", "")
	pruneCall(t, pool, old("gone: answered", "dead"), "invoice:2", "answered", "done", "1", old("gone: was parked", "dead"))

	hold := "UPDATE fencepost.jobs SET unique_key = 'k', unique_for = $2 * interval '1 day' WHERE id = $1"
	testdb.Exec(t, pool, hold, old("unique", "completed"), 301)
	testdb.Exec(t, pool, hold, old("gone: unique no longer", "completed"), 299)
	testdb.Exec(t, pool, hold, old("gone: unique but dead", "dead"), 301)

	testdb.Exec(t, pool, `INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, ordered, skip_dead)
		VALUES ('ordered', '', 'default', 1, true, true, false), ('gone: skipped', '', 'default', 1, true, true, true)`)
	testdb.Exec(t, pool, "UPDATE fencepost.jobs SET limit_key = '' WHERE id = ANY ($1)",
		[]int64{old("ordered", "dead"), old("ordered", "cancelled"), old("gone: skipped", "dead")})

	testdb.Exec(t, testdb.Begin(t, pool), "SELECT FROM fencepost.jobs WHERE id = $1 FOR KEY SHARE", old("locked", "completed"))

	harness.Drain(t, maintenanceWorker(t, pool, worker.Config{}))
	testdb.Want(t, pool, "calling, unknown, lost result, caller, parked, unique, ordered, locked", pruneKindsLeft)
	testdb.Want(t, pool, "answered, beside unknown, calling, lost result, shared, unknown", pruneKeysLeft)
}

func TestPruneNamedScopesPastTheirHorizon(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	pruneCall(t, pool, -1, "s", "gone: job pruned", "done", "1")
	pruneCall(t, pool, pruneJob(t, pool, "k", "completed", 0), "s", "gone: job completed", "done", "1")
	pruneCall(t, pool, pruneJob(t, pool, "k", "dead", 0), "s", "job may be retried", "done", "1")
	pruneCall(t, pool, pruneJob(t, pool, "k", "completed", 0), "", "own", "done", "1")
	pruneCall(t, pool, -1, "s", "unknown", "unknown", "")
	pruneCall(t, pool, -1, "s", "lost result", "done", "")
	pruneCall(t, pool, -1, "s", "changed lately", "done", "1")
	testdb.Exec(t, pool, "UPDATE fencepost.side_effects SET updated_at = now() WHERE key = 'changed lately'")
	// More than a batch of one age, which a cursor on the age must not split.
	testdb.Exec(t, pool, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, created_at, updated_at)
		SELECT -1, 1, 1, 's', 'gone: ' || n, 'once', 'done', '2001-01-01', '2001-01-01' FROM generate_series(1, 2500) n`)

	harness.Run(t, maintenanceWorker(t, pool, worker.Config{Retention: worker.Retention{Scoped: 24 * time.Hour}}))
	testdb.Await(t, pool, "SELECT count(*) = 0 FROM fencepost.side_effects WHERE key LIKE 'gone%'")
	testdb.Want(t, pool, "changed lately, job may be retried, lost result, own, unknown", pruneKeysLeft)
}

func TestPruneTidiesTheOtherTables(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		INSERT INTO fencepost.buckets SELECT 'old', n::text, now() - interval '2 minutes' FROM generate_series(1, 4500) n;
		INSERT INTO fencepost.buckets VALUES ('kept', '', now() + interval '1 hour');
		INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
		VALUES ('old', now() - interval '2 hours', 'h', 1, '', '{}', '{}', 1, 0, 0), ('kept', now(), 'h', 1, '', '{}', '{}', 1, 0, 0);
		INSERT INTO fencepost.activity VALUES (now() - interval '26 hours', 'old', 1, 1), (now() - interval '24 hours', 'kept', 1, 1);
		INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('old', now()), ('kept', 'infinity')`)
	harness.Run(t, maintenanceWorker(t, pool, worker.Config{}))
	testdb.Await(t, pool, "SELECT count(*) < 2 FROM fencepost.buckets")
	testdb.Want(t, pool, "kept kept kept kept", `SELECT string_agg(name, ' ') FROM (
		SELECT name FROM fencepost.buckets UNION ALL SELECT id FROM fencepost.workers WHERE host = 'h'
		UNION ALL SELECT queue FROM fencepost.activity UNION ALL SELECT queue FROM fencepost.pauses) s`)
}

func TestPruneWorksThroughABacklogBehindKeptRows(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, state, finished_at, unique_key, unique_for)
		SELECT 'k', 'completed', '2001-01-01', n::text, CASE WHEN n <= 4500 THEN interval '100 years' END FROM generate_series(1, 12000) n`)
	// No second round begins in time, since nothing is due for a minute.
	harness.Run(t, maintenanceWorker(t, pool, worker.Config{}))
	testdb.Await(t, pool, "SELECT count(*) = 4500 AND max(id) = 4500 FROM fencepost.jobs")
}

func TestPruneComesBackToRowsThatItLeft(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	pruneCall(t, pool, pruneJob(t, pool, "in doubt", "dead", 2), "", "send", "unknown", "")
	pruneJob(t, pool, "behind it", "dead", 1)
	harness.Run(t, maintenanceWorker(t, pool, worker.Config{PollInterval: 20 * time.Millisecond, Retention: worker.Retention{Dead: time.Millisecond}}))
	testdb.Await(t, pool, "SELECT count(*) = 1 FROM fencepost.jobs")
	testdb.Exec(t, pool, "UPDATE fencepost.side_effects SET state = 'not_applied'")
	testdb.Await(t, pool, "SELECT NOT EXISTS (SELECT FROM fencepost.jobs) AND NOT EXISTS (SELECT FROM fencepost.side_effects)")
}

func TestPruneDoesNotReadKeptRowsEveryRound(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	const kept = 20_000
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, state, finished_at, unique_key, unique_for)
		SELECT 'k', 'completed', '2001-01-01', n::text, interval '100 years' FROM generate_series(1, $1) n`, kept)
	running := harness.Run(t, maintenanceWorker(t, pool,
		worker.Config{PollInterval: 10 * time.Millisecond, Retention: worker.Retention{Completed: time.Nanosecond}}))
	for range 10 {
		id := pruneJob(t, pool, "fresh", "completed", 0)
		testdb.Await(t, pool, "SELECT NOT EXISTS (SELECT FROM fencepost.jobs WHERE id = $1)", id)
	}
	harness.Must(t, running.Stop()) // a backend reports its counts as it ends
	const read = "SELECT idx_tup_read FROM pg_stat_user_indexes WHERE indexrelname = 'jobs_finished'"
	testdb.Await(t, pool, "SELECT ("+read+") >= $1", kept+10)
	if n := testdb.Value[int64](t, pool, read); n >= 2*kept {
		t.Errorf("ten rounds read %d index entries for %d kept rows", n, kept)
	}
}
