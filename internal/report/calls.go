package report

import (
	"context"
	"log/slog"
)

// CallObserver is a ledger.Observer.
type CallObserver interface {
	LedgerCall(ctx context.Context, method, key string) (_ context.Context, end func(outcome string))
}

// ForCalls is [New] outside a worker, where there are ledger calls to observe but no events.
func ForCalls(logger *slog.Logger, observer CallObserver) *Reporter {
	if observer == nil {
		return New(logger, nil)
	}
	return New(logger, callsOnly{observer})
}

type callsOnly struct{ CallObserver }

func (callsOnly) Observe(context.Context, Event) {}
