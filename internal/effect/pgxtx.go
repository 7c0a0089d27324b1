package effect

import (
	"context"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// pgxPool is the owner's pool as a [txPool].
type pgxPool struct{ env *Env }

func (p pgxPool) borrow(ctx context.Context) (driverTx, error) {
	conn, err := p.env.Borrower.Acquire(ctx, p.env.Pool)
	if err != nil {
		return nil, err
	}
	return &pgxTx{conn: conn, ownName: applicationName(conn.Conn())}, nil
}

func (p pgxPool) size() int { return int(p.env.Pool.Stat().MaxConns()) }

func (p pgxPool) waits() int64 { return p.env.Pool.Stat().CanceledAcquireCount() }

// pgxTx is the [driverTx] of pgx. It begins in one round trip and commits in another.
type pgxTx struct {
	pgx.Tx
	conn *pgxpool.Conn
	// ownName is the connection's application_name outside the transaction.
	ownName string
	// tagged and returned are those of a [userTx].
	tagged   bool
	returned atomic.Bool
}

func (t *pgxTx) begin(ctx context.Context, level pgx.TxIsoLevel, first store.Step) (err error) {
	var p store.Pipeline
	p.Begin(level)
	p.Add(first)
	t.Tx, err = p.Send(ctx, t.conn.Conn())
	t.tagged = applicationName(t.conn.Conn()) != t.ownName
	return err
}

func (t *pgxTx) commit(ctx context.Context, last ...store.Step) error {
	var p store.Pipeline
	p.Add(last...)
	p.Commit()
	_, err := p.Send(ctx, t.conn.Conn())
	return err
}

func (t *pgxTx) release(ctx context.Context, discard bool) (broken bool) {
	t.returned.Store(true) // after a panic too
	defer t.conn.Release()
	conn := t.conn.Conn()
	if discard {
		_ = conn.Close(ctx)
	}
	if t.Tx != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		_ = t.Rollback(ctx) // on failure pgx closes the connection, which rolls back too
	}
	return conn.IsClosed()
}

func (t *pgxTx) forUser() userTx {
	return userTx{Tx: t.Tx, returned: &t.returned, ownName: t.ownName, tagged: t.tagged}
}

func (t *pgxTx) endedByUser(context.Context, error) bool {
	t.returned.Store(true)
	return !t.conn.Conn().IsClosed() && t.forUser().ended()
}

func (t *pgxTx) beforeUser(ctx context.Context, later ...store.Step) error {
	return prepare(ctx, store.SchemaOf(t.conn), t.conn.Conn(), later)
}

func (t *pgxTx) parsesAhead() bool { return parsesAhead(t.conn.Conn()) }

// prepare parses steps now if conn keeps prepared statements, since a role that
// the user's function sets may not be allowed to parse them.
func prepare(ctx context.Context, schema store.Schema, conn *pgx.Conn, steps []store.Step) error {
	if execMode(conn) != pgx.QueryExecModeCacheStatement {
		return nil
	}
	p := store.Pipeline{Schema: &schema}
	p.Add(steps...)
	return p.Prepare(ctx, conn)
}

func parsesAhead(conn *pgx.Conn) bool {
	mode := execMode(conn)
	return mode == pgx.QueryExecModeCacheDescribe || mode == pgx.QueryExecModeDescribeExec
}

// execMode returns the connection's mode. It is kept, because Config makes a deep copy.
func execMode(conn *pgx.Conn) pgx.QueryExecMode {
	const key = "fencepost.exec_mode"
	data := conn.PgConn().CustomData()
	mode, ok := data[key].(pgx.QueryExecMode)
	if !ok {
		mode = conn.Config().DefaultQueryExecMode
		data[key] = mode
	}
	return mode
}
