package telemetry

import (
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/wait"
)

// The attributes of an attempt's span that say what its job waits for.
const (
	spanWaitTypes   = attribute.Key("fencepost.wait.types")
	spanWaitSignals = attribute.Key("fencepost.wait.signals")
	spanWaitUntil   = attribute.Key("fencepost.wait.until")
	spanWaitKeys    = attribute.Key("fencepost.wait.keys")
	spanWaitTopics  = attribute.Key("fencepost.wait.topics")
)

// mostWaitValues bounds each of those lists.
const mostWaitValues = 20

// outcomeOf names how a handler ended. If its job waits, it puts the open waits on the span.
func (t *tracer) outcomeOf(ctx context.Context, span trace.Span, err error) string {
	var open []wait.Open
	if a := execute.AttemptFrom(ctx); a != nil {
		open = a.Waits.ListOpen()
	}
	if err == nil && len(open) > 0 {
		err = job.ErrWaiting // a handler that swallows the error does not complete its job
	}
	outcome := job.ReasonFor(err, context.Cause(ctx))
	if outcome == job.ReasonWaiting && span.IsRecording() {
		t.describeWaits(span, open)
	}
	return outcome
}

func (t *tracer) describeWaits(span trace.Span, open []wait.Open) {
	lists := map[attribute.Key][]string{}
	var until time.Time
	for _, w := range open {
		lists[spanWaitTypes] = append(lists[spanWaitTypes], w.Type)
		lists[spanWaitSignals] = append(lists[spanWaitSignals], w.Names...)
		if t.recordText {
			lists[spanWaitKeys] = append(lists[spanWaitKeys], w.Key)
			lists[spanWaitTopics] = append(lists[spanWaitTopics], w.Topics...)
		}
		if (w.Until != nil || w.Timeout != nil) && (until.IsZero() || w.LookAgainAt.Before(until)) {
			until = w.LookAgainAt
		}
	}
	for key, values := range lists {
		slices.Sort(values)
		if values = slices.Compact(values); len(values) > 0 {
			span.SetAttributes(key.StringSlice(values[:min(len(values), mostWaitValues)]))
		}
	}
	if !until.IsZero() {
		span.SetAttributes(spanWaitUntil.String(until.UTC().Format(time.RFC3339)))
	}
}
