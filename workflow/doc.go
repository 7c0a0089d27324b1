// Package workflow lets a handler sleep, wait for signals and children, and undo its steps.
//
// A workflow is an ordinary handler. Each time it runs, it runs from the top, and
// finds its finished steps and waits by their keys. So put every effect in a call
// of package ledger, and give each step and wait a key of its own, of 1 to 200 bytes.
//
// While a wait is open it returns [ErrWaiting], and the handler returns that. The
// job then holds no goroutine, connection or slot, and spends no attempt, until the
// wait is over and the handler runs again:
//
//	if err := workflow.Sleep(ctx, "grace", 72*time.Hour); err != nil {
//		return err
//	}
package workflow

import (
	"context"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/retry"
)

// maxKey leaves room in a ledger key for a prefix, a group's key and a page's.
const maxKey = 200

var (
	// ErrWaiting is behind the error of a wait that is not over. Return it from
	// the handler, wrapped or not. Joined with a real error, it counts as that
	// error. A handler that returns nil while a wait is open waits all the same.
	ErrWaiting = job.ErrWaiting

	// ErrTimeout means that no signal came in time. Every replay of the wait returns it too.
	ErrTimeout = errors.New("fencepost: the wait timed out")

	errNoJob = errors.New("fencepost: a workflow call needs the context that a worker passed to the handler of a single job; in a batch, use worker.ForJob")
)

// attemptFor returns the attempt that a call with this key acts for.
func attemptFor(ctx context.Context, key string) (*execute.Attempt, error) {
	a := execute.AttemptFrom(ctx)
	if a == nil {
		return nil, retry.Permanent(errNoJob)
	}
	err := input.Text("key", key)
	if key == "" || len(key) > maxKey {
		err = fmt.Errorf("the key is %d bytes; it must be 1 to %d", len(key), maxKey)
	}
	if outer, inside := effect.Inside(ctx); inside {
		err = fmt.Errorf("it cannot be made inside the ledger call %q", outer)
	}
	return a, invalid(key, err)
}

// invalid turns a caller's mistake, if there is one, into a permanent error.
func invalid(key string, err error) error {
	if err == nil {
		return nil
	}
	return retry.Permanent(fmt.Errorf("fencepost: workflow call %.80q: %w", key, err))
}
