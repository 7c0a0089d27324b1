package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/wait"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// One page of [Results] holds at most so many children, and about so many bytes.
const pageRows, pageBytes = 1000, 4 << 20

// Group is the children that a job has spawned under one key.
type Group struct{ key string }

// Summary counts a group's children by how they ended.
type Summary struct {
	Completed, Dead, Cancelled int64
}

// Wait returns the counts once every child has ended, in whatever way, and
// [ErrWaiting] until then. A child that is parked on a call in doubt has not ended.
//
// A dead or cancelled child that is retried before then is waited for again.
// Afterwards the summary and the [Results] never change.
func (g *Group) Wait(ctx context.Context) (Summary, error) {
	if g == nil || g.key == "" {
		return Summary{}, invalid("", errors.New("the group must come from Spawn"))
	}
	f, err := look(ctx, wait.Spec{Key: g.key, Type: wait.Children})
	if err != nil {
		return Summary{}, err
	}
	return input.Decode[Summary]([]byte(f.Result))
}

// Child is how one child of a group ended.
type Child[R any] struct {
	JobID int64
	// State is "completed", "dead" or "cancelled".
	State string
	// Result is what a completed child gave to worker.SetResult, or else the zero value.
	Result R
	// Error and Args are those of a child that did not complete.
	Error string
	Args  json.RawMessage
}

// Results goes through a group's children in the order of their ids, a page at
// a time. It first waits as [Group.Wait] does. The results are kept with the
// parent, even if the children have been pruned.
//
// An error is the last thing that it yields, unless it is that of a result which
// does not decode into an R, or ledger.ErrErased: that comes with its child, and the others follow.
func Results[R any](ctx context.Context, g *Group) iter.Seq2[Child[R], error] {
	return func(yield func(Child[R], error) bool) {
		if _, err := g.Wait(ctx); err != nil {
			yield(Child[R]{}, err)
			return
		}
		a := execute.AttemptFrom(ctx)
		params := store.EndedChildrenParams{ParentID: a.JobID, Key: g.key, MostRows: pageRows, MostBytes: pageBytes}
		for {
			var page []store.EndedChildrenRow
			if err := a.Env().Query(ctx, func(q *store.Queries) (err error) {
				page, err = q.EndedChildren(ctx, params)
				return err
			}); err != nil {
				yield(Child[R]{}, fmt.Errorf("fencepost: read the children of %.80q: %w", g.key, err))
				return
			}
			if len(page) == 0 {
				return
			}
			for _, row := range page {
				row, err := decryptChild(ctx, a.Env().Keys, row)
				if err != nil {
					yield(Child[R]{}, fmt.Errorf("fencepost: child %d of %.80q: %w", row.ChildID, g.key, err))
					return
				}
				if params.AfterID = row.ChildID; !yield(childOf[R](row)) {
					return
				}
			}
		}
	}
}

func childOf[R any](row store.EndedChildrenRow) (c Child[R], err error) {
	if row.Erased {
		return Child[R]{JobID: row.ChildID, State: row.State}, retry.Permanent(fmt.Errorf("fencepost: job %d: %w", row.ChildID, worker.ErrErased))
	}
	c = Child[R]{JobID: row.ChildID, State: row.State, Error: row.Error}
	if row.Args != "" {
		c.Args = json.RawMessage(row.Args)
	}
	if row.Result != "" {
		if c.Result, err = input.Decode[R]([]byte(row.Result)); err != nil {
			err = fmt.Errorf("fencepost: the result of job %d: %w", row.ChildID, err)
		}
	}
	return c, err
}

func decryptChild(ctx context.Context, k *crypt.Keys, row store.EndedChildrenRow) (store.EndedChildrenRow, error) {
	result, resultErr := k.DecryptJSON(ctx, []byte(row.Result))
	args, argsErr := k.DecryptJSON(ctx, []byte(row.Args))
	message, messageErr := k.DecryptText(ctx, row.Error)
	row.Result, row.Args, row.Error = string(result), string(args), message
	return row, cmp.Or(resultErr, argsErr, messageErr)
}
