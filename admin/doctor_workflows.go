package admin

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// overdueCheck is how long a row of job_checks may be due. A worker takes it within seconds.
const overdueCheck = time.Minute

func checkJobChecks(ctx context.Context, db DB) ([]Finding, error) {
	overdue, err := read(ctx, db, func(q *store.Queries) ([]store.AdminOverdueChecksRow, error) {
		return q.AdminOverdueChecks(ctx, store.AdminOverdueChecksParams{Budget: budget, OverdueUs: overdueCheck.Microseconds()})
	})
	return collect(overdue, func(c store.AdminOverdueChecksRow) Finding {
		cost := "it may be missing a wake-up"
		if c.Ended {
			cost = "its undos, its follow-up, its parent or its children may be held up"
		}
		return warning("Start a worker of this release. If one is running, look for errors in its log, and for a transaction that locks "+table(db, "job_checks")+".",
			"job %d has had a row due in %s for %s, so %s", c.JobID, table(db, "job_checks"), time.Duration(c.Seconds)*time.Second, cost)
	}), err
}
