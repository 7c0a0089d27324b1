package worker

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

// keeper renews the leases on a connection that nothing else can hold up, and
// listens on it in between.
type keeper struct {
	run  *run
	conn *spare
	// checkAt is when to ask whether the jobs are still ours. Only loop's goroutine uses it.
	checkAt time.Time

	mu   sync.Mutex
	held map[*attempt]struct{}
}

// lease tells attempts apart, even two at the same job.
type lease struct{ jobID, token int64 }

func newKeeper(r *run) *keeper {
	k := &keeper{run: r, held: map[*attempt]struct{}{}}
	// A third of the lease, so that a silent socket is replaced in time for another try.
	k.conn = newSpare("renewal", r.spareFrom, &r.cfg, min(r.cfg.Lease/3, r.cfg.controlTimeout()))
	if !r.cfg.PollOnly {
		k.conn.notified = k.notified
	}
	return k
}

func (k *keeper) add(a *attempt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.held[a] = struct{}{}
}

func (k *keeper) remove(a *attempt) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.held, a)
}

// all returns the attempts whose outcome is not stored yet.
func (k *keeper) all() []*attempt {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Keys(k.held))
}

func (k *keeper) empty() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.held) == 0
}

func (k *keeper) loop(ctx context.Context) {
	cfg := &k.run.cfg
	var renewAt time.Time
	for failures := 0; ctx.Err() == nil; {
		now := time.Now()
		var err error
		switch {
		case !now.Before(renewAt):
			var skipped bool
			skipped, err = k.renew(ctx)
			if renewAt = now.Add(cfg.Lease / 3); skipped {
				renewAt = now.Add(min(cfg.Lease/12, time.Second))
			}
		case !now.Before(k.checkAt):
			// An operator's cancel is announced, but the notification may not arrive.
			k.checkAt = now.Add(cfg.PollInterval)
			_, err = k.check(ctx, k.live())
		default:
			err = k.listen(ctx, earliest(renewAt, k.checkAt))
		}
		if err == nil {
			failures = 0
			continue
		}
		sleep(ctx, min(outagePause(failures), cfg.Lease/20))
		failures, renewAt = failures+1, time.Time{}
	}
}

// live returns the attempts whose lease is still worth keeping.
func (k *keeper) live() []*attempt {
	return slices.DeleteFunc(k.all(), (*attempt).Lost)
}

// renew extends every lease, and reports whether a locked row made it skip one.
func (k *keeper) renew(ctx context.Context) (skipped bool, err error) {
	attempts := k.live()
	if len(attempts) == 0 {
		// Finds a socket that has gone silent before a lease depends on it.
		return false, k.conn.use(ctx, func(ctx context.Context, conn *pgx.Conn) error { return conn.Ping(ctx) })
	}
	cfg := &k.run.cfg
	params := store.RenewParams{LeaseUs: cfg.Lease.Microseconds()}
	waiting := make(map[lease]*attempt, len(attempts))
	for _, a := range attempts {
		waiting[lease{a.JobID, a.LeaseToken}] = a
		params.Ids, params.FencingTokens = append(params.Ids, a.JobID), append(params.FencingTokens, a.FencingToken)
		params.LeaseTokens = append(params.LeaseTokens, a.LeaseToken)
	}

	sent := time.Now()
	var renewed []store.RenewRow
	if err := k.conn.write(ctx, func(q *store.Queries) (err error) {
		renewed, err = q.Renew(ctx, params)
		return err
	}); err != nil {
		return false, err
	}
	for _, row := range renewed {
		a := waiting[lease{row.ID, row.LeaseToken}]
		delete(waiting, lease{row.ID, row.LeaseToken})
		a.leased(sent)
		a.observe(Event{Name: EventLeaseRenewed})
	}
	owned, err := k.check(ctx, slices.Collect(maps.Values(waiting)))
	return owned > 0, err
}

// check cancels those of the attempts that have lost their job, and counts the rest.
func (k *keeper) check(ctx context.Context, attempts []*attempt) (owned int, err error) {
	if len(attempts) == 0 {
		return 0, nil
	}
	jobs, err := owners(ctx, k.conn, attempts)
	if err != nil {
		return 0, err
	}
	for _, a := range attempts {
		if reason := a.Judge(jobs[a.JobID]).Reason; reason != "" {
			a.lose(reason)
		} else {
			owned++
		}
	}
	return owned, nil
}

// owners reads the attempts' jobs, by id.
func owners(ctx context.Context, conn *spare, attempts []*attempt) (map[int64]store.OwnersRow, error) {
	ids := make([]int64, len(attempts))
	for i, a := range attempts {
		ids[i] = a.JobID
	}
	var rows []store.OwnersRow
	err := conn.read(ctx, func(q *store.Queries) (err error) {
		rows, err = q.Owners(ctx, ids)
		return err
	})
	jobs := make(map[int64]store.OwnersRow, len(rows))
	for _, row := range rows {
		jobs[row.ID] = row
	}
	return jobs, err
}
