package effect

import "errors"

// The errors that package ledger exports and documents.
var (
	ErrMismatch   = errors.New("the key was first used for something else")
	ErrResultLost = errors.New("the call happened, but its result could not be kept")
	ErrNoOwner    = errors.New("fencepost: a ledger call needs the context of a running job; use the one passed to the handler")
)

// NotAppliedError marks an error as proof that a try of an external call had no effect.
type NotAppliedError struct{ Err error }

func (e NotAppliedError) Error() string { return e.Err.Error() }

func (e NotAppliedError) Unwrap() error { return e.Err }
