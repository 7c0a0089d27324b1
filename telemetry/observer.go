package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/worker"
)

// observer turns a worker's events into metrics and spans.
type observer struct {
	tracer *tracer
	meters *meters
	// next is the application's own observer, or nil.
	next worker.Observer
}

func (o *observer) Observe(ctx context.Context, event worker.Event) {
	o.meters.event(ctx, event)
	if event.Name == worker.EventStaleWriteBlocked {
		trace.SpanFromContext(ctx).AddEvent(string(event.Name), trace.WithAttributes(spanReason.String(event.Reason)))
	}
	if o.next != nil {
		o.next.Observe(ctx, event)
	}
}

func (o *observer) LedgerCall(ctx context.Context, method, key string) (context.Context, func(string)) {
	ctx, endSpan := o.tracer.ledgerCall(ctx, method, key)
	inner, endNext := ctx, func(string) {}
	if o.next != nil {
		inner, endNext = o.next.LedgerCall(ctx, method, key)
	}
	return inner, func(outcome string) {
		endNext(outcome)
		o.meters.ledgerCall(ctx, method, outcome)
		endSpan(outcome)
	}
}
