// Package report is how the library's parts reach the user's logger and observer.
package report

import (
	"context"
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

// Reporter logs and observes.
type Reporter struct {
	*slog.Logger
	Observer
}

// New returns a reporter. A nil logger passes warnings and errors to
// slog.Default(), and a nil observer is told nothing.
func New(logger *slog.Logger, observer Observer) *Reporter {
	if logger == nil {
		logger = slog.New(warningsOnly{slog.Default().Handler()})
	}
	if observer == nil {
		observer = unobserved{}
	}
	return &Reporter{Logger: logger, Observer: observer}
}

type warningsOnly struct{ slog.Handler }

func (h warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}

type unobserved struct{}

func (unobserved) Observe(context.Context, Event) {}

func (unobserved) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	return ctx, func(string) {}
}
