package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

type Invoice struct {
	ID    string
	Cents int64
}

var Charge = worker.Kind[Invoice]{Name: "charge", Retry: retry.Constant(0)}

// Two jobs for one invoice debit it once, because the key is scoped to the invoice.
func ExampleOnce() {
	pool, drop := testdb.Example()
	defer drop()
	ctx := context.Background()
	must(pool.Exec(ctx, "CREATE TABLE debits (invoice text, cents bigint)"))

	work(pool, func(ctx context.Context, job worker.Job[Invoice]) error {
		inv := job.Args
		return ledger.Once(ctx, "debit", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO debits VALUES ($1, $2)", inv.ID, inv.Cents)
			return err
		}, ledger.Scope("invoice:"+inv.ID), ledger.Fingerprint(inv.Cents))
	}, Invoice{"42", 1999}, Invoice{"42", 1999})

	fmt.Println("debits:", must(pool.Exec(ctx, "SELECT FROM debits")).RowsAffected())
	// Output: debits: 1
}

// A retry gets the number that the first attempt took.
func ExampleOnceValue() {
	pool, drop := testdb.Example()
	defer drop()
	must(pool.Exec(context.Background(), "CREATE TABLE receipts (number serial, invoice text)"))

	work(pool, func(ctx context.Context, job worker.Job[Invoice]) error {
		number, err := ledger.OnceValue(ctx, "number", func(ctx context.Context, tx pgx.Tx) (n int64, err error) {
			err = tx.QueryRow(ctx, "INSERT INTO receipts (invoice) VALUES ($1) RETURNING number", job.Args.ID).Scan(&n)
			return n, err
		})
		if err != nil {
			return err
		}
		fmt.Printf("attempt %d: receipt %d\n", job.Attempt, number)
		if job.Attempt == 1 {
			return errors.New("the printer is out of paper")
		}
		return nil
	}, Invoice{"42", 1999})
	// Output:
	// attempt 1: receipt 1
	// attempt 2: receipt 1
}

// The provider charges and its reply is lost. The retry sends the same key.
func ExampleExternal() {
	pool, drop := testdb.Example()
	defer drop()
	payments := &flakyPayments{charges: map[string]string{}}

	work(pool, func(ctx context.Context, job worker.Job[Invoice]) error {
		inv := job.Args
		chargeID, err := ledger.External(ctx, "charge", func(ctx context.Context, call ledger.Call) (string, error) {
			return payments.Charge(ctx, call.IdempotencyKey, inv.Cents)
		}, ledger.Scope("invoice:"+inv.ID), ledger.ResendWithin(23*time.Hour))
		if err != nil {
			return err
		}
		fmt.Printf("attempt %d: %s\n", job.Attempt, chargeID)
		return nil
	}, Invoice{"42", 1999})

	fmt.Println("charges:", payments.charges)
	// Output:
	// attempt 2: ch_1
	// charges: map[fp-9e546eb51b28eb86ecf4c179d1d1f182d196b89b:ch_1]
}

// flakyPayments honours idempotency keys, and loses the reply to each new charge.
type flakyPayments struct{ charges map[string]string }

func (p *flakyPayments) Charge(_ context.Context, key string, _ int64) (string, error) {
	if id, seen := p.charges[key]; seen {
		return id, nil
	}
	p.charges[key] = fmt.Sprint("ch_", len(p.charges)+1)
	return "", errors.New("connection reset")
}

// work enqueues the invoices and runs their jobs with handler.
func work(pool *pgxpool.Pool, handler func(context.Context, worker.Job[Invoice]) error, invoices ...Invoice) {
	ctx := context.Background()
	must(Charge.EnqueueMany(ctx, pool, invoices))
	w := must(worker.New(pool, worker.Config{Logger: slog.New(slog.DiscardHandler)}))
	worker.Handle(w, Charge, handler)
	if err := w.Drain(ctx); err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
