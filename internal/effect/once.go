package effect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// Once is ledger.Once.
func Once(ctx context.Context, req Request, fn func(context.Context, pgx.Tx) error) error {
	return runOnce(ctx, req, func(ctx context.Context, tx driverTx) error { return fn(ctx, tx.(*pgxTx).forUser()) })
}

// OnceValue is ledger.OnceValue.
func OnceValue[T any](ctx context.Context, req Request, fn func(context.Context, pgx.Tx) (T, error)) (T, error) {
	return runOnceValue(ctx, req, func(ctx context.Context, tx driverTx) (T, error) { return fn(ctx, tx.(*pgxTx).forUser()) })
}

// OnceSQL is ledger.OnceSQL.
func OnceSQL(ctx context.Context, db *sql.DB, req Request, fn func(context.Context, *sql.Tx) error) error {
	return runOnce(ctx, req.on(db), func(ctx context.Context, tx driverTx) error {
		return store.WithContextError(ctx, fn(ctx, tx.(*sqlTx).tx))
	})
}

// OnceValueSQL is ledger.OnceValueSQL.
func OnceValueSQL[T any](ctx context.Context, db *sql.DB, req Request, fn func(context.Context, *sql.Tx) (T, error)) (T, error) {
	return runOnceValue(ctx, req.on(db), func(ctx context.Context, tx driverTx) (T, error) {
		v, err := fn(ctx, tx.(*sqlTx).tx)
		return v, store.WithContextError(ctx, err)
	})
}

// on returns the request with its transaction on db.
func (r Request) on(db *sql.DB) Request {
	if r.DB = db; db == nil {
		r.Invalid = errors.New("the *sql.DB is nil")
	}
	return r
}

func runOnce(ctx context.Context, req Request, fn func(context.Context, driverTx) error) error {
	e, err := newEffect(ctx, methodOnce, req)
	if err != nil {
		return err
	}
	_, err = trace(ctx, e, OnceBefore, OnceAfter, func(ctx context.Context) ([]byte, error) {
		return e.once(ctx, func(ctx context.Context, tx driverTx) (string, error) { return "", fn(ctx, tx) })
	})
	return err
}

func runOnceValue[T any](ctx context.Context, req Request, fn func(context.Context, driverTx) (T, error)) (T, error) {
	var zero T
	e, err := newEffect(ctx, methodOnce, req)
	if err != nil {
		return zero, err
	}
	return trace(ctx, e, OnceBefore, OnceAfter, func(ctx context.Context) (T, error) {
		stored, err := e.once(ctx, func(ctx context.Context, tx driverTx) (string, error) {
			v, err := fn(ctx, tx)
			if err != nil {
				return "", err
			}
			result, _, err := encode(v)
			if err != nil {
				return "", retry.Permanent(e.wrap(err))
			}
			return result, nil
		})
		if err != nil {
			return zero, err
		}
		if len(stored) == 0 {
			return zero, retry.Permanent(e.wrap(fmt.Errorf("%w: Once wrote it, so it has no value", ErrMismatch)))
		}
		return decode[T](e, stored)
	})
}

// txFunc is the user's function, returning its result as JSON, or "" for none.
type txFunc func(context.Context, driverTx) (string, error)

// once returns the effect's stored result.
func (e *effect) once(ctx context.Context, fn txFunc) ([]byte, error) {
	if row, found := e.replayPreloaded(ctx); found {
		return row.Result, e.matches(row)
	}
	lt, row, err := e.open(ctx, "")
	if err != nil {
		return nil, err
	}
	defer lt.close(ctx)
	if !lt.fresh {
		if err = e.matches(row); err == nil {
			err = e.keepReplayed(ctx, lt, row)
		}
		if errors.Is(err, errPruned) {
			return e.once(ctx, fn)
		}
		e.replayed = true
		return row.Result, err
	}
	if err := lt.tx.beforeUser(ctx, append([]store.Step{lt.storeResult(ctx, ""), seal(ctx)}, lt.fence...)...); err != nil {
		lt.close(ctx)
		return nil, e.explain(ctx, e.wrap(err), lt.broken)
	}

	result, err := e.runUserFunc(ctx, lt, fn)
	if err != nil {
		lt.close(ctx)
		return nil, e.explain(ctx, err, lt.broken)
	}
	e.reach(ctx, OnceBeforeCommit)

	err = lt.commitUserWork(ctx, e.owner.Until(), crypt.EncryptJSON(e.keys, result))
	switch {
	case err == nil:
		return []byte(result), nil
	case store.Code(err) == store.CodeTampered:
		return nil, retry.Permanent(e.wrap(errEnded))
	case errors.Is(err, sql.ErrTxDone):
		return nil, retry.Permanent(e.wrap(errTxDone))
	case lt.broken:
		// The reply may be all that was lost. A row of any other claim is left
		// for the next call to replay, which checks ownership first.
		if row, readErr := e.readCommitted(ctx); readErr == nil && row.JobID == e.writer.JobID && row.LeaseToken == e.writer.LeaseToken {
			return row.Result, e.matches(row)
		}
	}
	return nil, e.explain(ctx, e.wrap(fmt.Errorf("commit: %w", err)), lt.broken)
}

// runUserFunc runs the user's function in lt.
func (e *effect) runUserFunc(ctx context.Context, lt *ledgerTx, fn txFunc) (string, error) {
	pool := e.pool()
	waits := pool.waits()

	inside, cancel := e.inside(ctx)
	defer cancel()
	result, err := fn(inside, lt.tx)

	if lt.tx.endedByUser(ctx, err) {
		return "", retry.Permanent(e.wrap(errors.Join(errEnded, err)))
	}
	if store.Code(err) == store.CodeTampered {
		return "", retry.Permanent(e.wrap(err))
	}
	if errors.Is(err, context.DeadlineExceeded) && pool.waits() > waits {
		e.owner.Log(ctx, slog.LevelError, "pool_exhausted", slog.Int("max_conns", pool.size()),
			slog.String("hint", "Once timed out while callers waited for a pool connection; inside Once, use its tx and not the pool"))
	}
	return result, err
}
