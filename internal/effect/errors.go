package effect

import "errors"

// The errors that package ledger exports and documents.
var (
	ErrMismatch   = errors.New("the key was first used for something else")
	ErrResultLost = errors.New("the call happened, but its result could not be kept")
	ErrUndone     = errors.New("the job that made this step has been undone")
	ErrErased     = errors.New("the data has been erased")
	ErrInProgress = errors.New("another caller is making this call now")
	ErrNoOwner    = errors.New("fencepost: a ledger call needs the context of a running job; use the one passed to the handler, " +
		"or outside a job call ledger.With(ctx, pool)")
)

// inProgressError is an [ErrInProgress] that wraps nothing but a job's snooze, if that.
type inProgressError struct{ error }

func (e inProgressError) Is(target error) bool { return target == ErrInProgress }

func (e inProgressError) Unwrap() error { return e.error }

// NotAppliedError marks an error as proof that a try of an external call had no effect.
type NotAppliedError struct{ Err error }

func (e NotAppliedError) Error() string { return e.Err.Error() }

func (e NotAppliedError) Unwrap() error { return e.Err }
