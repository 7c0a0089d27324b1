package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/worker"
)

// One statement stores at most this much, which keeps it within the library's
// limits and lets progress show.
const (
	chunkJobs  = 10_000
	chunkBytes = 8 << 20
)

// store enqueues the plan in one transaction.
func (a *app) store(ctx context.Context, pool *pgxpool.Pool, p *plan) (enqueueResult, error) {
	result := enqueueResult{Jobs: make([]enqueuedJob, p.jobs)}
	tx, err := pool.Begin(ctx)
	if err != nil {
		return result, err
	}
	defer tx.Rollback(ctx)
	progress := progress{app: a, total: p.jobs}
	defer progress.clear()
	for _, b := range p.batches {
		for from := 0; from < len(b.items); {
			to := b.chunkEnd(from)
			stored, err := b.kind.EnqueueEach(ctx, tx, b.items[from:to])
			if err != nil {
				return result, fmt.Errorf("%w; nothing was enqueued", err)
			}
			result.add(b.places[from:to], stored)
			progress.advance(len(stored))
			from = to
		}
	}
	// An interrupt during COMMIT would only hide its outcome.
	commitCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Minute)
	defer cancel()
	err = tx.Commit(commitCtx)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok && refusal.SeverityUnlocalized == "ERROR" {
		return result, fmt.Errorf("%w; nothing was enqueued", err)
	} else if err != nil && p.jobs > 0 {
		return result, fmt.Errorf(`the commit was not confirmed (%w); all of the jobs exist or none: "%s jobs show %d" tells which`,
			err, a.program(), result.witness())
	}
	return result, nil
}

func (b *batch) chunkEnd(from int) int {
	to := from
	for size := 0; to < len(b.items) && to-from < chunkJobs && size < chunkBytes; to++ {
		size += b.sizes[to]
	}
	return to
}

func (r *enqueueResult) add(places []int, stored []worker.Enqueued) {
	for i, job := range stored {
		r.Jobs[places[i]] = enqueuedJob{ID: job.ID, Duplicate: job.Duplicate}
		if job.Duplicate {
			r.Duplicates++
		} else {
			r.Enqueued++
		}
	}
}

// witness is a job that exists only if the transaction committed.
func (r *enqueueResult) witness() int64 {
	for _, job := range r.Jobs {
		if !job.Duplicate {
			return job.ID
		}
	}
	return r.Jobs[0].ID
}
