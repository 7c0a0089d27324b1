package worker

import (
	"context"
	"errors"
	"log/slog"

	"github.com/fencepost-go/fencepost/internal/store"
)

const reapBatch = 500

var errLeaseExpired = errors.New("fencepost: the lease of the last attempt expired: its worker crashed, froze or lost the database")

// reap takes one batch of expired jobs from their owners, and reports whether there may be more.
func (u *upkeep) reap(ctx context.Context) bool {
	var reaped []store.ReapRow
	if err := u.control.write(ctx, func(q *store.Queries) (err error) {
		reaped, err = q.Reap(ctx, reapBatch)
		return err
	}, func(q *store.Queries) error { return q.Wake(ctx, topicWork) }); err != nil {
		return false
	}
	u.inbox.wake()

	var dead []int64
	for _, job := range reaped {
		level := slog.LevelWarn
		if job.State == stateDead {
			level, dead = slog.LevelError, append(dead, job.ID)
		}
		u.cfg.Logger.Log(ctx, level, "lease_reaped", "job_id", job.ID, "token", job.FencingToken, "kind", job.Kind,
			"owner", job.LastOwner, "state", job.State)
		u.cfg.Observer.Observe(ctx, Event{Name: EventTakeover, Kind: job.Kind, Queue: job.Queue, Reason: job.State})
		u.activity.add(job.Queue, tally{failed: 1})
	}
	if len(dead) > 0 && u.cfg.OnDead != nil {
		// A statement of its own keeps the args out of a reply that holds locks.
		var jobs []store.LoadJobsRow
		_ = u.control.read(ctx, func(q *store.Queries) (err error) {
			jobs, err = q.LoadJobs(ctx, dead)
			return err
		})
		for _, job := range jobs {
			u.deaths.mourn(ctx, new(store.ClaimRow(job)), errLeaseExpired)
		}
	}
	return len(reaped) == reapBatch
}
