package ledger

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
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
	// Tokens order the attempts of one job, not those of different jobs.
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
// While another job is making the same call, External returns an error that,
// returned from the handler, requeues this job without spending an attempt.
func External[T any](ctx context.Context, key string, fn func(ctx context.Context, call Call) (T, error), opts ...ExternalOption) (T, error) {
	var zero T
	e, err := newEffect(ctx, methodExternal, key, fn != nil, opts)
	if err != nil {
		return zero, err
	}
	e.isolation = pgx.ReadCommitted
	// The row cannot tell a call that this claim is making from one that it made.
	if _, busy := e.claim.Calls.LoadOrStore(e.id(), true); busy {
		return zero, e.inProgress(e.claim.JobID)
	}
	defer e.claim.Calls.Delete(e.id())

	return trace(ctx, e, claim.ExternalBefore, claim.ExternalAfter, func(ctx context.Context) (T, error) {
		t, stored, err := e.intend(ctx, misfit[T])
		if err != nil {
			return zero, err
		}
		if e.replayed {
			return decode[T](e, stored)
		}
		return perform(ctx, t, fn)
	})
}

// NotApplied marks an error from External's function as proof that this try had
// no effect, such as an SMTP refusal before the final dot. A refused connection is
// proof only if the client never resends by itself. The mark says nothing about
// earlier tries. NotApplied(nil) is nil.
func NotApplied(err error) error {
	if err == nil {
		return nil
	}
	return notAppliedError{err}
}

type notAppliedError struct{ error }

func (e notAppliedError) Unwrap() error { return e.error }

// try is a committed intent to make the call.
type try struct {
	*effect
	call   Call
	number int32
}

// intend commits the intent to call, or returns the stored result and sets
// e.replayed, or says why no call may be made.
func (e *effect) intend(ctx context.Context, misfit func([]byte) string) (try, []byte, error) {
	c, id := e.claim, e.id()
	t := try{effect: e, number: 1, call: Call{FencingToken: c.FencingToken, IdempotencyKey: claim.ScopedKey(c.Namespace, e.scope, e.key)}}
	if e.scope == "" {
		t.call.IdempotencyKey = claim.JobKey(c.Seed, c.JobID, e.key)
	}
	g, row, err := e.open(ctx, t.call.IdempotencyKey)
	if err != nil {
		return t, nil, err
	}
	defer g.close(ctx)
	if g.fresh {
		return t, nil, t.commitIntent(ctx, g)
	}
	if err := e.matches(row); err != nil {
		return t, nil, err
	}

	t.number = row.Tries + 1
	t.call.IdempotencyKey = row.IdempotencyKey
	t.call.InDoubt = row.State != stateNotApplied
	t.call.SinceFirstTry = time.Duration(row.AgeUs) * time.Microsecond
	switch {
	case row.State == stateDone && row.Result == nil:
		return t, nil, e.park(ctx, g, "", e.resultLost(row.LastError))
	// Only an operator's answer leaves a row without a lease. A mistyped one must not be final.
	case row.State == stateDone && row.LeaseToken == 0 && misfit(row.Result) != "":
		why := misfit(row.Result)
		return t, nil, e.park(ctx, g, why, e.resultLost(why))
	case row.State == stateDone:
		e.replayed = true
		return t, row.Result, nil
	case row.State == stateCalling && row.WriterLive && row.JobID != c.JobID:
		return t, nil, e.inProgress(row.JobID)
	case t.call.InDoubt && e.atMostOnce:
		return t, nil, e.park(ctx, g, "", e.inDoubt("AtMostOnce forbids another try"))
	case t.call.InDoubt && e.resendWithin > 0 && t.call.SinceFirstTry > e.resendWithin:
		return t, nil, e.park(ctx, g, "", e.inDoubt(fmt.Sprintf("its first try was %s ago, beyond ResendWithin(%s)",
			t.call.SinceFirstTry.Round(time.Millisecond), e.resendWithin)))
	}
	return t, nil, t.commitIntent(ctx, g, func(q *store.Queries) error {
		return q.CallAgain(ctx, store.CallAgainParams{
			JobID: c.JobID, FencingToken: c.FencingToken, LeaseToken: c.LeaseToken, Attempt: c.Attempt, Scope: id.Scope, Key: id.Key,
		})
	})
}

func (t try) commitIntent(ctx context.Context, g *gated, last ...store.Step) error {
	err := g.commit(ctx, last...)
	if err == nil {
		return nil
	}
	// If only the reply was lost, giving up would put a call in doubt that was never made.
	if g.broken {
		row, lookErr := t.look(ctx)
		if lookErr == nil && row.JobID == t.claim.JobID && row.LeaseToken == t.claim.LeaseToken && row.Tries == t.number && row.WriterLive {
			return nil
		}
	}
	return t.explain(ctx, t.wrap(fmt.Errorf("record the intent: %w", err)), g.broken)
}

// park notes that the job waits for an operator's answer, and returns why. With
// a misfit, it also takes back the result of the last answer.
func (e *effect) park(ctx context.Context, g *gated, misfit string, why error) error {
	c, id := e.claim, e.id()
	err := g.commit(ctx, func(q *store.Queries) error {
		return q.ParkOnCall(ctx, store.ParkOnCallParams{
			JobID: c.JobID, FencingToken: c.FencingToken, LeaseToken: c.LeaseToken, Scope: id.Scope, Key: id.Key, Misfit: misfit,
		})
	})
	if err != nil {
		return e.explain(ctx, e.wrap(fmt.Errorf("record the doubt: %w", err)), g.broken)
	}
	return why
}

func (e *effect) inDoubt(why string) error {
	return retry.Permanent(fmt.Errorf("%w: key %.80q: %s, so an operator must resolve it; see \"fencepost jobs show %d\"",
		ErrInDoubt, e.key, why, e.claim.JobID))
}

func (e *effect) resultLost(why string) error {
	return retry.Permanent(e.wrap(fmt.Errorf("%w: %s", ErrResultLost, why)))
}

func (e *effect) inProgress(jobID int64) error {
	wait := claim.Snooze{Delay: time.Second/2 + rand.N(time.Second/2)}
	return errors.Join(e.wrap(fmt.Errorf("job %d is making this call now", jobID)), wait)
}
