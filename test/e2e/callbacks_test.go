package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/tracelog"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// everywhere is a log handler and an observer that runs one function in each of its methods.
type everywhere func()

func (f everywhere) Enabled(context.Context, slog.Level) bool  { f(); return true }
func (f everywhere) Handle(context.Context, slog.Record) error { f(); return nil }
func (f everywhere) WithAttrs([]slog.Attr) slog.Handler        { f(); return f }
func (f everywhere) WithGroup(string) slog.Handler             { f(); return f }
func (f everywhere) Observe(context.Context, worker.Event)     { f() }
func (f everywhere) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	f()
	return ctx, func(string) { f() }
}

func awaitHealth(t *testing.T, w *harness.Running, text string) {
	t.Helper()
	testdb.Eventually(t, "Health to say "+text, func() bool {
		err := w.Health()
		return err != nil && strings.Contains(err.Error(), text)
	})
}

func TestP9BlockedCallbacksHoldUpNoJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	blocked := everywhere(func() { <-t.Context().Done() })
	cancelled, sawCancel := e.Enqueue(), make(chan error, 1)
	w := e.Start(worker.Config{Logger: slog.New(blocked), Observer: blocked, ShutdownGrace: time.Millisecond}, func(ctx context.Context, j harness.Job) error {
		switch {
		case j.ID == cancelled:
			<-ctx.Done()
			if j.Attempt == 1 {
				sawCancel <- context.Cause(ctx)
			}
			return ctx.Err()
		case j.Attempt == 1:
			return errors.New("the first attempt fails")
		}
		return harness.Charge(ctx, j)
	})
	e.EnqueueMany(18)
	e.Await(`SELECT count(*) = 18 FROM fencepost.jobs WHERE state = 'completed' AND attempt = 2`)

	e.ExpireLease(cancelled)
	harness.WantError(t, testdb.Receive(t, sawCancel), "lease lost")
	awaitHealth(t, w, "Logger")
	awaitHealth(t, w, "Observer")
}

func TestP9SlowObserverCostsNoLeaseAndMissesNothing(t *testing.T) {
	t.Parallel()
	const jobs = 300
	e := harness.New(t)
	e.EnqueueMany(jobs)
	// The observer is as slow as can be until every lease has been renewed twice.
	renewed, calls := make(chan struct{}), new(atomic.Int64)
	slow := everywhere(func() {
		select {
		case <-renewed:
		case <-t.Context().Done():
		}
		calls.Add(1)
	})
	w := e.Worker(e.Pool(), worker.Config{Concurrency: jobs, Lease: keptLease, Observer: slow}, func(ctx context.Context, _ harness.Job) error {
		select {
		case <-renewed:
		case <-ctx.Done():
		}
		return ctx.Err()
	})
	drain := harness.Launch(t, w, w.Drain)
	e.Await(`SELECT count(*) = $1 FROM fencepost.jobs WHERE lease_expires_at > started_at + $2::interval`, jobs, keptLease*3/2)
	close(renewed)
	harness.Must(t, drain.Wait())
	e.Want("1", `SELECT max(attempt) FROM fencepost.jobs`)
	if got := calls.Load(); got < 2*jobs {
		t.Errorf("Drain returned after %d events, want a renewal and an ending for each of %d jobs", got, jobs)
	}
}

func TestP9PanickingCallbacksCostNoAttempt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	panics := everywhere(func() { panic("a bug in a callback") })
	id := e.Enqueue()
	w := e.Start(worker.Config{Logger: slog.New(panics), Observer: panics}, harness.Charge)
	e.AwaitJob(id, "completed attempt=1 token=1")
	awaitHealth(t, w, "a bug in a callback")
}

func TestP9BlockedTracerHoldsUpNoJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	var full atomic.Bool
	direct := e.Pool(func(cfg *pgxpool.Config) {
		cfg.ConnConfig.Tracer = &tracelog.TraceLog{LogLevel: tracelog.LogLevelInfo, Logger: tracelog.LoggerFunc(
			func(context.Context, tracelog.LogLevel, string, map[string]any) {
				if full.Load() {
					<-t.Context().Done()
				}
			})}
	})
	w := e.Start(worker.Config{DirectPool: direct}, harness.Charge)
	full.Store(true)
	e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
	awaitHealth(t, w, "tracer")
}

func TestDrainMakesEveryOnDeadCall(t *testing.T) {
	t.Parallel()
	// Eight at a time, these take longer than any one call may.
	const jobs = 8 * 14
	e := harness.New(t)
	e.EnqueueMany(jobs)
	var calls atomic.Int64
	e.Drain(worker.Config{OnDead: func(context.Context, worker.Job[json.RawMessage], error) {
		time.Sleep(time.Second)
		calls.Add(1)
	}}, func(context.Context, harness.Job) error { return retry.Permanent(errors.New("no")) })
	harness.WantEqual(t, "calls of OnDead", calls.Load(), jobs)
}
