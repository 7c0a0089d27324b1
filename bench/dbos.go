package main

import (
	"context"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

const dbosName = "bench"

var dbosProduct = product{"DBOS", func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
	// DBOS closes the pool that it is given, so it gets its own, of the same size.
	own, err := pgxpool.NewWithConfig(ctx, pool.Config())
	if err != nil {
		return nil, err
	}
	q := &dbosQueue{}
	q.ctx, err = dbos.NewContext(ctx, dbos.Config{AppName: dbosName, ApplicationVersion: "1", SystemDBPool: own, Logger: peerLogger()})
	if err != nil {
		own.Close()
		return nil, err
	}
	dbos.RegisterWorkflow(q.ctx, q.workflow, dbos.WithWorkflowName(dbosName))
	if q.source, err = dbos.NewDataSource(q.ctx, own); err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}}

type dbosQueue struct {
	ctx    dbos.Context
	source *dbos.DataSource
	work   work
}

func (q *dbosQueue) workflow(ctx dbos.Context, job args) (bool, error) {
	q.work.started()
	if q.work.flow != nil {
		return true, q.work.flow.dbos(ctx, q.source, job)
	}
	if !q.work.effect {
		return true, nil
	}
	return dbos.RunAsTransaction(ctx, q.source, func(ctx context.Context, tx dbos.Tx) (bool, error) {
		_, err := tx.Exec(ctx, insertEffect, job.N)
		return true, err
	})
}

// enqueue has no bulk call to use, so it keeps the pool busy instead.
func (q *dbosQueue) enqueue(_ context.Context, jobs []args) error {
	var group errgroup.Group
	group.SetLimit(poolSize)
	for _, job := range jobs {
		group.Go(func() error {
			_, err := dbos.Enqueue[bool](q.ctx, dbosName, dbosName, job)
			return err
		})
	}
	return group.Wait()
}

func (q *dbosQueue) start(_ context.Context, work work) (func() error, error) {
	q.work = work
	if _, err := dbos.RegisterQueue(q.ctx, dbosName,
		dbos.WithWorkerConcurrency(work.concurrency), dbos.WithQueueBasePollingInterval(5*time.Millisecond)); err != nil {
		return nil, err
	}
	return func() error { return nil }, dbos.Launch(q.ctx) // close stops it
}

func (*dbosQueue) queries() (running, completed string) {
	return `SELECT EXISTS (SELECT FROM dbos.workflow_status WHERE status = 'PENDING')`,
		`SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'`
}

func (q *dbosQueue) close() {
	_ = dbos.Shutdown(q.ctx, 30*time.Second) // the database is dropped next
}
