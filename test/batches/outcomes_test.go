package batches

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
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

var errBoom = errors.New("boom")

func TestP13OnlyTheBadJobSpendsAttempts(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		fail func() error
		want string
	}{
		"error":     {func() error { return errBoom }, "99 completed/1, 1 dead/3"},
		"panic":     {func() error { panic("boom") }, "99 completed/1, 1 dead/3"},
		"Goexit":    {func() error { runtime.Goexit(); return nil }, "99 completed/1, 1 dead/3"},
		"permanent": {func() error { return retry.Permanent(errBoom) }, "99 completed/1, 1 dead/1"},
		"cancel":    {func() error { return worker.Cancel(nil) }, "1 cancelled/1, 99 completed/1"},
		"decoding":  {nil, "99 completed/1, 1 dead/3"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Kind.MaxAttempts = 3
			e.EnqueueMany(100)
			if c.fail == nil {
				e.Exec(`UPDATE fencepost.jobs SET args = '"text"' WHERE args = '37'`)
			}
			e.start(worker.Config{}, func(ctx context.Context, batch jobs) error {
				return ledger.OnceEach(ctx, "count", batch, jobScope, func(ctx context.Context, tx pgx.Tx, fresh jobs) error {
					if err := insertJobs(ctx, tx, fresh); err != nil || !slices.Contains(argsOf(fresh), 37) {
						return err
					}
					return c.fail()
				})
			})
			e.awaitEnded()
			e.wantJobs(c.want)
			e.wantCounted(99)
			e.Want("99", `SELECT count(*) FROM fencepost.jobs WHERE history IS NULL AND fencing_token = 1`)
			if calls := len(e.batches()); calls > 17 {
				t.Fatalf("it took %d calls to find one job among 100", calls)
			}
		})
	}
}

func TestAStuckBatchIsTreatedAsASharedCrash(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts, e.Kind.Timeout = 1, time.Millisecond
	e.EnqueueMany(3)
	p := newPause(t)
	e.start(worker.Config{Concurrency: 2}, func(context.Context, jobs) error { p.wait(); return nil })
	for id := range int64(3) {
		e.Logs.Await(t, "worker_exit", "job_id", id+1, "reason", "stale")
	}
	e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms'`)
	e.awaitEnded()
	e.wantJobs("3 completed/1")
}

func TestEachJobCanHaveItsOwnOutcome(t *testing.T) {
	e := newEnv(t)
	e.Kind.Retry = retry.Constant(time.Hour)
	e.EnqueueMany(6)
	e.drain(worker.Config{}, func(ctx context.Context, batch jobs) error {
		for i, err := range []error{errBoom, retry.Permanent(errBoom), worker.Cancel(nil), worker.Snooze(time.Hour)} {
			worker.SetOutcome(ctx, batch[i], err)
		}
		return nil
	})
	e.wantSizes(6)
	e.Want("queued/1 dead/1 cancelled/1 queued/0 completed/1 completed/1", `SELECT string_agg(state || '/' || attempt, ' ' ORDER BY id) FROM fencepost.jobs`)
}

func TestAJobThatFailsInsideOnceEachIsNotRecordedAsDone(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts = 2
	e.EnqueueMany(2)
	e.start(worker.Config{}, func(ctx context.Context, batch jobs) error {
		return ledger.OnceEach(ctx, "count", batch, jobScope, func(ctx context.Context, tx pgx.Tx, fresh jobs) error {
			if fresh[0].ID == 1 {
				worker.SetOutcome(ctx, fresh[0], errBoom)
				fresh = fresh[1:]
			}
			return insertJobs(ctx, tx, fresh)
		})
	})
	e.awaitEnded()
	e.wantJobs("1 completed/1, 1 dead/2")
	e.wantCounted(1)
}

func TestASnoozeIsForAllTheJobsWithoutAnOutcome(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(4)
	e.drain(worker.Config{}, func(ctx context.Context, batch jobs) error {
		worker.SetOutcome(ctx, batch[0], nil)
		return worker.Snooze(time.Hour)
	})
	e.wantSizes(4)
	e.wantJobs("1 completed/1, 3 queued/0")
}

func TestAnErrorWithADelayIsNotSplit(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(4)
	e.drain(worker.Config{}, func(context.Context, jobs) error { return retry.After(errBoom, time.Hour) })
	e.wantSizes(4)
	e.wantJobs("4 queued/1")
}

func TestCallsForOneJobNeedForJob(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(3)
	nothing := func(context.Context, pgx.Tx) error { return nil }
	refusals := make(chan []error, 1)
	e.drain(worker.Config{}, func(ctx context.Context, batch jobs) (err error) {
		refusals <- []error{
			ledger.Once(ctx, "step", nothing), ledger.Once(ledger.With(ctx, e.DB), "step", nothing),
			worker.SetResult(ctx, 1), worker.SetProgress(ctx, worker.Progress{}), workflow.Sleep(ctx, "nap", time.Hour),
			worker.HoldKeyRate(ctx, time.Hour),
		}
		for _, j := range batch {
			ctx := worker.ForJob(ctx, j)
			err = errors.Join(err, harness.Charge(ctx, j), worker.SetResult(ctx, j.Args*10), worker.SetProgress(ctx, worker.Progress{Done: 1}))
		}
		worker.SetOutcome(ctx, batch[2], workflow.Sleep(worker.ForJob(ctx, batch[2]), "nap", time.Hour))
		return err
	})
	for _, err := range <-refusals {
		harness.WantError(t, err, "worker.ForJob")
	}
	e.wantJobs("2 completed/1, 1 queued/0")
	e.Want("0 10", `SELECT string_agg(result::text, ' ' ORDER BY id) FROM fencepost.jobs`)
	e.Want("3", `SELECT count(*) FROM fencepost.side_effects WHERE scope = 'fencepost.job:' || job_id`)
}

type tenantKey struct{}

func TestMiddlewareSeesEachJobAndItsOutcome(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts = 1
	e.EnqueueMany(8)
	var failed sync.Map
	middleware := func(next worker.HandlerFunc) worker.HandlerFunc {
		return func(ctx context.Context, j worker.Job[json.RawMessage]) error {
			switch j.ID {
			case 1:
				return worker.Cancel(nil)
			case 2:
				panic("boom")
			case 3:
				j.Args = json.RawMessage("300")
			}
			err := next(context.WithValue(ctx, tenantKey{}, j.ID), j)
			if errors.Is(err, errBoom) {
				failed.Store(j.ID, true)
				return err
			}
			return nil // which must not complete a job that has yet to run again
		}
	}
	e.drain(worker.Config{Middleware: []worker.Middleware{middleware}}, func(ctx context.Context, batch jobs) error {
		for _, j := range batch {
			if ctx.Value(tenantKey{}) != nil || worker.ForJob(ctx, j).Value(tenantKey{}) != j.ID {
				t.Errorf("job %d has the wrong values", j.ID)
			}
			if j.ID == 8 {
				return errBoom
			}
		}
		return count(ctx, batch)
	})
	e.wantJobs("1 cancelled/1, 5 completed/1, 2 dead/1")
	e.Want("3 4 5 6 300", `SELECT string_agg(n::text, ' ' ORDER BY n) FROM counted`)
	for id := range failed.Range {
		harness.WantEqual(t, "the job whose middleware saw the error", id.(int64), 8)
	}
}

func TestMiddlewareThatAdmitsFewJobsDoesNotDeadlock(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(4)
	semaphore := make(chan struct{}, 2)
	e.drain(worker.Config{Middleware: []worker.Middleware{func(next worker.HandlerFunc) worker.HandlerFunc {
		return func(ctx context.Context, j worker.Job[json.RawMessage]) error {
			semaphore <- struct{}{}
			defer func() { <-semaphore }()
			return next(ctx, j)
		}
	}}}, count)
	e.wantJobs("4 completed/1")
	e.wantCounted(4)
}

func TestBatchMiddlewareCannotDropAJob(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts = 1
	e.EnqueueMany(2)
	e.drain(worker.Config{BatchMiddleware: []worker.BatchMiddleware{func(next worker.BatchFunc) worker.BatchFunc {
		return func(ctx context.Context, batch []worker.Job[json.RawMessage]) error {
			return next(ctx, slices.DeleteFunc(batch, func(j worker.Job[json.RawMessage]) bool { return j.ID == 1 }))
		}
	}}}, count)
	e.wantJobs("1 completed/1, 1 dead/1")
	e.wantCounted(1)
}
