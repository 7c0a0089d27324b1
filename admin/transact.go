package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	patience      = 30 * time.Second
	mostTwinRaces = 8
	codeDeadlock  = "40P01"
)

// Plans are made for the values at hand, and held to indexes because the
// statistics of a queue are often out of date. In its exec and simple modes, pgx
// reads times as text, and only in the ISO style.
var (
	readSettings = store.AdminSwapSettingsParams{
		Names:    []string{"DateStyle", "plan_cache_mode", "jit", "max_parallel_workers_per_gather", "enable_seqscan", "enable_bitmapscan", "enable_sort"},
		Settings: []string{"ISO", "force_custom_plan", "off", "0", "off", "off", "off"},
	}
	scanSettings = store.AdminSwapSettingsParams{
		Names:    []string{"DateStyle", "plan_cache_mode", "jit"},
		Settings: []string{"ISO", "force_custom_plan", "off"},
	}
	sampleSettings = store.AdminSwapSettingsParams{
		Names:    []string{"DateStyle", "plan_cache_mode", "jit", "enable_seqscan"},
		Settings: []string{"ISO", "force_custom_plan", "off", "off"},
	}
	writeSettings = store.AdminSwapSettingsParams{
		Names:    []string{"DateStyle", "plan_cache_mode", "jit", "enable_seqscan", "lock_timeout"},
		Settings: []string{"ISO", "force_custom_plan", "off", "off", "100ms"},
	}
)

func read[T any](ctx context.Context, db DB, fn func(*store.Queries) (T, error)) (T, error) {
	return transact(ctx, db, readSettings, fn)
}

// write runs an action, which must call record. Enqueuers lock by unique key and pruning goes from job
// to ledger, so no one order suits everybody. Rather than wait long enough for
// either side to be killed for a deadlock, it lets go of its locks and starts over.
func write[T any](ctx context.Context, db DB, fn func(*store.Queries) (T, error)) (T, error) {
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond),
		backoff.WithMaxInterval(250*time.Millisecond), backoff.WithMaxElapsedTime(patience))
	twins := 0
	v, err := backoff.RetryWithData(func() (T, error) {
		v, err := transact(ctx, db, writeSettings, asOperator(ctx, fn))
		if errors.Is(err, errTwinArrived) && twins < mostTwinRaces {
			twins++
		} else if err != nil && !contended(err) {
			return v, backoff.Permanent(err)
		}
		return v, err
	}, backoff.WithContext(pause, ctx))
	if contended(err) {
		err = refuse(ErrBusy, "another transaction has kept the rows locked for %s", patience)
	}
	return v, err
}

func contended(err error) bool {
	code := store.Code(err)
	return code == store.CodeLockTimeout || code == codeDeadlock
}

// transact runs fn in a transaction or under a savepoint, with settings that do
// not outlast it. What is encrypted in its result is decrypted, or else reads "encrypted".
func transact[T any](ctx context.Context, db DB, settings store.AdminSwapSettingsParams, fn func(*store.Queries) (T, error)) (T, error) {
	var zero T
	tx, nested, err := begin(ctx, db)
	if err != nil {
		return zero, explain(db, err)
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = tx.Rollback(ctx) // does nothing after a commit
	}()
	q := store.On(tx)
	before, err := q.AdminSwapSettings(ctx, settings)
	if err != nil {
		return zero, explain(db, err)
	}
	v, err := fn(q)
	if err == nil && nested {
		settings.Settings = collect(before, func(r store.AdminSwapSettingsRow) string { return r.Was })
		_, err = q.AdminSwapSettings(ctx, settings)
	}
	if err == nil {
		err = tx.Commit(ctx)
	}
	if err != nil {
		return zero, explain(db, err)
	}
	crypt.Show(ctx, effect.KeysFor(ctx, db), &v)
	return v, nil
}

// beginner is a DB that is not itself a transaction.
type beginner interface {
	BeginTx(ctx context.Context, opts pgx.TxOptions) (pgx.Tx, error)
}

func begin(ctx context.Context, db DB) (tx pgx.Tx, nested bool, err error) {
	if db == nil {
		return nil, false, refuse(ErrInvalid, "db is nil")
	}
	if top, ok := db.(beginner); ok && !inTransaction(db) {
		tx, err = top.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
		return tx, false, err
	}
	// A second BEGIN does nothing, and its COMMIT would end the caller's transaction.
	if _, ok := db.(*pgx.Conn); ok {
		return nil, false, refuse(ErrInvalid, "the connection is in a transaction; pass its pgx.Tx instead")
	}
	tx, err = db.Begin(ctx)
	return tx, true, err
}

func inTransaction(db DB) bool {
	if conn, ok := db.(*pgx.Conn); ok {
		return conn.PgConn().TxStatus() != 'I'
	}
	_, top := db.(beginner)
	return !top
}

func explain(db DB, err error) error {
	if _, ok := errors.AsType[refusal](err); ok {
		return err
	}
	if store.SchemaMissing(err) {
		return fmt.Errorf("fencepost: the schema is missing or out of date; %s: %w", store.SchemaOf(db).Hint(store.MigrateHint), err)
	}
	return fmt.Errorf("fencepost: %w", err)
}
