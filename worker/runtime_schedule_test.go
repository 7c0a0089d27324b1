package worker_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func setYearly(e *harness.Env, name string, catchUp int, opts ...worker.Option) {
	e.T.Helper()
	harness.Must(e.T, worker.SetSchedule(e.T.Context(), e.DB, scheduleKind, worker.Recurring{Name: name, Spec: "@yearly", CatchUp: catchUp}, name, opts...))
}

// rewind makes the last n ticks of every yearly run-time schedule due.
func rewind(e *harness.Env, n int) {
	e.T.Helper()
	e.Exec("UPDATE fencepost.runtime_schedules SET next_at = next_at - $1 * interval '1 year', last_at = NULL", n)
}

// fireDue has a worker fire what is due. It runs none of the jobs.
func fireDue(e *harness.Env) { e.Drain(worker.Config{}, harness.Succeed) }

const scheduledArgs = `SELECT string_agg(args #>> '{}', ' ' ORDER BY args, id) FROM fencepost.jobs`

func TestRuntimeScheduleChangesCommitWithTheTransaction(t *testing.T) {
	t.Parallel()
	type begin func() (_ worker.DB, commit, rollback func() error)
	viaSQL := func(driver string) func(*harness.Env) begin {
		return func(e *harness.Env) begin {
			db, err := sql.Open(driver, e.URL)
			harness.Must(e.T, err)
			e.T.Cleanup(func() { _ = db.Close() })
			return func() (worker.DB, func() error, func() error) {
				tx, err := db.BeginTx(e.T.Context(), nil)
				harness.Must(e.T, err)
				return worker.SQL(tx), tx.Commit, tx.Rollback
			}
		}
	}
	viaPgx := func(mode pgx.QueryExecMode) func(*harness.Env) begin {
		return func(e *harness.Env) begin {
			pool, ctx := e.Pool(func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode }), e.T.Context()
			return func() (worker.DB, func() error, func() error) {
				tx := testdb.Begin(e.T, pool)
				testdb.Exec(e.T, tx, "SET LOCAL DateStyle = 'SQL, DMY'; SET LOCAL TimeZone = 'Asia/Tokyo'")
				return tx, func() error { return tx.Commit(ctx) }, func() error { return tx.Rollback(ctx) }
			}
		}
	}
	for name, open := range map[string]func(*harness.Env) begin{
		"pgx": viaPgx(pgx.QueryExecModeCacheStatement), "pgx exec mode": viaPgx(pgx.QueryExecModeExec), "stdlib": viaSQL("pgx"), "pq": viaSQL("postgres"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, ctx := harness.New(t), t.Context()
			begin, stored := open(e), "NULL"
			set := func(spec, args string) func(context.Context, worker.DB, string) error {
				return func(ctx context.Context, db worker.DB, name string) error {
					return worker.SetSchedule(ctx, db, scheduleKind, worker.Recurring{Name: name, Spec: spec, Zone: "Europe/Paris"}, args)
				}
			}
			for _, step := range []struct {
				change func(context.Context, worker.DB, string) error
				want   string
			}{
				{set("0 9 1 1 *", "a"), "a 01-01 09:00"},
				{set("30 7 1 July *", "b"), "b 07-01 07:30"},
				{worker.PauseSchedule, "b"},
				{worker.PauseSchedule, "b"},
				{set("0 8 2 3 *", "c"), "c"},
				{worker.ResumeSchedule, "c 03-02 08:00"},
				{worker.ResumeSchedule, "c 03-02 08:00"},
				{worker.RemoveSchedule, "NULL"},
			} {
				const describe = `SELECT concat_ws(' ', args #>> '{}', to_char(next_at AT TIME ZONE zone, 'MM-DD HH24:MI'))
					FROM fencepost.runtime_schedules WHERE (next_at BETWEEN now() AND now() + interval '1 year') IS NOT FALSE`
				db, _, rollback := begin()
				harness.Must(t, step.change(ctx, db, "customer:42"))
				harness.Must(t, rollback())
				e.Want(stored, describe)

				db, commit, _ := begin()
				for _, change := range []func(context.Context, worker.DB, string) error{worker.PauseSchedule, worker.ResumeSchedule, worker.RemoveSchedule} {
					harness.WantIs(t, change(ctx, db, "customer:4"), worker.ErrScheduleNotFound)
				}
				harness.Must(t, step.change(ctx, db, "customer:42"))
				harness.Must(t, commit())
				stored = step.want
				e.Want(stored, describe)
			}
		})
	}
}

// noSQL fails the test at any statement.
type noSQL struct{ t *testing.T }

func (db noSQL) QueryRow(_ context.Context, sql string, _ ...any) pgx.Row {
	db.t.Fatalf("a statement ran: %s", sql)
	return nil
}

func TestBadRuntimeScheduleIsRefusedBeforeAnySQL(t *testing.T) {
	t.Parallel()
	sound := worker.Recurring{Name: "a", Spec: "@daily"}
	for want, c := range map[string]struct {
		when worker.Recurring
		args string
		opt  worker.Option
	}{
		"name":                   {when: worker.Recurring{Spec: "@daily"}},
		"128":                    {when: worker.Recurring{Name: strings.Repeat("n", 129), Spec: "@daily"}},
		"must have 5 fields":     {when: worker.Recurring{Name: "a", Spec: "* * *"}},
		"never fires":            {when: worker.Recurring{Name: "a", Spec: "0 0 30 2 *"}},
		`"Mars/Base" is unknown`: {when: worker.Recurring{Name: "a", Spec: "@daily", Zone: "Mars/Base"}},
		"CatchUp is -1":          {when: worker.Recurring{Name: "a", Spec: "@daily", CatchUp: -1}},
		"RunOnStart":             {when: worker.Recurring{Name: "a", Spec: "@daily", RunOnStart: true}},
		"holds a NUL":            {when: sound, args: "\x00"},
		"RunAt and Delay":        {when: sound, opt: worker.Delay(time.Second)},
	} {
		harness.WantError(t, worker.SetSchedule(t.Context(), noSQL{t}, scheduleKind, c.when, c.args, c.opt), want)
	}
	harness.WantError(t, worker.PauseSchedule(t.Context(), noSQL{t}, "a\x00"), "name")
	harness.WantError(t, worker.RemoveSchedule(t.Context(), nil, "a"), "db is nil")
	harness.WantError(t, worker.SetSchedule(t.Context(), testdb.Empty(t), scheduleKind, sound, ""), "migrat")
}

func TestRuntimeScheduleReachesARunningWorkerWithItsOptions(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]worker.Limits[string]{"plain": {}, "limited": {Key: func(s string) string { return s }, Ordered: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, kind := testdb.New(t), worker.Kind[string]{Name: "report", Queue: "reports", Limits: limits}
			w := harness.NewWorker(t, pool, worker.Config{PollOnly: true, PollInterval: time.Hour})
			jobs := make(chan worker.Job[string], 100)
			worker.Handle(w, kind, func(_ context.Context, job worker.Job[string]) error {
				jobs <- job
				return nil
			})
			harness.Start(t, w)
			harness.Must(t, worker.SetSchedule(t.Context(), pool, kind, worker.Recurring{Name: "customer:42", Spec: "@every 1s"}, "sales",
				worker.Priority(7), worker.MaxAttempts(3), worker.Metadata(map[string]string{"team": "data"})))
			job := testdb.Receive(t, jobs)
			if job.Args != "sales" || job.Priority != 7 || job.MaxAttempts != 3 || job.Queue != "reports" || job.Metadata["team"] != "data" ||
				job.TickAt.IsZero() || job.TickAt.Nanosecond() != 0 || job.CreatedAt.Before(job.TickAt) {
				t.Errorf("job = %+v", job)
			}
		})
	}
}

func TestRuntimeScheduleKeepsItsLatestTickHoweverLate(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	setYearly(e, "none", 0)
	setYearly(e, "one", 1)
	setYearly(e, "many", 10)
	rewind(e, 3)
	setYearly(e, "many", 10) // the same spec keeps the ticks that are due
	fireDue(e)
	e.Want("many many many none one one", scheduledArgs)
	e.Want("true", `SELECT bool_and(j.tick_at = s.last_at AND j.tick_at + interval '1 year' = s.next_at AND j.args #>> '{}' = s.name AND s.next_at > now())
		FROM fencepost.runtime_schedules s JOIN fencepost.jobs j ON j.id = s.last_job_id HAVING count(*) = 3`)
	e.Logs.Await(t, "ticks_skipped", "others", 1)

	// An application that read the row before that tick fired may store it as still to come.
	e.Exec("UPDATE fencepost.runtime_schedules SET next_at = last_at")
	fireDue(e)
	e.Want("6", "SELECT count(*) FROM fencepost.jobs")
}

func TestAPlanForARuntimeScheduleThatHasChangedIsDropped(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	for _, name := range []string{"paused", "removed", "moved", "unchanged"} {
		setYearly(e, name, 0)
	}
	rewind(e, 1)
	rows, err := store.New(e.DB).DueRuntimeSchedules(ctx, store.DueRuntimeSchedulesParams{Batch: 10})
	harness.Must(t, err)
	plan := store.TickPlan{}
	for _, row := range rows {
		plan.Add(row, []time.Time{row.NextAt}, row.NextAt.AddDate(1, 0, 0))
	}
	encoded, err := plan.Encode()
	harness.Must(t, err)

	harness.Must(t, worker.PauseSchedule(ctx, e.DB, "paused"))
	harness.Must(t, worker.RemoveSchedule(ctx, e.DB, "removed"))
	harness.Must(t, worker.SetSchedule(ctx, e.DB, scheduleKind, worker.Recurring{Name: "moved", Spec: "@monthly"}, "moved"))
	for range 2 {
		_, err = store.New(e.DB).FireRuntimeSchedules(ctx, encoded)
		harness.Must(t, err)
	}
	e.Want("unchanged", scheduledArgs)
}

func TestUniqueRuntimeScheduleSkipsTicksWhileTheKeyIsHeld(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	setYearly(e, "a", 5, worker.Unique("a"))
	setYearly(e, "b", 5, worker.Unique("b"))
	rewind(e, 3)
	fireDue(e)
	e.Want("a b", scheduledArgs+" WHERE tick_at > now() - interval '1 year'")
	e.Exec("UPDATE fencepost.jobs SET state = 'completed', finished_at = now() - interval '1 hour', unique_for = '1 minute' WHERE unique_key = 'b'")
	rewind(e, 1)
	fireDue(e)
	e.Want("a b b", scheduledArgs)
	e.Want("2", "SELECT count(*) FROM fencepost.runtime_schedules s JOIN fencepost.jobs j ON j.id = s.last_job_id WHERE s.next_at > now() AND j.state = 'queued'")
	e.Logs.Await(t, "tick_duplicate", "schedule", "a", "others", 0)
}

func TestDeclaredAndRuntimeSchedulesOfOneNameStayApart(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	setYearly(e, "report", 1)
	rewind(e, 1)
	const whole = "SELECT s::text FROM fencepost.runtime_schedules s"
	before := testdb.Value[string](t, e.DB, whole)

	// What a worker of the first release does to a schedule of that name.
	due := testdb.Value[time.Time](t, e.DB, "SELECT next_at FROM fencepost.runtime_schedules")
	e.Exec(releasedDeclareSchedule, "report", "released", "@yearly", "UTC", 5, due, "report", "default", 0, 1, nil, `"released"`, "null", true)
	e.Exec(releasedFireSchedule, "report", due, "@yearly", "UTC", []time.Time{due}, due.AddDate(1, 0, 1))
	e.Want(before, whole)

	scheduleOnce(t, e.DB, scheduleYearly, "deployed")
	e.Want("released report", scheduledArgs)
	setYearly(e, "report", 2)
	harness.Must(t, worker.PauseSchedule(t.Context(), e.DB, "report"))
	harness.Must(t, worker.RemoveSchedule(t.Context(), e.DB, "report"))
	e.Want(`"deployed"`, "SELECT args FROM fencepost.schedules WHERE paused_at IS NULL")
}

func TestLockedAndBrokenRuntimeSchedulesNeitherBlockNorSpin(t *testing.T) {
	t.Parallel()
	var steps scheduleSteps
	e := harness.New(t)
	e.Exec(`ALTER TABLE fencepost.jobs ADD CHECK (args <> '"refused"')`)
	setYearly(e, "refused", 0)
	setYearly(e, "sound", 0)
	setYearly(e, "same key", 0, worker.Unique("k"))
	storeMany(e, 1200, "@yearly")
	rewind(e, 1)
	e.Exec("UPDATE fencepost.runtime_schedules SET zone = 'Mars/Base' WHERE name LIKE 'customer:%' AND args::integer <= 600")
	tx := e.Begin()
	testdb.Exec(t, tx, "SELECT FROM fencepost.runtime_schedules WHERE name LIKE 'customer:%' FOR UPDATE")
	harness.Enqueue(t, tx, scheduleKind, "uncommitted", worker.Unique("k"))

	began := time.Now()
	e.StartOn(e.Pool(func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = &steps }), worker.Config{PollInterval: time.Second}, harness.Succeed)
	e.Await("SELECT count(*) > 0 FROM fencepost.jobs")
	e.Logs.Await(t, "schedule_failed")
	seen := steps.Load()
	testdb.Eventually(t, "two more passes", func() bool { return steps.Load() >= seen+2 })
	e.Want("sound", scheduledArgs)
	if n, most := steps.Load(), 3+5*int64(time.Since(began).Seconds()); n > most {
		t.Errorf("maintenance made %d passes, want at most %d", n, most)
	}
	if n := int64(len(e.Logs.Find("schedule_failed"))); n > steps.Load() {
		t.Errorf("601 broken schedules were logged %d times", n)
	}

	harness.Must(t, tx.Rollback(t.Context()))
	e.Await("SELECT count(*) = 602 FROM fencepost.jobs")
}

func TestRuntimeSchedulesThatChangeWhileTheyFireRepeatNoTick(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	for range 2 {
		e.Start(worker.Config{}, harness.Succeed)
	}
	random, names := rand.New(rand.NewPCG(17, 4)), strings.Split("abcdefgh", "")
	set := func(db worker.DB, name string) error {
		spec := []string{"@every 1s", "@every 1500ms"}[random.IntN(2)]
		return worker.SetSchedule(ctx, db, scheduleKind, worker.Recurring{Name: name, Spec: spec, CatchUp: 5}, name)
	}
	for _, name := range names {
		harness.Must(t, set(e.DB, name))
	}
	testdb.Eventually(t, "20 jobs", func() bool {
		for range 5 {
			name := names[random.IntN(len(names))]
			switch random.IntN(6) {
			case 0:
				harness.Must(t, worker.PauseSchedule(ctx, e.DB, name))
			case 1, 2, 3:
				harness.Must(t, worker.ResumeSchedule(ctx, e.DB, name))
			default:
				harness.Must(t, set(e.DB, name))
			}
		}
		return testdb.Value[bool](t, e.DB, "SELECT count(*) >= 20 FROM fencepost.jobs")
	})
	e.Want("true", "SELECT count(*) = count(DISTINCT (args, tick_at)) AND bool_and(tick_at <= created_at) FROM fencepost.jobs")
}
