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
	// Close, if set, is called when the run is over.
	Close func()
}

// Fault is what a sweep does to an attempt at a boundary.
type Fault string

const (
	// Crash ends the attempt on the spot, and the job is retried.
	Crash Fault = "crash"
	// Takeover freezes the attempt, lets a successor finish the work, and then
	// wakes the attempt, which does not know that it has lost the job.
	Takeover Fault = "takeover"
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

func (t Trial) String() string { return fmt.Sprintf("%s %s", t.Fault, t.Boundary) }

// Sweep tests that handlers keep an invariant whenever their worker fails.
//
// It runs a scenario once without faults, as [RunToEnd] does, to discover the
// boundaries: before, inside and after each ledger call, and after each handler.
// Then it runs it with a [Crash] and with a [Takeover] at each of them. It returns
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

	var trials []Trial
	var failures []error
	for i, expected := range calm.boundaries() {
		for _, fault := range []Fault{Crash, Takeover} {
			s := &stage{fault: fault, at: i + 1}
			trial := Trial{Fault: fault, Boundary: expected}
			if trial.Err, err = s.play(ctx, setup); err != nil {
				return trials, errors.Join(append(failures, fmt.Errorf("workertest: could not finish the run with a %s: %w", trial, err))...)
			}
			// Keys and scopes may differ from run to run.
			trial.Boundary = s.boundaries()[i]
			trials = append(trials, trial)
			if trial.Err != nil {
				failures = append(failures, fmt.Errorf("workertest: broken by a %s: %w", trial, trial.Err))
			}
		}
	}
	return trials, errors.Join(failures...)
}
