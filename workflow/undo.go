package workflow

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Undo registers a job to run if this one ends dead or cancelled, whoever ends it.
// Register it before the step that it takes back, since a crash could come between
// the two, and let it ask [Happened] whether there is anything to take back.
//
// A job's undos run one after another, newest first. Each is enqueued exactly once,
// when the one before has ended in any way. A job that is parked on a call in doubt
// has not ended. Once undoing has begun, the job cannot be retried, and the steps
// that it made under a ledger.Scope return ledger.ErrUndone to any other caller.
func Undo[T any](ctx context.Context, key string, kind worker.Kind[T], args T) error {
	return step(ctx, key, "workflow.undo:"+key, func(ctx context.Context, a *execute.Attempt, tx pgx.Tx) error {
		enqueued, err := kind.Enqueue(ctx, tx, args)
		if err != nil {
			return err
		}
		return store.On(tx).HoldAsUndo(ctx, store.HoldAsUndoParams{JobID: a.JobID, Key: key, EnqueuedID: enqueued.ID})
	})
}

// Happened tells an undo whether a step of the job that it undoes took effect, and
// returns the step's result if it has one. key and scope are the step's; scope is
// empty for a step without ledger.Scope. A step with a scope counts as undone from
// then on, even if another job made it and the undone job only replayed it.
// Leaving out the scope of a step that had one is a permanent error, and so is the
// reverse. Any other wrong key or scope names a step that did not happen.
//
// If the step is an external call in doubt, the error is ledger.ErrInDoubt. Returned
// from the handler, it parks the undo until an operator answers for the call.
func Happened[T any](ctx context.Context, key, scope string) (result T, happened bool, err error) {
	a := execute.AttemptFrom(ctx)
	if a == nil {
		return result, false, retry.Permanent(errNoJob)
	}
	if err := input.Key("key", key); err != nil {
		return result, false, invalid(key, err)
	}
	named := scope != ""
	if !named {
		var undone int64
		if err := a.Env().Query(ctx, func(q *store.Queries) (err error) {
			undone, err = q.UndoneJob(ctx, a.JobID)
			return err
		}); err != nil {
			return result, false, fmt.Errorf("fencepost: find the job that this one undoes: %w", err)
		}
		if undone == 0 {
			return result, false, invalid(key, errors.New("this job is not an undo, so Happened needs the step's scope"))
		}
		scope = effect.JobScope(undone)
	} else if err := input.Key("scope", scope); err != nil {
		return result, false, invalid(key, err)
	}
	if result, happened, err = effect.Happened[T](ctx, effect.Request{Key: key, Scope: scope}); err == nil && !happened {
		err = checkScope(ctx, a, key, named)
	}
	if err != nil || !happened || !named {
		return result, happened, err
	}
	if err := a.Env().Query(ctx, func(q *store.Queries) error {
		return q.MarkUndone(ctx, store.MarkUndoneParams{Scope: scope, Key: key, UndoJobID: a.JobID})
	}); err != nil {
		return result, false, fmt.Errorf("fencepost: mark the step %.80q as undone: %w", key, err)
	}
	return result, true, nil
}

// checkScope refuses a question that missed its step by giving or leaving out a scope, since the
// undo would then take nothing back. Another named scope is no mistake: a job may have many.
func checkScope(ctx context.Context, a *execute.Attempt, key string, named bool) error {
	var scope string
	err := a.Env().Query(ctx, func(q *store.Queries) (err error) {
		scope, err = q.ScopeOfStep(ctx, store.ScopeOfStepParams{UndoJobID: a.JobID, Key: key})
		if errors.Is(err, pgx.ErrNoRows) {
			return nil
		}
		return err
	})
	switch own := strings.HasPrefix(scope, effect.JobScopePrefix); {
	case err != nil:
		return fmt.Errorf("fencepost: look for the step %.80q: %w", key, err)
	case own && named:
		return invalid(key, errors.New("the undone job made this step without a scope, so give Happened an empty one"))
	case scope != "" && !own && !named:
		return invalid(key, fmt.Errorf("the undone job made this step under the scope %.80q, so give Happened that scope", scope))
	}
	return nil
}
