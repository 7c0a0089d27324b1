package effect

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

// commitTimeout bounds the ledger's own COMMIT, which does not heed the handler's
// context: cancelling it would only turn a known outcome into an unknown one.
const commitTimeout = 15 * time.Second

// txPool is where a ledger transaction gets its connection: a pgx pool or a *sql.DB.
type txPool interface {
	borrow(ctx context.Context) (driverTx, error)
	// size is how many connections the pool may hold that a restart has spoiled.
	size() int
	// waits is a count that grows when a caller waits in vain for a connection.
	waits() int64
}

// driverTx is a transaction on a borrowed connection. It holds what differs
// between pgx and database/sql, and decides nothing about effects.
type driverTx interface {
	store.DBTX
	// begin runs BEGIN and first, and commit runs last and COMMIT, each in as few round trips as it can.
	begin(ctx context.Context, level pgx.TxIsoLevel, first store.Step) error
	commit(ctx context.Context, last ...store.Step) error
	// release rolls back whatever was not committed and gives the connection back, or
	// closes it if discard is true. It reports whether the connection is gone.
	release(ctx context.Context, discard bool) (broken bool)

	// beforeUser comes before the user's function, with the steps that may follow it.
	beforeUser(ctx context.Context, later ...store.Step) error
	// endedByUser reports whether the function, which returned err, is known to have
	// ended the transaction. If it is not known, the seal will tell.
	endedByUser(ctx context.Context, err error) bool
	// parsesAhead reports whether commit parses all of its steps before it runs the first.
	parsesAhead() bool
}

// pool returns the pool that the call's transaction runs on.
func (e *effect) pool() txPool {
	if e.DB != nil {
		return sqlPool{e.DB, e.env}
	}
	return pgxPool{e.env}
}

// ledgerTx is a ledger transaction, whose commit the database fences.
type ledgerTx struct {
	// tx is nil after close.
	tx driverTx
	// readOnly is true if the connection leads to a server that takes no writes.
	readOnly bool
	// fresh is true if the transaction inserted the effect's row.
	fresh bool
	// address is the ctid of that row.
	address string
	// fence is the steps that come before every commit, for a transaction of several jobs.
	fence []store.Step
	// broken is true if the connection was lost; it is known after close.
	broken bool
}

// open begins a transaction and takes the effect's key. If the key was taken
// already, it returns that row, locked if the effect is an external call.
func (e *effect) open(ctx context.Context, idempotencyKey string) (lt *ledgerTx, row store.GetEffectRow, err error) {
	lt, err = e.begin(ctx, func(lt *ledgerTx) (err error) {
		row, err = e.takeKey(ctx, lt, idempotencyKey)
		return err
	})
	if batch, ok := e.owner.(*BatchOwner); ok && err == nil {
		lt.fence = batch.shareRows(ctx, e.Key, e.Scope)
	}
	return lt, row, err
}

// begin borrows a connection for take, which begins the transaction.
func (e *effect) begin(ctx context.Context, take func(*ledgerTx) error) (*ledgerTx, error) {
	// Nothing has happened yet, so it is safe to go through connections that a
	// restart or failover has spoiled, and to start over after a lost race.
	for tries, most := 1, 0; ; tries++ {
		tx, err := e.pool().borrow(ctx)
		if err != nil {
			return nil, e.explain(ctx, e.wrap(err), false)
		}
		lt := &ledgerTx{tx: tx}
		if err = take(lt); err == nil {
			return lt, nil
		}
		lt.readOnly = store.Code(err) == store.CodeReadOnly
		most = max(most, e.pool().size())
		lt.close(ctx)
		again := lt.broken || store.Code(err) == store.CodeSerialization || errors.Is(err, pgx.ErrNoRows)
		if e.stale {
			return nil, err
		}
		if !again || ctx.Err() != nil || tries > most {
			return nil, e.explain(ctx, e.wrap(err), lt.broken)
		}
	}
}

func (e *effect) takeKey(ctx context.Context, lt *ledgerTx, idempotencyKey string) (row store.GetEffectRow, err error) {
	w, id := e.writer, e.id()
	fingerprint := e.Fingerprint.stored(e.keys)
	var inserted []store.OpenEffectRow
	err = lt.tx.begin(ctx, e.Isolation, func(q *store.Queries) (err error) {
		inserted, err = q.OpenEffect(ctx, store.OpenEffectParams{
			JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken, Attempt: w.Attempt,
			Scope: id.Scope, Key: id.Key, Method: e.method, Fingerprint: fingerprint.JSON, ContentHash: fingerprint.Content,
			IdempotencyKey: idempotencyKey, IdleMs: e.idleMillis(), Tags: e.storedTags(), ResultShape: e.resultShape,
		})
		return err
	})
	if err != nil {
		return row, err
	}
	if lt.fresh = len(inserted) == 1; lt.fresh {
		lt.address = inserted[0].Address
		return row, nil
	}

	// These are statements of their own because the insert's snapshot is older
	// than the commit of a rival that it waited for.
	if err := e.checkOwner(ctx, lt); err != nil {
		return row, err
	}
	q := store.On(lt.tx)
	if e.method == methodExternal {
		if err := q.LockEffect(ctx, store.LockEffectParams(id)); err != nil {
			return row, err
		}
	}
	return e.read(ctx, q)
}

// checkOwner returns ErrLeaseLost unless the owner's lease is live.
func (e *effect) checkOwner(ctx context.Context, lt *ledgerTx) error {
	ownership, err := e.owner.CheckOwnership(ctx, lt.tx)
	if err == nil && ownership.Reason != "" {
		return e.reportStale(ctx, ownership)
	}
	return err
}

// commit runs the last steps, the seal and COMMIT, and closes lt.
func (lt *ledgerTx) commit(ctx context.Context, last ...store.Step) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTimeout)
	defer cancel()
	return lt.sendCommit(ctx, last...)
}

// sendCommit is commit, for as long as ctx lasts.
func (lt *ledgerTx) sendCommit(ctx context.Context, last ...store.Step) error {
	defer lt.close(ctx)
	return lt.tx.commit(ctx, append(append(last, lt.fence...), seal(ctx))...)
}

func seal(ctx context.Context) store.Step {
	return func(q *store.Queries) error { return q.SealLedger(ctx) }
}

// close rolls back whatever was not committed and returns the connection. It
// may be called again.
func (lt *ledgerTx) close(ctx context.Context) {
	if lt.tx != nil {
		lt.broken, lt.tx = lt.tx.release(ctx, lt.readOnly), nil
	}
}
