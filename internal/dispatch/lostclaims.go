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
type lostClaims struct {
	checks []lostClaimCheck
	// unstarted has jobs that are known to be claimed, and that the worker will not run.
	// They are handed back at unstartedAt.
	unstarted   map[lease.Claim]bool
	unstartedAt time.Time
}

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

func (l *lostClaims) addUnstarted(c lease.Claim) {
	if l.unstarted == nil {
		l.unstarted = map[lease.Claim]bool{}
	}
	l.unstarted[c], l.unstartedAt = true, time.Time{}
}

func (l *lostClaims) dueAt() time.Time {
	at := never
	if len(l.unstarted) > 0 {
		at = l.unstartedAt
	}
	for _, c := range l.checks {
		at = clock.Earliest(at, c.at)
	}
	return at
}

// unchecked reports whether some claim has not had its first check, or some unstarted job may still be held.
func (l *lostClaims) unchecked() bool { return len(l.unstarted) > 0 || l.dueAt().IsZero() }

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

// handBack requeues the jobs of lost claims and the unstarted ones, without spending their attempts.
func (d *Dispatcher) handBack(ctx context.Context, now time.Time) {
	lost, unstartedTokens := d.lost.due(now), []int64{}
	for c := range d.lost.unstarted {
		unstartedTokens = append(unstartedTokens, c.LeaseToken)
	}
	var jobs []store.ClaimedJobsRow
	err := d.cfg.Conn.Read(ctx, func(q *store.Queries) (err error) {
		jobs, err = q.ClaimedJobs(ctx, slices.Concat(lost, slices.Compact(slices.Sorted(slices.Values(unstartedTokens)))))
		return err
	})
	var params store.FailParams
	// A row that is locked is skipped, so a job stays unstarted until it is seen to be gone.
	stillHeld := map[lease.Claim]bool{}
	for _, j := range jobs {
		c := lease.Claim{JobID: j.ID, FencingToken: j.FencingToken, LeaseToken: j.LeaseToken}
		if d.lost.unstarted[c] {
			stillHeld[c] = true
		} else if !slices.Contains(lost, c.LeaseToken) {
			continue
		}
		addFailure(&params, c, job.Outcome{State: job.Queued, Refund: true, Delay: job.KeepPlace})
	}
	if err == nil && len(params.Ids) > 0 {
		err = d.cfg.Conn.Write(ctx, func(q *store.Queries) error {
			_, err := q.Fail(ctx, params)
			return err
		})
	}
	if d.outage.note(err) {
		d.lost.checked(now)
		d.lost.unstarted, d.lost.unstartedAt = stillHeld, time.Now().Add(lockedPause)
		d.polls.mayHaveWork, d.polls.at = true, time.Time{}
	}
}
