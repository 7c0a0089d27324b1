// Package report is how the library's parts reach the user's logger and observer.
// Those may block or panic, and neither holds up the caller.
package report

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

// The names of events, which package worker exports.
const (
	AttemptEnded      = "attempt_ended"
	LeaseRenewed      = "lease_renewed"
	LeaseLost         = "lease_lost"
	Takeover          = "takeover"
	Eviction          = "eviction"
	StaleWriteBlocked = "stale_write_blocked"
)

// Event is a worker.Event.
type Event struct {
	Name, Kind, Queue, Reason string
	Wait, Duration            time.Duration
}

// Observer is a worker.Observer.
type Observer interface {
	Observe(ctx context.Context, event Event)
	LedgerCall(ctx context.Context, method, key string) (_ context.Context, end func(outcome string))
}

const (
	// ledgerCallPatience is how long a ledger call waits for the observer, as it begins and as it ends.
	ledgerCallPatience = time.Second
	// longestFlush bounds the wait for callbacks that are slow but not stuck.
	longestFlush = time.Minute
)

// Reporter logs and observes. The logger and the observer each get their calls in
// order, through a bounded queue. It has no goroutine while the queues are empty,
// so it needs no closing.
type Reporter struct {
	*slog.Logger

	observer     Observer
	logs, events queue
	ledgerCalls  Caller
}

// New returns a reporter. A nil logger passes warnings and errors to
// slog.Default(), and a nil observer is told nothing.
func New(logger *slog.Logger, observer Observer) *Reporter {
	r := &Reporter{observer: observer, ledgerCalls: Caller{Name: "Observer.LedgerCall", Patience: ledgerCallPatience}}
	logLosses := func() { r.logLosses(remembered) }
	r.logs, r.events = queue{name: "the Logger", afterCall: logLosses}, queue{name: "the Observer", afterCall: logLosses}
	r.Logger = slog.New(newHandler(logger, &r.logs))
	return r
}

// Observe queues an event for the observer.
func (r *Reporter) Observe(ctx context.Context, event Event) {
	if r.observer != nil {
		r.queueEvent(ctx, event)
	}
}

func (r *Reporter) queueEvent(ctx context.Context, event Event) {
	r.events.add(func() { r.observer.Observe(context.WithoutCancel(ctx), event) })
}

// LedgerCall tells the observer of a ledger call, which goes on unobserved if the observer does not answer.
func (r *Reporter) LedgerCall(ctx context.Context, method, key string) (_ context.Context, end func(outcome string)) {
	if r.observer == nil {
		return ctx, func(string) {}
	}
	var traced context.Context
	// The observer's end is used even if it comes late, provided that the call is not over by then.
	ends := make(chan func(string), 1)
	inTime := r.ledgerCalls.Try(func() {
		var end func(string)
		traced, end = r.observer.LedgerCall(ctx, method, key)
		ends <- end
	})
	end = func(outcome string) {
		select {
		case end := <-ends:
			if outcome == LeaseLost {
				// The event that says why belongs in the call's span, which end closes.
				r.events.flush(time.Now().Add(ledgerCallPatience))
			}
			r.ledgerCalls.Do(func() { end(outcome) })
		default:
		}
	}
	if !inTime || traced == nil {
		return ctx, end
	}
	return traced, end
}

// Flush returns when everything reported so far has been delivered. It gives up
// on a callback that is stuck in one call, and on any after a minute.
func (r *Reporter) Flush() {
	deadline := time.Now().Add(longestFlush)
	r.events.flush(deadline)
	r.logs.flush(deadline)
	if r.logLosses(0) {
		r.logs.flush(deadline)
	}
}

// Health says which callbacks are stuck, or have lately missed calls.
func (r *Reporter) Health() error {
	return errors.Join(r.logs.health(), r.events.health(), r.ledgerCalls.Health())
}

// logLosses logs what the callbacks have missed, at most once in gap for each.
func (r *Reporter) logLosses(gap time.Duration) (logged bool) {
	if waiting, _ := r.logs.backlog(); waiting > mostQueued/2 {
		return false // the record might be dropped itself
	}
	log := func(callback string, lost *losses) {
		if count, why := lost.takeUnlogged(gap); count > 0 {
			logged = true
			r.Warn("reports_dropped", "callback", callback, "count", count, "reason", why)
		}
	}
	log("Logger", &r.logs.lost)
	log("Observer.Observe", &r.events.lost)
	log(r.ledgerCalls.Name, &r.ledgerCalls.lost)
	return logged
}
