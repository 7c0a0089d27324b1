// Package execute runs a handler under one or more leases, and turns how it ended
// into an outcome for each.
package execute

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// ReturnGrace is how long a handler has to return after its timeout or a
// shutdown has cancelled it. Then its jobs are taken from it.
const ReturnGrace = 2 * time.Second

var noDeadline = time.Unix(1<<40, 0)

// Handler is a kind and its function, without their type parameter.
type Handler struct {
	job.Declaration
	job.Rules
	// Work runs the jobs of one execution, unless the kind has Batching.
	Work     func(ctx context.Context, attempts []*Attempt) error
	Batching *Batching
	// LimitKey returns the limit key of stored args, or "" if they have none.
	LimitKey func(args []byte) string
}

// Update says that an execution's attempts have their outcomes, that its handler
// has returned, or both. Each happens once, and the outcomes come first.
type Update struct {
	Execution         *Execution
	Decided, Returned bool
}

// Runner starts one worker's executions.
type Runner struct {
	Env    *effect.Env
	Leases *lease.Set
	// Concurrency is for the log, beside the number of stuck handlers.
	Concurrency int
	// OnUpdate must not block.
	OnUpdate func(Update)
	// Policies calls the retry policies of handlers that were given up on.
	Policies report.Caller

	stuck atomic.Int32
	// logged has, for each event about encryption and each kind, when it was last logged.
	logged sync.Map
	// gathering stands in as the execution of the attempts that wait for their batch.
	gathering *Execution
	// reporting has, as its keys, the attempts that have reported progress.
	reporting sync.Map
}

// Stuck counts the handlers that were given up on and have not returned.
func (r *Runner) Stuck() int { return int(r.stuck.Load()) }

// Start runs h on a goroutine of its own, for jobs from a claim that left at sent.
// The rows are copied, so that a long job does not keep a whole claim's args in memory.
func (r *Runner) Start(ctx context.Context, h *Handler, rows []store.ClaimRow, leaseToken int64, sent time.Time) *Execution {
	x := &Execution{runner: r, handler: h, began: time.Now()}
	x.hold(ctx, rows, leaseToken, sent, x.began.Add(h.Timeout+ReturnGrace))
	go x.run()
	return x
}

// StartLater is Start, but only keeps the leases until begin is called. The handler's
// timeout counts from then. An execution that is cancelled first ends without its handler.
func (r *Runner) StartLater(ctx context.Context, h *Handler, rows []store.ClaimRow, leaseToken int64, sent time.Time) (x *Execution, begin func()) {
	x = &Execution{runner: r, handler: h, began: time.Now()}
	x.hold(ctx, rows, leaseToken, sent, noDeadline)
	begun := make(chan struct{})
	go x.runAfter(begun)
	return x, func() { close(begun) }
}

// hold gives the execution its attempts and its context, and has their leases renewed.
func (x *Execution) hold(ctx context.Context, rows []store.ClaimRow, leaseToken int64, sent, deadline time.Time) {
	x.Attempts = make([]*Attempt, len(rows))
	for i := range rows {
		x.Attempts[i] = x.newAttempt(&rows[i], leaseToken, sent, deadline)
	}
	x.setContext(ctx)
	for _, a := range x.Attempts {
		a.Hold()
		a.Log(x.ctx, slog.LevelDebug, "lease_acquired")
	}
}

func (x *Execution) newAttempt(row *store.ClaimRow, leaseToken int64, sent, deadline time.Time) *Attempt {
	a := &Attempt{Job: *row}
	a.execution.Store(x)
	l := x.runner.Leases.New(lease.Claim{
		JobID: row.ID, FencingToken: row.FencingToken, LeaseToken: leaseToken, Attempt: row.Attempt, Kind: row.Kind, Queue: row.Queue,
	}, sent, deadline, holder{a})
	a.JobOwner = effect.NewJobOwner(x.runner.Env, l, row.Seed.Bytes)
	if row.InWorkflow && row.FencingToken > 1 {
		a.Calls().ExpectReplays()
	}
	return a
}

func (x *Execution) setContext(ctx context.Context) {
	// Among several jobs, the first stands in until [CallBatch] names the owner of each call.
	// Not a child of ctx, whose lock every execution would then take.
	x.ctx, x.cancel = context.WithCancelCause(effect.WithOwner(context.WithoutCancel(ctx), x.Attempts[0]))
}

// holder is an attempt as the [lease.Holder] of its lease.
type holder struct{ *Attempt }

func (h holder) LeaseLost() {
	if call := h.call.Load(); call != nil {
		call.NoteLoss()
	}
	h.execution.Load().leaseLost()
}

func (h holder) Overran() { h.execution.Load().Overran() }
