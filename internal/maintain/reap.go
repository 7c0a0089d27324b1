package maintain

import (
	"context"
	"errors"
	"log/slog"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

const reapBatch = 500

var errLeaseExpired = errors.New("fencepost: the lease of the last attempt expired: its worker crashed, froze or lost the database")

// Reaper takes expired jobs from their owners.
type Reaper struct {
	Conn     *conn.Dedicated
	Report   *report.Reporter
	Activity *Activity
	// Wake tells this worker that there may be new jobs.
	Wake func()
	// OnDead, if set, is told of each job that had no attempt left.
	OnDead func(ctx context.Context, row *store.ClaimRow, cause error)
}

// Run implements [Step].
func (r *Reaper) Run(ctx context.Context, pass *Pass) {
	if !pass.Due.Expired {
		return
	}
	var reaped []store.ReapRow
	if err := r.Conn.Write(ctx, func(q *store.Queries) (err error) {
		reaped, err = q.Reap(ctx, store.ReapParams{Batch: reapBatch})
		return err
	}, conn.AnnounceWork(ctx)); err != nil {
		return
	}
	r.Wake()
	if len(reaped) == reapBatch {
		pass.RepeatWithin(0)
	}

	var dead []int64
	for _, j := range reaped {
		level := slog.LevelWarn
		if j.State == job.Dead {
			level, dead = slog.LevelError, append(dead, j.ID)
		}
		r.Report.Log(ctx, level, "lease_reaped", "job_id", j.ID, "token", j.FencingToken, "kind", j.Kind, "owner", j.LastOwner, "state", j.State)
		if j.Culprit {
			r.Report.Log(ctx, slog.LevelError, "job_crashed_alone", "job_id", j.ID, "token", j.FencingToken, "kind", j.Kind, "owner", j.LastOwner, "state", j.State,
				"hint", "its worker stopped again while it ran no other job, so this job probably kills the process")
		}
		r.Report.Observe(ctx, report.Event{Name: report.Takeover, Kind: j.Kind, Queue: j.Queue, Reason: j.State})
		r.Activity.Failed(j.Queue)
	}
	if len(dead) > 0 && r.OnDead != nil {
		r.reportDead(ctx, dead)
	}
}

// reportDead uses a statement of its own, which keeps the args out of a reply that holds locks.
func (r *Reaper) reportDead(ctx context.Context, ids []int64) {
	var jobs []store.LoadJobsRow
	_ = r.Conn.Read(ctx, func(q *store.Queries) (err error) {
		jobs, err = q.LoadJobs(ctx, ids)
		return err
	})
	for _, j := range jobs {
		r.OnDead(ctx, new(store.ClaimRow(j)), errLeaseExpired)
	}
}
