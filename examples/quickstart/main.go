// Quickstart enqueues the same payment twice, and credits the account once.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

type payment struct {
	Invoice string
	Cents   int64
}

var credit = worker.Kind[payment]{Name: "credit"}

func handleCredit(ctx context.Context, job worker.Job[payment]) error {
	// This commits once for each invoice, through crashes, retries and duplicate jobs.
	return ledger.Once(ctx, "credit", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE account SET cents = cents + $1", job.Args.Cents)
		return err
	}, ledger.Scope("invoice:"+job.Args.Invoice))
}

func main() {
	ctx := context.Background()
	url, stop, err := devdb.Open(ctx, os.Stderr) // a throwaway database; put your own URL here
	check(err)
	defer stop()
	pool, err := pgxpool.New(ctx, url)
	check(err)
	defer pool.Close()
	check(migrations.Up(ctx, pool))

	// The jobs exist only if this transaction commits.
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "CREATE TABLE account AS SELECT 0::bigint AS cents"); err != nil {
			return err
		}
		_, err := credit.EnqueueMany(ctx, tx, []payment{{"A-42", 1999}, {"A-42", 1999}})
		return err
	}))

	w, err := worker.New(pool, worker.Config{})
	check(err)
	worker.Handle(w, credit, handleCredit)
	check(w.Drain(ctx)) // a service calls w.Run

	var jobs, cents int64
	check(pool.QueryRow(ctx, "SELECT (SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'), cents FROM account").Scan(&jobs, &cents))
	fmt.Printf("%d jobs completed, %d cents credited\n", jobs, cents)
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
