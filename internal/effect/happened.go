package effect

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Happened is workflow.Happened, for a request that names its scope.
func Happened[T any](ctx context.Context, req Request) (result T, happened bool, err error) {
	e, err := newEffect(ctx, methodExternal, req)
	if err != nil {
		return result, false, err
	}
	var row store.GetEffectRow
	read := func(q *store.Queries) (err error) {
		row, err = q.GetEffect(ctx, e.id())
		return err
	}
	err = e.env.Query(ctx, read)
	if err == nil && needsAnswer(row) && (row.State != stateCalling || !row.WriterLive) {
		// Read again behind the row's lock, which orders the parking against an operator's answer.
		err = e.env.Query(ctx, func(q *store.Queries) error {
			return q.ParkOnCall(ctx, store.ParkOnCallParams{
				JobID: e.writer.JobID, FencingToken: e.writer.FencingToken, LeaseToken: e.writer.LeaseToken, Scope: e.Scope, Key: e.Key,
			})
		}, read)
	}
	if err == nil {
		row, err = e.decrypt(ctx, row)
	}
	switch {
	case errors.Is(err, pgx.ErrNoRows), err == nil && row.State == stateNotApplied:
		return result, false, nil
	case err != nil:
		return result, false, e.explain(ctx, e.wrap(err), false)
	case row.State == stateCalling && row.WriterLive:
		return result, false, e.inProgress(row.JobID)
	case needsAnswer(row):
		return result, false, e.inDoubt("an undo cannot tell whether the call happened, or what it returned")
	case row.Erased:
		err = e.erased()
	case row.Result != nil:
		result, err = decode[T](e, row.Result)
	}
	return result, true, err
}

// needsAnswer is fencepost.awaits_answer.
func needsAnswer(row store.GetEffectRow) bool {
	return row.Method == methodExternal && row.State != stateNotApplied && (row.State != stateDone || row.Result == nil)
}
