package worker

import (
	"context"
	"fmt"
	"time"
)

// shutDown lets running jobs finish, then cancels them, then takes the jobs from
// handlers that do not listen. Leases are renewed throughout.
func (d *dispatcher) shutDown() error {
	d.stopping = true
	d.finishWithin(d.ctx, d.cfg.ShutdownGrace, d.keeper.empty)
	for a := range d.busy {
		a.Cancel(ErrShutdown)
	}
	d.finishWithin(d.ctx, returnGrace, d.keeper.empty)
	for a := range d.busy {
		a.abandon(ErrShutdown)
	}
	d.finishWithin(d.ctx, d.cfg.controlTimeout(), d.keeper.empty)
	// Any outage leaves a claim that may have committed, which is worth only a short wait.
	d.finishWithin(d.ctx, returnGrace, d.idle)

	if left := d.keeper.all(); len(left) > 0 {
		return fmt.Errorf("fencepost: stopped without storing the outcome of %d job(s), which will run again when their leases expire", len(left))
	}
	return nil
}

// finishWithin stores outcomes until done says so, limit has passed or ctx ends.
func (d *dispatcher) finishWithin(ctx context.Context, limit time.Duration, done func() bool) {
	deadline := time.Now().Add(limit)
	for d.collect(); !done() && time.Now().Before(deadline) && ctx.Err() == nil; {
		if !d.step() && !done() {
			d.wait(ctx, earliest(deadline, d.nextWake()))
		}
	}
}
