package telemetry_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestRareEventsStartAtZero(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	e.worker(worker.Config{})
	e.wantSeries(map[string]float64{
		"fencepost.evictions{}": 0, "fencepost.takeovers{state=queued}": 0, "fencepost.takeovers{state=dead}": 0,
		"fencepost.leases.lost{reason=lease_unconfirmed}": 0, "fencepost.stale_writes.blocked{reason=token_mismatch}": 0,
	})
}

func TestWaitAndDurationAreInSeconds(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind := e.kind("late")
	e.enqueue(t.Context(), kind, "")
	e.Exec(`UPDATE fencepost.jobs SET run_at = now() - interval '1000 s', created_at = now() - interval '1000 s'`)
	w := e.worker(worker.Config{})
	worker.Handle(w, kind, harness.Succeed)
	began := time.Now()
	harness.Drain(t, w)
	wait, _ := e.total("fencepost.attempt.wait:sum{kind=late,queue=default}")
	ran, _ := e.total("fencepost.attempt.duration:sum{kind=late,queue=default}")
	if wait < 1000 || wait >= 2000 || ran <= 0 || ran > time.Since(began).Seconds() {
		t.Errorf("waited %v, ran %v", wait, ran)
	}
}

func TestAFrozenHandlerShowsAsALostLeaseATakeoverAndAnEviction(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind := e.kind("frozen")
	e.enqueue(t.Context(), kind, "")
	w := e.worker(worker.Config{Lease: 3 * time.Second})
	inside, thaw := make(chan struct{}), make(chan struct{})
	defer close(thaw)
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error {
		return ledger.Once(ctx, "debit", func(context.Context, pgx.Tx) error {
			close(inside)
			<-thaw
			return nil
		})
	})
	harness.Run(t, w)
	testdb.Receive(t, inside)
	e.awaitSome("fencepost.lease.renewals{")
	e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 hour' WHERE state = 'running'`)
	e.awaitSome("fencepost.takeovers{state=dead}")
	e.awaitSome("fencepost.evictions{")
	e.awaitSome("fencepost.leases.lost{")
	if _, series := e.total("fencepost.leases.lost{"); series != 6 {
		t.Errorf("a reason was not started at zero: %v", e.series())
	}
}

func TestAStaleWriteIsCountedAndMarkedOnItsSpan(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind := e.kind("superseded")
	e.enqueue(t.Context(), kind, "")
	w := e.worker(worker.Config{Lease: time.Hour})
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error {
		if _, err := e.DB.Exec(ctx, `UPDATE fencepost.jobs SET fencing_token = fencing_token + 1`); err != nil {
			return err
		}
		return ledger.Once(ctx, "debit", nothing)
	})
	harness.Run(t, w)
	e.awaitSome("fencepost.attempts{kind=superseded,outcome=stale")
	e.wantSeries(map[string]float64{
		"fencepost.stale_writes.blocked{reason=token_mismatch}":                  1,
		"fencepost.ledger.calls{kind=superseded,method=once,outcome=lease_lost}": 1,
	})
	if events := e.named("ledger once")[0].Events(); len(events) != 1 || events[0].Name != "stale_write_blocked" {
		t.Errorf("events: %v", events)
	}
	if got := attr(e.named("attempt superseded")[0], "fencepost.outcome"); got != "stale" {
		t.Errorf("the attempt's outcome is %s", got)
	}
}

func TestAQueueForEachTenantDoesNotGrowTheSeries(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	var cfg worker.Config
	harness.Must(t, telemetry.Instrument(&cfg, e.to))
	for i := range 1000 {
		cfg.Observer.Observe(t.Context(), worker.Event{Name: worker.EventAttemptEnded, Kind: "k", Queue: fmt.Sprint("tenant", i%500), Reason: "success"})
	}
	if sum, series := e.total("fencepost.attempts{"); sum != 1000 || series != 101 {
		t.Errorf("%v attempts in %d series, want 1000 in 101", sum, series)
	}
	e.wantSeries(map[string]float64{"fencepost.attempts{kind=k,outcome=success,queue=tenant0}": 2, "fencepost.attempts{kind=k,outcome=success,queue=(other)}": 800})
}

// transcript is an application's own observer.
type transcript chan string

func (tr transcript) Observe(_ context.Context, e worker.Event) {
	if e.Name == worker.EventAttemptEnded {
		tr <- e.Reason
	}
}

func (tr transcript) LedgerCall(ctx context.Context, _, key string) (context.Context, func(string)) {
	return ctx, func(outcome string) { tr <- key + " " + outcome }
}

func TestInstrumentKeepsTheApplicationsObserverAndMiddleware(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	seen := make(transcript, 3)
	w := e.worker(worker.Config{Observer: seen, Middleware: []worker.Middleware{func(next worker.HandlerFunc) worker.HandlerFunc {
		seen <- "wrapped"
		return next
	}}})
	e.enqueue(t.Context(), e.kind("k"), "")
	worker.Handle(w, e.kind("k"), func(ctx context.Context, _ worker.Job[string]) error { return ledger.Once(ctx, "debit", nothing) })
	harness.Drain(t, w)
	for _, want := range []string{"wrapped", "debit applied", "success"} {
		if got := testdb.Receive(t, seen); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestInstrumentRefusesMisuse(t *testing.T) {
	t.Parallel()
	var cfg worker.Config
	to := telemetry.Config{MeterProvider: noop.NewMeterProvider()}
	harness.Must(t, telemetry.Instrument(&cfg, to))
	for want, cfg := range map[string]*worker.Config{"instrumented already": &cfg, "is nil": nil} {
		harness.WantError(t, telemetry.Instrument(cfg, to), want)
	}
}
