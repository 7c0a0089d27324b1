package effect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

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

	// A refusal joined with a timeout proves nothing about what timed out.
	notApplied := job.Only[NotAppliedError](callErr)
	end.message = ""
	if failure := errors.Join(callErr, keepErr); failure != nil {
		end.message = input.ErrorMessage(failure)
	}
	// A try that did nothing clears no doubt about the ones before it.
	if notApplied && !t.call.InDoubt {
		end.state = stateNotApplied
	}
	end.park = keepErr != nil || end.state == stateUnknown && t.AtMostOnce
	t.reach(ctx, ExternalBeforeResult)

	switch err := t.record(ctx, end); {
	case err != nil:
		return zero, err
	case keepErr != nil:
		t.owner.Calls().addUnsettled(ID(t.id()))
		return zero, retry.Permanent(t.wrap(fmt.Errorf("%w: %w", ErrResultLost, keepErr)))
	case end.park:
		return zero, errors.Join(t.inDoubt("AtMostOnce forbids another try"), callErr)
	case callErr != nil:
		return zero, callErr
	}
	return v, nil
}

var errSuperseded = errors.New("another caller or an operator has taken over the call")

// record stores how the try ended. It ignores the handler's cancellation, so
// that a call that succeeds during shutdown is kept, and it outlasts a short outage.
func (t try) record(ctx context.Context, end ending) error {
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(recordTimeout, time.Until(t.owner.Until())))
	defer cancel()
	err := backoff.Retry(func() error {
		err := t.write(limit, end)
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

	// The operator who resolves the doubt will want to know what this worker saw.
	t.owner.Log(ctx, slog.LevelError, "call_outcome_not_recorded", slog.String("scope", t.id().Scope), slog.String("key", t.Key),
		slog.String("idempotency_key", t.call.IdempotencyKey), slog.String("outcome", end.state))
	return t.explain(ctx, t.wrap(fmt.Errorf("record the outcome: %w", err)), true)
}

func (t try) write(ctx context.Context, end ending) error {
	// The deadline starts afterwards: giving up would lose the place in a busy pool's queue.
	conn, err := t.env.Borrower.Acquire(ctx, t.env.Pool)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	defer conn.Release() // which closes a connection that is left in a transaction

	w, id := t.writer, t.id()
	var changed int64
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	p.Add(func(q *store.Queries) (err error) {
		changed, err = q.EndCall(ctx, store.EndCallParams{
			JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, IdleMs: t.idleMillis(),
			Scope: id.Scope, Key: id.Key, Try: t.number, State: end.state, Result: end.result, LastError: end.message, Park: end.park,
		})
		return err
	}, func(q *store.Queries) error { return q.SealLedger(ctx) })
	p.Commit()
	_, err = p.Send(ctx, conn.Conn())
	// With no row to match, the gate may never have been armed, and the seal fails.
	if changed == 0 && (err == nil || store.Code(err) == store.CodeTampered) {
		return errSuperseded
	}
	return err
}
