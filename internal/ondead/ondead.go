// Package ondead calls Config.OnDead away from the worker's loops, which it must not hold up.
package ondead

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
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

// Runner makes the calls, and starts them in the order of the deaths.
type Runner struct {
	fn     Func
	logger *slog.Logger
	keys   *crypt.Keys
	// returned has a value when a call has returned.
	returned chan struct{}

	mu               sync.Mutex
	waiting          []call
	running, skipped int
}

type call struct {
	ctx   context.Context
	row   *store.ClaimRow
	cause error
}

// New returns a runner for fn. Both fn and keys may be nil.
func New(fn Func, logger *slog.Logger, keys *crypt.Keys) *Runner {
	return &Runner{fn: fn, logger: logger, keys: keys, returned: make(chan struct{}, 1)}
}

// Call arranges a call for a job that has died, and returns at once.
func (r *Runner) Call(ctx context.Context, row *store.ClaimRow, cause error) {
	if r.fn == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch c := (call{ctx, row, cause}); {
	case r.running < atOnce:
		r.running++
		go r.run(c)
	case len(r.waiting) < mostWaiting:
		r.waiting = append(r.waiting, c)
	default:
		r.skip(c, "jobs die faster than Config.OnDead returns")
	}
}

func (r *Runner) skip(c call, hint string) {
	r.skipped++
	r.logger.ErrorContext(c.ctx, "on_dead_skipped", "job_id", c.row.ID, "hint", hint)
}

func (r *Runner) run(c call) {
	defer r.startNext()
	// The job is over, so ledger calls need ledger.With, as anywhere outside one.
	ctx, cancel := context.WithTimeout(effect.WithOwner(context.WithoutCancel(c.ctx), nil), timeout)
	defer cancel()
	defer func() {
		if p := recover(); p != nil {
			r.logger.ErrorContext(ctx, "on_dead_panicked", "job_id", c.row.ID, "error", r.keys.ForLog(job.Panicked(p).Error()))
		}
	}()
	r.fn(ctx, c.row, c.cause)
}

func (r *Runner) startNext() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) == 0 {
		r.running--
	} else {
		go r.run(r.waiting[0])
		r.waiting[0] = call{}
		r.waiting = r.waiting[1:]
	}
	select {
	case r.returned <- struct{}{}:
	default:
	}
}

func (r *Runner) busy() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running > 0
}

// Wait returns when every call has. It skips those that have not begun if the running
// ones ignore the end of their context, or once ctx has been over for grace, which is
// at least the time of one call. Its error says how many the runner has skipped.
func (r *Runner) Wait(ctx context.Context, grace time.Duration) error {
	var graceOver <-chan time.Time
	for stopped, gaveUp := ctx.Done(), false; !gaveUp && r.busy(); {
		select {
		case <-r.returned:
		case <-stopped:
			stopped, graceOver = nil, time.After(max(grace, patience))
		case <-graceOver:
			gaveUp = true
		case <-time.After(patience):
			gaveUp = true
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.waiting {
		r.skip(c, "the worker stopped before Config.OnDead had caught up")
	}
	if r.waiting = nil; r.skipped > 0 {
		return fmt.Errorf("fencepost: OnDead was not called for %d dead job(s), which the log names in on_dead_skipped", r.skipped)
	}
	return nil
}
