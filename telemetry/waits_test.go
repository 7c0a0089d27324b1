package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.opentelemetry.io/otel/codes"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

func TestWaitingIsNoErrorAndSaysWhatFor(t *testing.T) {
	t.Parallel()
	paid := func(ctx context.Context) error {
		_, err := workflow.Signal[int]{Name: "paid"}.Wait(ctx, "settle", "invoice:42", 0)
		return err
	}
	for recordText, text := range map[bool]string{false: "- -", true: "[grace settle] [invoice:42]"} {
		t.Run(fmt.Sprint("RecordText=", recordText), func(t *testing.T) {
			t.Parallel()
			e := newTelemetryEnv(t)
			e.to.RecordText = recordText
			e.watch()
			w, wake := e.worker(worker.Config{}), time.Now().Add(72*time.Hour)
			for name, handle := range map[string]func(context.Context) error{
				"both": func(ctx context.Context) error {
					return errors.Join(paid(ctx), workflow.SleepUntil(ctx, "grace", wake))
				},
				"swallow": func(ctx context.Context) error { _ = paid(ctx); return nil },
				"fail":    func(ctx context.Context) error { return errors.Join(paid(ctx), errors.New("declined")) },
			} {
				kind := e.kind(name)
				kind.MaxAttempts, kind.Retry = 2, retry.Constant(time.Hour)
				e.enqueue(t.Context(), kind, "")
				worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[string]) error { return handle(ctx) })
			}
			running := harness.Run(t, w)
			e.Await(`SELECT bool_and(state = 'queued' AND run_at > now() + interval '1 minute') FROM fencepost.jobs`)
			harness.Must(t, running.Stop())

			last := func(kind string) string {
				spans := e.named("attempt " + kind)
				s := spans[len(spans)-1]
				return fmt.Sprint(s.Status().Code == codes.Error, " ", attr(s, "fencepost.outcome"), " ", attr(s, "fencepost.wait.types"), " ", attr(s, "fencepost.wait.signals"))
			}
			harness.WantEqual(t, "both", last("both"), "false waiting [signal sleep] [paid]")
			harness.WantEqual(t, "swallow", last("swallow"), "false waiting [signal] [paid]")
			harness.WantEqual(t, "fail", last("fail"), "true error - -")
			harness.WantEqual(t, "no deadline", attr(e.named("attempt swallow")[0], "fencepost.wait.until"), "-")
			spans := e.named("attempt both")
			both := spans[len(spans)-1]
			harness.WantEqual(t, "keys and topics", attr(both, "fencepost.wait.keys")+" "+attr(both, "fencepost.wait.topics"), text)
			if until, err := time.Parse(time.RFC3339, attr(both, "fencepost.wait.until")); err != nil || until.Sub(wake).Abs() > time.Minute {
				t.Errorf("the span says until %s (%v); want %s", until, err, wake)
			}
			e.awaitSome("fencepost.attempts{kind=both,outcome=waiting")
			e.wantSeries(map[string]float64{
				"fencepost.queue.depth{queue=default,state=waiting}": 2, "fencepost.queue.depth{queue=default,state=scheduled}": 1,
				"fencepost.queue.retrying{queue=default}": 1, "fencepost.queue.oldest_wait{queue=default}": 0,
			})
		})
	}
}
