package sample

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// Topic is what the order waits on. It would not survive being spliced into a page or an address.
const Topic = "order:<b>7&x=1"

// Workflow is an order that a real worker has run up to its waits.
type Workflow struct {
	// Order waits for the signal "paid", for a day, and for its group "pack". It then sleeps
	// for 30 days under the key "warranty", and completes with the signal's payload as its result.
	Order int64
	// Done, Dead and Sleeper are the group's children. Sleeper sleeps for an hour.
	Done, Dead, Sleeper int64
}

var (
	order  = worker.Kind[string]{Name: "order"}
	pack   = worker.Kind[string]{Name: "pack"}
	refund = worker.Kind[string]{Name: "refund"}
)

// RunWorkflow starts a worker, which runs until the test ends, and returns once every job has ended or waits.
func RunWorkflow(t testing.TB, pool *pgxpool.Pool, cfg worker.Config) Workflow {
	t.Helper()
	cfg.PollInterval = 20 * time.Millisecond
	w := harness.NewWorker(t, pool, cfg)
	worker.Handle(w, order, handleOrder)
	worker.Handle(w, pack, handlePack)
	worker.Handle(w, refund, harness.Succeed[string])
	id := harness.Enqueue(t, pool, order, "7").ID
	harness.Run(t, w)
	testdb.Await(t, pool, `SELECT count(*) = 4 AND NOT EXISTS (SELECT FROM fencepost.job_checks) FROM fencepost.jobs
		WHERE finished_at IS NOT NULL OR (state = 'queued' AND run_at > now() + interval '1 minute')`)
	return Workflow{id, id + 2, id + 3, id + 4} // registering the undo takes an id
}

func handleOrder(ctx context.Context, _ worker.Job[string]) error {
	if err := workflow.Undo(ctx, "give back", refund, "7"); err != nil {
		return err
	}
	if err := ledger.Once(ctx, "reserve", func(context.Context, pgx.Tx) error { return nil }, ledger.Scope("order:7")); err != nil {
		return err
	}
	group, err := workflow.Spawn(ctx, "pack", pack, []string{"done", "dead", "sleeper"})
	if err = errors.Join(err, worker.SetProgress(ctx, worker.Progress{Done: 2, Total: 5, Message: "packing"})); err != nil {
		return err
	}
	cents, paidErr := workflow.Signal[int]{Name: "paid"}.Wait(ctx, "settle", Topic, 24*time.Hour)
	if _, err := group.Wait(ctx); err != nil || paidErr != nil {
		return errors.Join(paidErr, err)
	}
	return errors.Join(workflow.Sleep(ctx, "warranty", 30*24*time.Hour), worker.SetResult(ctx, cents))
}

func handlePack(ctx context.Context, j worker.Job[string]) error {
	switch j.Args {
	case "dead":
		return retry.Permanent(errors.New("out of stock"))
	case "sleeper":
		return workflow.Sleep(ctx, "dry", time.Hour)
	}
	return worker.SetResult(ctx, "box 1")
}
