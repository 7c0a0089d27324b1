package main

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

var benchKind = worker.Kind[args]{Name: "bench"}

// fencepost is run as a user would, with nothing set but Concurrency.
var fencepost = product{"Fencepost", func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
	return fencepostQueue{pool}, migrations.Up(ctx, pool)
}}

type fencepostQueue struct{ pool *pgxpool.Pool }

func (q fencepostQueue) enqueue(ctx context.Context, jobs []args) error {
	_, err := benchKind.EnqueueMany(ctx, q.pool, jobs)
	return err
}

func (q fencepostQueue) start(ctx context.Context, work work) (func() error, error) {
	w, err := worker.New(q.pool, worker.Config{Concurrency: work.concurrency})
	if err != nil {
		return nil, err
	}
	if work.batched {
		handleBatches(w, work)
		return runWorker(ctx, w), nil
	}
	worker.Handle(w, benchKind, func(ctx context.Context, job worker.Job[args]) error {
		work.started()
		if work.flow != nil {
			return work.flow.fencepost(ctx, job)
		}
		if !work.effect {
			return nil
		}
		return ledger.Once(ctx, "insert", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertEffect, job.Args.N)
			return err
		})
	})
	return runWorker(ctx, w), nil
}

func runWorker(ctx context.Context, w *worker.Worker) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	return func() error {
		cancel()
		return <-done
	}
}

func (fencepostQueue) queries() (running, completed string) {
	return `SELECT coalesce((SELECT true FROM fencepost.jobs WHERE state = 'running' ORDER BY kind LIMIT 1), false)`,
		`SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND fencing_token = 1`
}

func (fencepostQueue) close() {}
