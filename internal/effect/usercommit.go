package effect

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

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
	// The function may have set a role that cannot even parse the ledger's queries.
	if !lt.tx.parsesAhead() {
		last = append(last, resumeRole)
	} else if err := resumeRole(store.On(lt.tx)); err != nil {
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
