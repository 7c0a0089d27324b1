package telemetry

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	// maxQueues is how many queues get series of their own. A queue's name is data.
	maxQueues = 100
	// other stands for the queues, or the kinds, that get none.
	other = "(other)"
)

// The labels of metrics.
const (
	labelKind    = attribute.Key("kind")
	labelQueue   = attribute.Key("queue")
	labelOutcome = attribute.Key("outcome")
	labelReason  = attribute.Key("reason")
	labelState   = attribute.Key("state")
	labelMethod  = attribute.Key("method")
)

// meters holds a worker's instruments.
type meters struct {
	wait, duration                                metric.Float64Histogram
	attempts, ledgerCalls, renewals, requests     metric.Int64Counter
	leasesLost, takeovers, evictions, staleWrites metric.Int64Counter

	// timeSeries serves both histograms, which have the same labels.
	timeSeries, attemptSeries, ledgerSeries *seriesLimit

	mu     sync.Mutex
	queues map[string]bool
}

func newMeters(meter metric.Meter, maxSeries int) (*meters, error) {
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	seconds := func(name, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(.005, .025, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
		errs = append(errs, err)
		return h
	}
	m := &meters{
		wait:        seconds("fencepost.attempt.wait", "Time from when an attempt was due to its claim."),
		duration:    seconds("fencepost.attempt.duration", "Time that a handler ran."),
		attempts:    counter("fencepost.attempts", "{attempt}", "Attempts that ended."),
		ledgerCalls: counter("fencepost.ledger.calls", "{call}", "Ledger calls that ended."),
		requests:    counter("fencepost.requests", "{request}", "HTTP requests that the idempotency middleware handled."),
		renewals:    counter("fencepost.lease.renewals", "{renewal}", "Leases extended."),
		leasesLost:  counter("fencepost.leases.lost", "{lease}", "Running attempts that could not keep their lease."),
		takeovers:   counter("fencepost.takeovers", "{job}", "Jobs taken from an owner whose lease had expired."),
		evictions:   counter("fencepost.evictions", "{transaction}", "Stale transactions ended."),
		staleWrites: counter("fencepost.stale_writes.blocked", "{write}", "Writes refused because the attempt no longer owned its job."),
		queues:      map[string]bool{},

		timeSeries:    newSeriesLimit("fencepost.attempt.duration", maxSeries),
		attemptSeries: newSeriesLimit("fencepost.attempts", maxSeries),
		ledgerSeries:  newSeriesLimit("fencepost.ledger.calls", maxSeries),
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	// Even where no middleware is set up, since any observer may be given to one later.
	for _, outcome := range requestOutcomes {
		m.requests.Add(context.Background(), 0, metric.WithAttributes(labelOutcome.String(outcome)))
	}
	return m, nil
}

// startAtZero creates the series of a worker's rare events. An alert on an increase would
// miss the first event of a series that began at one.
func (m *meters) startAtZero(ctx context.Context) {
	m.renewals.Add(ctx, 0)
	m.evictions.Add(ctx, 0)
	for _, state := range []string{"queued", "dead"} {
		m.takeovers.Add(ctx, 0, metric.WithAttributes(labelState.String(state)))
	}
	for _, reason := range []string{lease.TokenMismatch, lease.Expired, lease.Cancelled, lease.NotRunning, lease.JobGone, lease.Unconfirmed} {
		labels := metric.WithAttributes(labelReason.String(reason))
		m.leasesLost.Add(ctx, 0, labels)
		m.staleWrites.Add(ctx, 0, labels)
	}
}

func (m *meters) event(ctx context.Context, e worker.Event) {
	switch e.Name {
	case worker.EventAttemptEnded:
		queue := m.queue(e.Queue)
		s := m.timeSeries.fit(series{kind: e.Kind, queue: queue})
		labels := metric.WithAttributeSet(attribute.NewSet(labelKind.String(s.kind), labelQueue.String(s.queue)))
		m.wait.Record(ctx, e.Wait.Seconds(), labels)
		m.duration.Record(ctx, e.Duration.Seconds(), labels)
		s = m.attemptSeries.fit(series{kind: e.Kind, queue: queue, outcome: e.Reason})
		m.attempts.Add(ctx, 1, metric.WithAttributes(labelKind.String(s.kind), labelOutcome.String(s.outcome), labelQueue.String(s.queue)))
	case worker.EventLeaseRenewed:
		m.renewals.Add(ctx, 1)
	case worker.EventLeaseLost:
		m.leasesLost.Add(ctx, 1, metric.WithAttributes(labelReason.String(e.Reason)))
	case worker.EventTakeover:
		m.takeovers.Add(ctx, 1, metric.WithAttributes(labelState.String(e.Reason)))
	case worker.EventEviction:
		m.evictions.Add(ctx, 1)
	case worker.EventStaleWriteBlocked:
		m.staleWrites.Add(ctx, 1, metric.WithAttributes(labelReason.String(e.Reason)))
	}
}

func (m *meters) ledgerCall(ctx context.Context, method, outcome string) {
	kind := m.ledgerSeries.fit(series{kind: kindOf(ctx), method: method, outcome: outcome}).kind
	m.ledgerCalls.Add(ctx, 1, metric.WithAttributes(labelKind.String(kind), labelMethod.String(method), labelOutcome.String(outcome)))
}

// queue returns the label for a queue: its name, if it is among the first seen.
func (m *meters) queue(name string) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.queues[name] {
		if len(m.queues) >= maxQueues {
			return other
		}
		m.queues[name] = true
	}
	return name
}
