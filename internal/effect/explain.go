package effect

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// readTimeout bounds a read of the database that must outlast the handler's context.
const readTimeout = 3 * time.Second

// readCommitted reads the row as committed, even if the handler's context has ended. It
// follows a broken connection, so the pool's next ones may be broken too.
func (e *effect) readCommitted(ctx context.Context) (store.GetEffectRow, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	return backoff.RetryWithData(func() (store.GetEffectRow, error) {
		row, err := e.read(ctx, store.On(e.env.Pool))
		if errors.Is(err, pgx.ErrNoRows) {
			err = backoff.Permanent(err)
		}
		return row, err
	}, Pauses(ctx))
}

// Pauses spaces the tries at a statement, until ctx ends.
func Pauses(ctx context.Context) backoff.BackOff {
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMaxInterval(time.Second),
		backoff.WithMaxElapsedTime(0))
	return backoff.WithContext(pause, ctx)
}

// explain turns a failure into ErrLeaseLost if that is what lies behind it. An
// eviction looks like any broken connection, and under REPEATABLE READ a
// takeover looks like any serialization failure.
func (e *effect) explain(ctx context.Context, err error, broken bool) error {
	code := store.Code(err)
	suspect := broken || e.owner.Lost() || code == store.CodeFenced || code == store.CodeSerialization
	if !suspect || e.stale {
		return e.hintMigration(err)
	}
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	ownership, readErr := e.owner.CheckOwnership(detached, e.env.Pool)
	switch {
	case readErr == nil && ownership.Reason != "":
	case code == store.CodeFenced:
		ownership.Reason = lease.TokenMismatch
	case e.owner.Lost():
		ownership.Reason = lease.Unconfirmed
	default:
		return err
	}
	return e.reportStale(ctx, ownership)
}

func (e *effect) reportStale(ctx context.Context, v lease.Ownership) error {
	e.stale = true
	return e.owner.ReportStale(ctx, v)
}
