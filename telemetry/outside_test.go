package telemetry_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func (e *telemetryEnv) observer() ledger.Observer {
	e.T.Helper()
	observer, err := telemetry.NewObserver(e.to)
	harness.Must(e.T, err)
	return observer
}

func TestCallsOutsideAJobAreTracedAndCountedUnderOneKind(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	ctx, parent := e.to.TracerProvider.Tracer("test").Start(t.Context(), "consume")
	ctx = ledger.With(ctx, e.DB, ledger.ObservedBy(e.observer()))
	for i := range 6 {
		harness.Must(t, ledger.Once(ctx, fmt.Sprint("key", i%4), nothing, ledger.Scope(fmt.Sprint("event:", i%4))))
	}
	e.wantSeries(map[string]float64{
		"fencepost.ledger.calls{kind=(caller),method=once,outcome=applied}":  4,
		"fencepost.ledger.calls{kind=(caller),method=once,outcome=replayed}": 2,
	})
	_, series := e.total("fencepost.ledger.calls")
	harness.WantEqual(t, "series of ledger calls", series, 2)
	_, series = e.total("fencepost.takeovers")
	harness.WantEqual(t, "a worker's series", series, 0)

	harness.WantEqual(t, "spans", len(e.named("ledger once")), 6)
	for _, span := range e.named("ledger once") {
		if span.Parent().SpanID() != parent.SpanContext().SpanID() || attr(span, "fencepost.kind") != "(caller)" || attr(span, "fencepost.key") != "-" {
			t.Errorf("a span has the parent %s and the attributes %v", span.Parent().SpanID(), span.Attributes())
		}
	}
	_, err := telemetry.NewObserver(telemetry.Config{MaxSeries: 1})
	harness.WantError(t, err, "NewObserver: MaxSeries is 1")
}

func TestRequestsAreCountedByOutcome(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	observer := e.observer()
	wrap, err := idempotency.New(e.DB, idempotency.Config{Caller: func(*http.Request) string { return "secret" }, Observer: observer})
	harness.Must(t, err)
	var send func(key, path string)
	handler := wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		harness.Must(t, ledger.Once(r.Context(), "credit", nothing))
		if r.URL.Path == "/fail" {
			send("b", "/fail")
			w.WriteHeader(http.StatusInternalServerError)
		}
	}))
	send = func(key, path string) {
		ctx, span := e.to.TracerProvider.Tracer("test").Start(t.Context(), "POST")
		defer span.End()
		r := httptest.NewRequestWithContext(ctx, "POST", path, nil)
		if key != "" {
			r.Header.Set("Idempotency-Key", key)
		}
		handler.ServeHTTP(httptest.NewRecorder(), r)
	}
	send("a", "/")
	send("a", "/")
	send("a", "/other")
	send("b", "/fail")
	send(`"`, "/")
	send("", "/")
	observer.(idempotency.RequestObserver).RequestEnded(t.Context(), "a word of the application's")

	var outcomes []string
	for _, span := range e.named("POST") {
		outcomes = append(outcomes, attr(span, "fencepost.request.outcome"))
	}
	harness.WantEqual(t, "the servers' spans", strings.Join(outcomes, " "), "stored replayed mismatch in_progress not_stored invalid -")
	want := map[string]float64{
		"fencepost.requests{outcome=lease_lost}": 0, "fencepost.requests{outcome=unavailable}": 0, "fencepost.requests{outcome=(other)}": 1,
		"fencepost.ledger.calls{kind=(request),method=once,outcome=applied}": 3,
	}
	for _, outcome := range outcomes[:6] {
		want["fencepost.requests{outcome="+outcome+"}"] = 1
	}
	e.wantSeries(want)
}

func TestWithInsideAJobKeepsTheJobsKind(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind, w, observer := e.kind("charge"), e.worker(worker.Config{}), e.observer()
	e.enqueue(t.Context(), kind, "")
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error {
		return ledger.Once(ledger.With(ctx, e.DB, ledger.ObservedBy(observer)), "debit", nothing)
	})
	harness.Drain(t, w)
	e.wantSeries(map[string]float64{"fencepost.ledger.calls{kind=charge,method=once,outcome=applied}": 1})
	calls, _ := e.total("fencepost.ledger.calls")
	harness.WantEqual(t, "calls counted", calls, 1)
}
