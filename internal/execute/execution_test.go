package execute_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// start runs work under a lease for each of so many jobs.
func start(t *testing.T, jobs int, work func(context.Context) error) (*execute.Runner, *execute.Execution, <-chan execute.Update) {
	reporter, updates := report.New(slog.New(slog.DiscardHandler), nil), make(chan execute.Update, 2)
	r := &execute.Runner{Env: &effect.Env{Report: reporter}, Leases: lease.NewSet(time.Hour, reporter), OnUpdate: func(u execute.Update) { updates <- u }}
	rows := make([]store.ClaimRow, jobs)
	for i := range rows {
		rows[i] = store.ClaimRow{ID: int64(i + 1), Attempt: 1, StartedAt: new(time.Now())}
	}
	h := &execute.Handler{Rules: job.Rules{Timeout: time.Hour}, Work: func(ctx context.Context, _ []*execute.Attempt) error { return work(ctx) }}
	return r, r.Start(t.Context(), h, rows, 7, time.Now()), updates
}

func TestEachLeaseOfAnExecutionHasItsOwnOutcome(t *testing.T) {
	t.Parallel()
	proceed := make(chan struct{})
	r, x, updates := start(t, 2, func(ctx context.Context) error {
		<-proceed
		return errors.Join(errors.New("boom"), ctx.Err())
	})
	harness.WantEqual(t, "leases", r.Leases.Len(), 2)
	x.Attempts[0].GiveUp()
	close(proceed)

	harness.WantEqual(t, "update", testdb.Receive(t, updates), execute.Update{Execution: x, Decided: true, Returned: true})
	harness.WantEqual(t, "the lost job's reason", x.Attempts[0].Outcome.Reason, job.ReasonStale)
	harness.WantEqual(t, "the other job's message", x.Attempts[1].Outcome.Message, "boom")
	x.Attempts[1].End(job.Dead)
	harness.WantEqual(t, "leases", r.Leases.Len(), 1)
}

func TestAHandlerIsCancelledWhenItsLastLeaseIsLost(t *testing.T) {
	t.Parallel()
	cause := make(chan error, 1)
	_, x, _ := start(t, 2, func(ctx context.Context) error {
		<-ctx.Done()
		cause <- context.Cause(ctx)
		return nil
	})
	x.Attempts[0].GiveUp()
	x.Attempts[1].GiveUp()
	harness.WantIs(t, testdb.Receive(t, cause), job.ErrLeaseLost)
}

func TestAnAbandonedHandlerKeepsItsSlotAndCannotChangeTheOutcome(t *testing.T) {
	t.Parallel()
	proceed := make(chan struct{})
	r, x, updates := start(t, 1, func(context.Context) error {
		<-proceed
		return nil
	})
	x.Overran()
	x.Overran()
	harness.WantEqual(t, "first update", testdb.Receive(t, updates), execute.Update{Execution: x, Decided: true})
	harness.WantEqual(t, "stuck", r.Stuck(), 1)
	close(proceed)
	harness.WantEqual(t, "second update", testdb.Receive(t, updates), execute.Update{Execution: x, Returned: true})
	harness.WantEqual(t, "stuck", r.Stuck(), 0)
	harness.WantEqual(t, "reason", x.Attempts[0].Outcome.Reason, job.ReasonTimeout)
}

func TestAHandlerThatEndsItsGoroutineHasFailed(t *testing.T) {
	t.Parallel()
	_, x, updates := start(t, 1, func(context.Context) error {
		runtime.Goexit()
		return nil
	})
	testdb.Receive(t, updates)
	harness.WantEqual(t, "reason", x.Attempts[0].Outcome.Reason, job.ReasonPanic)
}
