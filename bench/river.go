package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// Kind makes args a River job.
func (args) Kind() string { return "bench" }

// peerLogger keeps the peers' errors, and spares them the cost of any other log.
func peerLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))
}

var riverProduct = product{"River", func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: peerLogger()})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}
	client, err := river.NewClient(riverpgxv5.New(pool), riverConfig())
	return riverQueue{pool, client}, err
}}

// riverConfig has the shortest cooldown that River allows; the default is 100 ms.
func riverConfig() *river.Config {
	return &river.Config{FetchCooldown: time.Millisecond, Logger: peerLogger()}
}

type riverQueue struct {
	pool   *pgxpool.Pool
	client *river.Client[pgx.Tx]
}

func (q riverQueue) enqueue(ctx context.Context, jobs []args) error {
	if len(jobs) == 1 {
		_, err := q.client.Insert(ctx, jobs[0], nil)
		return err
	}
	params := make([]river.InsertManyParams, len(jobs))
	for i, job := range jobs {
		params[i].Args = job
	}
	_, err := q.client.InsertManyFast(ctx, params)
	return err
}

func (q riverQueue) start(ctx context.Context, work work) (func() error, error) {
	cfg := riverConfig()
	cfg.Queues = map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: work.concurrency}}
	cfg.Workers = river.NewWorkers()
	stopBatcher, handler := func() {}, river.WorkFunc(func(ctx context.Context, job *river.Job[args]) error {
		work.started()
		if !work.effect {
			return nil
		}
		return pgx.BeginFunc(ctx, q.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertEffect, job.Args.N); err != nil {
				return err
			}
			_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
			return err
		})
	})
	if work.batched {
		var err error
		if handler, stopBatcher, err = startRiverBatcher(ctx, q.pool, work); err != nil {
			return nil, err
		}
	}
	river.AddWorker(cfg.Workers, handler)
	client, err := river.NewClient(riverpgxv5.New(q.pool), cfg)
	if err != nil {
		return nil, err
	}
	return func() error {
		defer stopBatcher()
		return client.Stop(ctx)
	}, client.Start(ctx)
}

func (riverQueue) queries() (running, completed string) {
	return `SELECT coalesce((SELECT true FROM river_job WHERE state = 'running' ORDER BY queue LIMIT 1), false)`,
		`SELECT count(*) FROM river_job WHERE state = 'completed'`
}

func (riverQueue) close() {}
