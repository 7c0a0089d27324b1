package lease

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Renewer extends a set's leases on a connection that nothing else uses, and
// waits on it for notifications in between.
type Renewer struct {
	Leases *Set
	Conn   *conn.Dedicated
	// CheckEvery is how often to ask whether the jobs are still ours. An operator's
	// cancel is announced, but the notification may not arrive.
	CheckEvery time.Duration
	// OnLost is told of a lease whose job has gone to someone else.
	OnLost func(l *Lease, reason string)

	checkAt time.Time
}

// CheckNow brings the next check forward. Call it only from Conn's notifications,
// which arrive on Run's goroutine.
func (r *Renewer) CheckNow() { r.checkAt = time.Time{} }

// Run renews every third of the lease until ctx ends.
func (r *Renewer) Run(ctx context.Context) {
	duration := r.Leases.duration
	var renewAt time.Time
	for failures := 0; ctx.Err() == nil; {
		now := time.Now()
		var err error
		switch {
		case !now.Before(renewAt):
			var skipped bool
			skipped, err = r.Renew(ctx)
			if renewAt = now.Add(duration / 3); skipped {
				renewAt = now.Add(min(duration/12, time.Second))
			}
		case !now.Before(r.checkAt):
			r.checkAt = now.Add(r.CheckEvery)
			_, err = r.check(ctx, r.Leases.live())
		default:
			err = r.Conn.Wait(ctx, clock.Earliest(renewAt, r.checkAt))
		}
		if err == nil {
			failures = 0
			continue
		}
		clock.Sleep(ctx, min(clock.OutagePause(failures), duration/20))
		failures, renewAt = failures+1, time.Time{}
	}
}

// Renew extends every lease, and reports whether a locked row made it skip one.
func (r *Renewer) Renew(ctx context.Context) (skipped bool, err error) {
	leases := r.Leases.live()
	if len(leases) == 0 {
		// Finds a socket that has gone silent before a lease depends on it.
		return false, r.Conn.Use(ctx, func(ctx context.Context, c *pgx.Conn) error { return c.Ping(ctx) })
	}
	params := store.RenewParams{LeaseUs: r.Leases.duration.Microseconds()}
	// The token is part of the key, since two attempts may be at the same job.
	unrenewed := make(map[store.RenewRow]*Lease, len(leases))
	for _, l := range leases {
		unrenewed[store.RenewRow{ID: l.JobID, LeaseToken: l.LeaseToken}] = l
		params.Ids, params.FencingTokens = append(params.Ids, l.JobID), append(params.FencingTokens, l.FencingToken)
		params.LeaseTokens = append(params.LeaseTokens, l.LeaseToken)
	}

	sent := time.Now()
	var renewed []store.RenewRow
	if err := r.Conn.Write(ctx, func(q *store.Queries) (err error) {
		renewed, err = q.Renew(ctx, params)
		return err
	}); err != nil {
		return false, err
	}
	for _, row := range renewed {
		l := unrenewed[row]
		delete(unrenewed, row)
		l.confirm(sent)
		l.Observe(l.holder.Context(), report.Event{Name: report.LeaseRenewed})
	}
	owned, err := r.check(ctx, slices.Collect(maps.Values(unrenewed)))
	return owned > 0, err
}

// check reports those of the leases that have lost their job, and counts the rest.
func (r *Renewer) check(ctx context.Context, leases []*Lease) (owned int, err error) {
	if len(leases) == 0 {
		return 0, nil
	}
	rows, err := ReadOwners(ctx, r.Conn, leases)
	if err != nil {
		return 0, err
	}
	for _, l := range leases {
		if reason := l.OwnershipOf(rows[l.JobID]).Reason; reason != "" {
			r.OnLost(l, reason)
		} else {
			owned++
		}
	}
	return owned, nil
}
