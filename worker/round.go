package worker

import (
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// recheck is when to look once more for the jobs of an orphaned claim.
type recheck struct {
	leaseToken int64
	at         time.Time
}

// round stores outcomes and claims jobs in one transaction.
func (d *dispatcher) round() {
	f := d.newFinish(&d.ended)
	steps := f.steps(d.ctx)
	if orphans := d.orphans; len(orphans) > 0 {
		steps = append(steps, func(q *store.Queries) error {
			_, err := q.Unclaim(d.ctx, orphans)
			return err
		})
	}
	// After a failure the outcomes go alone, so that a claim cannot hold them up.
	var c *claiming
	if d.canClaim() && (!d.roundFailed || len(steps) == 0) {
		c = d.newClaiming()
		steps = append(steps, c.step(d.ctx))
	}

	err := d.control.write(d.ctx, steps...)
	if d.roundFailed = !d.settled(err); d.roundFailed {
		d.failedRound(f, c, err)
		return
	}
	if len(d.orphans) > 0 {
		d.orphans, d.hungry, d.lookAt = nil, true, time.Time{}
	}
	if c != nil && len(c.rows) > 0 && time.Since(c.sent) >= d.cfg.Lease {
		d.orphan(c) // the leases ran out on the way here
	} else if c != nil {
		d.claimed(c)
	}
	d.finishBatch = min(2*d.finishBatch, maxBatch)
	f.stored()
}

func (d *dispatcher) failedRound(f *finish, c *claiming, err error) {
	// The server has refused some job's row, as a user's trigger can.
	code := store.Code(err)
	refused := c == nil && (strings.HasPrefix(code, "22") || strings.HasPrefix(code, "23") || strings.HasPrefix(code, "P0"))
	switch {
	case refused && len(f.attempts) == 1:
		// Its lease is left to expire, rather than let it block every outcome behind it.
		a := f.attempts[0]
		a.Log(d.ctx, slog.LevelError, "outcome_refused", slog.String("error", err.Error()))
		d.exit(a, "")
		return
	case refused:
		d.finishBatch = max(1, len(f.attempts)/2)
	case c != nil:
		d.orphan(c)
	}
	f.failed()
}

// orphan hands back, without spending their attempts, whatever jobs c has
// claimed. If it was still committing, that takes a second or a third look.
func (d *dispatcher) orphan(c *claiming) {
	token, now := c.params.LeaseToken, time.Now()
	d.orphans = append(d.orphans, token)
	d.rechecks = append(d.rechecks, recheck{token, now.Add(time.Second / 2)}, recheck{token, now.Add(d.cfg.controlTimeout())})
	d.claimBatch = max(1, int(c.params.Slots)/4)
}

func (d *dispatcher) recheckOrphans(now time.Time) {
	d.rechecks = slices.DeleteFunc(d.rechecks, func(r recheck) bool {
		due := !now.Before(r.at)
		if due && !d.stopping {
			d.orphans = append(d.orphans, r.leaseToken)
		}
		return due
	})
}
