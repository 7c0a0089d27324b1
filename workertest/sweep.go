package workertest

import (
	"context"
	"errors"
	"fmt"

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
	// Crash ends the attempt on the spot, and the job is retried.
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
	// Kind and Attempt say which attempt passed it.
	Kind    string
	Attempt int
	// Point is where it lies, such as "inside Once, before its commit".
	Point string
	// Key and Scope are the ledger call's. Scope is empty for the job's own, and
	// both are empty after the handler has returned.
	Key, Scope string
}

func (b Boundary) String() string {
	s := fmt.Sprintf("%s (kind %q, attempt %d", b.Point, b.Kind, b.Attempt)
	if b.Key != "" {
		s += fmt.Sprintf(", key %q", b.Key)
	}
	if b.Scope != "" {
		s += fmt.Sprintf(", scope %q", b.Scope)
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
// boundaries: before, inside and after each ledger call, and after each handler.
// Then it runs it with a [Crash] and with a [Takeover] at each of them, and last
// with a [Duplicate] if the scenario has EnqueueAgain. It returns
// those trials, and an error that names every one whose Check failed, or else
// says why the sweep could not go on.
//
// setup is called before each run, on the caller's goroutine. It must start
// afresh, with a new database or with new rows and scopes, and the handlers must
// take the same path each time until the fault.
func Sweep(ctx context.Context, setup func(ctx context.Context) (Scenario, error)) ([]Trial, error) {
	if setup == nil {
		return nil, errors.New("workertest: the set-up function is nil")
	}
	calm := &stage{}
	broken, err := calm.play(ctx, setup)
	if err = errors.Join(err, broken); err != nil {
		return nil, fmt.Errorf("workertest: without any fault: %w", err)
	}

	var stages []*stage
	boundaries := calm.boundaries()
	for i := range boundaries {
		stages = append(stages, &stage{fault: Crash, at: i + 1}, &stage{fault: Takeover, at: i + 1})
	}
	if calm.canDuplicate {
		stages = append(stages, &stage{fault: Duplicate})
	}

	var trials []Trial
	var failures []error
	for _, s := range stages {
		trial := s.trial(boundaries)
		if broken, err = s.play(ctx, setup); err != nil {
			return trials, errors.Join(append(failures, fmt.Errorf("workertest: could not finish the run with a %s: %w", trial, err))...)
		}
		// Keys and scopes may differ from run to run.
		trial = s.trial(s.boundaries())
		trial.Err = broken
		trials = append(trials, trial)
		if broken != nil {
			failures = append(failures, fmt.Errorf("workertest: broken by a %s: %w", trial, broken))
		}
	}
	return trials, errors.Join(failures...)
}

// trial describes the stage, given the boundaries of a run.
func (s *stage) trial(boundaries []Boundary) Trial {
	if s.at == 0 {
		return Trial{Fault: s.fault}
	}
	return Trial{Fault: s.fault, Boundary: boundaries[s.at-1]}
}
