// Package ledger makes side effects safe to retry, in a job or anywhere else.
//
// [Once] and [OnceValue] are for writes to the job's own PostgreSQL database:
// they commit at most once per key, through crashes, retries and takeovers.
// [External] is for everything else, such as HTTP and SMTP. Those calls stay
// at-least-once, but each has a stable idempotency key, and an outcome that is
// unknown is recorded as unknown.
//
// [OnceEach] and [ExternalEach] do the same for many items at once.
//
// A key belongs to its job unless [Scope] names a business entity, which makes
// it hold across all jobs. Keys and scopes are 1 to 512 bytes of UTF-8 without
// NUL, compared exactly. All calls need the context of a job's handler, of a request
// under package idempotency, or from [With], and none may be made inside another. A key that succeeds twice in one
// attempt runs its function once, and logs the warning ledger_key_reused.
package ledger

import (
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
)

var (
	// ErrLeaseLost means that this attempt no longer owns its job or request, and can
	// commit nothing more. From External it may come after the call was made, which
	// is then in doubt. Return it from the handler. It is the same value as
	// worker.ErrLeaseLost.
	ErrLeaseLost = job.ErrLeaseLost

	// ErrInDoubt means that an external call may or may not have happened, and
	// that its policy forbids another try. When the handler returns it, the job
	// goes to dead until an operator resolves the call.
	ErrInDoubt = job.ErrInDoubt

	// ErrInProgress means that another job or caller is making the same external
	// call now. Outside a job, try again later: answer 409, or leave the message
	// to be delivered again. A job's handler returns it, and is requeued.
	ErrInProgress = effect.ErrInProgress

	// ErrMismatch means that the key was first used with another [Fingerprint],
	// or by the other one of Once and External. The error is permanent.
	ErrMismatch = effect.ErrMismatch

	// ErrUndone means that a job made this step and has since been undone (see
	// workflow.Undo), so the step may have been taken back. It is neither replayed
	// nor run again, and the error is permanent. To do the work again, use another [Scope].
	ErrUndone = effect.ErrUndone

	// ErrResultLost means that an external call happened, but that its result
	// could not be stored, or an operator gave one that does not decode. The call
	// is not repeated and the error is permanent; an operator can supply the result.
	ErrResultLost = effect.ErrResultLost

	// ErrNoJob means that the context came from neither a worker's handler, package idempotency nor [With].
	ErrNoJob = effect.ErrNoOwner
)
