package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/enqueue"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// Spawn enqueues a child job for each of args, exactly once however often the
// handler runs, and returns them as a group. It takes what [worker.Kind.EnqueueMany]
// takes, and also [Detached]. With no args it returns an empty group, for [Add].
// The children have this job's tags, and any that worker.Tag adds.
// A replay ignores args and opts.
//
// A child whose unique key is taken is not enqueued. The job that holds the key
// joins the group in its place, as if it were detached. A child that could not start
// before this job has ended, because it has its ordered or debounce key, is refused.
func Spawn[T any](ctx context.Context, key string, kind worker.Kind[T], args []T, opts ...worker.Option) (*Group, error) {
	g := &Group{key: key}
	if err := add(ctx, g, key, "workflow.spawn:"+key, kind, items(args), opts); err != nil {
		return nil, err
	}
	return g, nil
}

// Add is [Spawn] into an existing group, for another page of children or another
// kind. key names the page within the group. A group that has been waited for to
// its end takes no more.
func Add[T any](ctx context.Context, g *Group, key string, kind worker.Kind[T], args []T, opts ...worker.Option) error {
	return AddEach(ctx, g, key, kind, items(args), opts...)
}

// AddEach is [Add] with options for each child, such as its own unique key, which apply after opts.
func AddEach[T any](ctx context.Context, g *Group, key string, kind worker.Kind[T], children []worker.Item[T], opts ...worker.Option) error {
	if g == nil || g.key == "" {
		return invalid(key, errors.New("the group must come from Spawn"))
	}
	// The length keeps the group "a" with the page "b:c" apart from "a:b" with "c".
	return add(ctx, g, key, fmt.Sprintf("workflow.add:%d:%s:%s", len(g.key), g.key, key), kind, children, opts)
}

// Detached is an option of [Spawn], [Add] and [AddEach]. Cancelling the parent
// leaves these children alone. They still count in the group.
func Detached() worker.Option { return detached{worker.Metadata(nil)} }

// detached wraps an option that changes nothing.
type detached struct{ worker.Option }

func hasDetached(opts []worker.Option) bool {
	return slices.ContainsFunc(opts, func(o worker.Option) bool {
		_, ok := o.(detached)
		return ok
	})
}

func items[T any](args []T) []worker.Item[T] {
	children := make([]worker.Item[T], len(args))
	for i := range args {
		children[i].Args = args[i]
	}
	return children
}

func add[T any](ctx context.Context, g *Group, key, ledgerKey string, kind worker.Kind[T], children []worker.Item[T], opts []worker.Option) error {
	if slices.ContainsFunc(children, func(c worker.Item[T]) bool { return hasDetached(c.Options) }) {
		return invalid(key, errors.New("Detached applies to a whole call, not to one child"))
	}
	return step(ctx, key, ledgerKey, func(ctx context.Context, a *execute.Attempt, tx pgx.Tx) error {
		jobs, err := kind.EnqueueEach(ctx, enqueue.InWorkflow{RowQuerier: tx}, children, inheriting(a, opts)...)
		if err != nil {
			return err
		}
		params := store.AddChildrenParams{ParentID: a.JobID, Key: g.key, Detached: hasDetached(opts)}
		for _, j := range jobs {
			if j.Duplicate {
				params.Twins = append(params.Twins, j.ID)
			} else {
				params.Ids = append(params.Ids, j.ID)
			}
		}
		refusal, err := store.On(tx).AddChildren(ctx, params)
		if refusal != "" {
			return invalid(key, errors.New(refusal))
		}
		return err
	})
}

// step runs fn once for the job, in a ledger transaction that also marks the job as part of a workflow.
func step(ctx context.Context, key, ledgerKey string, fn func(context.Context, *execute.Attempt, pgx.Tx) error) error {
	a, err := attemptFor(ctx, key)
	if err != nil {
		return err
	}
	return ledger.Once(ctx, ledgerKey, func(ctx context.Context, tx pgx.Tx) error {
		if err := fn(ctx, a, tx); err != nil {
			return err
		}
		// Last, since it locks the job's row until the commit.
		return store.On(tx).EnterWorkflow(ctx, store.EnterWorkflowParams{JobID: a.JobID, FencingToken: a.FencingToken, LeaseToken: a.LeaseToken})
	})
}
