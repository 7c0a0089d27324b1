package effect

import (
	"context"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/store"
)

var errPruned = errors.New("the row was pruned while it was being read")

// keepFor returns the steps that keep the row from the pruner until a job has
// completed. A row in the owner's own scope needs none, nor does one that only
// the owner has written.
func (e *effect) keepFor(ctx context.Context, row store.GetEffectRow, jobID int64) []store.Step {
	if e.Scope == "" || jobID == 0 || row.JobID == e.writer.JobID {
		return nil
	}
	return e.keep(ctx, store.KeepEffectParams{JobID: jobID})
}

// keep returns the step that makes a job or a request a user of the row.
func (e *effect) keep(ctx context.Context, user store.KeepEffectParams) []store.Step {
	user.Scope, user.Key = e.Scope, e.Key
	return []store.Step{func(q *store.Queries) error {
		kept, err := q.KeepEffect(ctx, user)
		if err == nil && !kept {
			return errPruned
		}
		return err
	}}
}

// keepReplayed must succeed before a replay is reported. If the row were pruned
// later, a retry would repeat the effect, and the completion would think it lost.
func (e *effect) keepReplayed(ctx context.Context, lt *ledgerTx, row store.GetEffectRow) error {
	steps := e.keepFor(ctx, row, e.writer.JobID)
	if request := e.owner.OwnScope(); e.writer.JobID == 0 && request != "" && e.Scope != "" {
		steps = e.keep(ctx, store.KeepEffectParams{Request: request})
	}
	if len(steps)+len(lt.fence) == 0 {
		return nil
	}
	if err := lt.commit(ctx, steps...); err != nil {
		return e.explain(ctx, e.wrap(fmt.Errorf("record the replay: %w", err)), lt.broken)
	}
	return nil
}
