package effect

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var (
	errNotYours = errors.New("fencepost: Once commits or rolls back its transaction itself; return nil or an error from the function")
	errEnded    = errors.New("the function ended Once's transaction with SQL of its own, such as COMMIT or ROLLBACK")
)

// userTx is the transaction as Once's function sees it. It refuses to run
// anything outside the ledger's transaction, where a write would commit unfenced.
type userTx struct {
	pgx.Tx
	// returned is set when the function returns and the connection moves on.
	returned  *atomic.Bool
	savepoint bool
	// tagged is true if the server reported the transaction's tag in place of ownName.
	tagged  bool
	ownName string
}

// applicationName costs no round trip: the server reports every change.
func applicationName(conn *pgx.Conn) string {
	return conn.PgConn().ParameterStatus("application_name")
}

// ended reports whether the ledger's transaction is over. After ROLLBACK AND CHAIN
// the connection is still in a transaction, but its tag is gone. A failed
// transaction loses the tag too, and runs nothing anyway.
func (t userTx) ended() bool {
	status := t.Conn().PgConn().TxStatus()
	return status == 'I' || status == 'T' && t.tagged && applicationName(t.Conn()) == t.ownName
}

func (t userTx) usable() error {
	if t.returned.Load() {
		return pgx.ErrTxClosed
	}
	if t.ended() {
		return errEnded
	}
	return nil
}

func (t userTx) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	inner, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	t.Tx, t.savepoint = inner, true
	return t, nil
}

func (t userTx) Commit(ctx context.Context) error { return t.end(ctx, t.Tx.Commit) }

func (t userTx) Rollback(ctx context.Context) error { return t.end(ctx, t.Tx.Rollback) }

func (t userTx) end(ctx context.Context, end func(context.Context) error) error {
	if !t.savepoint {
		return errNotYours
	}
	if err := t.usable(); err != nil {
		return err
	}
	return end(ctx)
}

func (t userTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := t.usable(); err != nil {
		return pgconn.CommandTag{}, err
	}
	return t.Tx.Exec(ctx, sql, args...)
}

func (t userTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := t.usable(); err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).Query()
	}
	return t.Tx.Query(ctx, sql, args...)
}

func (t userTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := t.usable(); err != nil {
		return pgx.FailedBatchResults(&pgx.Batch{}, err).QueryRow()
	}
	return t.Tx.QueryRow(ctx, sql, args...)
}

func (t userTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if err := t.usable(); err != nil {
		return pgx.FailedBatchResults(b, err)
	}
	return t.Tx.SendBatch(ctx, b)
}

func (t userTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := t.usable(); err != nil {
		return 0, err
	}
	return t.Tx.CopyFrom(ctx, table, columns, rows)
}

func (t userTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if err := t.usable(); err != nil {
		return nil, err
	}
	return t.Tx.Prepare(ctx, name, sql)
}
