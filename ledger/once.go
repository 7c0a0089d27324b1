package ledger

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// Once runs fn in a transaction, unless an earlier call with the same key and
// scope has committed. What fn writes through tx commits at most once, and only
// while this attempt owns the job. If Once returns nil, it has committed exactly
// once, now or earlier.
//
// If fn returns an error or panics, everything is rolled back, and the key is
// free for the next try. So fn may run many times, and must do nothing that a
// rollback cannot undo; [External] is for that. Writes through the pool or
// another connection are not covered. tx refuses Commit and Rollback; savepoints
// from tx.Begin work. Keep nothing that came from tx after fn returns.
//
// A second caller with the same key waits for the first one's outcome. An
// attempt that has lost the job gets [ErrLeaseLost]. If the connection breaks
// during COMMIT, Once may return an error although the effect committed; the
// next call finds it.
func Once(ctx context.Context, key string, fn func(ctx context.Context, tx pgx.Tx) error, opts ...Option) error {
	e, err := newEffect(ctx, methodOnce, key, fn != nil, opts)
	if err != nil {
		return err
	}
	_, err = trace(ctx, e, claim.OnceBefore, claim.OnceAfter, func(ctx context.Context) ([]byte, error) {
		return e.once(ctx, func(ctx context.Context, tx pgx.Tx) (string, error) { return "", fn(ctx, tx) })
	})
	return err
}

// OnceValue is [Once] for a function that returns a value. The value is stored
// as JSON, up to 1 MiB, and the first call and every replay return what decodes
// from that. A value that cannot be stored rolls the effect back, with a
// permanent error.
func OnceValue[T any](ctx context.Context, key string, fn func(ctx context.Context, tx pgx.Tx) (T, error), opts ...Option) (T, error) {
	var zero T
	e, err := newEffect(ctx, methodOnce, key, fn != nil, opts)
	if err != nil {
		return zero, err
	}
	return trace(ctx, e, claim.OnceBefore, claim.OnceAfter, func(ctx context.Context) (T, error) {
		stored, err := e.once(ctx, func(ctx context.Context, tx pgx.Tx) (string, error) {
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
type txFunc func(context.Context, pgx.Tx) (string, error)

// once returns the effect's stored result.
func (e *effect) once(ctx context.Context, fn txFunc) ([]byte, error) {
	g, row, err := e.open(ctx, "")
	if err != nil {
		return nil, err
	}
	defer g.close(ctx)
	if !g.fresh {
		e.replayed = true
		return row.Result, e.matches(row)
	}

	result, err := e.lend(ctx, g, fn)
	if err != nil {
		g.close(ctx)
		return nil, e.explain(ctx, err, g.broken)
	}
	e.reach(ctx, claim.OnceBeforeCommit)

	var last []store.Step
	if result != "" {
		id := e.id()
		last = append(last, func(q *store.Queries) error {
			return q.StoreResult(ctx, store.StoreResultParams{Scope: id.Scope, Key: id.Key, Result: result})
		})
	}
	err = g.commit(ctx, last...)
	switch {
	case err == nil:
		return []byte(result), nil
	case store.Code(err) == store.CodeTampered:
		return nil, retry.Permanent(e.wrap(errEnded))
	case g.broken:
		// The reply may be all that was lost. A row of any other claim is left
		// for the next call to replay, which checks ownership first.
		if row, lookErr := e.look(ctx); lookErr == nil && row.JobID == e.claim.JobID && row.LeaseToken == e.claim.LeaseToken {
			return row.Result, e.matches(row)
		}
	}
	return nil, e.explain(ctx, e.wrap(fmt.Errorf("commit: %w", err)), g.broken)
}

// lend runs the user's function in g.
func (e *effect) lend(ctx context.Context, g *gated, fn txFunc) (string, error) {
	tx := lentTx{Tx: g.tx, returned: new(atomic.Bool), ownName: g.ownName, tagged: applicationName(g.conn.Conn()) != g.ownName}
	defer tx.returned.Store(true)
	starved := e.claim.Pool.Stat().CanceledAcquireCount()

	result, err := fn(context.WithValue(ctx, insideKey{}, e), tx)

	if !g.conn.Conn().IsClosed() && tx.ended() {
		return "", retry.Permanent(e.wrap(errors.Join(errEnded, err)))
	}
	if store.Code(err) == store.CodeTampered {
		return "", retry.Permanent(e.wrap(err))
	}
	if errors.Is(err, context.DeadlineExceeded) {
		if stat := e.claim.Pool.Stat(); stat.CanceledAcquireCount() > starved {
			e.claim.Log(ctx, slog.LevelError, "pool_exhausted", slog.Int("max_conns", int(stat.MaxConns())),
				slog.String("hint", "Once timed out while callers waited for a pool connection; inside Once, use its tx and not the pool"))
		}
	}
	return result, err
}
