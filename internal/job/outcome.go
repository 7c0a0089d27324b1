package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

// Why an attempt ended. Logs, metrics, spans and the job's history all use these words.
const (
	ReasonSuccess   = "success"
	ReasonStale     = "stale"
	ReasonError     = "error"
	ReasonPanic     = "panic"
	ReasonTimeout   = "timeout"
	ReasonInDoubt   = "in_doubt"
	ReasonSnoozed   = "snoozed"
	ReasonWaiting   = "waiting"
	ReasonCancelled = "cancelled"
	ReasonShutdown  = "shutdown"
)

// KeepPlace is the delay that leaves a job's run_at as it is.
const KeepPlace = -time.Second

// Outcome is what an attempt wants stored.
type Outcome struct {
	Reason string
	// State is empty if there is nothing to store. Queued turns into Dead in the
	// database if no attempt is left.
	State string
	// Refund gives the attempt back, and keeps the outcome out of the job's history.
	Refund bool
	// Delay is how long a job that goes back to Queued waits.
	Delay time.Duration
	// Shortened is true if the handler asked for a longer Delay.
	Shortened bool
	Err       error
	// Message is Err as the history and the log get it.
	Message string
}

// Failed reports whether the outcome spends an attempt without ending the job as its handler meant to.
func (o Outcome) Failed() bool { return !o.Refund && (o.State == Queued || o.State == Dead) }

// Rules are the settings of a kind that shape its outcomes.
type Rules struct {
	Timeout time.Duration
	Retry   retry.Policy
}

// ReasonFor names the ending of a handler that returned err. cause is why the
// handler's context had ended, or nil if it had not.
func ReasonFor(err, cause error) string {
	switch {
	case err == nil:
		// Even with the lease in question: the database decides who owns the job.
		return ReasonSuccess
	case errors.Is(cause, ErrLeaseLost):
		return ReasonStale
	// Before a cancel, which a handler may have wrapped around any error of a wait.
	case errors.Is(err, ErrWaiting) && everyBranch(err, isPause):
		return ReasonWaiting
	case has[CancelError](err):
		return ReasonCancelled
	case errors.Is(err, ErrInDoubt):
		return ReasonInDoubt
	case Only[SnoozeError](err):
		return ReasonSnoozed
	case errors.Is(cause, ErrShutdown):
		return ReasonShutdown
	case has[PanicError](err):
		return ReasonPanic
	case errors.Is(cause, context.DeadlineExceeded):
		return ReasonTimeout
	}
	return ReasonError
}

// IsFailure reports whether a reason means that something went wrong.
func IsFailure(reason string) bool {
	return reason != ReasonSuccess && reason != ReasonSnoozed && reason != ReasonWaiting && reason != ReasonShutdown
}

// NamesDelay reports whether err is a failure that retry.After has given a delay of its own.
func NamesDelay(err error) bool {
	named := true
	retry.Next(retry.Func(func(int) time.Duration { named = false; return 0 }), 1, err)
	return named && !retry.IsPermanent(err)
}

// Classify turns the ending of a job's attempt, counted from 1, into an outcome.
func Classify(err, cause error, attempt int, rules Rules) (out Outcome) {
	// The error's own methods run here, and one on a nil pointer may panic.
	defer func() {
		if p := recover(); p != nil {
			out = Classify(Panicked(p), cause, attempt, rules)
		}
	}()

	out = Outcome{Reason: ReasonFor(err, cause), State: Queued, Err: err}
	switch out.Reason {
	case ReasonSuccess:
		out.State = Completed
		return out
	case ReasonStale:
		out.State = ""
		return out
	case ReasonSnoozed:
		snooze, _ := errors.AsType[SnoozeError](err)
		out.Refund, out.Delay, out.Shortened = true, snooze.Delay, snooze.Shortened
		return out
	case ReasonWaiting:
		// The attempt's open waits say when the job is due, unless a snooze is sooner.
		out.Refund, out.Delay = true, MaxWait
		if snooze, ok := errors.AsType[SnoozeError](err); ok {
			out.Delay = snooze.Delay
		}
		return out
	case ReasonShutdown:
		out.Refund, out.Delay = true, KeepPlace
		return out
	case ReasonCancelled:
		out.State = Cancelled
	case ReasonInDoubt:
		out.State = Dead
	case ReasonTimeout:
		out.Err = fmt.Errorf("timed out after %s: %w", rules.Timeout, err)
	}
	if out.State == Queued && retry.IsPermanent(err) {
		out.State = Dead
	}
	out.Delay = retry.Next(rules.Retry, attempt, err)
	out.Message = input.ErrorMessage(out.Err)
	return out
}

var errEffectLost = errors.New("fencepost: an effect of this attempt is no longer in the ledger, as after a failover that lost commits")

// EffectLost replaces a success whose effects the ledger turns out not to hold.
func EffectLost() Outcome {
	return Outcome{Reason: ReasonError, State: Queued, Delay: KeepPlace, Err: errEffectLost, Message: errEffectLost.Error()}
}

// isPause reports whether err itself, not one that it wraps, asks for the job to go on later.
func isPause(err error) bool {
	_, snooze := err.(SnoozeError)     //nolint:errorlint // everyBranch does the unwrapping
	return snooze || err == ErrWaiting //nolint:errorlint // likewise
}

func has[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
