package telemetry

import (
	"context"
	"encoding/json"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/worker"
)

const messagingCount = attribute.Key("messaging.batch.message_count")

// batch records one call of a batch handler. Its jobs may belong to many traces,
// so the span starts its own, and links to the span of each job's attempt.
func (t *tracer) batch(next worker.BatchFunc) worker.BatchFunc {
	return func(ctx context.Context, jobs []worker.Job[json.RawMessage]) (err error) {
		links := make([]trace.Link, len(jobs))
		for i, j := range jobs {
			links[i] = trace.LinkFromContext(worker.ForJob(ctx, j), messageID(j.ID))
		}
		kind, queue := jobs[0].Kind, jobs[0].Queue
		ctx, span := t.Start(ctx, "batch "+kind, trace.WithNewRoot(), trace.WithLinks(links...), trace.WithSpanKind(trace.SpanKindConsumer),
			messaging("batch", "process"), trace.WithAttributes(
				messagingDestination.String(queue), messagingCount.Int(len(jobs)), spanKind.String(kind), spanQueue.String(queue), spanJobs.Int(len(jobs))))

		outcome := job.ReasonPanic
		defer func() {
			if job.IsFailure(outcome) {
				t.fail(span, outcome, err)
			} else {
				span.SetAttributes(spanOutcome.String(outcome))
			}
			span.End()
		}()
		err = next(ctx, jobs)
		outcome = job.ReasonFor(err, context.Cause(ctx))
		return err
	}
}
