package worker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// storeMany has SetSchedule store customer:1, and copies it until there are n. Their args are their numbers.
func storeMany(e *harness.Env, n int, spec string) {
	e.T.Helper()
	harness.Must(e.T, worker.SetSchedule(e.T.Context(), e.DB, worker.Kind[int]{Name: "report"}, worker.Recurring{Name: "customer:1", Spec: spec}, 1))
	copyFirst(e, n)
}

func copyFirst(e *harness.Env, n int) {
	e.T.Helper()
	e.Exec(`INSERT INTO fencepost.runtime_schedules (name, args, spec, zone, catch_up, next_at, kind, queue, priority, max_attempts)
		SELECT 'customer:' || n, to_jsonb(n), spec, zone, catch_up, next_at, kind, queue, priority, max_attempts
		FROM fencepost.runtime_schedules, generate_series(2, $1::integer) n WHERE name = 'customer:1' ON CONFLICT DO NOTHING`, n)
}

// idleCost is what the one query of an idle pass reads of the run-time schedules.
func idleCost(t *testing.T, conn *pgx.Conn) (rows, buffers int) {
	t.Helper()
	rows, buffers = onePassCost(t, conn)
	// A pass that has to plan the query again reads a little more.
	for range 2 {
		r, b := onePassCost(t, conn)
		rows, buffers = min(rows, r), min(buffers, b)
	}
	return rows, buffers
}

func onePassCost(t *testing.T, conn *pgx.Conn) (rows, buffers int) {
	t.Helper()
	const relations = ` FROM pg_class WHERE relname LIKE 'runtime_schedules%'`
	harness.Must(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
		count := func(sign int) {
			rows += sign * testdb.Value[int](t, tx, `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::integer`+relations)
			buffers += sign * testdb.Value[int](t, tx, `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::integer`+relations)
		}
		harness.Must(t, store.New(tx).BeginControl(t.Context(), 60_000))
		count(-1)
		_, err := store.New(tx).DueMaintenance(t.Context())
		count(1)
		return err
	}))
	return rows, buffers
}

func TestHundredThousandRuntimeSchedules(t *testing.T) {
	t.Parallel()
	const all = 100_000
	e := harness.New(t)
	// Fresh statistics would hide a bad plan by replacing it.
	e.Exec("ALTER TABLE fencepost.runtime_schedules SET (autovacuum_enabled = off)")
	e.Exec("VACUUM ANALYZE fencepost.runtime_schedules")
	conn, err := e.DB.Acquire(t.Context())
	harness.Must(t, err)
	defer conn.Release()
	idleCost(t, conn.Conn())

	// Their tick is too old for a declared schedule, as at the end of a slow sweep.
	spec, tick := scheduleDaily(t, e.DB, 5*time.Minute)
	storeMany(e, 100, spec)
	fewRows, fewBuffers := idleCost(t, conn.Conn())
	copyFirst(e, all)
	// The index is two levels deeper.
	if rows, buffers := idleCost(t, conn.Conn()); fewRows != 1 || rows != 1 || buffers > fewBuffers+2 {
		t.Errorf("an idle pass read %d rows and %d buffers of 100 schedules, and %d and %d of 100,000", fewRows, fewBuffers, rows, buffers)
	}

	pool, proxy := e.ProxiedPool()
	e.StartOn(pool, worker.Config{}, harness.Succeed)
	testdb.Eventually(t, "five idle passes", func() bool { return proxy.Executed(harness.Query("DueMaintenance")) >= 5 })
	if n := proxy.Executed("fencepost.runtime_schedules") - proxy.Executed(harness.Query("DueMaintenance")); n > 0 {
		t.Errorf("an idle worker sent %d other statements about run-time schedules", n)
	}

	// Two batches die after their jobs are inserted, and one commits without its worker's knowing.
	e.Exec(`CREATE SEQUENCE batches;
		CREATE FUNCTION crash() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval('batches') IN (20, 120) THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(10); END IF;
			RETURN NULL; END $$;
		CREATE TRIGGER crash AFTER INSERT ON fencepost.jobs EXECUTE FUNCTION crash()`)
	lost := proxy.LoseReply(faultproxy.Contains(harness.Query("FireRuntimeSchedules")))
	e.Exec("UPDATE fencepost.runtime_schedules SET next_at = $1", tick)
	testdb.Receive(t, lost)
	leaving := e.Start(worker.Config{}, harness.Succeed)
	e.Start(worker.Config{}, harness.Succeed)
	e.Await("SELECT last_value > 50 FROM batches")
	harness.Must(t, leaving.Stop())
	e.Await("SELECT last_value > 190 FROM batches")
	e.Await("SELECT min(next_at) > now() FROM fencepost.runtime_schedules")
	e.Want(fmt.Sprint(all, all, all), "SELECT concat_ws(' ', count(*), count(DISTINCT args::integer), count(*) FILTER (WHERE tick_at = $1)) FROM fencepost.jobs", tick)
	e.WantNoLog("ticks_skipped")
}

// slowTicks makes every batch take longer than a pass may spend on them.
func slowTicks(e *harness.Env) {
	e.Exec(`CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(0.26); RETURN NULL; END $$;
		CREATE TRIGGER dawdle AFTER UPDATE ON fencepost.runtime_schedules EXECUTE FUNCTION dawdle()`)
}

func TestABacklogOfTicksHoldsUpNoClaimRenewalOrTakeover(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	storeMany(e, 5000, "@yearly")
	rewind(e, 1)
	abandoned := e.Enqueue()
	e.LeaseToDeadWorker(abandoned, time.Hour)
	slowTicks(e) // batches shrink to one schedule, so the backlog outlasts the test
	e.Start(worker.Config{Lease: 6 * time.Second}, e.Steered)

	id := e.Enqueue()
	attempt := e.NextAttempt()
	const expiry = "SELECT lease_expires_at FROM fencepost.jobs WHERE id = $1"
	e.Await("SELECT ("+expiry+") > $2", id, testdb.Value[time.Time](t, e.DB, expiry, id))
	attempt.Return(nil)
	e.AwaitState(id, "completed")
	e.ExpireLease(abandoned)
	e.NextAttempt().Return(nil)
	e.Want("true", "SELECT bool_or(next_at < now()) AND bool_or(next_at > now()) FROM fencepost.runtime_schedules")
}

func TestDrainFiresEveryRuntimeScheduleThatIsDue(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	storeMany(e, 800, "@yearly")
	rewind(e, 1)
	slowTicks(e) // three batches, each in a pass of its own
	fireDue(e)
	e.Want("800", "SELECT count(*) FROM fencepost.jobs")
}
