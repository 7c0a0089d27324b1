package main

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Change is a tenant's nth change, which must reach a provider after the one before.
type Change struct {
	Tenant string `json:"tenant"`
	N      int    `json:"n"`
}

// Sync sends a change. Its limits are all that this example does to keep them.
var Sync = worker.Kind[Change]{
	Name:  "sync",
	Retry: retry.Exponential{Initial: 50 * time.Millisecond, Max: 200 * time.Millisecond},
	Limits: worker.Limits[Change]{
		Key:         func(c Change) string { return c.Tenant },
		Ordered:     true,
		Concurrency: 8,
		Rate:        worker.Rate{Limit: 100, Burst: 10},
	},
}

const (
	// lease is short so that the takeover is soon over. The default is 30 seconds.
	lease = 2 * time.Second
	// slots are each worker's. Together they far exceed the kind's Concurrency.
	slots = 6
	// callTime stands for the call to the provider.
	callTime = 25 * time.Millisecond
)

// doomed is the change whose first attempt hangs until its worker is killed.
var doomed = Change{Tenant: quietTenant(1), N: 2}

// attempts is what the handlers record, by the database's clock.
const schema = `CREATE TABLE attempts (
	job_id bigint, token bigint, tenant text NOT NULL, n integer NOT NULL, worker integer NOT NULL,
	claimed_at timestamptz NOT NULL, started_at timestamptz NOT NULL DEFAULT clock_timestamp(), ended_at timestamptz,
	PRIMARY KEY (job_id, token))`

type childConfig struct {
	Worker   int
	Database string
}

// work is a worker process.
func work(ctx context.Context, c childConfig) error {
	cfg, err := pgxpool.ParseConfig(c.Database)
	if err != nil {
		return err
	}
	cfg.MaxConns = 5
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()
	w, err := worker.New(pool, worker.Config{Concurrency: slots, Lease: lease})
	if err != nil {
		return err
	}
	worker.Handle(w, Sync, func(ctx context.Context, job worker.Job[Change]) error {
		var first bool
		if err := pool.QueryRow(ctx, `INSERT INTO attempts (job_id, token, tenant, n, worker, claimed_at)
			VALUES ($1, $2, $3, $4, $5, $6) RETURNING NOT EXISTS (SELECT FROM attempts WHERE job_id = $1 AND token < $2)`,
			job.ID, job.FencingToken, job.Args.Tenant, job.Args.N, c.Worker, job.StartedAt).Scan(&first); err != nil {
			return err
		}
		callErr := call(job, first)
		_, err := pool.Exec(ctx, `UPDATE attempts SET ended_at = clock_timestamp() WHERE job_id = $1 AND token = $2`, job.ID, job.FencingToken)
		return errors.Join(callErr, err)
	})
	return w.Run(ctx)
}

// call plays the provider, which fails some first attempts and leaves one unanswered.
func call(job worker.Job[Change], first bool) error {
	time.Sleep(callTime)
	switch {
	case first && job.Args == doomed:
		time.Sleep(patience)
	case first && job.ID%25 == 0:
		return errors.New("the provider is unavailable")
	}
	return nil
}
