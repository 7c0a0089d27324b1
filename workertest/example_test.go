package workertest_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

type Invoice struct{ ID int64 }

var (
	Charge  = worker.Kind[Invoice]{Name: "charge"}
	Receipt = worker.Kind[Invoice]{Name: "receipt"}
)

// charge is the handler under test.
func charge(ctx context.Context, job worker.Job[Invoice]) error {
	return ledger.Once(ctx, "debit", func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO debits VALUES ($1)", job.Args.ID); err != nil {
			return err
		}
		_, err := Receipt.Enqueue(ctx, tx, job.Args, worker.Delay(time.Hour))
		return err
	})
}

func ExampleRun() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	must(pool.Exec(ctx, "CREATE TABLE debits (invoice bigint)"))
	w := newWorker(pool)

	worker.Handle(w, Charge, charge)
	job := must(Charge.Enqueue(ctx, pool, Invoice{ID: 42}))

	outcome := must(workertest.Run(ctx, w, job.ID))
	fmt.Println(outcome.State, outcome.Err)

	for _, receipt := range must(workertest.Enqueued(ctx, pool, Receipt)) {
		fmt.Println("receipt for invoice", receipt.Args.ID)
	}
	// Output:
	// completed <nil>
	// receipt for invoice 42
}

func ExampleMakeDue() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	w := newWorker(pool)
	worker.Handle(w, Receipt, func(_ context.Context, job worker.Job[Invoice]) error {
		fmt.Println("receipt for invoice", job.Args.ID)
		return nil
	})
	must(Receipt.Enqueue(ctx, pool, Invoice{ID: 42}, worker.Delay(24*time.Hour)))

	if err := workertest.MakeDue(ctx, pool); err != nil {
		panic(err)
	}
	fmt.Println(w.Drain(ctx))
	// Output:
	// receipt for invoice 42
	// <nil>
}

func ExampleSweep() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	must(pool.Exec(ctx, "CREATE TABLE debits (invoice bigint)"))
	w := newWorker(pool)
	worker.Handle(w, Charge, charge)

	var invoice Invoice
	trials, err := workertest.Sweep(ctx, func(ctx context.Context) (workertest.Scenario, error) {
		invoice.ID++ // each run gets an invoice of its own
		job, err := Charge.Enqueue(ctx, pool, invoice)
		return workertest.Scenario{
			Pool: pool, Worker: w, JobID: job.ID,
			Check: func(ctx context.Context, _ []workertest.Outcome) error {
				var n int
				err := pool.QueryRow(ctx, "SELECT count(*) FROM debits WHERE invoice = $1", invoice.ID).Scan(&n)
				if err == nil && n != 1 {
					err = fmt.Errorf("%d debits, want 1", n)
				}
				return err
			},
		}, err
	})

	for _, trial := range trials {
		fmt.Println(trial)
	}
	fmt.Println("error:", err)
	// Output:
	// crash before Once (kind "charge", attempt 1, key "debit")
	// takeover before Once (kind "charge", attempt 1, key "debit")
	// crash inside Once, before its commit (kind "charge", attempt 1, key "debit")
	// takeover inside Once, before its commit (kind "charge", attempt 1, key "debit")
	// crash after Once (kind "charge", attempt 1, key "debit")
	// takeover after Once (kind "charge", attempt 1, key "debit")
	// crash after the handler, before completion (kind "charge", attempt 1)
	// takeover after the handler, before completion (kind "charge", attempt 1)
	// error: <nil>
}

func newWorker(pool *pgxpool.Pool) *worker.Worker {
	return must(worker.New(pool, worker.Config{Logger: slog.New(slog.DiscardHandler)}))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
