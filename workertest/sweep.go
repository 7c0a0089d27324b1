package workertest

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/worker"
)

// Scenario is the starting point of one run of a [Sweep].
type Scenario struct {
	// Pool is the worker's pool.
	Pool *pgxpool.Pool
	// Worker has its handlers and is not running.
	Worker *worker.Worker
	// JobID is the job to start from; see [RunToEnd].
	JobID int64
	// Events happen in each run; see [RunWithEvents].
	Events []Event
	// Check returns an error if the invariant is broken. It is called when all
	// the work has ended, with the last outcome of each job, oldest job first.
	Check func(ctx context.Context, jobs []Outcome) error
	// EnqueueAgain, if set, enqueues the same work once more, as a repeated request
	// or webhook would, and adds the fault [Duplicate] to the sweep. Leave it nil
	// only if the work cannot be enqueued twice, or should then happen twice.
	EnqueueAgain func(ctx context.Context) error
	// Close, if set, is called when the run is over.
	Close func()
}

// Fault is what a sweep does to a scenario.
type Fault string

const (
	// Crash ends the attempt on the spot, and the job, request or call is retried.
	Crash Fault = "crash"
	// Takeover freezes the attempt, lets a successor finish the work, and then
	// wakes the attempt, which does not know that it has lost the job.
	Takeover Fault = "takeover"
	// Duplicate calls Scenario.EnqueueAgain once the work has ended, and runs what
	// that adds. It catches an effect that needs a scope. Its trial has no Boundary.
	Duplicate Fault = "duplicate job"
)

// Boundary is a point in a handler at which a fault makes a difference.
type Boundary struct {
	// Kind and Attempt say which attempt passed it. Kind is empty outside a job.
	Kind    string
	Attempt int
	// Point is where it lies, such as "inside Once, before its commit".
	Point string
	// Key and Scope are the ledger call's or the wait's. Scope is empty for the job's or request's
	// own, and both are empty after the handler has returned.
	Key, Scope string
	// At is how much time had been skipped for the waits of workflows.
	At time.Duration
}

func (b Boundary) String() string {
	s := b.Point + " ("
	if b.Kind != "" {
		s += fmt.Sprintf("kind %q, ", b.Kind)
	}
	s += fmt.Sprintf("attempt %d", b.Attempt)
	if b.Key != "" {
		s += fmt.Sprintf(", key %q", b.Key)
	}
	if b.Scope != "" {
		s += fmt.Sprintf(", scope %q", b.Scope)
	}
	if b.At > 0 {
		s += fmt.Sprintf(", at %s", b.At)
	}
	return s + ")"
}

// Trial is one run of a sweep, with one fault.
type Trial struct {
	Fault    Fault
	Boundary Boundary
	// Err is what Check returned.
	Err error
}

func (t Trial) String() string {
	if t.Fault == Duplicate {
		return string(t.Fault)
	}
	return fmt.Sprintf("%s %s", t.Fault, t.Boundary)
}

// Sweep tests that handlers keep an invariant whenever their worker fails.
//
// It runs a scenario once without faults, as [RunToEnd] does, to discover the
// boundaries: before, inside and after each ledger call, before and after each look
// at a wait, and after each handler, in every attempt at every job.
// Then it runs it with a [Crash] and with a [Takeover] at each of them, and last
// with a [Duplicate] if the scenario has EnqueueAgain. It returns
// those trials, and an error that names every one whose Check failed, or else
// says why the sweep could not go on.
//
// A fault in a batch strikes all its jobs, which then run again in smaller batches.
//
// setup is called before each run, on the caller's goroutine. It must start
// afresh, with a new database or with new rows and scopes, and the handlers must
// take the same path each time until the fault.
func Sweep(ctx context.Context, setup func(ctx context.Context) (Scenario, error)) ([]Trial, error) {
	if setup == nil {
		return nil, errNoSetup
	}
	return sweep(func(at strikeAt) (played, error) {
		s := &stage{strikeAt: at}
		broken, err := s.play(ctx, setup)
		return played{boundaries: s.boundaries(), canDuplicate: s.canDuplicate, broken: broken}, err
	})
}

var (
	errNoSetup = errors.New("workertest: the set-up function is nil")
	errNoCheck = errors.New("the scenario has no Check")
)

// strikeAt is the fault of one run. It strikes at the run's at-th boundary, or at none if at is zero.
type strikeAt struct {
	fault Fault
	at    int
}

// played is what one run showed.
type played struct {
	boundaries   []Boundary
	canDuplicate bool
	// broken is what the scenario's Check returned.
	broken error
}

// sweep plays a run without a fault, and then one for each fault at each of that run's boundaries.
func sweep(play func(strikeAt) (played, error)) ([]Trial, error) {
	calm, err := play(strikeAt{})
	if err = errors.Join(err, calm.broken); err != nil {
		return nil, fmt.Errorf("workertest: without any fault: %w", err)
	}

	var faults []strikeAt
	for i := range calm.boundaries {
		faults = append(faults, strikeAt{Crash, i + 1}, strikeAt{Takeover, i + 1})
	}
	if calm.canDuplicate {
		faults = append(faults, strikeAt{fault: Duplicate})
	}

	var trials []Trial
	var failures []error
	for _, s := range faults {
		run, err := play(s)
		if err != nil {
			return trials, errors.Join(append(failures, fmt.Errorf("workertest: could not finish the run with a %s: %w", s.trial(calm), err))...)
		}
		// Keys and scopes may differ from run to run.
		trial := s.trial(run)
		trials = append(trials, trial)
		if run.broken != nil {
			failures = append(failures, fmt.Errorf("workertest: broken by a %s: %w", trial, run.broken))
		}
	}
	return trials, errors.Join(failures...)
}

// trial describes the fault by the boundaries of a run.
func (s strikeAt) trial(run played) Trial {
	trial := Trial{Fault: s.fault, Err: run.broken}
	if s.at > 0 {
		trial.Boundary = run.boundaries[s.at-1]
	}
	return trial
}

// missed returns an error if a run that passed n boundaries never came to the fault.
func (s strikeAt) missed(n int) error {
	if n < s.at {
		return fmt.Errorf("it ended after %d boundaries, before number %d; each set-up must start afresh, with new rows, scopes and keys", n, s.at)
	}
	return nil
}
