package worker

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"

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

// evict ends the backends whose tag is no longer a live lease. A frozen worker's
// transaction would otherwise keep its successor waiting behind its locks.
func (u *upkeep) evict(ctx context.Context, tags []string) {
	var stale []store.StaleTagsRow
	_ = u.control.read(ctx, func(q *store.Queries) (err error) {
		stale, err = q.StaleTags(ctx, tags)
		return err
	})
	// One transaction each: a backend that this role may not end must not spare the others.
	for _, backend := range stale {
		var evicted, denied bool
		err := u.control.use(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			evicted, err = store.New(conn).Evict(ctx, store.EvictParams(backend))
			if denied = store.Code(err) == store.CodeNoPrivilege; denied {
				return nil // the connection is well
			}
			return err
		})
		switch {
		case denied:
			if time.Since(u.deniedAt) > time.Minute {
				u.deniedAt = time.Now()
				u.cfg.Logger.ErrorContext(ctx, "eviction_denied", "pid", backend.Pid, "tag", backend.Tag,
					"hint", "run all workers as one role, or grant pg_signal_backend; until then a frozen worker keeps its locks for the job's timeout")
			}
		case err != nil:
			return
		case evicted:
			u.cfg.Logger.WarnContext(ctx, "transaction_evicted", "pid", backend.Pid, "tag", backend.Tag)
			u.cfg.Observer.Observe(ctx, Event{Name: EventEviction})
		}
	}
}
