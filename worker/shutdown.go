package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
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

// runOne is the whole loop under a test rig: one attempt at the rig's job.
func (d *dispatcher) runOne(stop context.Context) error {
	d.stopping = true
	c := d.newClaiming()
	err := d.control.write(d.ctx, func(q *store.Queries) error {
		rows, err := q.ClaimJob(d.ctx, store.ClaimJobParams{
			ID: d.host.Rig.JobID, Kinds: d.kinds, LeaseToken: c.params.LeaseToken, Owner: d.id, LeaseUs: c.params.LeaseUs,
		})
		for _, row := range rows {
			c.rows = append(c.rows, store.ClaimRow(row))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("fencepost: claim job %d: %w", d.host.Rig.JobID, err)
	}
	if len(c.rows) == 0 {
		return fmt.Errorf("fencepost: job %d is %w, %q", d.host.Rig.JobID, claim.ErrNotClaimed, d.kinds)
	}
	d.claimed(c)
	d.finishWithin(stop, maxTimeout, d.idle)
	if err := d.shutDown(); err != nil {
		return err
	}
	return stop.Err()
}
