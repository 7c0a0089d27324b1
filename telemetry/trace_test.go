package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func nothing(context.Context, pgx.Tx) error { return nil }

func TestOneTraceRunsFromEnqueueThroughAttemptsToLedgerCalls(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	tracer := e.to.TracerProvider.Tracer("app")
	kind := e.kind("charge")
	kind.MaxAttempts, kind.Retry = 2, retry.Constant(time.Millisecond)
	ctx, request := tracer.Start(t.Context(), "request")
	id := e.enqueue(ctx, kind, "")
	request.End()

	w := e.worker(worker.Config{})
	worker.Handle(w, kind, func(ctx context.Context, job worker.Job[string]) error {
		if err := ledger.Once(ctx, "debit", nothing); err != nil || job.Attempt == 1 {
			return errors.Join(err, errors.New("not yet"))
		}
		_, err := ledger.External(ctx, "mail", func(ctx context.Context, _ ledger.Call) (int, error) {
			_, span := tracer.Start(ctx, "smtp")
			span.End()
			return 0, nil
		})
		return err
	})
	harness.Run(t, w)
	e.awaitSome("fencepost.attempts{kind=charge,outcome=success")

	var tree []string
	names := map[string]string{}
	for _, span := range e.spans.Ended() {
		names[span.SpanContext().SpanID().String()] = span.Name() + strings.TrimSuffix(" "+attr(span, "fencepost.attempt"), " -")
	}
	for _, span := range e.spans.Ended() {
		if span.SpanContext().TraceID() != request.SpanContext().TraceID() {
			t.Errorf("span %q is in another trace", span.Name())
		}
		tree = append(tree, fmt.Sprintf("%s > %s: %s %s", names[span.Parent().SpanID().String()], span.Name(), attr(span, "fencepost.outcome"), span.Status().Code))
	}
	want := `request > enqueue charge: - Unset
 > request: - Unset
attempt charge 1 > ledger once: applied Unset
enqueue charge > attempt charge: error Error
attempt charge 2 > ledger once: replayed Unset
ledger external > smtp: - Unset
attempt charge 2 > ledger external: applied Unset
enqueue charge > attempt charge: success Unset`
	if got := strings.Join(tree, "\n"); got != want {
		t.Errorf("spans:\n%s\nwant:\n%s", got, want)
	}
	if last := e.named("attempt charge")[1]; attr(last, "fencepost.job_id") != fmt.Sprint(id) || attr(last, "fencepost.fencing_token") != "2" {
		t.Errorf("attributes: %v", last.Attributes())
	}
	e.wantSeries(map[string]float64{
		"fencepost.attempts{kind=charge,outcome=error,queue=default}":         1,
		"fencepost.attempts{kind=charge,outcome=success,queue=default}":       1,
		"fencepost.ledger.calls{kind=charge,method=once,outcome=applied}":     1,
		"fencepost.ledger.calls{kind=charge,method=once,outcome=replayed}":    1,
		"fencepost.ledger.calls{kind=charge,method=external,outcome=applied}": 1,
	})
}

func TestUsersTextStaysOutUnlessAskedFor(t *testing.T) {
	t.Parallel()
	for _, record := range []bool{false, true} {
		e := newTelemetryEnv(t)
		e.to.RecordText = record
		kind := e.kind("charge")
		e.enqueue(t.Context(), kind, "secret-args", worker.Unique("secret-unique"), worker.Metadata(map[string]string{"m": "secret-metadata"}))
		e.enqueue(t.Context(), kind, "panic")
		w := e.worker(worker.Config{})
		worker.Handle(w, kind, func(ctx context.Context, job worker.Job[string]) error {
			if job.Args == "panic" {
				panic("secret-panic")
			}
			_, err := ledger.OnceValue(ctx, "text-key", func(context.Context, pgx.Tx) (string, error) { return "secret-result", nil }, ledger.Scope("secret-scope"))
			return errors.Join(err, errors.New("text-error"))
		})
		harness.Drain(t, w)

		spans, metrics := fmt.Sprint(tracetest.SpanStubsFromReadOnlySpans(e.spans.Ended())), fmt.Sprint(e.series())
		if len(e.spans.Ended()) != 5 || strings.Contains(spans+metrics, "secret-") || strings.Contains(metrics, "text-") {
			t.Errorf("RecordText %t: spans %s, metrics %s", record, spans, metrics)
		}
		for _, text := range []string{"text-key", "text-error"} {
			if strings.Contains(spans, text) != record {
				t.Errorf("RecordText %t: %s in spans: %t", record, text, !record)
			}
		}
	}
}

func TestAttemptSpansTellHowTheHandlerEnded(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	w := e.worker(worker.Config{})
	handlers := map[string]func(ctx context.Context) error{
		"snoozed": func(context.Context) error { return worker.Snooze(time.Hour) },
		"panic":   func(context.Context) error { panic("boom") },
		"timeout": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"in_doubt": func(ctx context.Context) error {
			return fmt.Errorf("send: %w", ledger.ErrInDoubt)
		},
	}
	for outcome, fn := range handlers {
		kind := e.kind(outcome)
		if outcome == "timeout" {
			kind.Timeout = time.Millisecond
		}
		e.enqueue(t.Context(), kind, "")
		worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error { return fn(ctx) })
	}
	harness.Drain(t, w)
	for outcome := range handlers {
		span := e.named("attempt " + outcome)[0]
		if attr(span, "fencepost.outcome") != outcome || (span.Status().Code == codes.Error) == (outcome == "snoozed") {
			t.Errorf("%s: %v, %v", outcome, span.Attributes(), span.Status())
		}
		e.wantSeries(map[string]float64{fmt.Sprintf("fencepost.attempts{kind=%s,outcome=%[1]s,queue=default}", outcome): 1})
	}
}

func TestJobsWithoutAContextStartTracesOfTheirOwn(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind := worker.Kind[string]{Name: "plain"}
	e.enqueue(t.Context(), kind, "")
	e.enqueue(t.Context(), kind, "", worker.Metadata(map[string]string{"traceparent": "rubbish"}))
	w := e.worker(worker.Config{})
	worker.Handle(w, kind, harness.Succeed)
	ctx, _ := e.to.TracerProvider.Tracer("app").Start(t.Context(), "main")
	harness.Must(t, w.Drain(ctx))
	if spans := e.named("attempt plain"); len(spans) != 2 || spans[0].Parent().IsValid() || spans[1].Parent().IsValid() {
		t.Errorf("spans: %v", tracetest.SpanStubsFromReadOnlySpans(spans))
	}
}

func TestTracingKeepsMetadataAndNeverOverflowsIt(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	const context = len("traceparent") + 55
	for size, traced := range map[int]bool{8192 - context: true, 8192 - context + 1: false, 8192: false} {
		id := e.enqueue(t.Context(), e.kind("big"), "", worker.Metadata(map[string]string{"m": strings.Repeat("x", size-1)}))
		got := testdb.Value[map[string]string](t, e.DB, `SELECT metadata FROM fencepost.jobs WHERE id = $1`, id)
		if len(got["m"]) != size-1 || (got["traceparent"] != "") != traced {
			t.Errorf("%d bytes: kept %d, traceparent %q", size, len(got["m"]), got["traceparent"])
		}
	}
	id := e.enqueue(t.Context(), e.kind("passed on"), "", worker.Metadata(map[string]string{"traceparent": "old", "tracestate": "old=1"}))
	if got := testdb.Value[string](t, e.DB, `SELECT metadata::text FROM fencepost.jobs WHERE id = $1`, id); strings.Contains(got, "old") {
		t.Errorf("another job's context was kept: %s", got)
	}
}

func TestEnqueueSpansCountJobsAndReportFailure(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	_, err := e.kind("twins").EnqueueMany(t.Context(), e.DB, []string{"a", "b", "c"}, worker.Unique("k"))
	harness.Must(t, err)
	if span := e.named("enqueue twins")[0]; attr(span, "fencepost.jobs") != "3" || attr(span, "fencepost.duplicates") != "2" {
		t.Errorf("attributes: %v", span.Attributes())
	}
	if _, err := e.kind("bad").Enqueue(t.Context(), e.DB, "\x00"); err == nil || e.named("enqueue bad")[0].Status().Code != codes.Error {
		t.Errorf("error %v, status %v", err, e.named("enqueue bad")[0].Status())
	}
}

// This is the only test that touches otel's own providers, which can be set but once.
func TestTheZeroConfigUsesOtelsProviders(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	providers := e.to
	e.to = telemetry.Config{}
	kind := e.kind("global")
	otel.SetTracerProvider(providers.TracerProvider)
	otel.SetMeterProvider(providers.MeterProvider)
	if globalsSet {
		kind = e.kind("global")
	}
	globalsSet = true

	e.enqueue(t.Context(), kind, "")
	w := e.worker(worker.Config{})
	worker.Handle(w, kind, harness.Succeed)
	harness.Drain(t, w)
	if e.named("attempt global")[0].Parent().SpanID() != e.named("enqueue global")[0].SpanContext().SpanID() {
		t.Error("the attempt is not the enqueue's child")
	}
	e.wantSeries(map[string]float64{"fencepost.attempts{kind=global,outcome=success,queue=default}": 1})
}

// globalsSet is true in the later rounds of go test -count.
var globalsSet bool
