package effect

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

// The user's function may set a role that cannot even parse the ledger's queries,
// and in some modes pgx parses all of a pipeline before it runs the first, which
// would restore the role. Such queries are prepared ahead where pgx keeps prepared
// statements, and otherwise the role is restored in a round trip of its own.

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

// prepareUserCommit must be called before the user's function.
func (lt *ledgerTx) prepareUserCommit(ctx context.Context) error {
	if execMode(lt.conn.Conn()) != pgx.QueryExecModeCacheStatement {
		return nil
	}
	var p store.Pipeline
	p.Add(lt.storeResult(ctx, ""), func(q *store.Queries) error { return q.SealLedger(ctx) })
	return p.Prepare(ctx, lt.conn.Conn())
}

func (lt *ledgerTx) storeResult(ctx context.Context, result string) store.Step {
	return func(q *store.Queries) error {
		return q.StoreResult(ctx, store.StoreResultParams{Address: lt.address, Result: result})
	}
}

// commitUserWork commits what the user's function wrote, with its result unless that is "", and closes lt.
func (lt *ledgerTx) commitUserWork(ctx context.Context, until time.Time, result string) error {
	ctx, cancel := userCommitContext(ctx, until)
	defer cancel()
	defer lt.close(ctx)
	var last []store.Step
	resumeRole := func(q *store.Queries) error { return q.ResumeRole(ctx) }
	if mode := execMode(lt.conn.Conn()); mode != pgx.QueryExecModeCacheDescribe && mode != pgx.QueryExecModeDescribeExec {
		last = append(last, resumeRole)
	} else if err := resumeRole(store.New(lt.tx)); err != nil {
		return err
	}
	if result != "" {
		last = append(last, lt.storeResult(ctx, result))
	}
	return lt.sendCommit(ctx, last...)
}

// userCommitContext bounds a COMMIT that runs the user's deferred checks, which may
// take all the time that the handler has. It ends commitTimeout after ctx or until.
func userCommitContext(ctx context.Context, until time.Time) (context.Context, context.CancelFunc) {
	detached, cancel := context.WithDeadline(context.WithoutCancel(ctx), time.Now().Add(max(time.Until(until), 0)).Add(commitTimeout))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-time.After(commitTimeout):
			cancel()
		case <-detached.Done():
		}
	})
	return detached, func() {
		stop()
		cancel()
	}
}
