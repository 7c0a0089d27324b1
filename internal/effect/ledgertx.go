package effect

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// commitTimeout bounds the ledger's own COMMIT, which does not heed the handler's
// context: cancelling it would only turn a known outcome into an unknown one.
const commitTimeout = 15 * time.Second

// ledgerTx is a ledger transaction, whose commit the database fences.
type ledgerTx struct {
	conn *pgxpool.Conn
	tx   pgx.Tx
	// ownName is the connection's application_name outside the transaction.
	ownName string
	// fresh is true if the transaction inserted the effect's row.
	fresh bool
	// address is the ctid of that row.
	address string
	// broken is true if the connection was lost; it is known after close.
	broken bool
}

// open begins a transaction and takes the effect's key. If the key was taken
// already, it returns that row, locked if the effect is an external call.
func (e *effect) open(ctx context.Context, idempotencyKey string) (*ledgerTx, store.GetEffectRow, error) {
	// Nothing has happened yet, so it is safe to go through connections that a
	// restart or failover has spoiled, and to start over after a lost race.
	for tries := 1; ; tries++ {
		conn, err := e.env.Borrower.Acquire(ctx, e.env.Pool)
		if err != nil {
			return nil, store.GetEffectRow{}, e.explain(ctx, e.wrap(err), false)
		}
		lt := &ledgerTx{conn: conn, ownName: applicationName(conn.Conn())}
		row, err := e.takeKey(ctx, lt, idempotencyKey)
		if err == nil {
			return lt, row, nil
		}
		if store.Code(err) == store.CodeReadOnly {
			_ = conn.Conn().Close(ctx)
		}
		lt.close(ctx)
		again := lt.broken || store.Code(err) == store.CodeSerialization || errors.Is(err, pgx.ErrNoRows)
		if e.stale {
			return nil, row, err
		}
		if !again || ctx.Err() != nil || tries > int(e.env.Pool.Stat().MaxConns()) {
			return nil, row, e.explain(ctx, e.wrap(err), lt.broken)
		}
	}
}

func (e *effect) takeKey(ctx context.Context, lt *ledgerTx, idempotencyKey string) (row store.GetEffectRow, err error) {
	w, id := e.writer, e.id()
	var inserted []store.OpenEffectRow
	var p store.Pipeline
	p.Begin(e.Isolation)
	p.Add(func(q *store.Queries) (err error) {
		inserted, err = q.OpenEffect(ctx, store.OpenEffectParams{
			JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, Attempt: w.Attempt,
			Scope: id.Scope, Key: id.Key, Method: e.method, Fingerprint: e.Fingerprint.JSON, ContentHash: e.Fingerprint.Content,
			IdempotencyKey: idempotencyKey, IdleMs: e.idleMillis(),
		})
		return err
	})
	if lt.tx, err = p.Send(ctx, lt.conn.Conn()); err != nil {
		return row, err
	}
	if lt.fresh = len(inserted) == 1; lt.fresh {
		lt.address = inserted[0].Address
		return row, nil
	}

	// These are statements of their own because the insert's snapshot is older
	// than the commit of a rival that it waited for.
	ownership, err := e.owner.CheckOwnership(ctx, lt.tx)
	if err != nil {
		return row, err
	}
	if ownership.Reason != "" {
		return row, e.reportStale(ctx, ownership)
	}
	q := store.New(lt.tx)
	if e.method == methodExternal {
		if err := q.LockEffect(ctx, store.LockEffectParams(id)); err != nil {
			return row, err
		}
	}
	return q.GetEffect(ctx, id)
}

// commit runs the last steps, the seal and COMMIT in one round trip, and closes lt.
func (lt *ledgerTx) commit(ctx context.Context, last ...store.Step) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	return lt.sendCommit(ctx, last...)
}

// sendCommit is commit, for as long as ctx lasts.
func (lt *ledgerTx) sendCommit(ctx context.Context, last ...store.Step) error {
	defer lt.close(ctx)
	var p store.Pipeline
	p.Add(last...)
	p.Add(func(q *store.Queries) error { return q.SealLedger(ctx) })
	p.Commit()
	_, err := p.Send(ctx, lt.conn.Conn())
	return err
}

// close rolls back whatever was not committed and returns the connection. It
// may be called again.
func (lt *ledgerTx) close(ctx context.Context) {
	if lt.conn == nil {
		return
	}
	if conn := lt.conn.Conn(); lt.tx != nil && !conn.IsClosed() && conn.PgConn().TxStatus() != 'I' {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
		defer cancel()
		_ = lt.tx.Rollback(ctx) // on failure pgx closes the connection, which rolls back too
	}
	lt.broken = lt.conn.Conn().IsClosed()
	lt.conn.Release()
	lt.conn = nil
}
