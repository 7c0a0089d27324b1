// Package ondead calls Config.OnDead away from the worker's loops, which it must not hold up.
package ondead

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	timeout = 10 * time.Second
	// patience is how long Wait gives a call, which may ignore the end of its context.
	patience = timeout + 2*time.Second
	// So many calls run at once, and so many more may wait.
	atOnce, mostWaiting = 8, 10_000
)

// Func is Config.OnDead.
type Func func(ctx context.Context, row *store.ClaimRow, cause error)

// Runner makes the calls.
type Runner struct {
	fn     Func
	logger *slog.Logger
	// running has a value for each call that runs.
	running chan struct{}

	mu    sync.Mutex
	calls int
	// quiet has a value when the last call may have returned.
	quiet chan struct{}
}

// New returns a runner for fn, which may be nil.
func New(fn Func, logger *slog.Logger) *Runner {
	return &Runner{fn: fn, logger: logger, running: make(chan struct{}, atOnce), quiet: make(chan struct{}, 1)}
}

// Call arranges a call for a job that has died, and returns at once.
func (r *Runner) Call(ctx context.Context, row *store.ClaimRow, cause error) {
	if r.fn == nil {
		return
	}
	if r.count(1) > atOnce+mostWaiting {
		r.count(-1)
		r.logger.ErrorContext(ctx, "on_dead_skipped", "job_id", row.ID, "hint", "jobs die faster than Config.OnDead returns")
		return
	}
	go func() {
		defer r.count(-1)
		r.running <- struct{}{}
		defer func() { <-r.running }()
		// The job is over, so ledger calls are refused as outside one.
		ctx, cancel := context.WithTimeout(effect.WithOwner(context.WithoutCancel(ctx), nil), timeout)
		defer cancel()
		defer func() {
			if p := recover(); p != nil {
				r.logger.ErrorContext(ctx, "on_dead_panicked", "job_id", row.ID, "error", job.Panicked(p).Error())
			}
		}()
		r.fn(ctx, row, cause)
	}()
}

func (r *Runner) count(delta int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls += delta; delta < 0 && r.calls == 0 {
		select {
		case r.quiet <- struct{}{}:
		default:
		}
	}
	return r.calls
}

// Wait returns when every call has, or has ignored the end of its context.
func (r *Runner) Wait() {
	giveUp := time.After(patience)
	for r.count(0) > 0 {
		select {
		case <-r.quiet:
		case <-giveUp:
			return
		}
	}
}
