package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

const day = 24 * time.Hour

func sleepBetweenSteps(ctx context.Context, _ harness.Job) error {
	if err := write(ctx, "before"); err != nil {
		return err
	}
	if err := workflow.Sleep(ctx, "nap", 800*day); err != nil {
		return err
	}
	return write(ctx, "after")
}

func TestP11AWaitingJobHoldsNothingAndSpendsNothing(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts = 1
	e.EnqueueMany(20)
	pool := e.Pool()
	running := e.StartOn(pool, worker.Config{Concurrency: 1}, sleepBetweenSteps)
	e.Await(`SELECT count(*) = 20 FROM fencepost.jobs WHERE state = 'queued' AND fencing_token = 1`)
	e.Want("true", `SELECT bool_and(attempt = 0 AND lease_owner IS NULL AND history IS NULL
		AND run_at BETWEEN now() + interval '799 days' AND now() + interval '801 days') FROM fencepost.jobs`)
	harness.WantEqual(t, "connections in use", pool.Stat().AcquiredConns(), 2)

	harness.Must(t, running.Stop())
	e.wantWaiting(1)
	e.handle(sleepBetweenSteps)
	e.skip(799 * day)
	e.drain()
	e.WantJob(1, "queued attempt=0 token=1")
	e.skip(day)
	e.drain()
	e.WantJob(1, "completed attempt=1 token=2")
	e.Want("after=20 before=20", `SELECT string_agg(note || '=' || n, ' ' ORDER BY note) FROM (SELECT note, count(*) AS n FROM entries GROUP BY note) c`)
}

func TestASleepEndsByItselfAndNeverEarly(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.Start(worker.Config{PollInterval: time.Hour}, func(ctx context.Context, job harness.Job) error {
		return errors.Join(workflow.Sleep(ctx, "short", 300*time.Millisecond), workflow.SleepUntil(ctx, "past", job.CreatedAt))
	})
	e.AwaitState(id, "completed")
	e.Want("true", `SELECT finished_at >= created_at + interval '300 ms' FROM fencepost.jobs`)
}

func TestASleepKeepsItsDeadlineWhenTheJobRunsEarly(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(sleepBetweenSteps)
	e.drain()
	e.skip(400 * day)
	e.Exec(`UPDATE fencepost.jobs SET run_at = now()`)
	e.drain()
	e.WantJob(id, "queued attempt=0 token=2")
	e.Want("true", `SELECT run_at BETWEEN now() + interval '399 days' AND now() + interval '401 days' FROM fencepost.jobs`)
}

func TestFailuresBeforeAFinishedWaitDoNotCountAfterIt(t *testing.T) {
	for name, wait := range map[string]time.Duration{"suspended": day, "over at once": 0} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			id := e.Enqueue(worker.MaxAttempts(3))
			var before, after int
			e.handle(func(ctx context.Context, _ harness.Job) error {
				if before++; before <= 2 {
					return retry.After(errBoom, 0)
				}
				if err := workflow.Sleep(ctx, "nap", wait); err != nil {
					return err
				}
				after++
				return retry.After(errBoom, 0)
			})
			e.drain()
			e.skip(wait)
			e.drain()
			e.AwaitState(id, "dead")
			harness.WantEqual(t, "attempts after the wait", after, 3)
		})
	}
}

func TestWhatAHandlerDoesWithASuspension(t *testing.T) {
	for name, c := range map[string]struct {
		treat func(error) error
		want  string
	}{
		"swallows it":                {func(error) error { return nil }, "queued attempt=0 token=1"},
		"wraps it":                   {func(err error) error { return fmt.Errorf("dunning: %w", err) }, "queued attempt=0 token=1"},
		"marks it permanent":         {retry.Permanent, "queued attempt=0 token=1"},
		"takes it for a timeout":     {worker.Cancel, "queued attempt=0 token=1"},
		"joins it with an error":     {func(err error) error { return errors.Join(err, errBoom) }, "dead attempt=1 token=1"},
		"joins it with a cancel":     {func(err error) error { return errors.Join(err, worker.Cancel(errBoom)) }, "cancelled attempt=1 token=1"},
		"joins it with a day's rest": {func(err error) error { return errors.Join(err, worker.Snooze(day)) }, "queued attempt=0 token=1"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			id := e.Enqueue(worker.MaxAttempts(1))
			e.handle(func(ctx context.Context, _ harness.Job) error { return c.treat(workflow.Sleep(ctx, "nap", 3*day)) })
			e.drain()
			e.WantJob(id, c.want)
			if strings.HasPrefix(c.want, "queued") {
				days := map[bool]string{true: "1", false: "3"}[strings.Contains(name, "rest")]
				e.Want(days, `SELECT round(extract(epoch FROM run_at - now()) / 86400) FROM fencepost.jobs`)
			} else {
				e.Want("true", `SELECT history -> -1 ->> 'message' LIKE '%boom%' FROM fencepost.jobs`)
			}
		})
	}
}

func TestWaitsInSeveralGoroutinesSuspendUntilTheEarliest(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		// As in an errgroup, the waits' context has ended and only one error comes back.
		ended, cancel := context.WithCancel(ctx)
		cancel()
		var errs [3]error
		var all sync.WaitGroup
		all.Go(func() { errs[0] = workflow.Sleep(ended, "long", 9*day) })
		all.Go(func() {
			if errs[1] = workflow.Sleep(ended, "short", 2*day); errs[1] == nil {
				errs[1] = write(ctx, "reminder")
			}
		})
		all.Go(func() { errs[2] = write(ctx, "step") })
		all.Wait()
		return errors.Join(errs[0], errs[2])
	})
	for _, stage := range []struct {
		skip         time.Duration
		job, entries string
	}{
		{0, "queued attempt=0 token=1", "step"}, {2 * day, "queued attempt=0 token=2", "step reminder"},
		{6 * day, "queued attempt=0 token=2", "step reminder"}, {day, "completed attempt=1 token=3", "step reminder"},
	} {
		e.skip(stage.skip)
		e.drain()
		e.WantJob(id, stage.job)
		e.wantEntries(stage.entries)
	}
}

func TestAStaleOwnerCannotWaitOrSuspend(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	stale := e.NextAttempt()
	waiting := workflow.Sleep(stale.Ctx, "nap", day)
	harness.WantIs(t, waiting, workflow.ErrWaiting)
	e.ExpireLease(id)
	e.Start(harness.OneSlotNoPoll, e.Steered)
	e.NextAttempt()

	harness.WantEqual(t, "the suspension", stale.Finish(waiting), "stale")
	e.WantJob(id, "running attempt=2 token=2")
}

func TestAWaitKnowsTheOwnerByBothTokens(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"fencing": `UPDATE fencepost.jobs SET fencing_token = fencing_token + 1`,
		"lease":   `UPDATE fencepost.jobs SET lease_token = lease_token + 1`,
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Enqueue()
			e.Start(harness.OneSlotNoPoll, e.Steered)
			stale := e.NextAttempt()
			e.Exec(change)
			harness.WantIs(t, workflow.Sleep(stale.Ctx, "nap", day), worker.ErrLeaseLost)
			e.Want("0", `SELECT count(*) FROM fencepost.waits`)
		})
	}
}

func TestAJobResumesByNameAfterADeploy(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		return errors.Join(write(ctx, "a"), write(ctx, "b"), write(ctx, "dropped"),
			workflow.Sleep(ctx, "nap", day), workflow.Sleep(ctx, "dropped", 9*day))
	})
	e.drain()
	e.skip(day)
	e.handle(func(ctx context.Context, _ harness.Job) error {
		return errors.Join(write(ctx, "new"), workflow.Sleep(ctx, "nap", 5*day), write(ctx, "b"), write(ctx, "a"))
	})
	e.drain()
	e.WantJob(id, "completed attempt=1 token=2")
	e.wantEntries("a b dropped new")
}

func TestNothingRunsAfterASleeperIsCancelled(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		e.note("ran")
		_, err := paid.Wait(ctx, "settle", "t", day)
		return err
	})
	e.drain()
	e.cancel(id)
	e.send(e.DB, "t", 1, workflow.Sent{})
	e.skip(2 * day)
	e.drain()
	e.WantJob(id, "cancelled attempt=0 token=1")
	e.wantNotes("ran")
}

func TestResumingCostsTheSameRoundTripsHoweverManyStepsAreDone(t *testing.T) {
	e := newEnv(t)
	pool, network := e.ProxiedPool()
	e.w = e.Worker(pool, worker.Config{DirectPool: e.Pool()}, func(ctx context.Context, job harness.Job) error {
		for i := range job.Args {
			key := fmt.Sprint(i)
			_, err := ledger.External(ctx, "call"+key, func(context.Context, ledger.Call) (int, error) { return i, nil })
			if err = errors.Join(err, write(ctx, key), workflow.Sleep(ctx, key, 0)); err != nil {
				return err
			}
		}
		return workflow.Sleep(ctx, "nap", day)
	})
	statements := func(steps int) int {
		id := harness.Enqueue(t, e.DB, e.Kind, steps).ID
		e.drain()
		e.skip(day)
		before := network.Executed("")
		e.drain()
		e.WantJob(id, "completed attempt=1 token=2")
		return network.Executed("") - before
	}
	few := statements(3)
	harness.WantEqual(t, "statements to resume after 60 steps of each sort", statements(60), few)
	e.Want("63", `SELECT count(*) FROM entries`)
}

func TestALoopOverOneWaitIsReported(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		return errors.Join(workflow.Sleep(ctx, "retry", 0), workflow.Sleep(ctx, "retry", day))
	})
	e.drain()
	e.Logs.Await(t, "wait_key_reused", "job_id", id, "key", "retry")
}

func TestMistakenCallsAreRefusedForGood(t *testing.T) {
	e := newEnv(t)
	e.Enqueue()
	e.Start(worker.Config{}, e.Steered)
	ctx := e.NextAttempt().Ctx
	harness.Must(t, workflow.Sleep(ctx, "nap", -day))
	second := func(_ int, err error) error { return err }
	for want, err := range map[string]error{
		"needs the context":      workflow.Sleep(t.Context(), "k", day),
		"must be 1 to 200":       workflow.Sleep(ctx, strings.Repeat("k", 201), day),
		"NUL":                    workflow.Sleep(ctx, "\x00", day),
		"36,500 days":            workflow.Sleep(ctx, "k", worker.Forever),
		"1970 to 9998":           workflow.SleepUntil(ctx, "k", time.Time{}),
		`it is of type "sleep"`:  second(paid.Wait(ctx, "nap", "t", 0)),
		"topic is empty":         second(paid.Wait(ctx, "k", "", 0)),
		"there must be 1 to 100": second(workflow.First(ctx, "k", 0)),
		"come from Signal.Case":  second(workflow.First(ctx, "k", 0, workflow.Case{})),
		"come from Spawn":        workflow.Add(ctx, &workflow.Group{}, "k", child, nil),
		`inside the ledger call "outer"`: ledger.Once(ctx, "outer", func(ctx context.Context, _ pgx.Tx) error {
			return workflow.Sleep(ctx, "k", day)
		}),
	} {
		harness.WantError(t, err, want)
		harness.WantEqual(t, want+" is permanent", retry.IsPermanent(err), true)
	}
}
