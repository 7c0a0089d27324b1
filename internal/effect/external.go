package effect

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/shape"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// Call is ledger.Call.
type Call struct {
	IdempotencyKey string
	InDoubt        bool
	SinceFirstTry  time.Duration
	FencingToken   int64
}

// External is ledger.External.
func External[T any](ctx context.Context, req Request, fn func(context.Context, Call) (T, error)) (T, error) {
	var zero T
	e, err := newEffect(ctx, methodExternal, req)
	if err != nil {
		return zero, err
	}
	e.Isolation, e.resultShape = pgx.ReadCommitted, shape.Of[T]()
	// The row cannot tell a call that this claim is making from one that it made.
	endTurn, err := e.owner.Calls().takeTurn(ctx, ID(e.id()))
	if err != nil {
		return zero, e.explain(ctx, e.wrap(fmt.Errorf("wait for this attempt's other call: %w", err)), false)
	}
	defer endTurn()

	return trace(ctx, e, ExternalBefore, ExternalAfter, func(ctx context.Context) (T, error) {
		t, stored, err := e.recordIntent(ctx, decodeProblem[T])
		if err != nil {
			return zero, err
		}
		if e.replayed {
			return decode[T](e, stored)
		}
		return perform(ctx, t, fn)
	})
}

// try is a committed intent to make the call.
type try struct {
	*effect
	call   Call
	number int32
}

func (e *effect) firstTry() try {
	t := try{effect: e, number: 1, call: Call{FencingToken: e.writer.FencingToken, IdempotencyKey: ScopedKey(e.env.KeyNamespace(), e.Scope, e.Key)}}
	if e.Scope == "" {
		t.call.IdempotencyKey = e.owner.OwnIdempotencyKey(e.Key)
	}
	return t
}

// recordIntent commits the intent to call, or returns the stored result and sets
// e.replayed, or says why no call may be made.
func (e *effect) recordIntent(ctx context.Context, decodeProblem func([]byte) string) (try, []byte, error) {
	t := e.firstTry()
	if row, found := e.replayPreloaded(ctx); found {
		return t, row.Result, e.matches(row)
	}
	lt, row, err := e.open(ctx, t.call.IdempotencyKey)
	if err != nil {
		return t, nil, err
	}
	defer lt.close(ctx)
	if lt.fresh {
		return t, nil, t.commitIntent(ctx, lt)
	}
	steps, refusal := t.decide(ctx, row, decodeProblem)
	switch {
	case e.replayed:
		return t, row.Result, e.keepReplayed(ctx, lt, row)
	case refusal == nil:
		return t, nil, t.commitIntent(ctx, lt, steps...)
	case len(steps) > 0:
		if err := lt.commit(ctx, steps...); err != nil {
			return t, nil, e.explain(ctx, e.wrap(fmt.Errorf("record the doubt: %w", err)), lt.broken)
		}
	}
	return t, nil, refusal
}

// decide looks at the locked row of an earlier try. It sets t.replayed, or says why no call
// may be made, or else makes t the next try. The steps write down what it decided.
func (t *try) decide(ctx context.Context, row store.GetEffectRow, decodeProblem func([]byte) string) (steps []store.Step, refusal error) {
	e, w, id := t.effect, t.writer, t.id()
	if err := e.matches(row); err != nil {
		return nil, err
	}
	t.number = row.Tries + 1
	t.call.IdempotencyKey = row.IdempotencyKey
	t.call.InDoubt = row.State != stateNotApplied
	t.call.SinceFirstTry = time.Duration(row.AgeUs) * time.Microsecond
	switch {
	case row.State == stateDone && row.Result == nil:
		return e.park(ctx, ""), e.resultLost(row.LastError)
	// Only an operator's answer leaves a row without a lease. A mistyped one must not be final.
	case row.State == stateDone && row.LeaseToken == 0 && decodeProblem(row.Result) != "":
		why := decodeProblem(row.Result)
		return e.park(ctx, why), e.resultLost(why)
	case row.State == stateDone:
		e.replayed = true
		return nil, nil
	case row.State == stateCalling && row.WriterLive && (row.JobID != w.JobID || row.LeaseToken != w.LeaseToken):
		return nil, e.inProgress(row.JobID)
	case t.call.InDoubt && e.AtMostOnce:
		return e.park(ctx, ""), e.inDoubt("AtMostOnce forbids another try")
	case t.call.InDoubt && e.ResendWithin > 0 && t.call.SinceFirstTry > e.ResendWithin:
		return e.park(ctx, ""), e.inDoubt(fmt.Sprintf("its first try was %s ago, beyond ResendWithin(%s)",
			t.call.SinceFirstTry.Round(time.Millisecond), e.ResendWithin))
	}
	// The row is about to name this job, and the one that tried before still needs it.
	return append(e.keepFor(ctx, row, row.JobID), func(q *store.Queries) error {
		return q.CallAgain(ctx, store.CallAgainParams{
			JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, Attempt: w.Attempt, Scope: id.Scope, Key: id.Key,
			IdleMs: e.idleMillis(), Tags: e.storedTags(), ResultShape: e.resultShape,
		})
	}), nil
}

func (t try) commitIntent(ctx context.Context, lt *ledgerTx, last ...store.Step) error {
	err := lt.commit(ctx, last...)
	if err == nil {
		return nil
	}
	// If only the reply was lost, giving up would put a call in doubt that was never made.
	if lt.broken {
		row, readErr := t.readCommitted(ctx)
		if readErr == nil && row.JobID == t.writer.JobID && row.LeaseToken == t.writer.LeaseToken && row.Tries == t.number && row.WriterLive {
			return nil
		}
	}
	return t.explain(ctx, t.wrap(fmt.Errorf("record the intent: %w", err)), lt.broken)
}

// park returns the step which notes that the job waits for an operator's answer. With
// a decodeProblem, it also takes back the result of the last answer.
func (e *effect) park(ctx context.Context, decodeProblem string) []store.Step {
	w, id := e.writer, e.id()
	return []store.Step{func(q *store.Queries) error {
		return q.ParkOnCall(ctx, store.ParkOnCallParams{
			JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, Scope: id.Scope, Key: id.Key, DecodeProblem: decodeProblem,
		})
	}}
}

func (e *effect) inDoubt(why string) error {
	e.owner.Calls().addUnsettled(ID(e.id()))
	where := e.env.Schema().Hint(fmt.Sprintf(`see "fencepost jobs show %d"`, e.writer.JobID))
	if e.writer.JobID == 0 {
		where = fmt.Sprintf("it is among the calls in doubt, in the scope %q", e.id().Scope)
	}
	return retry.Permanent(fmt.Errorf("%w: key %.80q: %s, so an operator must resolve it; %s", job.ErrInDoubt, e.Key, why, where))
}

func (e *effect) resultLost(why string) error {
	e.owner.Calls().addUnsettled(ID(e.id()))
	return retry.Permanent(e.wrap(fmt.Errorf("%w: %s", ErrResultLost, why)))
}

func (e *effect) inProgress(jobID int64) error {
	e.owner.Calls().addUnsettled(ID(e.id()))
	err := fmt.Errorf("%s is making this call now", WriterName(jobID))
	if e.writer.JobID != 0 {
		err = fmt.Errorf("%s: %w", err.Error(), job.SnoozeError{Delay: time.Second/2 + rand.N(time.Second/2)})
	}
	return e.wrap(inProgressError{err})
}
