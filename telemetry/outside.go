package telemetry

import (
	"context"
	"slices"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// The kinds of ledger calls that have no job.
const (
	kindRequest = "(request)"
	kindCaller  = "(caller)"
)

// requestOutcomes are those of idempotency.RequestObserver.
var requestOutcomes = []string{"stored", "not_stored", "replayed", "in_progress", "mismatch", "invalid", "lease_lost", "unavailable"}

// kindOf returns the kind of the job that a ledger call acts for, or what stands in for one.
func kindOf(ctx context.Context) string {
	owner, caller := effect.OwnerFrom(ctx), effect.CallerFrom(ctx)
	switch {
	case owner != nil && owner.Writer().JobID != 0:
		return owner.Writer().Kind
	// A request without a key has no owner until it needs one.
	case owner != nil, caller != nil && caller.Unscoped != nil:
		return kindRequest
	}
	return kindCaller
}

// RequestEnded implements idempotency.RequestObserver. The request's span is the HTTP server's own.
func (o *observer) RequestEnded(ctx context.Context, outcome string) {
	if !slices.Contains(requestOutcomes, outcome) {
		outcome = other
	}
	o.meters.requests.Add(ctx, 1, metric.WithAttributes(labelOutcome.String(outcome)))
	trace.SpanFromContext(ctx).SetAttributes(spanRequest.String(outcome))
}
