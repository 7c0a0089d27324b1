package worker

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// upkeep is the work that every worker does for the whole database. It shares
// the control connection with the dispatcher, one short statement at a time.
// The connection logs what fails, and the next step tries again.
type upkeep struct {
	*run
	heartbeatAt time.Time
	// deniedAt is when the lack of the right to evict was last logged.
	deniedAt time.Time
}

func newUpkeep(r *run) *upkeep {
	return &upkeep{run: r, heartbeatAt: time.Now().Add(r.cfg.heartbeatEvery())}
}

func (u *upkeep) loop(ctx context.Context, wait time.Duration) {
	for sleep(ctx, wait) {
		wait = u.step(ctx)
	}
}

// step does what is due, and returns how long to wait for the next one. Once
// begun it is not cancelled, so that what it committed is also reported.
func (u *upkeep) step(ctx context.Context) time.Duration {
	ctx = context.WithoutCancel(ctx)
	wait := min(time.Second, u.cfg.Lease/2, u.cfg.PollInterval)
	var chores store.ChoresRow
	if err := u.control.read(ctx, func(q *store.Queries) (err error) {
		chores, err = q.Chores(ctx)
		return err
	}); err != nil {
		return wait
	}

	// First, since a frozen worker may have its own job's row locked.
	if len(chores.Tags) > 0 {
		u.evict(ctx, chores.Tags)
	}
	if chores.Expired && u.reap(ctx) {
		wait = 0
	}
	if now := time.Now(); !now.Before(u.heartbeatAt) && u.control.write(ctx, u.beat(ctx)...) == nil {
		u.heartbeatAt = now.Add(u.cfg.heartbeatEvery())
	}
	return wait
}
