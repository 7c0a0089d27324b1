package telemetry_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/metric/noop"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestRareEventsStartAtZero(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.worker(worker.Config{})
	r.expect(map[string]float64{
		"fencepost.evictions{}": 0, "fencepost.takeovers{state=queued}": 0, "fencepost.takeovers{state=dead}": 0,
		"fencepost.leases.lost{reason=lease_unconfirmed}": 0, "fencepost.stale_writes.blocked{reason=token_mismatch}": 0,
	})
}

func TestWaitAndDurationAreInSeconds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kind := r.kind("late")
	r.enqueue(t.Context(), kind, "")
	testdb.Exec(t, r.pool, `UPDATE fencepost.jobs SET run_at = now() - interval '1000 s', created_at = now() - interval '1000 s'`)
	w := r.worker(worker.Config{})
	worker.Handle(w, kind, succeed)
	began := time.Now()
	must(t, w.Drain(t.Context()))
	wait, _ := r.total("fencepost.attempt.wait:sum{kind=late,queue=default}")
	ran, _ := r.total("fencepost.attempt.duration:sum{kind=late,queue=default}")
	if wait < 1000 || wait >= 2000 || ran <= 0 || ran > time.Since(began).Seconds() {
		t.Errorf("waited %v, ran %v", wait, ran)
	}
}

func TestAFrozenHandlerShowsAsALostLeaseATakeoverAndAnEviction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kind := r.kind("frozen")
	r.enqueue(t.Context(), kind, "")
	w := r.worker(worker.Config{Lease: 3 * time.Second})
	inside, thaw := make(chan struct{}), make(chan struct{})
	defer close(thaw)
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error {
		return ledger.Once(ctx, "debit", func(context.Context, pgx.Tx) error {
			close(inside)
			<-thaw
			return nil
		})
	})
	r.start(w)
	testdb.Receive(t, inside)
	r.awaitSome("fencepost.lease.renewals{")
	testdb.Exec(t, r.pool, `UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 hour' WHERE state = 'running'`)
	r.awaitSome("fencepost.takeovers{state=dead}")
	r.awaitSome("fencepost.evictions{")
	r.awaitSome("fencepost.leases.lost{")
	if _, series := r.total("fencepost.leases.lost{"); series != 6 {
		t.Errorf("a reason was not started at zero: %v", r.series())
	}
}

func TestAStaleWriteIsCountedAndMarkedOnItsSpan(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	kind := r.kind("zombie")
	r.enqueue(t.Context(), kind, "")
	w := r.worker(worker.Config{Lease: time.Hour})
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error {
		if _, err := r.pool.Exec(ctx, `UPDATE fencepost.jobs SET fencing_token = fencing_token + 1`); err != nil {
			return err
		}
		return ledger.Once(ctx, "debit", nothing)
	})
	r.start(w)
	r.awaitSome("fencepost.attempts{kind=zombie,outcome=stale")
	r.expect(map[string]float64{
		"fencepost.stale_writes.blocked{reason=token_mismatch}":              1,
		"fencepost.ledger.calls{kind=zombie,method=once,outcome=lease_lost}": 1,
	})
	if events := r.named("ledger once")[0].Events(); len(events) != 1 || events[0].Name != "stale_write_blocked" {
		t.Errorf("events: %v", events)
	}
	if got := attr(r.named("attempt zombie")[0], "fencepost.outcome"); got != "stale" {
		t.Errorf("the attempt's outcome is %s", got)
	}
}

func TestAQueueForEachTenantDoesNotGrowTheSeries(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	var cfg worker.Config
	must(t, telemetry.Instrument(&cfg, r.to))
	for i := range 1000 {
		cfg.Observer.Observe(t.Context(), worker.Event{Name: worker.EventAttemptEnded, Kind: "k", Queue: fmt.Sprint("tenant", i%500), Reason: "success"})
	}
	if sum, series := r.total("fencepost.attempts{"); sum != 1000 || series != 101 {
		t.Errorf("%v attempts in %d series, want 1000 in 101", sum, series)
	}
	r.expect(map[string]float64{"fencepost.attempts{kind=k,outcome=success,queue=tenant0}": 2, "fencepost.attempts{kind=k,outcome=success,queue=(other)}": 800})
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
	r := newRig(t)
	seen := make(transcript, 3)
	w := r.worker(worker.Config{Observer: seen, Middleware: []worker.Middleware{func(next worker.HandlerFunc) worker.HandlerFunc {
		seen <- "wrapped"
		return next
	}}})
	r.enqueue(t.Context(), r.kind("k"), "")
	worker.Handle(w, r.kind("k"), func(ctx context.Context, _ worker.Job[string]) error { return ledger.Once(ctx, "debit", nothing) })
	must(t, w.Drain(t.Context()))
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
	must(t, telemetry.Instrument(&cfg, to))
	for want, cfg := range map[string]*worker.Config{"instrumented already": &cfg, "is nil": nil} {
		if err := telemetry.Instrument(cfg, to); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
