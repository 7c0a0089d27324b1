package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// commitTimeout bounds COMMIT, which does not heed the handler's context:
// cancelling it would only turn a known outcome into an unknown one.
const commitTimeout = 15 * time.Second

// gated is a ledger transaction, whose commit the database fences.
type gated struct {
	conn *pgxpool.Conn
	tx   pgx.Tx
	// ownName is the connection's application_name outside the transaction.
	ownName string
	// fresh is true if the transaction inserted the effect's row.
	fresh bool
	// broken is true if the connection was lost; it is known after close.
	broken bool
}

// open begins a transaction and takes the effect's key. If the key was taken
// already, it returns that row, locked if the effect is an external call.
func (e *effect) open(ctx context.Context, idempotencyKey string) (*gated, store.GetEffectRow, error) {
	// Nothing has happened yet, so it is safe to go through connections that a
	// restart or failover has spoiled, and to start over after a lost race.
	for tries := 1; ; tries++ {
		conn, err := e.claim.Pool.Acquire(ctx)
		if err != nil {
			return nil, store.GetEffectRow{}, e.explain(ctx, e.wrap(err), false)
		}
		g := &gated{conn: conn, ownName: applicationName(conn.Conn())}
		row, err := e.take(ctx, g, idempotencyKey)
		if err == nil {
			return g, row, nil
		}
		if store.Code(err) == store.CodeReadOnly {
			_ = conn.Conn().Close(ctx)
		}
		g.close(ctx)
		again := g.broken || store.Code(err) == store.CodeSerialization || errors.Is(err, pgx.ErrNoRows)
		if e.blocked {
			return nil, row, err
		}
		if !again || ctx.Err() != nil || tries > int(e.claim.Pool.Stat().MaxConns()) {
			return nil, row, e.explain(ctx, e.wrap(err), g.broken)
		}
	}
}

func (e *effect) take(ctx context.Context, g *gated, idempotencyKey string) (row store.GetEffectRow, err error) {
	c, id := e.claim, e.id()
	var inserted int64
	var p store.Pipeline
	p.Begin(e.isolation)
	p.Add(func(q *store.Queries) (err error) {
		inserted, err = q.OpenEffect(ctx, store.OpenEffectParams{
			JobID: c.JobID, FencingToken: c.FencingToken, LeaseToken: c.LeaseToken, Attempt: c.Attempt,
			Scope: id.Scope, Key: id.Key, Method: e.method, Fingerprint: e.fingerprint,
			IdempotencyKey: idempotencyKey, IdleMs: e.idleMillis(),
		})
		return err
	})
	if g.tx, err = p.Send(ctx, g.conn.Conn()); err != nil {
		return row, err
	}
	if g.fresh = inserted == 1; g.fresh {
		return row, nil
	}

	// These are statements of their own because the insert's snapshot is older
	// than the commit of a rival that it waited for.
	verdict, err := e.judge(ctx, g.tx)
	if err != nil {
		return row, err
	}
	if verdict.Reason != "" {
		return row, e.block(ctx, verdict)
	}
	q := store.New(g.tx)
	if e.method == methodExternal {
		if err := q.LockEffect(ctx, store.LockEffectParams(id)); err != nil {
			return row, err
		}
	}
	return q.GetEffect(ctx, id)
}

// commit runs the last steps, the seal and COMMIT in one round trip, and closes g.
func (g *gated) commit(ctx context.Context, last ...store.Step) error {
	defer g.close(ctx)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	var p store.Pipeline
	p.Add(last...)
	p.Add(func(q *store.Queries) error { return q.SealLedger(ctx) })
	p.Commit()
	_, err := p.Send(ctx, g.conn.Conn())
	return err
}

// close rolls back whatever was not committed and returns the connection. It
// may be called again.
func (g *gated) close(ctx context.Context) {
	if g.conn == nil {
		return
	}
	if conn := g.conn.Conn(); g.tx != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
		defer cancel()
		_ = g.tx.Rollback(ctx) // on failure pgx closes the connection, which rolls back too
	}
	g.broken = g.conn.Conn().IsClosed()
	g.conn.Release()
	g.conn = nil
}
