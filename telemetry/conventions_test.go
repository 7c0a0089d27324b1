package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/attribute"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestSpansFollowTheMessagingConventions(t *testing.T) {
	t.Parallel()
	e := newTelemetryEnv(t)
	good, bad := e.kind("good"), e.kind("bad")
	id := e.enqueue(t.Context(), good, "", worker.InQueue("mail"))
	other := e.enqueue(t.Context(), bad, "")
	if _, err := e.kind("refused").Enqueue(t.Context(), e.DB, "\x00"); err == nil {
		t.Fatal("a NUL was enqueued")
	}
	w := e.worker(worker.Config{})
	worker.Handle(w, good, harness.Succeed[string])
	worker.Handle(w, bad, func(ctx context.Context, _ worker.Job[string]) error {
		return ledger.Once(ctx, "debit", func(context.Context, pgx.Tx) error { return errors.New("no") })
	})
	harness.Drain(t, w)

	for name, want := range map[string]string{
		"enqueue good":    fmt.Sprintf("fencepost enqueue send - %d -", id),
		"enqueue refused": "fencepost enqueue send - - error",
		"attempt good":    fmt.Sprintf("fencepost attempt process mail %d -", id),
		"attempt bad":     fmt.Sprintf("fencepost attempt process default %d error", other),
		"ledger once":     "- - - - - error",
	} {
		var got []string
		for _, span := range e.named(name) {
			for _, key := range []attribute.Key{
				"messaging.system", "messaging.operation.name", "messaging.operation.type",
				"messaging.destination.name", "messaging.message.id", "error.type",
			} {
				got = append(got, attr(span, key))
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("span %q has %q, want %q", name, got, want)
		}
	}
}

func TestSeriesStayBelowTheSDKsLimitAndKeepTheirOutcome(t *testing.T) {
	t.Parallel()
	outcomes := []string{"success", "error", "timeout", "panic", "snoozed"}
	for _, c := range []struct {
		kinds, queues, maxSeries, below int
		// perKind says that every kind keeps its name, and exact that every queue does too.
		perKind, exact bool
	}{
		{kinds: 10, queues: 25, below: 2000, perKind: true, exact: true},
		{kinds: 40, queues: 60, below: 2000, perKind: true},
		{kinds: 2500, queues: 1, below: 2000},
		{kinds: 40, queues: 60, maxSeries: 300, below: 300},
	} {
		e := newTelemetryEnv(t)
		e.to.MaxSeries = c.maxSeries
		var cfg worker.Config
		harness.Must(t, telemetry.Instrument(&cfg, e.to))
		for kind := range c.kinds {
			for queue := range c.queues {
				for _, outcome := range outcomes {
					cfg.Observer.Observe(t.Context(), worker.Event{
						Name: worker.EventAttemptEnded, Kind: fmt.Sprint("k", kind), Queue: fmt.Sprint("q", queue), Reason: outcome,
					})
				}
			}
		}
		for _, prefix := range []string{"fencepost.attempts{kind=", "fencepost.attempt.wait:count{kind=", "fencepost.attempt.duration:count{kind="} {
			if sum, n := e.total(prefix); n >= c.below || int(sum) != c.kinds*c.queues*len(outcomes) {
				t.Errorf("%+v: %s has %d series that add up to %v", c, prefix, n, sum)
			}
		}
		panics, folded := 0, false
		for name, value := range e.series() {
			if strings.Contains(name, "outcome=panic") {
				panics += int(value)
			}
			folded = folded || strings.Contains(name, "(other)")
		}
		if panics != c.kinds*c.queues || folded == c.exact {
			t.Errorf("%+v: %d panics were counted, and folded is %t", c, panics, folded)
		}
		if sum, _ := e.total(fmt.Sprintf("fencepost.attempts{kind=k%d,outcome=panic", c.kinds-1)); c.perKind && int(sum) != c.queues {
			t.Errorf("%+v: the last kind has %v panics", c, sum)
		}
	}
	if err := telemetry.Instrument(&worker.Config{}, telemetry.Config{MaxSeries: 99}); err == nil || !strings.Contains(err.Error(), "MaxSeries is 99") {
		t.Errorf("Instrument returned %v", err)
	}
}
