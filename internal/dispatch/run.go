package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// ErrNotClaimed is behind the error of a RunOne that could not take its job.
var ErrNotClaimed = errors.New("not a queued job of a kind that the worker handles")

// Run works jobs until stop ends, and then shuts down.
func (d *Dispatcher) Run(stop context.Context) error {
	return d.serve(stop, func(context.Context) (bool, error) { return false, nil })
}

// Drain works jobs until none is due or running. If stop ends first, it shuts down and returns stop's error.
func (d *Dispatcher) Drain(stop context.Context) error {
	finished := false
	d.batches.hurry = true
	err := d.serve(stop, func(ctx context.Context) (_ bool, err error) {
		finished, err = d.drained(ctx)
		return finished, err
	})
	if err == nil && !finished {
		return stop.Err()
	}
	return err
}

// RunOne makes one attempt at a queued job, due or not. If it is of a batch kind and beside
// is not nil, the queued jobs that beside names join it. Their batches run one after another.
func (d *Dispatcher) RunOne(stop context.Context, jobID int64, beside func(kind string) []int64) error {
	ctx := context.WithoutCancel(stop)
	d.stopping, d.batches.hurry = true, true
	c := d.newClaim()
	if err := d.cfg.Conn.Write(ctx, c.stepForJob(ctx, jobID, d.kinds)); err != nil {
		return fmt.Errorf("fencepost: claim job %d: %w", jobID, err)
	}
	if len(c.rows) == 0 {
		return fmt.Errorf("fencepost: job %d is %w, %q", jobID, ErrNotClaimed, d.kinds)
	}
	var claimErr error
	if h := d.cfg.Handlers[c.rows[0].Kind]; h.Batching != nil && beside != nil {
		var steps []store.Step
		ids := beside(h.Name)
		for _, id := range ids[:min(len(ids), h.Batching.Size-1)] {
			steps = append(steps, c.stepForJob(ctx, id, []string{h.Name}))
		}
		if claimErr = d.cfg.Conn.Write(ctx, steps...); claimErr != nil {
			d.loseClaim(c)
			c.rows, claimErr = nil, fmt.Errorf("fencepost: claim the batch of job %d: %w", jobID, claimErr)
		}
		d.slots.total = 1
	}
	d.start(ctx, c)
	d.workUntil(stop, never, d.idle)
	if err := errors.Join(claimErr, d.shutDown(ctx)); err != nil {
		return err
	}
	return stop.Err()
}

// serve works until stop ends, or until done says so while there is nothing to do.
func (d *Dispatcher) serve(stop context.Context, done func(context.Context) (bool, error)) error {
	// The last jobs are seen through after stop has ended.
	ctx := context.WithoutCancel(stop)
	d.serving.Store(true)
	defer d.serving.Store(false)
	for stop.Err() == nil {
		acted, wakeAt := d.step(ctx)
		if acted {
			continue
		}
		if finished, err := done(ctx); finished {
			return err
		}
		d.wait(stop, wakeAt)
	}
	d.serving.Store(false)
	return d.shutDown(ctx)
}

func (d *Dispatcher) wait(ctx context.Context, until time.Time) {
	d.timer.Reset(time.Until(until))
	select {
	case <-d.cfg.Inbox.ring:
	case <-d.timer.C:
	case <-ctx.Done():
	}
}

// noLeases reports whether no handler is left to wait for and no outcome to store.
func (d *Dispatcher) noLeases() bool { return d.cfg.Runner.Leases.Len() == 0 }

func (d *Dispatcher) idle() bool { return d.noLeases() && !d.lost.unchecked() }

// drained reports whether Drain should return, and with what.
func (d *Dispatcher) drained(ctx context.Context) (bool, error) {
	if !d.idle() || time.Now().Before(d.outage.resumeAt) {
		return false, nil
	}
	var pending bool
	if !d.outage.note(d.cfg.Conn.Read(ctx, func(q *store.Queries) (err error) {
		pending, err = q.Pending(ctx, store.PendingParams{Kinds: d.kinds, Queues: d.cfg.Queues})
		return err
	})) {
		d.cfg.Inbox.signal() // so that the loop waits for the outage's pause, and no longer
		return false, nil
	}
	if err := d.AllStuck(); pending && err != nil {
		return true, fmt.Errorf("%w, and jobs are still due", err)
	}
	return !pending, nil
}

// AllStuck returns an error if no slot can come free. Any goroutine may call it.
func (d *Dispatcher) AllStuck() error {
	if stuck := d.cfg.Runner.Stuck(); stuck >= d.cfg.Concurrency {
		return fmt.Errorf("fencepost: all %d slots are held by handlers that ignore their cancellation", stuck)
	}
	return nil
}

// shutDown lets running jobs finish, then cancels them, then takes the jobs from
// handlers that do not listen. Leases are renewed throughout.
func (d *Dispatcher) shutDown(ctx context.Context) error {
	d.stopping, d.batches.closed = true, true
	d.suspects.cancelWaiting(job.ErrShutdown)
	d.workUntil(ctx, time.Now().Add(d.cfg.ShutdownGrace), d.noLeases)
	for x := range d.slots.held {
		x.Cancel(job.ErrShutdown)
	}
	d.workUntil(ctx, time.Now().Add(execute.ReturnGrace), d.noLeases)
	for x := range d.slots.held {
		x.Abandon(job.ErrShutdown)
	}
	d.workUntil(ctx, time.Now().Add(d.cfg.Conn.Timeout()), d.noLeases)
	// Any outage leaves a claim that may have committed, which is worth only a short wait.
	d.workUntil(ctx, time.Now().Add(execute.ReturnGrace), d.idle)

	if left := d.cfg.Runner.Leases.Len(); left > 0 {
		return fmt.Errorf("fencepost: stopped without storing the outcome of %d job(s), which will run again when their leases expire", left)
	}
	return nil
}

// workUntil takes steps until done says so, the deadline has passed or stop ends.
func (d *Dispatcher) workUntil(stop context.Context, deadline time.Time, done func() bool) {
	ctx := context.WithoutCancel(stop)
	for d.collect(ctx); !done() && time.Now().Before(deadline) && stop.Err() == nil; {
		if acted, wakeAt := d.step(ctx); !acted && !done() {
			d.wait(stop, clock.Earliest(deadline, wakeAt))
		}
	}
}
