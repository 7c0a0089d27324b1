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
	// block, or end the goroutine with runtime.Goexit.
	AtBoundary func(ctx context.Context, owner *effect.JobOwner, b effect.Boundary)
	// While Frozen returns true, the handler learns of a lost lease only when the
	// database refuses a write, as in a process that has only just woken.
	Frozen func() bool
	// Ended is called once the outcome is stored or refused.
	Ended func(owner *effect.JobOwner)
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
		out = a.Outcome
		if hooks.Ended != nil {
			hooks.Ended(a.JobOwner)
		}
	}
	if hooks.AtBoundary != nil {
		on.boundary = func(ctx context.Context, b effect.Boundary) {
			if a := execute.AttemptFrom(ctx); a != nil {
				hooks.AtBoundary(ctx, a.JobOwner, b)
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
	err = r.dispatcher.RunOne(ctx, jobID)
	return out, err
}
