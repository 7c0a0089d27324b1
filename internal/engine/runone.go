package engine

import (
	"context"
	"maps"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
)

// Hooks let a test kit steer [Engine.RunOne]. Each may be nil.
type Hooks struct {
	// AtBoundary is called on the handler's goroutine at each boundary. It may
	// block, or end the goroutine with runtime.Goexit. In a batch, owner is the first of [Members].
	AtBoundary func(ctx context.Context, owner *effect.JobOwner, b effect.Boundary)
	// While Frozen returns true, the handler learns of a lost lease only when the
	// database refuses a write, as in a process that has only just woken.
	Frozen func() bool
	// Ended is called for each job once its outcome is stored or refused.
	Ended func(owner *effect.JobOwner, out job.Outcome)
	// Beside returns the queued jobs that may join the batch of a job of this kind.
	Beside func(kind string) []int64
}

// RunOne makes one attempt at a queued job, due or not, and returns its outcome as
// stored. It does no maintenance and reserves none of the pool. Several may run at
// a time, also beside Run.
func (e *Engine) RunOne(ctx context.Context, jobID int64, hooks Hooks) (out job.Outcome, err error) {
	e.mu.Lock()
	handlers, err := maps.Clone(e.handlers), e.registered()
	e.mu.Unlock()
	if err != nil {
		return out, err
	}

	on := defaultCallbacks()
	on.end = func(a *execute.Attempt) {
		if a.JobID == jobID {
			out = a.Outcome
		}
		if hooks.Ended != nil {
			hooks.Ended(a.JobOwner, a.Outcome)
		}
	}
	if hooks.AtBoundary != nil {
		on.boundary = func(ctx context.Context, b effect.Boundary) {
			if members := Members(ctx); len(members) > 0 {
				hooks.AtBoundary(ctx, members[0], b)
			}
		}
	}
	if hooks.Frozen != nil {
		on.leaseLost = func(l *lease.Lease, reason string) {
			if l.ReportLost(reason) && !hooks.Frozen() {
				l.GiveUp()
			}
		}
	}

	r := newRun(e.cfg, handlers, nil, on)
	defer r.stop(ctx)
	if err := r.checkSchema(ctx); err != nil {
		return out, err
	}
	if err := r.start(ctx); err != nil {
		return out, err
	}
	err = r.dispatcher.RunOne(ctx, jobID, hooks.Beside)
	return out, err
}

// Members returns the jobs whose handler was given ctx: one, or all those of a batch.
func Members(ctx context.Context) (members []*effect.JobOwner) {
	for _, a := range execute.AttemptsFrom(ctx) {
		members = append(members, a.JobOwner)
	}
	return members
}
