package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// lostClaims remembers the claims that may have committed unseen, until their
// jobs have been handed back.
type lostClaims struct{ checks []lostClaimCheck }

type lostClaimCheck struct {
	leaseToken int64
	// at is zero for a claim's first check.
	at time.Time
}

// add plans the checks for a claim. If it is still committing, the first finds
// nothing, so there are two more, the last after the statement's timeout.
func (l *lostClaims) add(leaseToken int64, now time.Time, timeout time.Duration) {
	l.checks = append(l.checks, lostClaimCheck{leaseToken: leaseToken},
		lostClaimCheck{leaseToken, now.Add(time.Second / 2)}, lostClaimCheck{leaseToken, now.Add(timeout)})
}

func (l *lostClaims) dueAt() time.Time {
	at := never
	for _, c := range l.checks {
		at = clock.Earliest(at, c.at)
	}
	return at
}

// unchecked reports whether some claim has not had its first check.
func (l *lostClaims) unchecked() bool { return l.dueAt().IsZero() }

func (l *lostClaims) due(now time.Time) (leaseTokens []int64) {
	for _, c := range l.checks {
		if !now.Before(c.at) {
			leaseTokens = append(leaseTokens, c.leaseToken)
		}
	}
	return leaseTokens
}

// checked drops the checks that were due at now.
func (l *lostClaims) checked(now time.Time) {
	l.checks = slices.DeleteFunc(l.checks, func(c lostClaimCheck) bool { return !now.Before(c.at) })
}

// loseClaim gives up a claim whose jobs, if it took any, nobody will start.
func (d *Dispatcher) loseClaim(c *claim) {
	d.lost.add(c.params.LeaseToken, time.Now(), d.cfg.Conn.Timeout())
	d.claims.size.Failed(int(c.params.Slots))
}

// handBack requeues the jobs of lost claims, without spending their attempts.
func (d *Dispatcher) handBack(ctx context.Context, now time.Time) {
	var jobs []store.ClaimedJobsRow
	err := d.cfg.Conn.Read(ctx, func(q *store.Queries) (err error) {
		jobs, err = q.ClaimedJobs(ctx, d.lost.due(now))
		return err
	})
	if err == nil && len(jobs) > 0 {
		var params store.FailParams
		for _, j := range jobs {
			addFailure(&params, lease.Claim{JobID: j.ID, FencingToken: j.FencingToken, LeaseToken: j.LeaseToken},
				job.Outcome{State: job.Queued, Refund: true, Delay: job.KeepPlace})
		}
		err = d.cfg.Conn.Write(ctx, func(q *store.Queries) error {
			_, err := q.Fail(ctx, params)
			return err
		})
	}
	if d.outage.note(err) {
		d.lost.checked(now)
		d.polls.mayHaveWork, d.polls.at = true, time.Time{}
	}
}
