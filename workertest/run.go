package workertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/wait"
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
	// "timeout", "snoozed", "cancelled", "in_doubt", "shutdown", "waiting" or "stale".
	// It is "lease_expired" if a sweep's fault struck the job's last attempt.
	Reason string
	// Err is the handler's error.
	Err error
	// Warnings has a line for each sign that the handler lost work without an error:
	// it used one ledger key twice, or enqueued a job under its own unique key.
	// RunToEnd and Sweep keep those of the job's earlier attempts too.
	Warnings string
	// At is how much time had been skipped for the waits of workflows when the attempt began.
	At time.Duration
}

// Run makes one attempt at a queued job with w's handler, and returns once the
// outcome is stored. The job need not be due, and pauses and limits are passed
// over. A handler's failure is in the Outcome; the error is for a job that could
// not be run. A job of a batch kind runs in a batch by itself.
func Run(ctx context.Context, w *worker.Worker, jobID int64) (Outcome, error) {
	if w == nil {
		return Outcome{}, errors.New("workertest: the worker is nil")
	}
	outcomes, err := attempt(ctx, w, jobID, engine.Hooks{})
	return append(outcomes, Outcome{JobID: jobID})[0], err
}

// attempt returns the outcome of the job, and of those that joined its batch.
func attempt(ctx context.Context, w *worker.Worker, jobID int64, hooks engine.Hooks) (outcomes []Outcome, err error) {
	hooks.Ended = func(owner *effect.JobOwner, out job.Outcome) {
		outcomes = append(outcomes, Outcome{
			JobID: owner.JobID, State: out.State, Reason: out.Reason, Err: out.Err, Warnings: strings.Join(owner.Calls().Warnings(), "\n"),
		})
	}
	_, err = engine.Of(w).RunOne(ctx, jobID, hooks)
	return outcomes, err
}

// RunToEnd runs a queued job, and every job enqueued after it that w handles,
// until none is queued. It waits for no retry, snooze or delay: each round makes
// one attempt at every such job, and more than 100 rounds are an error. It returns
// the last outcome of each job, oldest job first.
//
// That includes a workflow's children, undos and follow-ups. When every job is
// waiting, time skips to the earliest deadline, up to 1,000 times. A job that waits
// with no deadline is left queued, with the reason "waiting".
//
// The queued jobs of a batch kind run together, up to the batch's size.
func RunToEnd(ctx context.Context, pool *pgxpool.Pool, w *worker.Worker, jobID int64) ([]Outcome, error) {
	return RunWithEvents(ctx, pool, w, jobID)
}

// RunWithEvents is [RunToEnd] with events, which happen as the skipped time reaches
// them, even after the jobs have ended. Only the waits of workflows take time:
// retries, snoozes and delays take none.
func RunWithEvents(ctx context.Context, pool *pgxpool.Pool, w *worker.Worker, jobID int64, events ...Event) ([]Outcome, error) {
	d, err := newDriver(pool, w, jobID, events)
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
	clock  *timeline
	// attempt is how each attempt is made.
	attempt func(ctx context.Context, w *worker.Worker, jobID int64, hooks engine.Hooks) ([]Outcome, error)
	// regroup makes batches smaller than they could be, as a retry may.
	regroup bool
	last    map[int64]Outcome
	// warnings holds the distinct warnings of all the attempts at each job.
	warnings map[int64][]string
	// foreign holds the kinds that the worker does not handle.
	foreign map[string]bool
}

func newDriver(pool *pgxpool.Pool, w *worker.Worker, jobID int64, events []Event) (*driver, error) {
	if pool == nil || w == nil {
		return nil, errors.New("workertest: the pool or the worker is nil")
	}
	clock, err := newTimeline(events)
	if err != nil {
		return nil, err
	}
	return &driver{
		pool: pool, q: store.On(pool), worker: w, first: jobID, clock: clock, last: map[int64]Outcome{}, foreign: map[string]bool{},
		warnings: map[int64][]string{},
		attempt:  attempt,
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
	at := d.clock.now
	var listErr error
	outcomes, err := d.attempt(wait.WithSkipped(ctx, at), d.worker, jobID, engine.Hooks{Beside: func(kind string) (ids []int64) {
		ids, listErr = d.beside(ctx, kind)
		return ids
	}})
	for _, out := range outcomes {
		out.At = at
		for line := range strings.SplitSeq(out.Warnings, "\n") {
			if line != "" && !slices.Contains(d.warnings[out.JobID], line) {
				d.warnings[out.JobID] = append(d.warnings[out.JobID], line)
			}
		}
		// A stale attempt ends after its successor, and must not hide that one's outcome.
		if _, known := d.last[out.JobID]; err == nil && (out.State != "" || !known) {
			d.last[out.JobID] = out
		}
	}
	return errors.Join(err, listErr)
}

// beside returns the jobs that join a batch of the kind.
func (d *driver) beside(ctx context.Context, kind string) (ids []int64, err error) {
	jobs, err := d.ready(ctx)
	for _, job := range jobs {
		if job.Kind == kind {
			ids = append(ids, job.ID)
		}
	}
	if d.regroup {
		ids = ids[:len(ids)/2]
	}
	return ids, err
}

// settle runs jobs and skips time in turn, until neither is left to do.
func (d *driver) settle(ctx context.Context) error {
	for {
		if err := d.runReady(ctx); err != nil {
			return err
		}
		if moved, err := d.clock.advance(ctx, d.q, slices.Collect(maps.Keys(d.last))); err != nil {
			return err
		} else if !moved {
			return d.noteCancelled(ctx)
		}
	}
}

// noteCancelled corrects the outcomes of workflows that were cancelled between two attempts.
func (d *driver) noteCancelled(ctx context.Context) error {
	ids, err := d.q.CancelledInWorkflow(ctx, slices.Collect(maps.Keys(d.last)))
	if err != nil {
		return fmt.Errorf("workertest: list the cancelled jobs: %w", err)
	}
	for _, id := range ids {
		if out := d.last[id]; out.State != job.Cancelled {
			d.last[id] = Outcome{JobID: id, State: job.Cancelled, Reason: job.ReasonCancelled, At: out.At}
		}
	}
	return nil
}

// runChecks does the part of the workers' maintenance that wakes jobs and releases undos.
func (d *driver) runChecks(ctx context.Context) error {
	n, err := d.q.MakeChecksDue(ctx)
	for more := n > 0; more && err == nil; {
		// A batch that is never full, since a check that is put off is soon due again.
		more, err = d.q.RunJobChecks(ctx, math.MaxInt32)
	}
	if err != nil {
		return fmt.Errorf("workertest: wake the waiting jobs: %w", err)
	}
	return nil
}

func (d *driver) runReady(ctx context.Context) error {
	for round := 1; ; round++ {
		if err := d.runChecks(ctx); err != nil {
			return err
		}
		jobs, err := d.ready(ctx)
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
func (d *driver) visit(ctx context.Context, job store.ReadyFromRow) error {
	if d.foreign[job.Kind] {
		return nil
	}
	if err := d.step(ctx, job.ID); !errors.Is(err, dispatch.ErrNotClaimed) {
		return err
	}
	still, err := d.ready(ctx)
	d.foreign[job.Kind] = slices.Contains(still, job)
	return err
}

func (d *driver) ready(ctx context.Context) ([]store.ReadyFromRow, error) {
	jobs, err := d.q.ReadyFrom(ctx, d.first)
	if err != nil {
		return nil, fmt.Errorf("workertest: list the queued jobs: %w", err)
	}
	return slices.DeleteFunc(jobs, func(job store.ReadyFromRow) bool { return d.foreign[job.Kind] }), nil
}
