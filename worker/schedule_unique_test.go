package worker_test

import (
	_ "embed"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var (
	//go:embed testdata/released_fire_schedule.sql
	releasedFireSchedule string
	//go:embed testdata/released_declare_schedule.sql
	releasedDeclareSchedule string
)

var scheduleYearly = worker.Recurring{Spec: "@yearly", CatchUp: 5}

// missTicks makes the yearly schedule's last n ticks overdue, and has a worker fire it.
func missTicks(e *harness.Env, n int) {
	e.T.Helper()
	e.Exec("UPDATE fencepost.schedules SET next_at = next_at - $1 * interval '1 year', last_at = NULL", n)
	e.Drain(worker.Config{}, harness.Succeed)
}

func TestUniqueScheduleSkipsTicksWhileTheKeyIsHeld(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	scheduleOnce(t, e.DB, scheduleYearly, "", worker.Unique("k"))
	missTicks(e, 3)
	e.Want("{true}", "SELECT array_agg((tick_at > now() - interval '1 year')::text) FROM fencepost.jobs")
	e.WantNoLog("tick_duplicate")

	missTicks(e, 1)
	e.Want("1", "SELECT count(*) FROM fencepost.jobs")
	e.Want("true", "SELECT next_at > now() FROM fencepost.schedules")
	e.Logs.Await(t, "tick_duplicate", "schedule", "report")

	// A UniqueFor that has run out holds nothing.
	e.Exec("UPDATE fencepost.jobs SET state = 'completed', finished_at = now() - interval '1 hour', unique_for = '1 minute'")
	missTicks(e, 1)
	e.Want("2", "SELECT count(*) FROM fencepost.jobs")
}

func TestReleasedWorkerFiresAUniqueScheduleWithoutItsKey(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	scheduleOnce(t, e.DB, scheduleYearly, "", worker.Unique("k"))
	missTicks(e, 1)
	next := testdb.Value[time.Time](t, e.DB, "SELECT next_at FROM fencepost.schedules")
	e.Exec(releasedFireSchedule, "report", next, "@yearly", "UTC", []time.Time{next}, next)
	e.Want("{k,NULL}", "SELECT array_agg(unique_key::text ORDER BY id) FROM fencepost.jobs")
}

func TestScheduleThatAReleasedWorkerRedefinesIsNotUnique(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	scheduleOnce(t, e.DB, scheduleYearly, "", worker.Unique("k"))
	e.Exec(releasedDeclareSchedule, "report", "released", "@yearly", "UTC", 5, time.Now(), "report", "default", 0, 1, nil, `""`, "null", true)
	missTicks(e, 2)
	e.Want("{NULL,NULL}", "SELECT array_agg(unique_key::text) FROM fencepost.jobs")
}

func TestRunOnStartMakesOneJobForWorkersThatStartTogether(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	when := worker.Recurring{Spec: "@yearly", RunOnStart: true}
	var fleet []*harness.Running
	for range 4 {
		w := harness.NewWorker(t, e.Pool(), worker.Config{})
		worker.Schedule(w, scheduleKind, when, "")
		fleet = append(fleet, harness.Launch(t, w, w.Drain))
	}
	for _, w := range fleet {
		harness.Must(t, w.Wait())
	}
	e.Want("1", "SELECT count(*) FROM fencepost.jobs")
	e.Want("true", "SELECT tick_at = s.started_at AND next_at > now() AND last_at IS NULL FROM fencepost.jobs, fencepost.schedules s")

	for _, jobs := range []string{"2", "2"} { // the second time, the key is held
		e.Exec("UPDATE fencepost.schedules SET started_at = started_at - interval '1 minute'")
		scheduleOnce(t, e.DB, when, "", worker.Unique("k"))
		e.Want(jobs, "SELECT count(*) FROM fencepost.jobs")
	}
}

func TestScheduleThatCronReadsDifferentlyIsLoggedAtStart(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	w := e.Worker(e.DB, worker.Config{}, harness.Succeed)
	worker.Schedule(w, scheduleKind, worker.Recurring{Name: "plain", Spec: "0 0 1-7 * *"}, "")
	worker.Schedule(w, scheduleKind, worker.Recurring{Name: "odd", Spec: "0 0 1-7 * */7"}, "")
	harness.Drain(t, w)
	harness.WantEqual(t, "warnings", len(e.Logs.Find("schedule_ambiguous")), 1)
	harness.WantEqual(t, "warnings of it", len(e.Logs.Find("schedule_ambiguous", "schedule", "odd")), 1)
}

func TestPauseOfADeclaredScheduleOutlastsDeploysOfEitherRelease(t *testing.T) {
	t.Parallel()
	e, ref := harness.New(t), admin.ScheduleRef{Name: "report"}
	scheduleOnce(t, e.DB, scheduleYearly, "")
	_, err := admin.PauseSchedule(t.Context(), e.DB, ref)
	harness.Must(t, err)

	past := e.Now().Add(-time.Second).Truncate(time.Second)
	e.Exec(releasedDeclareSchedule, "report", "released", "@every 1s", "UTC", 5, past, "report", "default", 0, 1, nil, `""`, "null", true)
	e.Exec(releasedFireSchedule, "report", past, "@every 1s", "UTC", []time.Time{past}, past.Add(time.Second))
	scheduleOnce(t, e.DB, worker.Recurring{Spec: "@yearly", CatchUp: 5, RunOnStart: true}, "")
	e.Want("0", "SELECT count(*) FROM fencepost.jobs")

	_, err = admin.ResumeSchedule(t.Context(), e.DB, ref)
	harness.Must(t, err)
	e.Want("true", "SELECT next_at = date_trunc('year', now(), 'UTC') + interval '1 year' FROM fencepost.schedules")
}
