//go:build unix

package main

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

// What operators do. Each must happen in every run, but none counts towards -faults.
const (
	cancelledRunning = "cancelled a running job"
	cancelledQueued  = "cancelled a queued job"
	retried          = "retried a job"
	saidHappened     = "answered that a call happened"
	saidNotHappened  = "answered that a call did not happen"
)

var operatorActions = []string{cancelledRunning, cancelledQueued, retried, saidHappened, saidNotHappened}

// cancelJobs cancels jobs at random until stop is closed. It spares postings, whose order a
// cancellation is meant to break.
func (r *run) cancelJobs(ctx context.Context, stop <-chan struct{}) {
	rng := r.random(streamOperator)
	for ctx.Err() == nil {
		if _, stopped := receive(ctx, time.Duration(rng.Int64N(int64(time.Second))), stop); stopped {
			return
		}
		action, where := cancelledRunning, `state = 'running' AND kind <> '`+check.Posting+`'`
		if rng.IntN(3) == 0 {
			action, where = cancelledQueued, `state = 'queued' AND limit_key IS NULL`
		}
		if ids := r.findJobs(ctx, where); len(ids) > 0 {
			r.acted(action, admin.Cancel(ctx, r.db.probe, ids[rng.IntN(len(ids))], "chaos"))
		}
	}
}

// mendJobs resolves calls and retries jobs until stop is closed, so that every job can complete.
func (r *run) mendJobs(ctx context.Context, stop <-chan struct{}) {
	for ctx.Err() == nil {
		if _, stopped := receive(ctx, time.Second/2, stop); stopped {
			return
		}
		r.resolveCalls(ctx)
		for _, id := range r.findJobs(ctx, `state IN ('dead', 'cancelled') AND finished_at IS NOT NULL`) {
			r.acted(retried, admin.Retry(ctx, r.db.probe, id, "chaos"))
		}
	}
}

// findJobs leaves out poison jobs, whose end is their fault's to watch.
func (r *run) findJobs(ctx context.Context, where string) []int64 {
	rows, _ := r.db.probe.Query(ctx, `SELECT id FROM fencepost.jobs WHERE kind <> $1 AND `+where+` LIMIT 500`, check.Poison) // CollectRows reports the error
	ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
	r.tolerate("find jobs", err)
	return ids
}

// resolveCalls asks the provider about the calls in doubt. A charge that it does not know is left
// to be sent again.
func (r *run) resolveCalls(ctx context.Context) {
	if !r.answering.TryLock() {
		return
	}
	defer r.answering.Unlock()
	page, err := admin.ListInDoubt(ctx, r.db.probe, admin.Paging{Limit: 500})
	r.tolerate("list calls in doubt", err)
	for _, call := range page.Items {
		var kind string
		var ref int64
		if err := r.db.probe.QueryRow(ctx, `SELECT kind, (args -> 'Ref')::bigint FROM fencepost.jobs WHERE id = $1`, call.JobID).Scan(&kind, &ref); err != nil {
			r.tolerate("look up a call's job", err)
			return
		}
		// While the row says calling, its worker may yet record a refusal and keep the key.
		final := kind == check.Mail && call.State == admin.EffectUnknown
		action, answer := saidNotHappened, admin.Answer{Outcome: admin.DidNotHappen, IfUpdatedAt: call.UpdatedAt}
		if receipt := r.provider.inquire(ref, call.IdempotencyKey, final); receipt != 0 {
			action, answer.Outcome, answer.Result = saidHappened, admin.Happened, strconv.AppendInt(nil, receipt, 10)
		} else if !final {
			continue
		}
		if resolved, err := admin.Resolve(ctx, r.db.probe, call.Scope, call.Key, answer); err != nil || resolved.Changed {
			r.acted(action, err)
		}
	}
}

// acted counts an action, unless it lost a race or met a fault.
func (r *run) acted(action string, err error) {
	if err == nil {
		r.struck(action)
	} else if errors.Is(err, admin.ErrInvalid) {
		r.abort(err)
	}
	r.tolerate(action, err)
}
