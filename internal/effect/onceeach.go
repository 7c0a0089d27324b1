package effect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// deadlockTries is how often OnceEach runs a transaction that PostgreSQL ends to break a deadlock.
const deadlockTries = 5

// OnceEach is ledger.OnceEach.
func OnceEach[T any](ctx context.Context, req Request, items []T, scope func(T) string, fn func(context.Context, pgx.Tx, []T) error) error {
	return runOnceEach(ctx, req, items, scope, func(ctx context.Context, tx driverTx, fresh []T) error {
		return fn(ctx, tx.(*pgxTx).forUser(), fresh)
	})
}

// OnceEachSQL is ledger.OnceEachSQL.
func OnceEachSQL[T any](ctx context.Context, db *sql.DB, req Request, items []T, scope func(T) string, fn func(context.Context, *sql.Tx, []T) error) error {
	return runOnceEach(ctx, req.on(db), items, scope, func(ctx context.Context, tx driverTx, fresh []T) error {
		return store.WithContextError(ctx, fn(ctx, tx.(*sqlTx).tx, fresh))
	})
}

func runOnceEach[T any](ctx context.Context, req Request, items []T, scope func(T) string, fn func(context.Context, driverTx, []T) error) error {
	c, err := newEach(ctx, methodOnce, req, items, scope)
	if c == nil {
		return err
	}
	withFresh := func(ctx context.Context, tx driverTx) (string, error) {
		fresh := make([]T, 0, len(items))
		for i := range c.items {
			if c.items[i].fresh {
				fresh = append(fresh, items[i])
			}
		}
		return "", fn(ctx, tx, fresh)
	}
	_, err = trace(ctx, c.effect, OnceBefore, OnceAfter, func(ctx context.Context) (none struct{}, err error) {
		// The keys are taken in order, but the function's own rows may not be.
		for range deadlockTries {
			if err = c.once(ctx, withFresh); store.Code(err) == store.CodeDeadlock {
				c.owner.Log(ctx, slog.LevelWarn, "batch_deadlocked", slog.String("key", c.Key),
					slog.String("hint", "PostgreSQL ended a deadlock in OnceEach's transaction; lock your own rows in sorted order"))
			} else if !errors.Is(err, errPruned) {
				break
			}
		}
		if err == nil {
			for _, it := range c.items {
				it.owner.Calls().addItem(ID{it.scope, c.Key})
			}
		}
		return none, err
	})
	return err
}

func (c *each) once(ctx context.Context, fn txFunc) error {
	var rows []store.GetOnceEffectsRow
	lt, err := c.open(ctx, func(lt *ledgerTx, items []*item) (err error) {
		rows, err = c.readOnce(ctx, lt.tx, items)
		return err
	})
	if err != nil {
		return err
	}
	defer lt.close(ctx)
	if err := c.checkReplays(rows); err != nil {
		return err
	}

	if c.replayed = !slices.ContainsFunc(c.sorted, isFresh); c.replayed {
		if len(lt.fence) == 0 {
			return nil
		}
		err = lt.commit(ctx)
	} else {
		if err = lt.tx.beforeUser(ctx, append([]store.Step{seal(ctx)}, lt.fence...)...); err != nil {
			err = c.wrap(err)
		} else {
			_, err = c.runUserFunc(ctx, lt, fn)
		}
		if err != nil {
			lt.close(ctx)
			return c.explain(ctx, err, lt.broken)
		}
		c.reach(ctx, OnceBeforeCommit)
		err = lt.commitUserWork(ctx, c.owner.Until(), "")
	}
	switch {
	case err == nil, lt.broken && c.committed(ctx):
		return nil
	case store.Code(err) == store.CodeTampered:
		return retry.Permanent(c.wrap(errEnded))
	case errors.Is(err, sql.ErrTxDone):
		return retry.Permanent(c.wrap(errTxDone))
	}
	return c.explain(ctx, c.wrap(fmt.Errorf("commit: %w", err)), lt.broken)
}

// readOnce returns the items' rows, or pgx.ErrNoRows if any is missing.
func (c *each) readOnce(ctx context.Context, db store.DBTX, items []*item) ([]store.GetOnceEffectsRow, error) {
	p := store.GetOnceEffectsParams{Key: c.Key}
	for _, it := range items {
		p.Scopes = append(p.Scopes, it.scope)
	}
	rows, err := store.On(db).GetOnceEffects(ctx, p)
	if err == nil && len(rows) < len(items) {
		err = pgx.ErrNoRows
	}
	return rows, err
}

// checkReplays checks that each row that was there stands for the same effect.
func (c *each) checkReplays(rows []store.GetOnceEffectsRow) error {
	for _, row := range rows {
		if err := c.matches(store.GetEffectRow{JobID: row.JobID, Method: row.Method, Undone: row.Undone, Erased: row.Erased}); err != nil {
			return fmt.Errorf("%w (in the scope %.80q)", err, row.Scope)
		}
	}
	return nil
}

func isFresh(it *item) bool { return it.fresh }

// committed reports whether only the reply to the commit was lost.
func (c *each) committed(ctx context.Context) bool {
	i := slices.IndexFunc(c.sorted, isFresh)
	if i < 0 {
		return false
	}
	e := c.single(c.sorted[i])
	row, err := e.readCommitted(ctx)
	if err != nil || row.JobID != e.writer.JobID || row.LeaseToken != e.writer.LeaseToken {
		return false
	}
	// Another goroutine of the same attempt may have written that one.
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	_, err = c.readOnce(detached, c.env.Pool, c.sorted)
	return err == nil
}
