package report

import (
	"bytes"
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// observer passes the Wait of each event, and 0 for each end of a ledger call, to a function.
type observer func(time.Duration)

func (o observer) Observe(_ context.Context, e Event) { o(e.Wait) }

func (o observer) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	o(0)
	return ctx, func(string) { o(0) }
}

// custom hides a standard handler's type.
type custom struct{ slog.Handler }

func wantHealth(t *testing.T, r *Reporter, text string) {
	t.Helper()
	if err := r.Health(); (err == nil) != (text == "") || err != nil && !strings.Contains(err.Error(), text) {
		t.Fatalf("Health is %v, want %q", err, text)
	}
}

// Each test runs in a synctest bubble, which also fails it if a goroutine is left.
func TestABlockedObserverKeepsABoundedBacklogInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		var got []time.Duration
		unblock := make(chan struct{})
		r := New(slog.New(slog.NewTextHandler(&log, nil)), observer(func(n time.Duration) { <-unblock; got = append(got, n) }))
		r.Observe(t.Context(), Event{})
		synctest.Wait()
		for n := range time.Duration(mostQueued + 7) {
			r.Observe(t.Context(), Event{Wait: n + 1})
		}
		wantHealth(t, r, "missed 7 call(s)")
		began := time.Now()
		r.Flush()
		if waited := time.Since(began); waited != stuckAfter {
			t.Errorf("Flush waited %s for a stuck observer", waited)
		}
		wantHealth(t, r, "blocked for 5s")

		close(unblock)
		synctest.Wait()
		if len(got) != mostQueued+1 || !slices.IsSorted(got) {
			t.Errorf("got %d events, in order: %t", len(got), slices.IsSorted(got))
		}
		if want := "msg=reports_dropped callback=Observer.Observe count=7"; !strings.Contains(log.String(), want) {
			t.Errorf("the log is %q, want %q", &log, want)
		}
		time.Sleep(remembered)
		wantHealth(t, r, "")
	})
}

func TestFlushWaitsForASlowCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		r := New(nil, observer(func(time.Duration) { time.Sleep(time.Second); calls.Add(1) }))
		for range 30 {
			r.Observe(t.Context(), Event{})
		}
		if r.Flush(); calls.Load() != 30 {
			t.Errorf("Flush returned after %d of 30 calls", calls.Load())
			time.Sleep(time.Minute)
		}
		wantHealth(t, r, "")
	})
}

func TestDeliveryOutlivesAPanicAndAGoexit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		delivered := false
		steps := []func(){func() { panic("a bug") }, runtime.Goexit, func() { delivered = true }}
		r := New(slog.New(slog.DiscardHandler), observer(func(n time.Duration) { steps[n]() }))
		for n := range time.Duration(len(steps)) {
			r.Observe(t.Context(), Event{Wait: n})
		}
		if r.Flush(); !delivered {
			t.Error("the last event was not delivered")
		}
		wantHealth(t, r, "missed 2 call(s)")
	})
}

func TestABlockedLedgerCallCostsOneWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := New(nil, observer(func(time.Duration) { <-t.Context().Done() }))
		began := time.Now()
		for range 5 {
			_, end := r.LedgerCall(t.Context(), "once", "key")
			end("applied")
		}
		if waited := time.Since(began); waited != ledgerCallPatience {
			t.Errorf("five calls waited %s", waited)
		}
		wantHealth(t, r, "Observer.LedgerCall has missed 4")
	})
}

func TestALostLeaseIsObservedBeforeItsLedgerCallEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		order := make(chan time.Duration, 3)
		r := New(nil, observer(func(n time.Duration) { time.Sleep(n); order <- n }))
		ctx, end := r.LedgerCall(t.Context(), "once", "key")
		r.Observe(ctx, Event{Name: StaleWriteBlocked, Wait: time.Millisecond})
		end("lease_lost")
		if got := []time.Duration{<-order, <-order, <-order}; got[1] != time.Millisecond {
			t.Errorf("the order is %v", got)
		}
	})
}

func TestTheHandlersLevelAndAttributesHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		r := New(slog.New(custom{slog.NewTextHandler(&log, nil)}), nil)
		r.Debug("hidden")
		r.With("a", 1).WithGroup("g").Info("shown", "b", 2)
		r.Flush()
		if got := log.String(); strings.Contains(got, "hidden") || !strings.Contains(got, "msg=shown a=1 g.b=2") {
			t.Errorf("the log is %q", got)
		}
	})
}

func TestTheDefaultsAllocateNothingForAJobThatSucceeds(t *testing.T) {
	r, ctx := New(nil, nil), t.Context()
	if allocs := testing.AllocsPerRun(100, func() {
		r.InfoContext(ctx, "worker_exit")
		r.Observe(ctx, Event{Name: AttemptEnded})
	}); allocs != 0 {
		t.Errorf("%v allocations", allocs)
	}
}
