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

const (
	// forGood selects, among dead and cancelled jobs, those that may stay so.
	forGood  = `(kind IN ('` + check.Poison + `', '` + check.Saga + `') OR erased_at IS NOT NULL)`
	mendable = `state IN ('dead', 'cancelled') AND NOT ` + forGood
	// mendableIndex keeps the search from reading the others, which pile up.
	mendableIndex = `CREATE INDEX ON fencepost.jobs (id) WHERE ` + mendable
	// The retry of such a saga must be refused, unless it had registered no undo.
	recentlyEndedSagas = `id IN (SELECT id FROM (SELECT id, kind, state FROM fencepost.jobs ORDER BY id DESC LIMIT 100) recent
		WHERE kind = '` + check.Saga + `' AND state IN ('dead', 'cancelled'))`
)

// mendJobs resolves calls and retries jobs until stop is closed, so that every job can complete.
func (r *run) mendJobs(ctx context.Context, stop <-chan struct{}) {
	for ctx.Err() == nil {
		if _, stopped := receive(ctx, time.Second/2, stop); stopped {
			return
		}
		r.resolveCalls(ctx)
		for _, id := range append(r.findJobs(ctx, mendable), r.findJobs(ctx, recentlyEndedSagas)...) {
			r.acted(retried, admin.Retry(ctx, r.db.probe, id, "chaos"))
		}
	}
}

// restartJourneys cancels the journeys that were running when a standby's stream was cut, so that
// mendJobs retries them. One of them could otherwise wait for a child that the failover has lost.
func (r *run) restartJourneys(ctx context.Context, cut time.Time) {
	until(ctx, patience, func() bool {
		rows, _ := r.db.probe.Query(ctx, `SELECT id FROM fencepost.jobs WHERE kind = $1 AND finished_at IS NULL AND started_at <= $2
			AND (state = 'running' OR id IN (SELECT job_id FROM chaos.transitions WHERE at > $2))`, check.Journey, cut) // CollectRows reports the error
		ids, err := pgx.CollectRows(rows, pgx.RowTo[int64])
		for _, id := range ids {
			if failed := admin.Cancel(ctx, r.db.probe, id, "chaos"); !errors.Is(failed, admin.ErrWrongState) {
				err = errors.Join(err, failed)
			}
		}
		r.tolerate("restart journeys", err)
		return err == nil
	})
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
		if err := r.db.probe.QueryRow(ctx, `SELECT kind, ref FROM chaos.orders WHERE job_id = $1`, call.JobID).Scan(&kind, &ref); err != nil {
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
