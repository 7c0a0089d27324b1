package telemetry

import (
	"context"
	"encoding/json"
	"maps"
	"strconv"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/internal/enqueue"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/worker"
)

// The attributes of spans.
const (
	spanKind       = attribute.Key("fencepost.kind")
	spanQueue      = attribute.Key("fencepost.queue")
	spanJobID      = attribute.Key("fencepost.job_id")
	spanAttempt    = attribute.Key("fencepost.attempt")
	spanToken      = attribute.Key("fencepost.fencing_token")
	spanJobs       = attribute.Key("fencepost.jobs")
	spanDuplicates = attribute.Key("fencepost.duplicates")
	spanKey        = attribute.Key("fencepost.key")
	spanOutcome    = attribute.Key("fencepost.outcome")
	spanRequest    = attribute.Key("fencepost.request.outcome")
	spanReason     = attribute.Key("fencepost.reason")
)

// The attributes of spans that OpenTelemetry's semantic conventions define.
const (
	messagingSystem      = attribute.Key("messaging.system")
	messagingOperation   = attribute.Key("messaging.operation.name")
	messagingType        = attribute.Key("messaging.operation.type")
	messagingDestination = attribute.Key("messaging.destination.name")
	messagingID          = attribute.Key("messaging.message.id")
	errorType            = attribute.Key("error.type")
)

// messaging describes an operation by Fencepost's name for it and the conventions' type.
func messaging(name, operationType string) trace.SpanStartOption {
	return trace.WithAttributes(messagingSystem.String("fencepost"), messagingOperation.String(name), messagingType.String(operationType))
}

func messageID(job int64) attribute.KeyValue { return messagingID.String(strconv.FormatInt(job, 10)) }

type tracer struct {
	trace.Tracer
	propagator propagation.TextMapPropagator
	recordText bool
}

func newTracer(cfg Config) *tracer {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.Propagator == nil {
		// Not otel's, which passes nothing on until the application sets one.
		cfg.Propagator = propagation.TraceContext{}
	}
	return &tracer{Tracer: cfg.TracerProvider.Tracer(scopeName), propagator: cfg.Propagator, recordText: cfg.RecordText}
}

func (t *tracer) enqueue(next worker.EnqueueFunc) worker.EnqueueFunc {
	return func(ctx context.Context, jobs []worker.NewJob) ([]worker.Enqueued, error) {
		if len(jobs) == 0 {
			return next(ctx, jobs)
		}
		ctx, span := t.Start(ctx, "enqueue "+jobs[0].Kind, trace.WithSpanKind(trace.SpanKindProducer), messaging("enqueue", "send"),
			trace.WithAttributes(spanKind.String(jobs[0].Kind), spanJobs.Int(len(jobs))))
		// In a closure, End cannot see a panic, whose value it would record.
		defer func() { span.End() }()
		t.inject(ctx, jobs)

		results, err := next(ctx, jobs)
		if err != nil {
			t.fail(span, "error", err)
			return results, err
		}
		duplicates := 0
		for _, result := range results {
			if result.Duplicate {
				duplicates++
			}
		}
		span.SetAttributes(spanDuplicates.Int(duplicates))
		if len(results) == 1 {
			span.SetAttributes(spanJobID.Int64(results[0].ID), messageID(results[0].ID))
		}
		return results, nil
	}
}

func (t *tracer) inject(ctx context.Context, jobs []worker.NewJob) {
	carrier := propagation.MapCarrier{}
	t.propagator.Inject(ctx, carrier)
	if len(carrier) == 0 {
		return
	}
	fields := t.propagator.Fields()
	for i := range jobs {
		merged := make(map[string]string, len(jobs[i].Metadata)+len(carrier))
		maps.Copy(merged, jobs[i].Metadata)
		// Metadata that is passed on from another job holds that job's context.
		for _, field := range fields {
			delete(merged, field)
		}
		maps.Copy(merged, carrier)
		size := 0
		for key, value := range merged {
			size += len(key) + len(value)
		}
		if size <= enqueue.MaxMetadata {
			jobs[i].Metadata = merged
		}
	}
}

func (t *tracer) attempt(next worker.HandlerFunc) worker.HandlerFunc {
	return func(ctx context.Context, j worker.Job[json.RawMessage]) (err error) {
		// A span around Run would otherwise adopt every job that has no trace of its own.
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
		ctx = t.propagator.Extract(ctx, propagation.MapCarrier(j.Metadata))
		ctx, span := t.Start(ctx, "attempt "+j.Kind, trace.WithSpanKind(trace.SpanKindConsumer), messaging("attempt", "process"), trace.WithAttributes(
			messagingDestination.String(j.Queue), messageID(j.ID),
			spanKind.String(j.Kind), spanQueue.String(j.Queue), spanJobID.Int64(j.ID),
			spanAttempt.Int(j.Attempt), spanToken.Int64(j.FencingToken)))

		outcome := job.ReasonPanic
		defer func() {
			if job.IsFailure(outcome) {
				t.fail(span, outcome, err)
			} else {
				span.SetAttributes(spanOutcome.String(outcome))
			}
			span.End()
		}()
		err = next(ctx, j)
		// The database may yet refuse to store it, which the metrics count as "stale".
		outcome = t.outcomeOf(ctx, span, err)
		return err
	}
}

func (t *tracer) ledgerCall(ctx context.Context, method, key string) (context.Context, func(outcome string)) {
	ctx, span := t.Start(ctx, "ledger "+method, trace.WithAttributes(spanKind.String(kindOf(ctx))))
	if t.recordText {
		span.SetAttributes(spanKey.String(key))
	}
	return ctx, func(outcome string) {
		if outcome == "applied" || outcome == "replayed" {
			span.SetAttributes(spanOutcome.String(outcome))
		} else {
			t.fail(span, outcome, nil)
		}
		span.End()
	}
}

// fail marks span as failed. err may be nil.
func (t *tracer) fail(span trace.Span, outcome string, err error) {
	description := outcome
	if t.recordText && err != nil {
		description = input.ErrorMessage(err)
	}
	span.SetAttributes(spanOutcome.String(outcome), errorType.String(outcome))
	span.SetStatus(codes.Error, description)
}
