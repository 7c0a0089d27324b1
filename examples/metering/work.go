package main

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const schema = `CREATE TABLE totals (tenant text PRIMARY KEY, units bigint NOT NULL);
	CREATE FUNCTION meter(tenants text[], units bigint[]) RETURNS void LANGUAGE sql AS $$
		INSERT INTO totals SELECT tenant, sum(n) FROM unnest(tenants, units) AS e (tenant, n) GROUP BY tenant ORDER BY tenant
		ON CONFLICT (tenant) DO UPDATE SET units = totals.units + excluded.units
	$$`

// Usage is one event to count. Its sender may deliver it more than once.
type Usage struct {
	ID, Tenant string
	Units      int64
}

// Meter adds events to their tenants' totals.
var Meter = worker.Kind[Usage]{Name: "meter", MaxAttempts: 3, Retry: retry.Constant(100 * time.Millisecond)}

func register(w *worker.Worker) {
	worker.HandleBatch(w, Meter, worker.Batch{Size: 100, Wait: 50 * time.Millisecond},
		func(ctx context.Context, jobs []worker.Job[Usage]) error {
			return ledger.OnceEach(ctx, "count", jobs,
				func(j worker.Job[Usage]) string { return "event:" + j.Args.ID },
				addToTotals)
		})
}

// addToTotals gets only the events that have not been counted.
func addToTotals(ctx context.Context, tx pgx.Tx, fresh []worker.Job[Usage]) error {
	var tenants []string
	var units []int64
	for _, j := range fresh {
		if j.Args.Units < 0 {
			return fmt.Errorf("event %s has negative units", j.Args.ID)
		}
		tenants, units = append(tenants, j.Args.Tenant), append(units, j.Args.Units)
	}
	_, err := tx.Exec(ctx, `SELECT meter($1, $2)`, tenants, units)
	return err
}

type childConfig struct {
	Database string
	// Hang makes the worker stop after each batch's commit and before its jobs complete, and say so.
	Hang bool
}

// work is a worker process.
func work(ctx context.Context, c childConfig) error {
	pool, err := pgxpool.New(ctx, c.Database)
	if err != nil {
		return err
	}
	defer pool.Close()
	cfg := worker.Config{Concurrency: 2, Lease: 3 * time.Second, Logger: slog.New(slog.DiscardHandler)}
	if c.Hang {
		cfg.BatchMiddleware = []worker.BatchMiddleware{hangAfterCommit}
	}
	w, err := worker.New(pool, cfg)
	if err != nil {
		return err
	}
	register(w)
	return w.Run(ctx)
}
