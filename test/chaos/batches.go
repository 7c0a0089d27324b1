//go:build unix

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// handleBatch books a batch of meters, or sends and books a batch of notices. One job's mishap
// fails the whole transaction, and the worker must find out whose it was.
func (a *app) handleBatch(ctx context.Context, jobs []worker.Job[task]) (err error) {
	if len(jobs) == 1 {
		defer func() { a.failed(jobs[0], err) }()
	}
	if !sleep(ctx, jobs[0].Args.Dwell) {
		return ctx.Err()
	}
	scope := func(j worker.Job[task]) string { return fmt.Sprintf("%s:%d", j.Kind, j.Args.Ref) }
	receipts := map[int64]int64{}
	if jobs[0].Kind == check.Notice {
		began := time.Now()
		outcomes, err := ledger.ExternalEach(ctx, "send", jobs, scope, func(ctx context.Context, pending []ledger.Pending[worker.Job[task], int64]) error {
			for _, p := range pending {
				if receipt, err := a.ask(ctx, p.Item, p.Call, began); err != nil {
					p.Fail(err)
				} else {
					p.Done(receipt)
				}
			}
			return nil
		})
		for i, outcome := range outcomes {
			receipts[jobs[i].ID] = outcome.Result
			a.failed(jobs[i], outcome.Err)
		}
		if err != nil {
			return err
		}
	}
	return ledger.OnceEach(ctx, "book", jobs, scope, func(ctx context.Context, tx pgx.Tx, todo []worker.Job[task]) error {
		for _, job := range todo {
			if job.FencingToken > 1 {
				job.Args.Mishap = noMishap
			}
			if err := a.book(ctx, on(ctx, tx), job, receipts[job.ID]); err != nil {
				return err
			}
		}
		if len(todo) < 2 {
			return nil
		}
		return a.reach(ctx, inBatch, todo[0], on(ctx, tx))
	})
}
