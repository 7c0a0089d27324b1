package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

// The states that an attempt can leave its job in.
const (
	stateQueued    = "queued"
	stateCompleted = "completed"
	stateDead      = "dead"
	stateCancelled = "cancelled"
)

// The reasons of worker_exit. Those of failures are also the history's events.
const (
	reasonSuccess   = "success"
	reasonStale     = "stale"
	reasonError     = "error"
	reasonPanic     = "panic"
	reasonTimeout   = "timeout"
	reasonInDoubt   = "in_doubt"
	reasonSnoozed   = "snoozed"
	reasonCancelled = "cancelled"
	reasonShutdown  = "shutdown"
)

// keepPlace is the delay that leaves a job's run_at as it is.
const keepPlace = -time.Second

// outcome is what an attempt wants stored.
type outcome struct {
	reason string
	// state is empty if there is nothing to store. Queued turns into dead in the
	// database if no attempt is left.
	state  string
	refund bool
	delay  time.Duration
	err    error
	// message is err as the history and the log get it.
	message string
	ran     time.Duration
}

// classify turns what the handler returned, and why its context had ended if it
// had, into an outcome.
func (a *attempt) classify(err, cause error) (out outcome) {
	if err == nil {
		// Even with the lease in question: the database decides who owns the job.
		return outcome{reason: reasonSuccess, state: stateCompleted}
	}
	// The error's own methods run here, and one on a nil pointer may panic.
	defer func() {
		if p := recover(); p != nil {
			out = a.classify(panicked(p), cause)
		}
	}()

	out = outcome{reason: reasonError, state: stateQueued, err: err}
	snooze, snoozed := errors.AsType[claim.Snooze](err)
	_, cancelled := errors.AsType[cancelError](err)
	_, didPanic := errors.AsType[panicError](err)
	switch {
	case a.Lost():
		return outcome{reason: reasonStale, err: err}
	case cancelled:
		out.reason, out.state = reasonCancelled, stateCancelled
	case errors.Is(err, claim.ErrInDoubt):
		out.reason, out.state = reasonInDoubt, stateDead
	case snoozed:
		return outcome{reason: reasonSnoozed, state: stateQueued, refund: true, delay: snooze.Delay, err: err}
	case errors.Is(cause, ErrShutdown):
		return outcome{reason: reasonShutdown, state: stateQueued, refund: true, delay: keepPlace, err: err}
	case didPanic:
		out.reason = reasonPanic
	case errors.Is(cause, context.DeadlineExceeded):
		out.reason, out.err = reasonTimeout, fmt.Errorf("timed out after %s: %w", a.handler.timeout, err)
	}
	if out.state == stateQueued && retry.IsPermanent(err) {
		out.state = stateDead
	}
	out.delay = retry.Next(a.handler.retry, int(a.Attempt), err)
	out.message = input.ErrorMessage(out.err)
	return out
}
