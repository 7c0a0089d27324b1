package model

import (
	"context"
	"fmt"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/fencepost-go/fencepost/admin"
	effects "github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	queued    = "queued"
	running   = "running"
	completed = "completed"
	dead      = "dead"
	cancelled = "cancelled"
)

const (
	duplicate       event = "a duplicate enqueue"
	staleOutcome    event = "a stale outcome"
	lateOutcome     event = "an outcome after the lease but before the takeover"
	lateRenewal     event = "a renewal after the lease"
	reapedDead      event = "a last attempt reaped"
	twinInTheWay    event = "a retry refused for a twin"
	sameFencing     event = "two owners with one fencing token"
	effectLost      event = "a completion without its effect"
	savedByAnAnswer event = "a death prevented by an answer"
)

var jobEvents = []event{duplicate, staleOutcome, lateOutcome, lateRenewal, reapedDead, twinInTheWay, sameFencing, effectLost, savedByAnAnswer}

var task = worker.Kind[int]{Name: "task"}

type job struct {
	id, token            int64
	state                string
	attempt, maxAttempts int32
	unique, due          bool
	// sharedCrashes and sharedToken are the columns of those names.
	sharedCrashes int
	sharedToken   int64
	// These three are about the running attempt.
	owner             *attempt
	expired, answered bool
}

const describeJobs = `SELECT format('job %s %s attempt=%s token=%s lease=%s due=%s', id, state, attempt, fencing_token,
		CASE WHEN lease_expires_at > now() THEN lease_token ELSE coalesce(-lease_token, 0) END, (state = 'queued' AND run_at <= now())::text)
	FROM fencepost.jobs ORDER BY id`

func (j *job) String() string {
	var lease int64
	if j.owner != nil {
		if lease = j.owner.LeaseToken; j.expired {
			lease = -lease
		}
	}
	return fmt.Sprintf("job %d %s attempt=%d token=%d lease=%d due=%t", j.id, j.state, j.attempt, j.token, lease, j.state == queued && j.due)
}

func (j *job) become(state string) {
	j.state, j.owner, j.expired, j.answered = state, nil, false, false
}

// setBack ends a failed attempt.
func (j *job) setBack() {
	if j.become(queued); j.attempt == j.maxAttempts {
		j.become(dead)
	}
}

// attempt is a claim, which goes on acting whether or not it still owns its job.
type attempt struct {
	*effects.JobOwner
	job *job
	memory
}

func (a *attempt) owns() bool { return a.job.owner == a }
func (a *attempt) live() bool { return a.owns() && !a.job.expired }

func (a *attempt) mayCall() bool { return a.live() }
func (a *attempt) itsJob() *job  { return a.job }

// someAttempt is usually an owner, and otherwise one of the latest few.
func (w *world) someAttempt(t *rapid.T) *attempt {
	from := slices.DeleteFunc(slices.Clone(w.attempts), func(a *attempt) bool { return !a.owns() })
	if len(from) == 0 || oneIn(t, "any attempt", 4) {
		from = w.attempts[max(0, len(w.attempts)-4):]
	}
	a := pick(t, "attempt", from)
	t.Logf("lease %d, of %s", a.LeaseToken, a.job)
	return a
}

func (w *world) jobSteps() []step {
	return []step{
		w.enqueue, w.claim, w.claim, w.renew, w.complete, w.fail, w.fail, w.expire, w.expire, w.reap, w.wait, w.cancel, w.retry, w.rewind,
	}
}

func (w *world) twin() *job {
	for _, j := range w.jobs {
		if j.unique && (j.state == queued || j.state == running) {
			return j
		}
	}
	return nil
}

func (w *world) enqueue(t *rapid.T) {
	j := &job{state: queued, due: true, maxAttempts: pick(t, "attempts", []int32{1, 2, 3}), unique: oneIn(t, "unique", 2)}
	t.Logf("enqueue")
	opts := []worker.Option{worker.MaxAttempts(int(j.maxAttempts))}
	if j.unique {
		opts = append(opts, worker.Unique("u"))
	}
	got, err := task.Enqueue(t.Context(), w.pool, 0, opts...)
	must(t, err)
	if twin := w.twin(); j.unique && twin != nil {
		w.saw(duplicate)
		equal(t, "enqueued", got, worker.Enqueued{ID: twin.id, Duplicate: true})
		return
	}
	equal(t, "duplicate", got.Duplicate, false)
	j.id, w.jobs = got.ID, append(w.jobs, j)
}

// claim leaves the choice among due jobs to the database.
func (w *world) claim(t *rapid.T) {
	slots, token := pick(t, "slots", []int32{1, 2}), int64(len(w.attempts)+1)
	t.Logf("claim")
	rows, err := w.q.Claim(t.Context(), store.ClaimParams{
		LeaseToken: token, Owner: "model", LeaseUs: time.Hour.Microseconds(), Slots: slots,
		Kinds: []string{task.Name}, Queues: []string{"default"}, FreeSlots: []int32{slots}, SlotsHeld: []float64{0},
		FirstLanes: []int32{1}, LastLanes: []int32{1}, Priorities: []int32{0}, Ceilings: []int32{1001},
		AfterTimes: []time.Time{{}}, AfterIds: []int64{0},
	})
	must(t, err)
	due, claimed := 0, 0
	for _, j := range w.jobs {
		if j.state != queued || !j.due {
			continue
		}
		due++
		i := slices.IndexFunc(rows, func(row store.ClaimRow) bool { return row.ID == j.id })
		if i < 0 {
			continue
		}
		claimed++
		j.state, j.attempt, j.token = running, j.attempt+1, j.token+1
		equal(t, "fencing token", rows[i].FencingToken, j.token)
		if slices.ContainsFunc(w.attempts, func(a *attempt) bool { return a.job == j && a.FencingToken == j.token }) {
			w.saw(sameFencing)
		}
		held := lease.NewSet(time.Hour, w.env.Report).New(lease.Claim{JobID: j.id, FencingToken: j.token, LeaseToken: token, Attempt: j.attempt},
			time.Now(), time.Now().Add(time.Hour), unaware{})
		j.owner = &attempt{job: j, JobOwner: effects.NewJobOwner(w.env, held, rows[i].Seed.Bytes)}
		w.attempts = append(w.attempts, j.owner)
	}
	equal(t, "jobs claimed", len(rows), min(due, int(slots)))
	equal(t, "due jobs claimed", claimed, len(rows))
}

func (a *attempt) context(t *rapid.T) context.Context {
	return effects.WithOwner(t.Context(), a.JobOwner)
}

// unaware is a holder that is never cancelled, so that every refusal is the database's.
type unaware struct{}

func (unaware) Context() context.Context { return context.Background() }
func (unaware) LeaseLost()               {}
func (unaware) Overran()                 {}

func (w *world) renew(t *rapid.T) {
	t.Logf("renew")
	a := w.someAttempt(t)
	rows, err := w.q.Renew(t.Context(), store.RenewParams{
		LeaseUs: time.Hour.Microseconds(), Ids: []int64{a.JobID}, FencingTokens: []int64{a.FencingToken}, LeaseTokens: []int64{a.LeaseToken},
	})
	must(t, err)
	equal(t, "renewed", len(rows) == 1, a.live())
	if a.owns() && !a.live() {
		w.saw(lateRenewal)
	}
}

// ends notes an outcome, and reports whether it counts.
func (w *world) ends(a *attempt) bool {
	if !a.owns() {
		w.saw(staleOutcome)
	} else if !a.live() {
		w.saw(lateOutcome)
	}
	return a.owns()
}

func (w *world) complete(t *rapid.T) {
	t.Logf("complete")
	a := w.someAttempt(t)
	params := store.CompleteParams{Ids: []int64{a.JobID}, FencingTokens: []int64{a.FencingToken}, LeaseTokens: []int64{a.LeaseToken}}
	for _, id := range a.Calls().Done() {
		params.EffectJobs, params.Scopes, params.Keys = append(params.EffectJobs, a.JobID), append(params.Scopes, id.Scope), append(params.Keys, id.Key)
	}
	rows, err := w.q.Complete(t.Context(), params)
	must(t, err)
	switch {
	case !w.ends(a):
	case slices.ContainsFunc(a.done, func(id effects.ID) bool { return w.effects[id] == nil || w.effects[id].state != done }):
		w.saw(effectLost)
		equal(t, "an effect is missing", len(rows) > 0 && rows[0].EffectMissing, true)
		w.failAs(t, a, queued, false, 0)
	default:
		a.job.become(completed)
	}
}

func (w *world) fail(t *rapid.T) {
	state, delay := pick(t, "state", []string{queued, queued, dead, cancelled}), pick(t, "delay", []time.Duration{0, 0, time.Hour})
	refund := state == queued && oneIn(t, "snooze", 3)
	t.Logf("fail as %s", state)
	w.failAs(t, w.someAttempt(t), state, refund, delay)
}

func (w *world) failAs(t *rapid.T, a *attempt, state string, refund bool, delay time.Duration) {
	_, err := w.q.Fail(t.Context(), store.FailParams{
		Ids: []int64{a.JobID}, FencingTokens: []int64{a.FencingToken}, LeaseTokens: []int64{a.LeaseToken},
		States: []string{state}, Refunds: []bool{refund}, DelaysUs: []int64{delay.Microseconds()}, Events: []string{"error"}, Messages: []string{""},
	})
	must(t, err)
	if !w.ends(a) {
		return
	}
	j := a.job
	if state == queued && !refund && j.attempt == j.maxAttempts {
		state = dead
	}
	if state == dead && j.answered {
		w.saw(savedByAnAnswer)
		state, refund = queued, true
	}
	if refund {
		j.attempt--
	}
	j.become(state)
	j.due, j.sharedCrashes = delay == 0, 0
}

func (w *world) expire(t *rapid.T) {
	t.Logf("expire")
	if a := w.someAttempt(t); a.owns() {
		w.exec(t, `UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 second' WHERE id = $1`, a.JobID)
		a.job.expired = true
	}
}

func (w *world) reap(t *rapid.T) {
	t.Logf("reap")
	rows, err := w.q.Reap(t.Context(), store.ReapParams{Batch: 100})
	must(t, err)
	// The reaper's delay would pass by itself.
	for _, row := range rows {
		w.exec(t, `UPDATE fencepost.jobs SET run_at = now() + interval '1 hour' WHERE id = $1`, row.ID)
	}
	// One worker owns them all.
	held := slices.DeleteFunc(slices.Clone(w.jobs), func(j *job) bool { return j.state != running })
	anyExpired := slices.ContainsFunc(held, func(j *job) bool { return j.expired })
	for _, j := range held {
		if !j.expired {
			if anyExpired {
				j.sharedToken = j.token
			}
			continue
		}
		if len(held) > 1 || j.sharedToken == j.token {
			if j.sharedCrashes < 20 && (j.sharedCrashes > 0 || j.attempt == j.maxAttempts) {
				j.attempt--
			}
			j.sharedCrashes++
		}
		j.due = false
		if j.setBack(); j.state == dead {
			w.saw(reapedDead)
		}
	}
}

func (w *world) wait(t *rapid.T) {
	t.Logf("wait until every job is due")
	must(t, w.q.MakeDue(t.Context()))
	for _, j := range w.jobs {
		j.due = true
	}
}

// rewind undoes a claim, as a failover can.
func (w *world) rewind(t *rapid.T) {
	t.Logf("rewind")
	if a := w.someAttempt(t); a.owns() {
		w.exec(t, `UPDATE fencepost.jobs SET state = 'queued', attempt = attempt - 1, fencing_token = fencing_token - 1, history = NULL,
			lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL WHERE id = $1`, a.JobID)
		a.job.become(queued)
		a.job.attempt, a.job.token = a.job.attempt-1, a.job.token-1
	}
}

func (w *world) cancel(t *rapid.T) {
	j := pick(t, "job", w.jobs)
	t.Logf("cancel %s", j)
	err := admin.Cancel(t.Context(), w.pool, j.id, "")
	if j.state == completed || j.state == cancelled {
		is(t, err, admin.ErrWrongState)
		return
	}
	must(t, err)
	j.become(cancelled)
}

func (w *world) retry(t *rapid.T) {
	j := pick(t, "job", w.jobs)
	t.Logf("retry %s", j)
	switch err := admin.Retry(t.Context(), w.pool, j.id, ""); {
	case j.state != dead && j.state != cancelled:
		is(t, err, admin.ErrWrongState)
	case w.revive(j):
		must(t, err)
	default:
		is(t, err, admin.ErrDuplicate)
	}
}

// revive queues a finished job afresh, unless it has a twin.
func (w *world) revive(j *job) bool {
	if j.unique && w.twin() != nil {
		w.saw(twinInTheWay)
		return false
	}
	j.become(queued)
	j.attempt, j.due = 0, true
	return true
}
