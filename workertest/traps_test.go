package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestAKeyUsedTwiceIsAWarningInTheOutcome(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		return errors.Join(book(ctx, "line", job.Args, "first"), book(ctx, "line", job.Args, "second"))
	})
	out, err := workertest.Run(t.Context(), s.worker, harness.Enqueue(t, s.pool, s.kind, Invoice{}).ID)
	if err != nil || out.State != "completed" || !strings.Contains(out.Warnings, `ledger key "line"`) {
		t.Errorf("got %+v, %v", out, err)
	}
}

func TestASuccessorUnderTheJobsOwnKeyIsAWarning(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue(worker.Unique("poll"))
	e.Enqueue(worker.Unique("other"))
	w := e.Worker(e.DB, worker.Config{}, func(ctx context.Context, job harness.Job) error {
		if job.ID != id {
			return nil
		}
		key := map[int]string{1: "other", 2: "poll", 3: "other"}[job.Attempt]
		_, err := e.Kind.Enqueue(ctx, e.DB, 0, worker.Unique(key))
		if job.Attempt < 3 {
			return errors.New("again")
		}
		return err
	})
	out, err := workertest.Run(t.Context(), w, id)
	harness.Must(t, err)
	harness.WantEqual(t, "warnings about another job's key", out.Warnings, "")

	jobs, err := workertest.RunToEnd(t.Context(), e.DB, w, id)
	if err != nil || jobs[0].State != "completed" || !strings.Contains(jobs[0].Warnings, "own unique key") {
		t.Errorf("got %+v, %v", jobs, err)
	}
	e.Logs.Await(t, "enqueued_own_key", "job_id", id)
}

func TestSweepCatchesAnUnscopedEffectOfADuplicateJob(t *testing.T) {
	t.Parallel()
	for _, scoped := range []bool{false, true} {
		s := newShop(t)
		s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
			if scoped {
				return book(ctx, "book", job.Args, "booked", ledger.Scope(fmt.Sprint("invoice:", job.Args.ID)))
			}
			return book(ctx, "book", job.Args, "booked")
		})
		trials, err := workertest.Sweep(t.Context(), func(ctx context.Context) (workertest.Scenario, error) {
			scenario, err := s.scenario("booked")(ctx)
			scenario.EnqueueAgain = func(ctx context.Context) error {
				_, err := s.kind.Enqueue(ctx, s.pool, Invoice{ID: s.invoice})
				return err
			}
			return scenario, err
		})
		harness.WantEqual(t, "the last fault", trials[len(trials)-1].Fault, workertest.Duplicate)
		if scoped {
			harness.Must(t, err)
		} else {
			harness.WantError(t, err, `broken by a duplicate job: effects: "booked booked"`)
		}
	}
}
