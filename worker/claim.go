package worker

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// leaseTokens bounds a lease token to the 18 digits that a backend's tag has room for.
const leaseTokens = 1e18

// claiming is one claim statement and its reply.
type claiming struct {
	params store.ClaimParams
	sent   time.Time
	rows   []store.ClaimRow
}

func (d *dispatcher) newClaiming() *claiming {
	c := &claiming{sent: time.Now()}
	// The jobs of one claim share a token. Choosing it here is what lets the
	// worker hand them back if the reply is lost.
	c.params = store.ClaimParams{
		LeaseToken: 1 + rand.Int64N(leaseTokens-1), Owner: d.id, LeaseUs: d.cfg.Lease.Microseconds(),
		Slots: int32(min(d.cfg.Concurrency-len(d.busy), d.claimBatch)),
	}
	d.plan.describe(&c.params, c.sent)
	return c
}

func (c *claiming) step(ctx context.Context) store.Step {
	return func(q *store.Queries) (err error) {
		c.rows, err = q.Claim(ctx, c.params)
		return err
	}
}

// claimed starts the jobs of a claim that has committed, and plans the next look.
func (d *dispatcher) claimed(c *claiming) {
	attempts := make([]*attempt, len(c.rows))
	for i := range c.rows {
		row := &c.rows[i]
		queue := d.plan.advance(row, c.sent)
		queue.running++
		if row.LimitKey != nil {
			d.keepPace(d.handlers[row.Kind].pace)
		}
		attempts[i] = d.admit(d.ctx, *row, queue, c.params.LeaseToken, c.sent)
		d.busy[attempts[i]] = struct{}{}
	}
	launch(attempts)
	d.running.Store(int32(len(d.busy)))

	if len(c.rows) > 0 {
		d.lookGap = firstLook
	}
	d.claimedAt, d.claimTook = time.Now(), time.Since(c.sent)
	d.resizeClaims(len(c.rows))
	d.fullClaims++
	gap := busyLook
	if d.hungry = len(c.rows) == int(c.params.Slots); !d.hungry {
		gap, d.fullClaims = d.lookGap, 0
		d.plan.restLimited(c)
	}
	d.lookAt = earliest(d.lookAt, d.claimedAt.Add(gap))
}

// resizeClaims keeps a claim, whose reply carries the args, well within the
// lease and the deadline, however large the args or slow the network.
func (d *dispatcher) resizeClaims(claimed int) {
	switch budget := min(d.cfg.Lease, d.cfg.controlTimeout()) / 4; {
	case d.claimTook > budget && claimed > 0:
		d.claimBatch = max(1, claimed/2)
	case d.claimTook < budget/2 && claimed == d.claimBatch:
		d.claimBatch = min(2*d.claimBatch, maxBatch)
	}
}

// keepPace plans a claim for when a rate that has just given a start gives the
// next. Surveys would find that too, but are too few for a fast rate.
func (d *dispatcher) keepPace(step time.Duration) {
	if at := time.Now().Add(step); step > 0 && (d.paceAt.IsZero() || at.Before(d.paceAt)) {
		d.paceAt = at
	}
}
