package worker

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// maxBatch bounds the jobs that one statement claims or finishes.
	maxBatch = 1000
	// firstLook is how soon a worker that found nothing looks again, for commits
	// that were under way. Each look after it waits four times as long, up to the
	// poll interval.
	firstLook = 2 * time.Millisecond
	// linger is the longest that free slots wait for more.
	linger = 10 * time.Millisecond
	// busyLook is how often a worker with a backlog looks behind its cursors.
	busyLook = 100 * time.Millisecond
)

// dispatcher owns the slots. In each round, one round trip stores the outcomes
// that have come in and claims jobs for the slots that are free. Only its own
// goroutine touches it.
type dispatcher struct {
	*run
	// ctx does not end before the dispatcher has returned.
	ctx   context.Context
	drain bool
	plan  *plan

	// busy holds the attempts that take a slot, and ended those with an outcome to store.
	busy  map[*attempt]struct{}
	ended []*attempt
	// locked holds outcomes whose rows were locked, to try again at unlockAt.
	locked   []*attempt
	unlockAt time.Time
	aside    aside
	// orphans are the lease tokens of claims that may have committed unseen.
	orphans []int64
	// rechecks are orphans that were not found, in case their commit was still under way.
	rechecks []recheck

	// hungry is true while a claim might find something.
	hungry   bool
	stopping bool
	lookAt   time.Time
	lookGap  time.Duration
	// paceAt, unless zero, is when a rate is likely to allow another start.
	paceAt time.Time
	// failures counts the round trips that have failed in a row; none is made before retryAt.
	failures int
	retryAt  time.Time
	// roundFailed and looked say how the last round ended, and whether a look came after it.
	roundFailed, looked bool
	// The most to claim, to finish and to adopt at once. Each shrinks after trouble
	// that the size of a batch, or one job in it, may have caused.
	claimBatch, finishBatch, adoptBatch int
	// fullClaims counts the claims in a row that filled their slots. The last one
	// took claimTook, and ended at claimedAt.
	fullClaims int
	claimTook  time.Duration
	claimedAt  time.Time
	timer      *time.Timer
}

func newDispatcher(ctx context.Context, r *run, drain bool) *dispatcher {
	return &dispatcher{
		run: r, ctx: ctx, drain: drain, plan: newPlan(r), busy: map[*attempt]struct{}{},
		hungry: true, lookGap: firstLook, claimBatch: maxBatch, finishBatch: maxBatch, adoptBatch: maxAdoptBatch,
		timer: time.NewTimer(0),
	}
}

// loop works until stop ends or, when draining, until nothing is left.
func (d *dispatcher) loop(stop context.Context) error {
	defer d.timer.Stop()
	if d.host.Rig != nil {
		return d.runOne(stop)
	}
	d.serving.Store(true)
	defer d.serving.Store(false)
	for stop.Err() == nil {
		if d.step() {
			continue
		}
		if d.drain {
			if done, err := d.drained(); done {
				return err
			}
		}
		d.wait(stop, d.nextWake())
	}
	d.serving.Store(false)
	err := d.shutDown()
	if err == nil && d.drain {
		return stop.Err()
	}
	return err
}

// step makes the round trip that is most pressing, and reports whether there was one.
func (d *dispatcher) step() bool {
	d.collect()
	now := time.Now()
	if now.Before(d.retryAt) {
		return false
	}
	if len(d.locked) > 0 && !now.Before(d.unlockAt) {
		d.ended, d.locked = append(d.ended, d.locked...), nil
	}
	d.tendAside(now)
	d.recheckOrphans(now)
	lookAt := d.lookAt
	paced := !d.paceAt.IsZero() && !now.Before(d.paceAt)
	if paced {
		d.paceAt = time.Time{}
	}
	if d.inbox.woken.Swap(false) || paced {
		// The new job goes before a look, unless a stream of them has put it off already.
		d.hungry, d.lookGap, lookAt = true, firstLook, lookAt.Add(linger)
		d.plan.wakeLimited()
	}
	roundDue := d.needsRound() && !now.Before(d.roundAt())
	switch {
	// However slow looks are, or however they fail, rounds get every other turn.
	case d.canClaim() && !now.Before(lookAt) && (!d.looked || !roundDue):
		d.look(now)
		d.looked = true
	case roundDue:
		d.looked = false
		d.gather()
		d.round()
	default:
		return false
	}
	return true
}

func (d *dispatcher) needsRound() bool {
	return len(d.ended) > 0 || len(d.orphans) > 0 || d.canClaim() && d.hungry
}

// roundAt is when the next round may begin. A round costs as much as a dozen
// jobs, so under a backlog it waits a moment for a quarter of the slots.
func (d *dispatcher) roundAt() time.Time {
	if d.fullClaims == 0 || d.cfg.Concurrency-len(d.busy) >= min(d.cfg.Concurrency/4, maxBatch) {
		return time.Time{}
	}
	return d.claimedAt.Add(linger)
}

func (d *dispatcher) canClaim() bool {
	return !d.stopping && len(d.busy) < d.cfg.Concurrency
}

// collect reads the inbox, and reports whether it held anything.
func (d *dispatcher) collect() bool {
	messages := d.inbox.take()
	for _, m := range messages {
		a := m.attempt
		if m.slot {
			delete(d.busy, a)
			a.queue.running--
			d.hungry = true
		}
		switch {
		case !m.outcome:
		case a.outcome.state == "":
			d.exit(a, "")
		case d.setAside(a):
		default:
			d.ended = append(d.ended, a)
		}
	}
	d.running.Store(int32(len(d.busy)))
	return len(messages) > 0
}

// gather gives handlers that are about to return the chance to share this round.
func (d *dispatcher) gather() {
	for len(d.busy) > 0 && d.cfg.Concurrency-len(d.busy) < maxBatch {
		runtime.Gosched()
		if !d.collect() {
			return
		}
	}
}

// settled notes the result of a round trip, and reports whether it succeeded.
func (d *dispatcher) settled(err error) bool {
	if err == nil {
		d.failures = 0
		return true
	}
	d.retryAt = time.Now().Add(outagePause(d.failures))
	d.failures++
	return false
}

// nextWake is when step will have something to do even if no message comes.
func (d *dispatcher) nextWake() time.Time {
	now := time.Now()
	if now.Before(d.retryAt) {
		return d.retryAt
	}
	at := now.Add(time.Hour)
	if d.needsRound() {
		at = d.roundAt()
	}
	if len(d.aside.waiting) > 0 {
		at = earliest(at, d.asideWake())
	}
	if d.canClaim() {
		at = earliest(at, d.lookAt)
	}
	if !d.paceAt.IsZero() {
		at = earliest(at, d.paceAt)
	}
	for _, r := range d.rechecks {
		at = earliest(at, r.at)
	}
	if len(d.locked) > 0 {
		at = earliest(at, d.unlockAt)
	}
	return at
}

func (d *dispatcher) wait(ctx context.Context, until time.Time) {
	d.timer.Reset(time.Until(until))
	select {
	case <-d.inbox.ring:
	case <-d.timer.C:
	case <-ctx.Done():
	}
}

// idle reports whether no handler is left to wait for and no outcome to store.
func (d *dispatcher) idle() bool {
	return d.keeper.empty() && len(d.orphans) == 0
}

// drained reports whether Drain should return, and with what.
func (d *dispatcher) drained() (bool, error) {
	if !d.idle() || time.Now().Before(d.retryAt) {
		return false, nil
	}
	var pending bool
	if !d.settled(d.control.read(d.ctx, func(q *store.Queries) (err error) {
		pending, err = q.Pending(d.ctx, store.PendingParams{Kinds: d.kinds, Queues: d.cfg.Queues})
		return err
	})) {
		return false, nil
	}
	if err := d.allStuck(); pending && err != nil {
		return true, fmt.Errorf("%w, and jobs are still due", err)
	}
	return !pending, nil
}
