package workertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

// maxRounds stops jobs that snooze, or enqueue one another, for ever.
const maxRounds = 100

// Outcome is how an attempt ended.
type Outcome struct {
	JobID int64
	// State is the job's state afterwards: "completed", "queued", "dead" or
	// "cancelled". It is empty if the attempt had lost the job.
	State string
	// Reason is that of the worker_exit event: "success", "error", "panic",
	// "timeout", "snoozed", "cancelled", "in_doubt", "shutdown" or "stale". It is
	// "lease_expired" if a sweep's fault struck the job's last attempt.
	Reason string
	// Err is the handler's error.
	Err error
	// Warnings has a line for each sign that the handler lost work without an error:
	// it used one ledger key twice, or enqueued a job under its own unique key.
	// RunToEnd and Sweep keep those of the job's earlier attempts too.
	Warnings string
}

// Run makes one attempt at a queued job with w's handler, and returns once the
// outcome is stored. The job need not be due, and pauses and limits are passed
// over. A handler's failure is in the Outcome; the error is for a job that could
// not be run.
func Run(ctx context.Context, w *worker.Worker, jobID int64) (Outcome, error) {
	if w == nil {
		return Outcome{}, errors.New("workertest: the worker is nil")
	}
	return attempt(ctx, w, jobID, engine.Hooks{})
}

func attempt(ctx context.Context, w *worker.Worker, jobID int64, hooks engine.Hooks) (Outcome, error) {
	var warnings []string
	hooks.Ended = func(owner *effect.JobOwner) { warnings = owner.Calls().Warnings() }
	out, err := engine.Of(w).RunOne(ctx, jobID, hooks)
	return Outcome{JobID: jobID, State: out.State, Reason: out.Reason, Err: out.Err, Warnings: strings.Join(warnings, "\n")}, err
}

// RunToEnd runs a queued job, and every job enqueued after it that w handles,
// until none is queued. It waits for no retry, snooze or delay: each round makes
// one attempt at every such job, and more than 100 rounds are an error. It returns
// the last outcome of each job, oldest job first.
func RunToEnd(ctx context.Context, pool *pgxpool.Pool, w *worker.Worker, jobID int64) ([]Outcome, error) {
	d, err := newDriver(pool, w, jobID)
	if err != nil {
		return nil, err
	}
	return d.toEnd(ctx)
}

// driver takes a job and its followers to their end.
type driver struct {
	pool   *pgxpool.Pool
	q      *store.Queries
	worker *worker.Worker
	first  int64
	// attempt is how each attempt is made.
	attempt func(ctx context.Context, jobID int64) (Outcome, error)
	last    map[int64]Outcome
	// warnings holds the distinct warnings of all the attempts at each job.
	warnings map[int64][]string
	// foreign holds the kinds that the worker does not handle.
	foreign map[string]bool
}

func newDriver(pool *pgxpool.Pool, w *worker.Worker, jobID int64) (*driver, error) {
	if pool == nil || w == nil {
		return nil, errors.New("workertest: the pool or the worker is nil")
	}
	return &driver{
		pool: pool, q: store.New(pool), worker: w, first: jobID, last: map[int64]Outcome{}, foreign: map[string]bool{},
		warnings: map[int64][]string{},
		attempt:  func(ctx context.Context, jobID int64) (Outcome, error) { return Run(ctx, w, jobID) },
	}, nil
}

func (d *driver) toEnd(ctx context.Context) ([]Outcome, error) {
	// By itself, so that a wrong id is an error and not a run in which nothing happens.
	err := d.step(ctx, d.first)
	if err == nil {
		err = d.settle(ctx)
	}
	return d.outcomes(), err
}

func (d *driver) outcomes() (outcomes []Outcome) {
	for _, id := range slices.Sorted(maps.Keys(d.last)) {
		out := d.last[id]
		out.Warnings = strings.Join(d.warnings[id], "\n")
		outcomes = append(outcomes, out)
	}
	return outcomes
}

func (d *driver) step(ctx context.Context, jobID int64) error {
	out, err := d.attempt(ctx, jobID)
	for line := range strings.SplitSeq(out.Warnings, "\n") {
		if line != "" && !slices.Contains(d.warnings[jobID], line) {
			d.warnings[jobID] = append(d.warnings[jobID], line)
		}
	}
	// A stale attempt ends after its successor, and must not hide that one's outcome.
	if _, known := d.last[jobID]; err == nil && (out.State != "" || !known) {
		d.last[jobID] = out
	}
	return err
}

func (d *driver) settle(ctx context.Context) error {
	for round := 1; ; round++ {
		jobs, err := d.waiting(ctx, d.first)
		if err != nil || len(jobs) == 0 {
			return err
		}
		if round == maxRounds {
			return fmt.Errorf("workertest: job %d (%q) is queued after %d rounds; does a job snooze, fail or enqueue another for ever?",
				jobs[0].ID, jobs[0].Kind, maxRounds)
		}
		for _, job := range jobs {
			if err := d.visit(ctx, job); err != nil {
				return err
			}
		}
	}
}

// visit runs a job, unless its kind is foreign or it has ended since the round began.
func (d *driver) visit(ctx context.Context, job store.QueuedFromRow) error {
	if d.foreign[job.Kind] {
		return nil
	}
	if err := d.step(ctx, job.ID); !errors.Is(err, dispatch.ErrNotClaimed) {
		return err
	}
	still, err := d.waiting(ctx, job.ID)
	d.foreign[job.Kind] = slices.Contains(still, job)
	return err
}

func (d *driver) waiting(ctx context.Context, from int64) ([]store.QueuedFromRow, error) {
	jobs, err := d.q.QueuedFrom(ctx, from)
	if err != nil {
		return nil, fmt.Errorf("workertest: list the queued jobs: %w", err)
	}
	return slices.DeleteFunc(jobs, func(job store.QueuedFromRow) bool { return d.foreign[job.Kind] }), nil
}
