package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
)

// lookTimeout bounds a look at the database that must outlast the handler's context.
const lookTimeout = 3 * time.Second

// look reads the row as committed, even if the handler's context has ended. It
// follows a broken connection, so the pool's next ones may be broken too.
func (e *effect) look(ctx context.Context) (store.GetEffectRow, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
	defer cancel()
	return backoff.RetryWithData(func() (store.GetEffectRow, error) {
		row, err := store.New(e.claim.Pool).GetEffect(ctx, e.id())
		if errors.Is(err, pgx.ErrNoRows) {
			err = backoff.Permanent(err)
		}
		return row, err
	}, pauses(ctx))
}

// pauses spaces the tries at a statement, until ctx ends.
func pauses(ctx context.Context) backoff.BackOff {
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMaxInterval(time.Second))
	return backoff.WithContext(pause, ctx)
}

// judge asks the database whether the claim still owns its job.
func (e *effect) judge(ctx context.Context, db store.DBTX) (claim.Verdict, error) {
	jobs, err := store.New(db).Owners(ctx, []int64{e.claim.JobID})
	return e.claim.Judge(append(jobs, store.OwnersRow{})[0]), err
}

// explain turns a failure into ErrLeaseLost if that is what lies behind it. An
// eviction looks like any broken connection, and under REPEATABLE READ a
// takeover looks like any serialization failure.
func (e *effect) explain(ctx context.Context, err error, broken bool) error {
	code := store.Code(err)
	suspect := broken || e.claim.Lost() || code == store.CodeFenced || code == store.CodeSerialization
	if !suspect || e.blocked {
		return err
	}
	look, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
	defer cancel()
	verdict, lookErr := e.judge(look, e.claim.Pool)
	switch {
	case lookErr == nil && verdict.Reason != "":
	case code == store.CodeFenced:
		verdict.Reason = claim.TokenMismatch
	case e.claim.Lost():
		verdict.Reason = claim.Unconfirmed
	default:
		return err
	}
	return e.block(ctx, verdict)
}

func (e *effect) block(ctx context.Context, v claim.Verdict) error {
	e.blocked = true
	return e.claim.Block(ctx, v)
}
