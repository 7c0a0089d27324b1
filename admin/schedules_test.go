package admin_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// addSchedule stores a yearly schedule of the Env's kind.
func addSchedule(e *harness.Env, ref admin.ScheduleRef, opts ...worker.Option) {
	e.T.Helper()
	when := worker.Recurring{Name: ref.Name, Spec: "@yearly", CatchUp: 1}
	if ref.Source == admin.SourceRuntime {
		harness.Must(e.T, worker.SetSchedule(e.T.Context(), e.DB, e.Kind, when, 0, opts...))
		return
	}
	w := harness.NewWorker(e.T, e.DB, worker.Config{})
	worker.Schedule(w, e.Kind, when, 0, opts...)
	harness.Drain(e.T, w)
}

func scheduleNames(all []admin.Schedule) (names []string) {
	for _, s := range all {
		names = append(names, s.Name)
	}
	return names
}

func TestAScheduleOfEitherSourceIsShownRunAndPaused(t *testing.T) {
	t.Parallel()
	for source, table := range map[string]string{admin.SourceDeclared: "schedules", admin.SourceRuntime: "runtime_schedules"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			e, ctx, ref := harness.New(t), t.Context(), admin.ScheduleRef{Name: " report\n"}
			get := func() admin.Schedule { return try(admin.GetSchedule(ctx, e.DB, ref)).must(t) }
			addSchedule(e, admin.ScheduleRef{Name: "report", Source: source}, worker.Unique("k"))
			fresh := get()
			if fresh.Source != source || fresh.LastJob != nil || fresh.Overdue || !fresh.LastAt.IsZero() || !fresh.PausedAt.IsZero() {
				t.Fatalf("new schedule = %+v", fresh)
			}

			e.Exec("UPDATE fencepost." + table + " SET next_at = next_at - interval '1 year'")
			harness.WantEqual(t, "overdue", fmt.Sprint(scheduleNames(try(admin.OverdueSchedules(ctx, e.DB)).must(t))), "[report]")
			e.Drain(worker.Config{}, func(context.Context, harness.Job) error { return retry.Permanent(errors.New("no printer")) })
			if s := get(); s.Overdue || s.LastJob == nil || s.LastJob.State != admin.StateDead || s.LastJob.LastError != "no printer" || !s.LastJob.TickAt.Equal(s.LastAt) {
				t.Fatalf("after its tick, schedule = %+v", s)
			}

			for _, want := range []bool{true, false} {
				harness.WantEqual(t, "paused", try(admin.PauseSchedule(ctx, e.DB, ref)).must(t), want)
			}
			paused := get()
			if paused.PausedAt.IsZero() || !paused.NextAt.IsZero() || paused.Overdue {
				t.Fatalf("paused schedule = %+v", paused)
			}
			id := try(admin.RunSchedule(ctx, e.DB, paused)).must(t)
			harness.WantEqual(t, "last job", get().LastJob.ID, id)
			harness.WantIs(t, try(admin.RunSchedule(ctx, e.DB, get())).err, admin.ErrDuplicate)
			e.Drain(worker.Config{}, harness.Succeed)
			harness.WantIs(t, try(admin.RunSchedule(ctx, e.DB, paused)).err, admin.ErrStale)
			e.Want("2", "SELECT count(*) FROM fencepost.jobs")

			for _, want := range []bool{true, false} {
				harness.WantEqual(t, "resumed", try(admin.ResumeSchedule(ctx, e.DB, ref)).must(t), want)
			}
			e.Exec("DELETE FROM fencepost.jobs WHERE id = $1", id)
			if s := get(); !s.NextAt.Equal(fresh.NextAt) || !s.LastAt.Equal(paused.LastAt) || s.LastJob != nil {
				t.Errorf("resumed schedule = %+v", s)
			}
			e.Want("{pause_schedule,run_schedule,resume_schedule}", "SELECT array_agg(action ORDER BY id) FROM fencepost.audit_log WHERE target = 'report' AND detail = $1", source)
		})
	}
}

func TestTwoOperatorsWhoRunAScheduleTogetherMakeOneJob(t *testing.T) {
	t.Parallel()
	e, ctx, ref := harness.New(t), t.Context(), admin.ScheduleRef{Name: "report", Source: admin.SourceRuntime}
	addSchedule(e, ref)
	seen, tx := try(admin.GetSchedule(ctx, e.DB, ref)).must(t), e.Begin()
	try(admin.RunSchedule(ctx, tx, seen)).must(t)
	second := async(func() error { return try(admin.RunSchedule(ctx, e.DB, seen)).err })
	e.AwaitBlocked(tx)
	harness.Must(t, tx.Commit(ctx))
	harness.WantIs(t, testdb.Receive(t, second), admin.ErrStale)
	e.Want("1", "SELECT count(*) FROM fencepost.jobs")
}

func TestANameThatBothSourcesHaveIsNeverGuessed(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	declared, runtime := admin.ScheduleRef{Name: "report", Source: admin.SourceDeclared}, admin.ScheduleRef{Name: "report", Source: admin.SourceRuntime}
	addSchedule(e, declared)
	addSchedule(e, runtime)
	harness.WantIs(t, try(admin.PauseSchedule(ctx, e.DB, admin.ScheduleRef{Name: "report"})).err, admin.ErrInvalid)
	try(admin.PauseSchedule(ctx, e.DB, runtime)).must(t)
	e.Want("true", "SELECT paused_at IS NULL FROM fencepost.schedules")

	// A worker of the first release has fired a later tick than that of the recorded job.
	try(admin.RunSchedule(ctx, e.DB, try(admin.GetSchedule(ctx, e.DB, declared)).must(t))).must(t)
	e.Exec("UPDATE fencepost.schedules SET last_at = now()")
	if listed := try(admin.ListSchedules(ctx, e.DB)).must(t); len(listed) != 1 || listed[0].LastJob != nil {
		t.Errorf("declared schedules = %+v", listed)
	}

	harness.Must(t, admin.RemoveSchedule(ctx, e.DB, "report"))
	harness.WantIs(t, admin.RemoveSchedule(ctx, e.DB, "report"), admin.ErrNotFound)
	e.Want("1", "SELECT count(*) FROM fencepost.runtime_schedules")
}

func TestSchedulesArePagedSearchedAndFoundOverdue(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	const copies = `INSERT INTO fencepost.%s (name, spec, zone, catch_up, next_at, kind, queue, priority, max_attempts, args)
		SELECT $1 || n, '@daily', 'UTC', 0, now() - n * interval '1 hour', 'task', 'default', 0, 1, '0' FROM generate_series(1, $2::integer) n`
	e.Exec(fmt.Sprintf(copies, "schedules"), "z_", 3)
	e.Exec(fmt.Sprintf(copies, "runtime_schedules"), "Customer:", 420)
	search := func(filter admin.ScheduleFilter, limit int) (names []string) {
		for paging := (admin.Paging{Limit: limit}); ; {
			page := try(admin.FindSchedules(ctx, e.DB, filter, paging)).must(t)
			if len(page.Items) > limit || page.Next != "" && len(page.Items) < limit {
				t.Fatalf("a page of %d has %d items", limit, len(page.Items))
			}
			if names, paging.Cursor = append(names, scheduleNames(page.Items)...), page.Next; page.Next == "" {
				return names
			}
		}
	}
	for limit := 1; limit <= 5; limit++ {
		harness.WantEqual(t, "matches", fmt.Sprint(search(admin.ScheduleFilter{Search: " customer:42 "}, limit)), "[Customer:42 Customer:420]")
		harness.WantEqual(t, "matches", fmt.Sprint(search(admin.ScheduleFilter{Search: "_"}, limit)), "[z_1 z_2 z_3]")
		harness.WantEqual(t, "declared", len(search(admin.ScheduleFilter{Source: admin.SourceDeclared}, limit)), 3)
	}
	for _, limit := range []int{3, 141, 1000} {
		if all := search(admin.ScheduleFilter{}, limit); len(slices.Compact(all)) != 423 || all[2] != "z_3" || !slices.IsSorted(all[3:]) {
			t.Errorf("in pages of %d: %v", limit, all)
		}
	}
	harness.WantEqual(t, "run-time", len(search(admin.ScheduleFilter{Source: admin.SourceRuntime}, 1000)), 420)
	harness.WantIs(t, try(admin.FindSchedules(ctx, e.DB, admin.ScheduleFilter{Search: "\x00"}, admin.Paging{})).err, admin.ErrInvalid)

	overdue := scheduleNames(try(admin.OverdueSchedules(ctx, e.DB)).must(t))
	harness.WantEqual(t, "overdue", fmt.Sprint(len(overdue), overdue[:2]), "100 [Customer:420 Customer:419]")
	found := slices.DeleteFunc(try(admin.Doctor(ctx, e.DB)).must(t), func(f admin.Finding) bool { return f.Check != "schedules" })
	if len(found) != 10 || found[0].Severity != admin.SeverityError || !strings.Contains(found[0].Message, `"Customer:420"`) || found[9].Message != "and at least 91 more" {
		t.Errorf("findings = %+v", found)
	}
}
