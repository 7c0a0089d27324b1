package effect

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/store"
)

var errTxDone = errors.New("the function called Commit or Rollback on its *sql.Tx, so nothing was committed; " +
	"OnceSQL ends the transaction itself when the function returns")

var errNotPgx = errors.New("the driver is not pgx")

var sqlLevels = map[pgx.TxIsoLevel]sql.IsolationLevel{
	pgx.ReadCommitted:  sql.LevelReadCommitted,
	pgx.RepeatableRead: sql.LevelRepeatableRead,
	pgx.Serializable:   sql.LevelSerializable,
}

// sqlPool is the caller's *sql.DB as a [txPool].
type sqlPool struct {
	db  *sql.DB
	env *Env
}

func (p sqlPool) borrow(ctx context.Context) (driverTx, error) {
	if err := checkSameDatabase(ctx, p.db, p.env); err != nil {
		return nil, conn.SnoozeIfRefused(err)
	}
	c, err := p.db.Conn(ctx)
	if err != nil {
		return nil, conn.SnoozeIfRefused(err)
	}
	return &sqlTx{conn: c, schema: p.env.Schema()}, nil
}

func (p sqlPool) size() int {
	stats := p.db.Stats()
	if stats.MaxOpenConnections > 0 {
		return stats.MaxOpenConnections
	}
	return stats.OpenConnections + 1 // database/sql may have dropped the one that failed
}

func (p sqlPool) waits() int64 { return p.db.Stats().WaitCount }

// sqlTx is the [driverTx] of database/sql. It holds a *sql.Conn, so that the
// connection stays its own if the user's function ends the *sql.Tx.
type sqlTx struct {
	store.DBTX
	conn *sql.Conn
	tx   *sql.Tx
	// schema is that of the ledger's pool, whatever the *sql.DB says.
	schema store.Schema
	// abort ends the context that tx began with, under which drivers commit and roll back.
	abort              context.CancelFunc
	aborted, committed bool
}

// Schema tells [store.On] where the ledger is.
func (t *sqlTx) Schema() store.Schema { return t.schema }

// under makes a call of the driver that takes no context, and aborts it if ctx ends.
func (t *sqlTx) under(ctx context.Context, call func() error) error {
	stop := context.AfterFunc(ctx, t.abort)
	err := call()
	t.aborted = !stop()
	return err
}

func (t *sqlTx) begin(ctx context.Context, level pgx.TxIsoLevel, first store.Step) error {
	// Under ctx itself, a cancellation would interrupt the COMMIT and leave its outcome unknown.
	detached, abort := context.WithCancel(context.WithoutCancel(ctx))
	t.abort = abort
	err := t.under(ctx, func() (err error) {
		t.tx, err = t.conn.BeginTx(detached, &sql.TxOptions{Isolation: sqlLevels[level]})
		return err
	})
	if t.aborted {
		return ctx.Err()
	}
	if err != nil {
		return err
	}
	t.DBTX = store.SQL(t.tx)
	return t.run(ctx, first)
}

// onPgx calls fn with the connection if its driver is pgx's, and otherwise returns errNotPgx.
func (t *sqlTx) onPgx(fn func(*pgx.Conn) error) error {
	return t.conn.Raw(func(driverConn any) error {
		if c, ok := driverConn.(interface{ Conn() *pgx.Conn }); ok {
			return fn(c.Conn())
		}
		return errNotPgx
	})
}

// run sends steps in one round trip if the driver has pipelines.
func (t *sqlTx) run(ctx context.Context, steps ...store.Step) error {
	err := t.onPgx(func(conn *pgx.Conn) error {
		p := store.Pipeline{Schema: &t.schema}
		p.Add(steps...)
		_, err := p.Send(ctx, conn)
		return err
	})
	if errors.Is(err, errNotPgx) {
		return store.RunSQL(ctx, t.schema, t.tx, steps...)
	}
	return err
}

func (t *sqlTx) commit(ctx context.Context, last ...store.Step) error {
	switch err := t.run(ctx, last...); {
	case store.Code(err) == store.CodeTampered && errors.Is(t.under(ctx, t.tx.Rollback), sql.ErrTxDone):
		return sql.ErrTxDone // a pipeline goes round the *sql.Tx, which would have said so
	case err != nil && store.Code(err) == "":
		return fmt.Errorf("%w (the connection failed, or the function left rows open)", err)
	case err != nil:
		return err
	}
	err := t.under(ctx, t.tx.Commit)
	if t.committed = err == nil; t.aborted && !t.committed {
		return ctx.Err() // not the ErrTxDone that database/sql may give, which would blame the function
	}
	return err
}

func (t *sqlTx) release(ctx context.Context, discard bool) (broken bool) {
	defer t.abort()
	defer func() { _ = t.conn.Close() }() // it fails only if database/sql has closed it already
	if t.committed {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	rolledBack := t.tx != nil && !t.aborted && t.under(ctx, t.tx.Rollback) == nil
	if t.aborted {
		return true // database/sql is closing the *sql.Conn, and any other use of it would race with that
	}
	// Drivers do not agree on the error for a lost connection, so ask the connection.
	if !discard && (rolledBack || t.conn.PingContext(ctx) == nil) {
		return false
	}
	_ = t.conn.Raw(func(any) error { return driver.ErrBadConn }) // the way to make database/sql close it
	return true
}

func (t *sqlTx) beforeUser(ctx context.Context, later ...store.Step) error {
	if err := t.onPgx(func(conn *pgx.Conn) error { return prepare(ctx, t.schema, conn, later) }); !errors.Is(err, errNotPgx) {
		return err
	}
	return nil
}

// endedByUser asks the server, but only after an error, when no seal follows. It ignores
// tx.Rollback before an error is returned, which is a habit and does no harm.
func (t *sqlTx) endedByUser(ctx context.Context, err error) bool {
	if err == nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	inLedger, readErr := store.On(t).InLedger(ctx)
	if errors.Is(readErr, sql.ErrTxDone) {
		return errors.Is(err, sql.ErrTxDone) // it went on after ending the transaction, as it would on every try
	}
	return readErr == nil && !inLedger
}

func (t *sqlTx) parsesAhead() (ahead bool) {
	_ = t.onPgx(func(conn *pgx.Conn) error {
		ahead = parsesAhead(conn)
		return nil
	})
	return ahead
}
