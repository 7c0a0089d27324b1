package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/enqueue"
	"github.com/fencepost-go/fencepost/internal/input"
)

// Enqueued is the outcome of enqueueing one job.
type Enqueued struct {
	ID int64
	// Duplicate is true if no job was added because job ID holds the unique key.
	Duplicate bool
}

// Item is one job of [Kind.EnqueueEach].
type Item[T any] struct {
	Args    T
	Options []Option
}

// NewJob is a job on its way to the database, as middleware sees it. Args and
// Metadata, which may be nil, can be changed; a change to Kind has no effect.
type NewJob struct {
	Kind     string
	Args     json.RawMessage
	Metadata map[string]string

	options enqueue.Options
}

func (j *NewJob) stored() enqueue.Job {
	return enqueue.Job{Args: j.Args, Metadata: j.Metadata, Options: j.options}
}

// EnqueueFunc stores a batch of jobs, and returns one result for each.
type EnqueueFunc func(ctx context.Context, jobs []NewJob) ([]Enqueued, error)

// EnqueueMiddleware wraps the enqueueing of a kind's jobs.
type EnqueueMiddleware func(next EnqueueFunc) EnqueueFunc

// Enqueue adds one job. If db is a transaction, the job exists exactly when that
// commits. Args may be up to 1 MiB of JSON, without NUL or invalid UTF-8 in
// strings. Bad input is refused before any SQL runs, so a transaction stays usable.
func (k Kind[T]) Enqueue(ctx context.Context, db DB, args T, opts ...Option) (Enqueued, error) {
	results, err := k.EnqueueMany(ctx, db, []T{args}, opts...)
	if err != nil {
		return Enqueued{}, err
	}
	return results[0], nil
}

// EnqueueMany adds up to 100,000 jobs, or 32 MiB, in one statement: all or none.
// The results are in input order, and so are the ids of new jobs.
func (k Kind[T]) EnqueueMany(ctx context.Context, db DB, args []T, opts ...Option) ([]Enqueued, error) {
	return k.enqueue(ctx, db, len(args), func(i int) Item[T] { return Item[T]{Args: args[i]} }, opts)
}

// EnqueueEach is [Kind.EnqueueMany] with options for each job, which apply after opts.
func (k Kind[T]) EnqueueEach(ctx context.Context, db DB, items []Item[T], opts ...Option) ([]Enqueued, error) {
	return k.enqueue(ctx, db, len(items), func(i int) Item[T] { return items[i] }, opts)
}

func (k Kind[T]) enqueue(ctx context.Context, db DB, n int, item func(int) Item[T], opts []Option) ([]Enqueued, error) {
	k, err := k.resolved()
	switch {
	case err != nil:
		return nil, err
	case db == nil:
		return nil, k.enqueueError(errors.New("db is nil"))
	case n > enqueue.MaxBatchJobs:
		return nil, k.enqueueError(fmt.Errorf("the batch has %d jobs; the limit is %d", n, enqueue.MaxBatchJobs))
	case n == 0:
		return nil, nil
	}

	jobs := make([]NewJob, n)
	for i, size := 0, 0; i < n; i++ {
		if err := k.build(&jobs[i], item(i), opts); err != nil {
			return nil, k.enqueueError(enqueue.InBatch(i, n, err))
		}
		if size += len(jobs[i].Args); size > enqueue.MaxBatchBytes {
			return nil, k.enqueueError(enqueue.TooLarge(i))
		}
	}

	insert := EnqueueFunc(func(ctx context.Context, jobs []NewJob) ([]Enqueued, error) {
		results, err := k.insert(ctx, db, jobs)
		if err != nil {
			return nil, k.enqueueError(err)
		}
		return results, nil
	})
	for _, wrap := range slices.Backward(k.Middleware) {
		insert = wrap(insert)
	}
	results, err := insert(ctx, jobs)
	if err == nil && len(results) != n {
		return nil, k.enqueueError(fmt.Errorf("middleware returned %d results for %d jobs", len(results), n))
	}
	return results, err
}

// build fills in job from one item.
func (k Kind[T]) build(job *NewJob, item Item[T], shared []Option) (err error) {
	job.Kind = k.Name
	for _, opts := range [...][]Option{shared, item.Options} {
		for _, opt := range opts {
			if opt == nil {
				continue
			}
			if err := opt.apply(job); err != nil {
				return err
			}
		}
	}
	if job.Args, err = input.Encode(item.Args); err != nil {
		return fmt.Errorf("args: %w", err)
	}
	if job.options.LimitKey, err = k.Limits.keyOf(item.Args); err != nil {
		return err
	}
	if job.options.LimitKey != nil && job.options.Queue != "" && job.options.Queue != k.Queue {
		return fmt.Errorf("a limited job runs in the queue of its kind, %q, and cannot go to %q", k.Queue, job.options.Queue)
	}
	return nil
}

func (k Kind[T]) insert(ctx context.Context, db DB, jobs []NewJob) ([]Enqueued, error) {
	batch := make([]enqueue.Job, len(jobs))
	for i := range jobs {
		batch[i] = jobs[i].stored()
	}
	kind := enqueue.Kind{Name: k.Name, Queue: k.Queue, MaxAttempts: k.MaxAttempts, Keys: effect.KeysFor(ctx, db)}
	inserted, err := enqueue.Insert(ctx, db, kind, batch, len(k.Middleware) > 0)
	results := slices.Grow([]Enqueued(nil), len(inserted))
	for _, result := range inserted {
		results = append(results, Enqueued(result))
	}
	warnOfOwnKey(ctx, k.Name, results)
	return results, err
}

// warnOfOwnKey reports a handler that enqueued under the unique key of its own
// job, which ends the chain of jobs that it meant to continue.
func warnOfOwnKey(ctx context.Context, kind string, results []Enqueued) {
	owner := effect.OwnerFrom(ctx)
	if owner == nil || owner.Writer().Kind != kind || !slices.Contains(results, Enqueued{ID: owner.Writer().JobID, Duplicate: true}) {
		return
	}
	const hint = "the job enqueued another under its own unique key, so none was added; give the next job another key, or snooze"
	owner.Calls().AddWarning(hint)
	owner.Log(ctx, slog.LevelWarn, "enqueued_own_key", slog.String("hint", hint))
}

func (k Kind[T]) enqueueError(err error) error {
	return fmt.Errorf("fencepost: enqueue %q: %w", k.Name, err)
}
