package worker

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// Why a handler's context ended, as context.Cause reports it. At the kind's
// Timeout the cause is context.DeadlineExceeded.
var (
	// ErrLeaseLost means that the attempt no longer owns the job, because its
	// lease ran out or an operator cancelled it. It is the same value as
	// ledger.ErrLeaseLost.
	ErrLeaseLost = job.ErrLeaseLost
	// ErrShutdown means that the worker is stopping and its grace period is over.
	ErrShutdown = job.ErrShutdown
)

// Job is one attempt at a job, as its handler sees it.
type Job[T any] struct {
	ID   int64
	Args T
	// Attempt counts from 1. A snooze or a shutdown gives the attempt back, and
	// an operator's retry starts the count again.
	Attempt     int
	MaxAttempts int
	// FencingToken rises with every claim of the job, and never falls.
	FencingToken int64

	Kind     string
	Queue    string
	Priority int
	Metadata map[string]string
	// Tags holds what [Tag] gave the job and what it has inherited, sorted.
	Tags []string
	// RunAt is when the attempt was due and StartedAt when it was claimed. Like
	// CreatedAt, they are the database's times.
	CreatedAt, RunAt, StartedAt time.Time
	// TickAt is the scheduled time that the job stands for, or zero if it did not
	// come from a schedule. It is in the process's time zone, and not in the schedule's.
	TickAt time.Time
}

// HandlerFunc is a handler as middleware sees it, before the args are decoded.
type HandlerFunc func(ctx context.Context, job Job[json.RawMessage]) error

// Middleware wraps the handlers of a worker.
type Middleware func(next HandlerFunc) HandlerFunc

// Snooze returns an error for a handler to return. The job runs again after d,
// at most 7 days, without spending an attempt. A longer d is cut to that, with a
// warning: use workflow.Sleep. Joined with a real error, it counts as that error.
func Snooze(d time.Duration) error {
	return job.SnoozeError{Delay: min(max(d, 0), retry.MaxDelay), Shortened: d > retry.MaxDelay}
}

// Cancel returns an error for a handler to return. The job ends as cancelled,
// with reason, which may be nil, in its history. For a failure that someone
// should look at, use retry.Permanent, which makes the job dead.
func Cancel(reason error) error {
	if reason == nil {
		reason = errors.New("cancelled by its handler")
	}
	return job.CancelError{Reason: reason}
}

func rawJob(row *store.ClaimRow) Job[json.RawMessage] {
	raw := Job[json.RawMessage]{
		ID: row.ID, Args: row.Args, Attempt: int(row.Attempt), MaxAttempts: int(row.MaxAttempts), FencingToken: row.FencingToken,
		Kind: row.Kind, Queue: row.Queue, Priority: int(row.Priority), CreatedAt: row.CreatedAt, RunAt: row.RunAt, Tags: slices.Clone(row.Tags),
	}
	if row.StartedAt != nil {
		raw.StartedAt = *row.StartedAt
	}
	if row.TickAt != nil {
		raw.TickAt = *row.TickAt
	}
	if row.Metadata != nil {
		// Enqueueing stores only strings. Anything else was put there by hand, and is left out.
		_ = json.Unmarshal(row.Metadata, &raw.Metadata)
	}
	return raw
}

func withArgs[T any](raw Job[json.RawMessage], args T) Job[T] {
	return Job[T]{
		ID: raw.ID, Args: args, Attempt: raw.Attempt, MaxAttempts: raw.MaxAttempts, FencingToken: raw.FencingToken,
		Kind: raw.Kind, Queue: raw.Queue, Priority: raw.Priority, Metadata: raw.Metadata, Tags: raw.Tags,
		CreatedAt: raw.CreatedAt, RunAt: raw.RunAt, StartedAt: raw.StartedAt, TickAt: raw.TickAt,
	}
}
