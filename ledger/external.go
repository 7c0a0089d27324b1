package ledger

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// Call describes one try of an external call.
type Call struct {
	// IdempotencyKey is the same on every try and every worker: "fp-" and 40
	// hex digits. Pass it to the provider, or make it the Message-ID. Only an
	// operator's "it did not happen" changes it.
	IdempotencyKey string
	// InDoubt is true if an earlier try may have taken effect.
	InDoubt bool
	// SinceFirstTry is the time, by the database clock, since this idempotency
	// key was first used. It is zero on the first try.
	SinceFirstTry time.Duration
	// FencingToken is the job's, for a system that can refuse an older one.
	// Tokens order the attempts of one job, not those of different jobs. A
	// request's tokens order its attempts likewise, and under [With] it is 0.
	FencingToken int64
}

// External calls fn, which acts outside the database, unless an earlier call
// with the same key and scope has succeeded; then it returns that call's result.
//
// The call is at-least-once. External commits its intent, runs fn while holding
// no connection, and commits the result, as JSON of up to 1 MiB. A crash between
// the two, or any error from fn that is not wrapped in [NotApplied], leaves the
// call in doubt. By default the next try calls fn again, with the same
// idempotency key and Call.InDoubt set; see [ResendWithin] and [AtMostOnce].
// Return a definite refusal, such as a declined card, as a result.
//
// While another job or caller is making the same call, External returns [ErrInProgress],
// which, returned from a job's handler, requeues the job without spending an attempt.
// While another goroutine of this attempt is making it, External waits.
func External[T any](ctx context.Context, key string, fn func(ctx context.Context, call Call) (T, error), opts ...ExternalOption) (T, error) {
	return effect.External(ctx, request(key, fn != nil, opts), func(ctx context.Context, call effect.Call) (T, error) {
		return fn(ctx, Call(call))
	})
}

// NotApplied marks an error from External's function as proof that this try had
// no effect, such as an SMTP refusal before the final dot. A refused connection is
// proof only if the client never resends by itself. The mark says nothing about
// earlier tries. In a joined error it counts only if every branch has it.
// NotApplied(nil) is nil.
func NotApplied(err error) error {
	if err == nil {
		return nil
	}
	return effect.NotAppliedError{Err: err}
}
