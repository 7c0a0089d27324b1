package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/await"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/retry"
)

// Why [Await] has no result. The first two come with the job's last error, or the reason for its cancellation.
var (
	ErrJobDead      = errors.New("the job is dead")
	ErrJobCancelled = errors.New("the job was cancelled")
	// ErrJobNotFound means that the job has been pruned, or its transaction has not committed.
	ErrJobNotFound = errors.New("there is no such job")
)

// SetResult gives the job a result of up to 1 MiB of JSON, for [Await] and for the
// job's parent. It is stored with the job's completion, so it is kept only if this
// attempt completes. Of several calls, the last one counts.
func SetResult[T any](ctx context.Context, v T) error {
	a, err := runningAttempt(ctx, "SetResult")
	if err != nil {
		return err
	}
	data, err := input.Encode(v)
	if err == nil && len(data) > input.MaxJSON {
		err = fmt.Errorf("it is %d bytes as JSON; the limit is %d", len(data), input.MaxJSON)
	}
	if err != nil {
		return retry.Permanent(fmt.Errorf("fencepost: the job's result: %w", err))
	}
	a.SetResult(string(data))
	return nil
}

func runningAttempt(ctx context.Context, caller string) (*execute.Attempt, error) {
	a := execute.AttemptFrom(ctx)
	switch {
	case a == nil:
		return nil, retry.Permanent(fmt.Errorf("fencepost: %s needs the context that a worker passed to the handler of a single job; in a batch, use worker.ForJob", caller))
	case a.Lost():
		return nil, ErrLeaseLost
	}
	return a, nil
}

// Await waits until a job has completed, and returns what its handler gave to
// [SetResult], or the zero value if it gave nothing. It works in any process.
// Otherwise it returns [ErrJobDead], [ErrJobCancelled], [ErrJobNotFound], [ErrErased] or ctx's
// error. It waits on through an outage, and while the job is parked on a call in doubt.
//
// All the calls on one pool share one query, at most every 200 ms, and hold no
// connection in between. In a handler Await keeps its slot; use package workflow there.
func Await[R any](ctx context.Context, pool *pgxpool.Pool, jobID int64) (result R, err error) {
	if pool == nil {
		return result, errors.New("fencepost: worker.Await: the pool is nil")
	}
	ending, err := await.Job(ctx, pool, jobID)
	keys := effect.KeysFor(ctx, pool)
	switch {
	case err != nil:
	case ending.State == "":
		err = ErrJobNotFound
	case ending.State == job.Dead:
		err = withMessage(ErrJobDead, keys.ShowText(ctx, ending.Message))
	case ending.State == job.Cancelled:
		err = withMessage(ErrJobCancelled, keys.ShowText(ctx, ending.Message))
	case ending.Erased:
		err = ErrErased
	case ending.Result != "":
		result, err = crypt.Decode[R](ctx, keys, []byte(ending.Result))
	}
	if err != nil {
		return result, fmt.Errorf("fencepost: await job %d: %w", jobID, err)
	}
	return result, nil
}

func withMessage(err error, message string) error {
	if message == "" {
		return err
	}
	return fmt.Errorf("%w: %s", err, message)
}
