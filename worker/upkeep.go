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
	deniedAt  time.Time
	scheduler *scheduler
	pruner    *pruner
}

func newUpkeep(r *run) *upkeep {
	return &upkeep{run: r, heartbeatAt: time.Now().Add(r.cfg.heartbeatEvery()), scheduler: newScheduler(r), pruner: newPruner(r)}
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
	untilTick := microseconds(chores.NextTickUs)
	if untilTick <= 0 {
		untilTick = u.scheduler.fire(ctx)
	}
	next := time.Now().Add(min(wait, untilTick))
	if !time.Now().Before(u.heartbeatAt) {
		u.heartbeat(ctx)
	}
	return min(u.pruner.prune(ctx, next), time.Until(next))
}

// heartbeat also takes back the schedules whose definition is this worker's to give.
func (u *upkeep) heartbeat(ctx context.Context) {
	now := time.Now()
	var mine []store.SchedulesToDeclareRow
	if u.control.write(ctx, append(u.beat(ctx), u.findSchedules(ctx, false, &mine)...)...) == nil {
		u.heartbeatAt = now.Add(u.cfg.heartbeatEvery())
		_ = u.declareSchedules(ctx, false, mine)
	}
}
