package worker_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var scheduleKind = worker.Kind[string]{Name: "report"}

// scheduleOnce starts and stops a worker that has only this schedule.
func scheduleOnce(t *testing.T, pool *pgxpool.Pool, when worker.Recurring, args string, opts ...worker.Option) {
	t.Helper()
	w := harness.NewWorker(t, pool, worker.Config{})
	worker.Schedule(w, scheduleKind, when, args, opts...)
	harness.Drain(t, w)
}

// scheduleDaily returns a daily spec whose latest tick was that long before the
// database's present second, and that tick.
func scheduleDaily(t *testing.T, pool *pgxpool.Pool, ago time.Duration) (string, time.Time) {
	t.Helper()
	at := testdb.Value[time.Time](t, pool, "SELECT now()").UTC().Add(-ago).Truncate(time.Minute)
	return fmt.Sprintf("%d %d * * *", at.Minute(), at.Hour()), at
}

func TestScheduleMistakesComeBackFromRun(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	daily := worker.Recurring{Spec: "@daily"}
	for want, c := range map[string]struct {
		when worker.Recurring
		args string
		opt  worker.Option
	}{
		"must have 5 fields":     {when: worker.Recurring{Spec: "* * *"}},
		"never fires":            {when: worker.Recurring{Spec: "0 0 30 2 *"}},
		"is empty":               {},
		`"Mars/Base" is unknown`: {when: worker.Recurring{Spec: "@daily", Zone: "Mars/Base"}},
		"CatchUp is -1":          {when: worker.Recurring{Spec: "@daily", CatchUp: -1}},
		"CatchUp is 1001":        {when: worker.Recurring{Spec: "@daily", CatchUp: 1001}},
		"together they may make": {when: worker.Recurring{Spec: "@daily", CatchUp: 1000}, args: strings.Repeat("x", 40_000)},
		"control characters":     {when: worker.Recurring{Spec: "@daily", Name: "a\nb"}},
		"registered twice":       {when: worker.Recurring{Spec: "@daily", Name: "sound"}},
		"holds a NUL":            {when: daily, args: "\x00"},
		"RunAt and Delay":        {when: daily, opt: worker.Delay(time.Second)},
		"Debounce do not apply":  {when: daily, opt: worker.Debounce("k")},
		"priority is 5000":       {when: daily, opt: worker.Priority(5000)},
	} {
		w := harness.NewWorker(t, pool, worker.Config{})
		worker.Schedule(w, scheduleKind, worker.Recurring{Spec: "@daily", Name: "sound"}, "")
		worker.Schedule(w, scheduleKind, c.when, c.args, c.opt)
		harness.WantError(t, w.Drain(t.Context()), want)
	}
	testdb.Want(t, pool, "0", "SELECT count(*) FROM fencepost.schedules")
}

func TestScheduledJobCarriesItsTickAndOptions(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]worker.Limits[string]{
		"plain": {}, "limited": {Key: func(s string) string { return s }, Ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			kind := worker.Kind[string]{Name: "report", Queue: "reports", Limits: limits}
			// Nothing but the scheduler's own wake-up can tell this worker of a job.
			w := harness.NewWorker(t, testdb.New(t), worker.Config{PollOnly: true, PollInterval: time.Hour})
			jobs := make(chan worker.Job[string], 100)
			worker.Handle(w, kind, func(_ context.Context, job worker.Job[string]) error {
				jobs <- job
				return nil
			})
			worker.Schedule(w, kind, worker.Recurring{Spec: "@every 1s"}, "sales",
				worker.Priority(7), worker.MaxAttempts(3), worker.Metadata(map[string]string{"team": "data"}))
			harness.Run(t, w)
			job := testdb.Receive(t, jobs)
			if job.Args != "sales" || job.Priority != 7 || job.MaxAttempts != 3 || job.Queue != "reports" || job.Metadata["team"] != "data" ||
				job.TickAt.IsZero() || job.TickAt.Nanosecond() != 0 || job.CreatedAt.Before(job.TickAt) {
				t.Errorf("job = %+v", job)
			}
		})
	}
}

func TestFiveSchedulersWithEagerPruningMakeOneJobPerTick(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `CREATE TABLE made (name jsonb, tick timestamptz);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN INSERT INTO made VALUES (NEW.args, NEW.tick_at); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER INSERT ON fencepost.jobs FOR EACH ROW EXECUTE FUNCTION note()`)
	var workers []*harness.Running
	for range 5 {
		w := harness.NewWorker(t, testdb.Connect(t, testdb.URLOf(pool), testdb.MaxConns(3)),
			worker.Config{PollInterval: 200 * time.Millisecond, Retention: worker.Retention{Completed: time.Nanosecond}})
		worker.Handle(w, scheduleKind, harness.Succeed)
		for _, name := range []string{"a", "b", "c", "d"} {
			worker.Schedule(w, scheduleKind, worker.Recurring{Name: name, Spec: "@every 1s", CatchUp: 100}, name)
		}
		workers = append(workers, harness.Run(t, w))
	}
	testdb.Await(t, pool, "SELECT count(*) >= 12 AND count(*) > (SELECT count(*) FROM fencepost.jobs) FROM made")
	for _, running := range workers {
		harness.Must(t, running.Stop())
	}
	testdb.Want(t, pool, "true", `SELECT bool_and(whole) FROM (SELECT count(*) = count(DISTINCT tick)
		AND count(*) = 1 + extract(epoch FROM max(tick) - min(tick)) AS whole FROM made GROUP BY name) s`)
}

func TestScheduleAfterAllWorkersWereDown(t *testing.T) {
	t.Parallel()
	// Three daily ticks are overdue, and the latest was five minutes ago.
	for catchUp, want := range map[int]string{0: "NULL", 1: "{0}", 2: "{1,0}", 10: "{2,1,0}"} {
		t.Run(fmt.Sprint("CatchUp ", catchUp), func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			spec, latest := scheduleDaily(t, pool, 5*time.Minute)
			when := worker.Recurring{Spec: spec, CatchUp: catchUp}
			scheduleOnce(t, pool, when, "")
			testdb.Exec(t, pool, "UPDATE fencepost.schedules SET next_at = next_at - interval '72 hours'")

			logs := testdb.NewLogs(t)
			w := harness.NewWorker(t, pool, worker.Config{Logger: logs.Logger()})
			worker.Schedule(w, scheduleKind, when, "")
			harness.Drain(t, w)
			testdb.Want(t, pool, want, "SELECT array_agg(extract(day FROM $1 - tick_at) ORDER BY id) FROM fencepost.jobs", latest)
			testdb.Want(t, pool, "1 day", "SELECT next_at - $1::timestamptz FROM fencepost.schedules", latest)
			if warned := len(logs.Find("ticks_skipped", "schedule", "report")) == 1; warned != (catchUp < 3) {
				t.Errorf("warned of skipped ticks: %v", warned)
			}
		})
	}
}

func TestScheduleTickOnTimeIsNotCountedAsCatchUp(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	scheduleOnce(t, pool, worker.Recurring{Spec: "@every 50s", CatchUp: 2}, "")
	testdb.Exec(t, pool, "DELETE FROM fencepost.jobs; UPDATE fencepost.schedules SET next_at = next_at - interval '5000 seconds', last_at = NULL")
	harness.Drain(t, maintenanceWorker(t, pool, worker.Config{}))
	testdb.Want(t, pool, "3", "SELECT count(*) FROM fencepost.jobs GROUP BY created_at ORDER BY created_at LIMIT 1")
}

func TestChangingASchedule(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	spec, latest := scheduleDaily(t, pool, 5*time.Minute)
	when := worker.Recurring{Spec: spec, CatchUp: 5}
	scheduleOnce(t, pool, when, "old")

	// Neither a restart nor new args move the next tick, here made unusual.
	testdb.Exec(t, pool, "UPDATE fencepost.schedules SET next_at = '2999-01-01Z', updated_at = '2001-01-01Z'")
	scheduleOnce(t, pool, worker.Recurring{Spec: "  " + spec, Zone: "utc", CatchUp: 5}, "old")
	testdb.Want(t, pool, "true", "SELECT next_at = '2999-01-01Z' AND updated_at = '2001-01-01Z' FROM fencepost.schedules")
	scheduleOnce(t, pool, when, "new")
	testdb.Want(t, pool, "true", `SELECT next_at = '2999-01-01Z' AND updated_at > '2001-01-01Z' AND args = '"new"' FROM fencepost.schedules`)

	// A tick that is overdue under both specs survives the change.
	testdb.Exec(t, pool, "UPDATE fencepost.schedules SET next_at = $1", latest)
	when.Spec = strings.TrimSuffix(spec, "*") + "0-6"
	scheduleOnce(t, pool, when, "new")
	testdb.Want(t, pool, "1", "SELECT count(*) FROM fencepost.jobs WHERE tick_at = $1", latest)

	// A worker that read the row before that tick fired may store it as still to come.
	testdb.Exec(t, pool, "UPDATE fencepost.schedules SET next_at = $1", latest)
	scheduleOnce(t, pool, when, "new")
	testdb.Want(t, pool, "1", "SELECT count(*) FROM fencepost.jobs")

	spec, latest = scheduleDaily(t, pool, time.Hour)
	scheduleOnce(t, pool, worker.Recurring{Spec: spec, CatchUp: 5}, "new")
	testdb.Want(t, pool, "1 day", "SELECT next_at - $1::timestamptz FROM fencepost.schedules", latest)
	testdb.Want(t, pool, "1", "SELECT count(*) FROM fencepost.jobs")
}

func TestScheduleInARollingDeploy(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	start := func(version string) *harness.Running {
		w := harness.NewWorker(t, pool, worker.Config{Lease: 3 * time.Second})
		worker.Schedule(w, scheduleKind, worker.Recurring{Spec: "@yearly"}, version)
		running := harness.Run(t, w)
		testdb.Await(t, pool, "SELECT args #>> '{}' = $1 FROM fencepost.schedules", version)
		return running
	}
	twoHeartbeats := func() {
		for range 2 {
			testdb.Await(t, pool, "SELECT min(seen_at) > $1 FROM fencepost.workers", testdb.Value[time.Time](t, pool, "SELECT now()"))
		}
	}
	start("v2")
	older := start("v1")
	changed := testdb.Value[time.Time](t, pool, "SELECT updated_at FROM fencepost.schedules")
	twoHeartbeats()
	testdb.Want(t, pool, `"v1"`, "SELECT args FROM fencepost.schedules WHERE updated_at = $1", changed)
	harness.Must(t, older.Stop())
	testdb.Await(t, pool, `SELECT args = '"v2"' FROM fencepost.schedules`)

	testdb.Exec(t, pool, "DELETE FROM fencepost.schedules")
	twoHeartbeats()
	testdb.Want(t, pool, "0", "SELECT count(*) FROM fencepost.schedules")
}

// scheduleSteps counts the steps of maintenance.
type scheduleSteps struct{ atomic.Int64 }

func (*scheduleSteps) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}
func (*scheduleSteps) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}
func (*scheduleSteps) TraceBatchStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return ctx
}
func (*scheduleSteps) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData) {}
func (s *scheduleSteps) TraceBatchQuery(_ context.Context, _ *pgx.Conn, data pgx.TraceBatchQueryData) {
	if strings.Contains(data.SQL, "name: DueMaintenance") {
		s.Add(1)
	}
}

func TestBrokenSchedulesNeitherBlockNorSpin(t *testing.T) {
	t.Parallel()
	var steps scheduleSteps
	pool := testdb.New(t, func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = &steps })
	// More of them than one batch: an unknown zone, a job that is refused, and a locked row.
	testdb.Exec(t, pool, `ALTER TABLE fencepost.jobs ADD CHECK (kind <> 'refused');
		INSERT INTO fencepost.schedules (name, spec, zone, catch_up, next_at, kind, queue, priority, max_attempts, args)
		SELECT name, '@every 1s', zone, 0, now() - interval '1 hour', name, 'default', 0, 1, '{}'
		FROM (SELECT 'lost ' || n, 'Mars/Base' FROM generate_series(1, 120) n
			UNION ALL VALUES ('refused', 'UTC'), ('locked', 'UTC')) s (name, zone)`)
	tx := testdb.Begin(t, pool)
	testdb.Exec(t, tx, "SELECT FROM fencepost.schedules WHERE name = 'locked' FOR UPDATE")

	logs := testdb.NewLogs(t)
	w := harness.NewWorker(t, pool, worker.Config{Logger: logs.Logger()})
	worker.Schedule(w, scheduleKind, worker.Recurring{Spec: "@every 1s"}, "")
	began := time.Now()
	harness.Run(t, w)
	testdb.Await(t, pool, "SELECT count(*) >= 3 FROM fencepost.jobs WHERE kind = 'report'")
	if n, most := steps.Load(), 5+5*int64(time.Since(began).Seconds()); n < 3 || n > most {
		t.Errorf("maintenance took %d steps, want 3 to %d", n, most)
	}
	logs.Await(t, "schedule_failed", "schedule", "lost 120")
	logs.Await(t, "schedule_failed", "schedule", "refused")
	testdb.Want(t, pool, "122", "SELECT count(*) FROM fencepost.schedules WHERE next_at < now() - interval '1 hour'")

	_ = tx.Rollback(t.Context())
	testdb.Await(t, pool, "SELECT count(*) > 0 FROM fencepost.jobs WHERE kind = 'locked'")
}
