package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
)

const (
	defaultBatchSize = 100
	maxBatchSize     = 1000
	maxBatchWait     = time.Hour
)

// Batch says how [HandleBatch] gathers jobs.
type Batch struct {
	// Size is the most jobs in a batch, up to 1,000. The default is 100. A batch is
	// also full at about 8 MiB of args.
	Size int
	// Wait is how long a batch that is not full waits for more jobs, at most an hour.
	// By default it takes those that are due, and does not wait. Drain never waits.
	Wait time.Duration
}

// BatchOption adjusts [HandleBatch].
type BatchOption[T any] struct{ key func(T) string }

// GroupBy puts jobs in one batch only if key gives the same for their args, such as
// the tenant. The worker gathers ten batches' worth of jobs to group, so with more than
// ten keys among them the batches are smaller. key must be quick. A job for which it panics runs alone.
func GroupBy[T any](key func(T) string) BatchOption[T] { return BatchOption[T]{key} }

// BatchFunc is a batch handler as middleware sees it, before the args are decoded.
type BatchFunc func(ctx context.Context, jobs []Job[json.RawMessage]) error

// BatchMiddleware wraps the batch handlers of a worker. It must pass on all the jobs, in their order.
type BatchMiddleware func(next BatchFunc) BatchFunc

// HandleBatch is [Handle] for a function that takes many jobs of the kind at once. A
// batch takes one slot, and each call has the kind's Timeout. Each job keeps its own
// lease, attempts and outcome, and counts by itself against the kind's Limits.
//
// When fn returns nil, a [Snooze] or a retry.After, that is the outcome of every job that has
// none from [SetOutcome]. After any other error or a panic, fn is called again with each half of
// those jobs, until the one that fails is alone. Only that one spends an attempt. So fn
// may see a job several times in one attempt: make its effects with ledger.OnceEach or
// ledger.ExternalEach. A job whose args do not decode fails without reaching fn.
//
// Config.Middleware runs for each job, on a goroutine of its own, and its next returns
// that job's outcome. What it adds to the context is in [ForJob], and not in fn's ctx.
func HandleBatch[T any](w *Worker, kind Kind[T], batch Batch, fn func(ctx context.Context, jobs []Job[T]) error, opts ...BatchOption[T]) {
	batching := &execute.Batching{Size: cmp.Or(batch.Size, defaultBatchSize), Wait: batch.Wait}
	kind, err := kind.resolved()
	if err == nil {
		if err = checkBatching(batching, kind.Limits, fn != nil); err != nil {
			err = fmt.Errorf("fencepost: kind %q: %w", kind.Name, err)
		}
	}
	if err != nil {
		engine.Of(w).AddHandler(nil, err)
		return
	}
	for _, opt := range opts {
		if opt.key != nil {
			batching.Key = func(args []byte) (string, bool) { return opt.keyOfStored(w.keys, args) }
		}
	}
	batching.Work = batchWork[T]{fn: fn, middleware: w.middleware, batchMiddleware: w.batchMiddleware}.run
	engine.Of(w).AddHandler(&execute.Handler{
		Declaration: kind.declaration(), Rules: job.Rules{Timeout: kind.Timeout, Retry: kind.Retry}, LimitKey: kind.Limits.keyOfStored,
		Batching: batching,
	}, nil)
}

func checkBatching[T any](b *execute.Batching, limits Limits[T], hasFn bool) error {
	switch {
	case !hasFn:
		return errors.New("the handler is nil")
	case limits.Ordered && limits.Key == nil:
		return errors.New("Limits.Ordered without a Key runs one job at a time, so no batch could form")
	case limits.Concurrency > 0 && limits.Concurrency < b.Size:
		return fmt.Errorf("Limits.Concurrency counts jobs, not batches, so with %d a batch of %d could never fill", limits.Concurrency, b.Size)
	}
	return errors.Join(between("Batch.Size", b.Size, 1, maxBatchSize), between("Batch.Wait", b.Wait, 0, maxBatchWait))
}

func (o BatchOption[T]) keyOfStored(keys *crypt.Keys, stored []byte) (key string, found bool) {
	defer func() { _ = recover() }() // the job then runs alone
	args, err := crypt.Decode[T](context.Background(), keys, stored)
	if err != nil {
		return "", false
	}
	return o.key(args), true
}

// JobID returns j.ID. By this method, ledger.OnceEach and ledger.ExternalEach know
// which job an item is, also in a struct that embeds the job.
func (j Job[T]) JobID() int64 { return j.ID }

// SetOutcome gives one job of a batch the outcome that a handler of its own would have
// by returning err, whatever the batch's handler returns. So nil completes the job. Of
// several calls, the last one counts.
//
// It panics unless ctx is that of the job's batch, and inside the function of a ledger
// call, whose commit would record the job's item as done whatever its outcome.
func SetOutcome[T any](ctx context.Context, j Job[T], err error) {
	call, _ := batchMember(ctx, "SetOutcome", j.ID)
	if key, inside := effect.Inside(ctx); inside {
		panic(fmt.Sprintf("fencepost: worker.SetOutcome cannot be called inside the ledger call %q; return an error there, or leave the job out of its items", key))
	}
	call.SetOutcome(j.ID, err)
}

// ForJob returns a context that acts for one job of a batch, as that of a handler of its
// own would: for [SetResult], [SetProgress], and ledger calls in the job's own scope. It has
// the values from the job's middleware. It panics unless ctx is that of the job's batch.
func ForJob[T any](ctx context.Context, j Job[T]) context.Context {
	call, member := batchMember(ctx, "ForJob", j.ID)
	if values := call.Values[j.ID]; values != nil {
		ctx = withValues{ctx, context.WithoutCancel(values)}
	}
	return effect.WithOwner(ctx, member)
}

// batchMember panics on misuse, since an outcome that was dropped would complete a job that failed.
func batchMember(ctx context.Context, caller string, jobID int64) (*execute.Call, effect.Owner) {
	call := execute.CallFrom(ctx)
	if call == nil || call.Member(jobID) == nil {
		panic(fmt.Sprintf("fencepost: worker.%s needs the context that a worker passed to the batch handler of job %d", caller, jobID))
	}
	return call, call.Member(jobID)
}

// withValues is a context that looks for a value in another one first.
type withValues struct {
	context.Context
	first context.Context
}

func (c withValues) Value(key any) any {
	if v := c.first.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}
