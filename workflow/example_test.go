package workflow_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

func ExampleSleep() {
	var w *worker.Worker // from worker.New

	trial := worker.Kind[string]{Name: "trial"}
	worker.Handle(w, trial, func(ctx context.Context, job worker.Job[string]) error {
		if err := workflow.Sleep(ctx, "trial", 14*24*time.Hour); err != nil {
			return err
		}
		return ledger.Once(ctx, "end", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE accounts SET plan = 'free' WHERE id = $1 AND plan = 'trial'`, job.Args)
			return err
		})
	})
}

func ExampleFirst() {
	var w *worker.Worker // from worker.New

	approved, rejected := workflow.Signal[string]{Name: "approved"}, workflow.Signal[string]{Name: "rejected"}
	worker.Handle(w, worker.Kind[string]{Name: "review"}, func(ctx context.Context, job worker.Job[string]) error {
		var reason string
		won, err := workflow.First(ctx, "review", 48*time.Hour, approved.Case(job.Args, nil), rejected.Case(job.Args, &reason))
		if err != nil {
			return err
		}
		if won == 1 {
			return worker.Cancel(fmt.Errorf("rejected: %s", reason))
		}
		return nil
	})
}

func Example_resultsAndProgress() {
	var w *worker.Worker   // from worker.New
	var pool *pgxpool.Pool // the application's
	ctx := context.Background()

	export := worker.Kind[string]{Name: "export"}
	worker.Handle(w, export, func(ctx context.Context, job worker.Job[string]) error {
		if err := worker.SetProgress(ctx, worker.Progress{Done: 1, Total: 2, Message: "uploading"}); err != nil {
			return err
		}
		return worker.SetResult(ctx, "exports/"+job.Args+".csv")
	})

	job, err := export.Enqueue(ctx, pool, "2030-01")
	if err != nil {
		log.Fatal(err)
	}
	// In any process, such as in a web request:
	path, err := worker.Await[string](ctx, pool, job.ID)
	fmt.Println(path, err)
}

func Example_followUp() {
	var w *worker.Worker // from worker.New
	var collect, suspend func(context.Context, worker.Job[string]) error

	suspendAccount := worker.Kind[string]{Name: "suspend_account"}
	collectPayment := worker.Kind[string]{Name: "collect_payment", FollowUp: &suspendAccount}
	worker.Handle(w, collectPayment, collect)
	worker.Handle(w, suspendAccount, suspend)
}
