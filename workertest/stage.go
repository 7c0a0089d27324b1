package workertest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

// stage is one run of a [Scenario].
type stage struct {
	*driver
	strikeAt
	// canDuplicate is true once the scenario is known to have EnqueueAgain.
	canDuplicate bool

	mu     sync.Mutex
	passed []Boundary
	victim *effect.JobOwner
}

// play returns what the scenario's check said, or why it was not asked.
func (s *stage) play(ctx context.Context, setup func(context.Context) (Scenario, error)) (broken, err error) {
	scenario, err := setup(ctx)
	if scenario.Close != nil {
		defer scenario.Close()
	}
	if err != nil {
		return nil, fmt.Errorf("set up: %w", err)
	}
	if scenario.Check == nil {
		return nil, errNoCheck
	}
	if s.driver, err = newDriver(scenario.Pool, scenario.Worker, scenario.JobID, scenario.Events); err != nil {
		return nil, err
	}
	s.attempt = s.watch
	jobs, err := s.toEnd(ctx)
	if err != nil {
		return nil, err
	}
	if s.canDuplicate = scenario.EnqueueAgain != nil; s.fault == Duplicate {
		if jobs, err = s.duplicate(ctx, scenario); err != nil {
			return nil, err
		}
	}
	if err := s.missed(len(s.boundaries())); err != nil {
		return nil, err
	}
	return scenario.Check(ctx, jobs), nil
}

// duplicate has the finished work enqueued again, and runs it to its end.
func (s *stage) duplicate(ctx context.Context, scenario Scenario) ([]Outcome, error) {
	if scenario.EnqueueAgain == nil {
		return nil, errors.New("the first scenario had EnqueueAgain, and this one has none")
	}
	if err := scenario.EnqueueAgain(ctx); err != nil {
		return nil, fmt.Errorf("enqueue again: %w", err)
	}
	err := s.settle(ctx)
	return s.outcomes(), err
}

func (s *stage) boundaries() []Boundary {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.passed)
}

// pass notes a boundary, and reports whether the fault strikes at this one, and
// whether it has struck this claim, here or before.
func (s *stage) pass(c *effect.JobOwner, b effect.Boundary, at time.Duration) (here, struck bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.passed = append(s.passed, Boundary{Kind: c.Kind, Attempt: int(c.Attempt), Point: string(b.Point), Key: b.Key, Scope: b.Scope, At: at})
	if here = len(s.passed) == s.at; here {
		s.victim = c
	}
	return here, s.victim == c
}

// watch makes one attempt, and stages the fault if the attempt reaches it.
func (s *stage) watch(ctx context.Context, w *worker.Worker, jobID int64, hooks engine.Hooks) (out []Outcome, err error) {
	halted, resume, done := make(chan []*effect.JobOwner, 1), make(chan struct{}), make(chan struct{})
	var frozen atomic.Bool
	at := s.clock.now
	hooks.Frozen = frozen.Load
	hooks.AtBoundary = func(ctx context.Context, c *effect.JobOwner, b effect.Boundary) {
		here, struck := s.pass(c, b, at)
		if here {
			halted <- engine.Members(ctx)
		}
		// The handler's other goroutines stop too, each at its next boundary.
		if struck {
			<-resume
			if s.fault == Crash {
				runtime.Goexit()
			}
		}
	}
	go func() {
		defer close(done)
		out, err = attempt(ctx, w, jobID, hooks)
	}()

	var faultErr error
	select {
	case <-done:
	case members := <-halted:
		// Otherwise what a woken handler does would depend on how long its successor took.
		frozen.Store(s.fault == Takeover)
		faultErr = s.strike(ctx, members)
	}
	close(resume)
	<-done
	if faultErr != nil {
		return out, faultErr
	}
	return out, err
}

// strike does what the rest of a fleet would while the handler of these claims stands still.
func (s *stage) strike(ctx context.Context, members []*effect.JobOwner) error {
	s.regroup = true
	for _, c := range members {
		if err := s.takeOver(ctx, c); err != nil {
			return fmt.Errorf("take job %d from its worker: %w", c.JobID, err)
		}
	}
	if s.fault == Takeover {
		return s.settle(ctx)
	}
	for _, c := range members {
		c.GiveUp()
	}
	return nil
}

func (s *stage) takeOver(ctx context.Context, c *effect.JobOwner) error {
	held := store.EvictClaimParams{ID: c.JobID, LeaseToken: c.LeaseToken}
	// Before, since the handler may have its job's row locked, and after, since
	// another of its goroutines may have begun a transaction in between.
	if err := s.q.EvictClaim(ctx, held); err != nil {
		return err
	}
	state, err := maintain.TakeOver(ctx, s.pool, c.Claim)
	if err != nil {
		return err
	}
	s.last[c.JobID] = Outcome{JobID: c.JobID, State: state, Reason: lease.Expired, Err: job.ErrLeaseLost, At: s.clock.now}
	return s.q.EvictClaim(ctx, held)
}
