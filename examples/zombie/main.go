// Zombie shows the lease-expiry race, and the fence that settles it.
//
// Worker A claims a job with token 1 and stalls past its one-second lease.
// Worker B reclaims the job with token 2. A wakes and tries to write, and the
// database refuses. Then B writes. Barriers order the steps, so every run prints
// the same JSON trace on standard output.
//
//	go run ./examples/zombie
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

const lease = time.Second

var payout = worker.Kind[int64]{Name: "payout"}

// pay is the work that both workers try to do.
func pay(ctx context.Context, job worker.Job[int64]) error {
	return ledger.Once(ctx, "pay", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO payouts (cents, token) VALUES ($1, $2)", job.Args, job.FencingToken)
		return err
	})
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, os.Stderr)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "zombie:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, trace, notes io.Writer) error {
	url, stop, err := devdb.Open(ctx, notes)
	if err != nil {
		return err
	}
	defer stop()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := migrations.Up(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, "CREATE TABLE payouts (cents bigint, token bigint)"); err != nil {
		return err
	}
	if _, err := payout.Enqueue(ctx, pool, 5000); err != nil {
		return err
	}
	if err := race(ctx, pool, trace); err != nil {
		return err
	}
	if err := audit(ctx, pool); err != nil {
		return err
	}
	fmt.Fprintln(notes, "One payout was written, by token 2.")
	return nil
}

// race runs both workers until B has finished the job.
func race(ctx context.Context, pool *pgxpool.Pool, out io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, time.Minute, errors.New("the race did not end within a minute"))
	defer cancel()
	workers, ctx := errgroup.WithContext(ctx)
	aStalled, bStarted, aExited, bExited := newBarrier(), newBarrier(), newBarrier(), newBarrier()

	var stall stall
	poolA, err := stall.pool(ctx, pool.Config())
	if err != nil {
		return err
	}
	defer poolA.Close()
	trace := newTrace(out)
	a, errA := worker.New(poolA, worker.Config{Lease: lease, Logger: trace.logger("A", aExited)})
	b, errB := worker.New(pool, worker.Config{Lease: lease, Logger: trace.logger("B", bExited)})
	if err := errors.Join(errA, errB); err != nil {
		return err
	}

	worker.Handle(a, payout, func(jobCtx context.Context, job worker.Job[int64]) error {
		stall.during(func() {
			aStalled.open()
			bStarted.wait(ctx)
		})
		// A's worker has cancelled jobCtx, since it could not renew the lease. A
		// zombie may not have noticed yet, so this leaves the refusal to the database.
		return pay(context.WithoutCancel(jobCtx), job)
	})
	worker.Handle(b, payout, func(jobCtx context.Context, job worker.Job[int64]) error {
		bStarted.open()
		aExited.wait(ctx)
		return pay(jobCtx, job)
	})

	workers.Go(func() error { return a.Run(ctx) })
	if aStalled.wait(ctx) {
		workers.Go(func() error { return b.Run(ctx) })
	}
	bExited.wait(ctx)
	early := context.Cause(ctx)
	cancel()
	if err := workers.Wait(); err != nil {
		return err
	}
	return early
}

// audit checks that B's write is the only one.
func audit(ctx context.Context, pool *pgxpool.Pool) error {
	var tokens []int64
	if err := pool.QueryRow(ctx, "SELECT array_agg(token ORDER BY token) FROM payouts").Scan(&tokens); err != nil {
		return err
	}
	if !slices.Equal(tokens, []int64{2}) {
		return fmt.Errorf("payouts were written by tokens %v; want one, by token 2", tokens)
	}
	return nil
}
