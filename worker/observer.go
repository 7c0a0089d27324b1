package worker

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/report"
)

// Observer is told what a worker does. Its methods are called from many
// goroutines. One that is slow or panics misses calls, which [Worker.Health]
// reports, and harms no job. Later releases may report further events.
type Observer interface {
	// Observe is called shortly after each event, in order. Up to 10,000 events
	// queue for it, and further ones are dropped.
	Observe(ctx context.Context, event Event)
	// LedgerCall is called as a ledger call begins; method is "once" or
	// "external". The call runs in the context returned, and then calls end with
	// "applied", "replayed", "in_doubt", "lease_lost" or "error". The call waits a
	// second for each, and calls go unobserved until a late one has returned.
	LedgerCall(ctx context.Context, method, key string) (_ context.Context, end func(outcome string))
}

// EventName says what an [Event] is about.
type EventName string

// The events.
const (
	// EventAttemptEnded has the Reason of worker_exit, and Wait and Duration.
	EventAttemptEnded EventName = report.AttemptEnded
	// EventLeaseRenewed is one lease extended.
	EventLeaseRenewed EventName = report.LeaseRenewed
	// EventLeaseLost is a running attempt that could not keep its lease.
	EventLeaseLost EventName = report.LeaseLost
	// EventTakeover is an expired job that this worker reaped. Reason is its new state.
	EventTakeover EventName = report.Takeover
	// EventEviction is a stale transaction that this worker ended. It has no Kind or Queue.
	EventEviction EventName = report.Eviction
	// EventStaleWriteBlocked has the Reason of stale_write_blocked.
	EventStaleWriteBlocked EventName = report.StaleWriteBlocked
)

// Event is one thing that happened in a worker.
type Event struct {
	Name        EventName
	Kind, Queue string
	// Reason comes from a small, fixed set.
	Reason string
	// Wait is the time from when the attempt was due to its claim, and Duration
	// the time that its handler ran.
	Wait, Duration time.Duration
}

// observer is an Observer as the internal packages call it.
type observer struct{ Observer }

func (o observer) Observe(ctx context.Context, e report.Event) {
	o.Observer.Observe(ctx, Event{Name: EventName(e.Name), Kind: e.Kind, Queue: e.Queue, Reason: e.Reason, Wait: e.Wait, Duration: e.Duration})
}
