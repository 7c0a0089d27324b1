package telemetry_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/codes"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestABatchLinksToTheAttemptsOfItsJobs(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	kind := e.kind("meter")
	e.enqueue(t.Context(), kind, "good")
	e.enqueue(t.Context(), kind, "bad")
	w := e.worker(worker.Config{})
	worker.HandleBatch(w, kind, worker.Batch{}, func(ctx context.Context, jobs []worker.Job[string]) error {
		worker.SetOutcome(ctx, jobs[1], errors.New("boom"))
		return ledger.OnceEach(ctx, "count", jobs[:1], func(j worker.Job[string]) string { return j.Args },
			func(context.Context, pgx.Tx, []worker.Job[string]) error { return nil })
	})
	harness.Drain(t, w)

	batch, once := e.named("batch meter")[0], e.named("ledger once")[0]
	harness.WantEqual(t, "the ledger call's parent", once.Parent().SpanID(), batch.SpanContext().SpanID())
	harness.WantEqual(t, "the ledger call's kind", attr(once, "fencepost.kind"), "meter")
	harness.WantEqual(t, "attempts", len(e.named("attempt meter")), 2)
	for _, span := range e.named("attempt meter") {
		i := map[string]int{"1": 0, "2": 1}[attr(span, "fencepost.job_id")]
		harness.WantEqual(t, "the attempt's parent", span.Parent().SpanID(), e.named("enqueue meter")[i].SpanContext().SpanID())
		harness.WantEqual(t, "the link", batch.Links()[i].SpanContext.SpanID(), span.SpanContext().SpanID())
		harness.WantEqual(t, "the attempt failed", span.Status().Code == codes.Error, i == 1)
	}
}
