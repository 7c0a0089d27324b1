package worker

import (
	"context"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
)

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
