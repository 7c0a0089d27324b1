package effect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// recordTimeout is how long External keeps trying to store a call's outcome,
// unless the job's timeout leaves it longer.
const recordTimeout = time.Minute

// ending is how one try ended, as the ledger stores it.
type ending struct {
	state, result, message string
	// park is true if the job cannot go on without an operator's answer.
	park bool
}

// The server's encoding cannot hold a text that it was sent.
const (
	codeUntranslatable = "22P05"
	codeNotInEncoding  = "22021"
)

// inASCII returns the ending in a form that every encoding holds. The result decodes as before.
func (e ending) inASCII() ending {
	e.result, e.message = escapeNonASCII(e.result), escapeNonASCII(e.message)
	return e
}

// escapeNonASCII writes every character outside ASCII as a JSON escape.
func escapeNonASCII(s string) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		if unit < utf8.RuneSelf {
			b = append(b, byte(unit))
		} else {
			b = fmt.Appendf(b, `\u%04x`, unit)
		}
	}
	return string(b)
}

// perform makes the call, and moves its row out of calling however fn ends.
func perform[T any](ctx context.Context, t try, fn func(context.Context, Call) (T, error)) (T, error) {
	var zero T
	t.reach(ctx, ExternalBeforeCall)

	end := ending{state: stateUnknown, message: "the function panicked"}
	panicked := true
	defer func() {
		if panicked {
			_ = t.record(ctx, end) // the panic is the error
		}
	}()
	// The intent commits whatever becomes of ctx. Given one that has ended, fn
	// would fail and put in doubt a call that it never made.
	v, callErr := zero, ctx.Err()
	if callErr != nil {
		callErr = NotAppliedError{callErr}
	} else {
		inside, cancel := t.inside(ctx)
		defer cancel()
		v, callErr = fn(inside, t.call)
	}
	var keepErr error
	if callErr == nil {
		end = ending{state: stateDone, message: "encoding the result panicked"}
		end.result, v, keepErr = encode(v)
	}
	panicked = false

	end = t.endingOf(end.result, callErr, keepErr)
	t.reach(ctx, ExternalBeforeResult)
	if err := t.record(ctx, end); err != nil {
		return zero, err
	}
	if err := t.errorOf(end, callErr, keepErr); err != nil {
		return zero, err
	}
	return v, nil
}

// endingOf is how a try ended whose function returned callErr, or a result that could not be kept because of keepErr.
func (t try) endingOf(result string, callErr, keepErr error) ending {
	end := ending{state: stateUnknown, result: result}
	if callErr == nil {
		end.state = stateDone
	}
	if failure := errors.Join(callErr, keepErr); failure != nil {
		end.message = input.ErrorMessage(failure)
	}
	// A refusal joined with a timeout proves nothing about what timed out.
	notApplied := job.Only[NotAppliedError](callErr)
	// A try that did nothing clears no doubt about the ones before it.
	if notApplied && !t.call.InDoubt {
		end.state = stateNotApplied
	}
	end.park = keepErr != nil || end.state == stateUnknown && t.AtMostOnce
	return end
}

// errorOf is what the caller is told once the ending has been recorded.
func (t try) errorOf(end ending, callErr, keepErr error) error {
	switch {
	case keepErr != nil:
		t.owner.Calls().addUnsettled(ID(t.id()))
		return retry.Permanent(t.wrap(fmt.Errorf("%w: %w", ErrResultLost, keepErr)))
	case end.park:
		return errors.Join(t.inDoubt("AtMostOnce forbids another try"), callErr)
	}
	return callErr
}

var errSuperseded = errors.New("another caller or an operator has taken over the call")

// record stores how the try ended. It ignores the handler's cancellation, so
// that a call that succeeds during shutdown is kept, and it outlasts a short outage.
func (t try) record(ctx context.Context, end ending) error {
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(recordTimeout, time.Until(t.owner.Until())))
	defer cancel()
	err := backoff.Retry(func() error {
		err := writeEndings(limit, []try{t}, []ending{end})
		if code := store.Code(err); code == codeUntranslatable || code == codeNotInEncoding {
			end = end.inASCII()
		}
		if errors.Is(err, errSuperseded) || store.Code(err) == store.CodeFenced || err != nil && t.owner.Lost() {
			return backoff.Permanent(err)
		}
		return err
	}, Pauses(limit))
	if err == nil {
		return nil
	}

	t.logUnrecorded(ctx, end)
	return t.explain(ctx, t.wrap(fmt.Errorf("record the outcome: %w", err)), true)
}

// logUnrecorded tells the operator who will resolve the doubt what this worker saw.
func (t try) logUnrecorded(ctx context.Context, end ending) {
	t.owner.Log(ctx, slog.LevelError, "call_outcome_not_recorded", slog.String("scope", t.id().Scope), slog.String("key", t.Key),
		slog.String("idempotency_key", t.call.IdempotencyKey), slog.String("outcome", end.state))
}

// writeEndings stores how the tries ended, in one transaction.
func writeEndings(ctx context.Context, tries []try, ends []ending) error {
	env := tries[0].env
	// The deadline starts afterwards: giving up would lose the place in a busy pool's queue.
	conn, err := env.Borrower.Acquire(ctx, env.Pool)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	defer conn.Release() // which closes a connection that is left in a transaction

	changed := make([]int64, len(tries))
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	for i, t := range tries {
		w, id, end := t.writer, t.id(), ends[i]
		p.Add(func(q *store.Queries) (err error) {
			changed[i], err = q.EndCall(ctx, store.EndCallParams{
				JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, IdleMs: t.idleMillis(),
				Scope: id.Scope, Key: id.Key, Try: t.number, State: end.state, Park: end.park,
				Result: crypt.EncryptJSON(t.keys, end.result), LastError: t.keys.EncryptText(end.message),
			})
			return err
		})
	}
	p.Add(seal(ctx))
	p.Commit()
	_, err = p.Send(ctx, conn.Conn())
	// With no row to match, the gate may never have been armed, and the seal fails.
	if slices.Contains(changed, 0) && (err == nil || store.Code(err) == store.CodeTampered) {
		return errSuperseded
	}
	return err
}
