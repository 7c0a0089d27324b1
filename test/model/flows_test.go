package model

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fencepost-go/fencepost/admin"
	effects "github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

const (
	staleWait       event = "a wait by a stale attempt"
	staleStep       event = "a spawn or an undo by a stale attempt"
	staleSuspension event = "a stale suspension"
	earlySignal     event = "a signal before its wait"
	lateSignal      event = "a signal after the timeout"
	secondSignal    event = "a duplicate signal"
	wokenBySignal   event = "a job woken by a signal"
	wokenByChildren event = "a job woken by its children"
	wokenAtOnce     event = "a wake-up between the look and the suspension"
	replayedWait    event = "a wait replayed"
	countedAgain    event = "a retried child that counts again"
	summaryStays    event = "a child retried after the summary"
	groupClosed     event = "a child for a finished group"
	cascade         event = "a child cancelled with its parent"
	spared          event = "a detached child spared"
	reapedAndUndone event = "an undo released by the reaper"
	nextUndo        event = "an undo released by the one before"
	undoEndsAgain   event = "an undo that ends twice"
	retryRefused    event = "a retry refused for undos"
)

var flowEvents = []event{
	staleWait, staleStep, staleSuspension, earlySignal, lateSignal, secondSignal, wokenBySignal, wokenByChildren, wokenAtOnce, replayedWait,
	countedAgain, summaryStays, groupClosed, cascade, spared, reapedAndUndone, nextUndo, undoEndsAgain, retryRefused,
}

// flowKind has one attempt, since the other model counts attempts. Its args are the job's number.
var flowKind = worker.Kind[int]{Name: "flow", MaxAttempts: 1}

// flows is the model of workflows. Of world it uses only the database and the events.
type flows struct {
	*world
	// all has the jobs by number. An undo that is only registered has no state.
	all    []*flow
	claims []*flowAttempt
	// signals has the payload of each topic's first signal.
	signals map[string]int
}

type flow struct {
	number         int
	state          string
	token          int64
	owner          *flowAttempt
	due, suspended bool
	waits          map[string]*flowWait

	group            *workflow.Group
	parent           *flow
	children         []*flow
	detached         bool
	counted          string // the state that the parent's group has for it
	undos            []*flow
	undoes           *flow
	releasedNextUndo bool
}

type flowAttempt struct {
	*execute.Attempt
	flow *flow
}

func (a *flowAttempt) owns() bool { return a.flow.owner == a }

func (a *flowAttempt) context(t *rapid.T) context.Context {
	return effects.WithOwner(t.Context(), a.Attempt)
}

func TestTheDatabaseFollowsTheModelOfWorkflows(t *testing.T) {
	pool := testdb.New(t)
	env := &effects.Env{Pool: pool, Report: report.New(slog.New(slog.DiscardHandler), nil)}
	w := &world{pool: pool, q: store.New(pool), env: env, seen: map[event]int{}}
	rapid.Check(t, func(t *rapid.T) {
		w.exec(t, `DELETE FROM fencepost.undos; DELETE FROM fencepost.job_checks; DELETE FROM fencepost.children; DELETE FROM fencepost.jobs;
			DELETE FROM fencepost.signals; DELETE FROM fencepost.side_effects`)
		f := &flows{world: w, signals: map[string]int{}}
		t.Repeat(map[string]step{"step": f.take, "": f.compare})
	})
	t.Log(w.seen)
	for _, e := range flowEvents {
		if w.seen[e] == 0 && !t.Failed() {
			t.Errorf("no run reached %q", e)
		}
	}
}

func (f *flows) take(t *rapid.T) {
	if !slices.ContainsFunc(f.claims, (*flowAttempt).owns) {
		f.claim(t)
	}
	pick(t, "step", []step{
		f.claim, f.claim, f.claim, f.finish, f.finish, f.finish, f.finish, f.reap, f.cancel, f.retry, f.retry, f.maintain, f.passTime, f.passTime,
		f.sleep, f.awaitSignal, f.awaitSignal, f.awaitSignal, f.send, f.send, f.spawn, f.spawn, f.awaitChildren, f.awaitChildren, f.registerUndo, f.registerUndo,
	})(t)
	for _, j := range f.all {
		if j.state == queued && j.suspended && !j.due {
			if e := j.wakeUp(); e != "" {
				f.saw(e)
				j.due = true
			}
		}
	}
}

func (f *flows) compare(t *rapid.T) {
	var want, got []string
	for _, j := range f.all {
		if j.state == "" {
			continue
		}
		var waits []string
		for _, key := range slices.Sorted(maps.Keys(j.waits)) {
			waits = append(waits, key+"="+j.waits[key].outcome)
		}
		want = append(want, fmt.Sprintf("%d %s token=%d due=%t counted=%s %s", j.number, j.state, j.token, j.state == queued && j.due, j.counted, waits))
	}
	must(t, f.pool.QueryRow(t.Context(), `SELECT ARRAY(
		SELECT format('%s %s token=%s due=%s counted=%s [%s]', args, state, fencing_token, (state = 'queued' AND run_at <= now())::text,
			(SELECT c.state FROM fencepost.children c WHERE c.child_id = j.id),
			(SELECT string_agg(w.key || '=' || coalesce(w.outcome, ''), ' ' ORDER BY w.key) FROM fencepost.waits w WHERE w.job_id = j.id))
		FROM fencepost.jobs j ORDER BY args)`).Scan(&got))
	if !slices.Equal(got, want) {
		t.Fatalf("the database has\n%q\nand the model\n%q", got, want)
	}
}

func (f *flows) add(state string) *flow {
	j := &flow{number: len(f.all), state: state, due: true, waits: map[string]*flowWait{}}
	f.all = append(f.all, j)
	return j
}

func (f *flows) idOf(t *rapid.T, j *flow) (id int64) {
	must(t, f.pool.QueryRow(t.Context(), `SELECT id FROM fencepost.jobs WHERE args = to_jsonb($1::integer)`, j.number).Scan(&id))
	return id
}

// some returns a job in one of these states, or nil.
func (f *flows) some(t *rapid.T, states ...string) *flow {
	from := slices.DeleteFunc(slices.Clone(f.all), func(j *flow) bool { return !slices.Contains(states, j.state) })
	if len(from) == 0 {
		return nil
	}
	return pick(t, "job", from)
}

// someClaim is usually an owner, and otherwise one of the latest few.
func (f *flows) someClaim(t *rapid.T) *flowAttempt {
	from := slices.DeleteFunc(slices.Clone(f.claims), func(a *flowAttempt) bool { return !a.owns() })
	if oneIn(t, "any attempt", 6) {
		from = f.claims[max(0, len(f.claims)-4):]
	}
	a := pick(t, "attempt", from)
	t.Logf("token %d of job %d", a.FencingToken, a.flow.number)
	return a
}

// claim may run a job before it is due, as an operator can have done.
func (f *flows) claim(t *rapid.T) {
	j := f.some(t, queued)
	if j == nil && slices.ContainsFunc(f.claims, (*flowAttempt).owns) {
		return
	} else if j == nil {
		j = f.add(queued)
		_, err := flowKind.Enqueue(t.Context(), f.pool, j.number)
		must(t, err)
	}
	t.Logf("claim job %d", j.number)
	token := int64(len(f.claims) + 1)
	rows, err := f.q.ClaimJob(t.Context(), store.ClaimJobParams{
		ID: f.idOf(t, j), Kinds: []string{flowKind.Name}, LeaseToken: token, Owner: fmt.Sprint("worker ", token), LeaseUs: time.Hour.Microseconds(),
	})
	must(t, err)
	equal(t, "jobs claimed", len(rows), 1)
	j.state, j.token, j.suspended = running, j.token+1, false
	held := lease.NewSet(time.Hour, f.env.Report).New(lease.Claim{JobID: rows[0].ID, FencingToken: j.token, LeaseToken: token, Attempt: 1},
		time.Now(), time.Now().Add(time.Hour), unaware{})
	j.owner = &flowAttempt{flow: j, Attempt: &execute.Attempt{JobOwner: effects.NewJobOwner(f.env, held, rows[0].Seed.Bytes)}}
	f.claims = append(f.claims, j.owner)
}

// finish stores an attempt's outcome, which is mostly a suspension if it has an open wait.
func (f *flows) finish(t *rapid.T) {
	a := f.someClaim(t)
	ids, fencing, leases := []int64{a.JobID}, []int64{a.FencingToken}, []int64{a.LeaseToken}
	state := pick(t, "state", []string{completed, dead, dead, cancelled})
	params := store.FailParams{
		Ids: ids, FencingTokens: fencing, LeaseTokens: leases, DelaysUs: []int64{time.Hour.Microseconds()}, Events: []string{""}, Messages: []string{""},
	}
	if _, open := a.Waits.Open(); open && !oneIn(t, "an error beside the wait", 6) {
		state, params.SuspendedJobs = queued, ids
	}
	t.Logf("finish as %s", state)
	params.States, params.Refunds = []string{state}, []bool{state == queued}
	if state == completed {
		_, err := f.q.Complete(t.Context(), store.CompleteParams{Ids: ids, FencingTokens: fencing, LeaseTokens: leases})
		must(t, err)
	} else {
		_, err := f.q.Fail(t.Context(), params)
		must(t, err)
		must(t, f.q.CheckSuspended(t.Context(), params.SuspendedJobs))
	}
	switch j := a.flow; {
	case !a.owns() && state == queued:
		f.saw(staleSuspension)
	case !a.owns():
	case state == queued:
		j.state, j.owner, j.suspended = queued, nil, true
		if j.due = j.wakeUp() != ""; j.due {
			f.saw(wokenAtOnce)
		}
	default:
		f.end(j, state)
	}
}

// end is everything that follows from an ending, whoever caused it.
func (f *flows) end(j *flow, state string) {
	if j.state, j.owner = state, nil; state != completed && !j.undoing() {
		j.releaseUndo()
	}
	if j.parent != nil && j.counted == "" {
		j.counted = state
	}
	if j.releasedNextUndo {
		f.saw(undoEndsAgain)
	} else if j.undoes != nil {
		if j.releasedNextUndo = true; j.undoes.releaseUndo() {
			f.saw(nextUndo)
		}
	}
	for _, child := range j.children {
		switch {
		case state != cancelled || child.counted != "":
		case child.detached:
			f.saw(spared)
		default:
			f.saw(cascade)
			f.end(child, cancelled)
		}
	}
}

func (j *flow) undoing() bool {
	return slices.ContainsFunc(j.undos, func(u *flow) bool { return u.state != "" })
}

// releaseUndo enqueues the newest undo that is left, and reports whether there was one.
func (j *flow) releaseUndo() bool {
	for _, u := range slices.Backward(j.undos) {
		if u.state == "" {
			u.state = queued
			return true
		}
	}
	return false
}

func (f *flows) reap(t *rapid.T) {
	if a := f.someClaim(t); a.owns() {
		t.Logf("reap")
		_, err := maintain.TakeOver(t.Context(), f.pool, a.Claim)
		must(t, err)
		if f.end(a.flow, dead); a.flow.undoing() {
			f.saw(reapedAndUndone)
		}
	}
}

func (f *flows) cancel(t *rapid.T) {
	j := f.some(t, queued, running, dead)
	t.Logf("cancel job %d", j.number)
	must(t, admin.Cancel(t.Context(), f.pool, f.idOf(t, j), ""))
	f.end(j, cancelled)
}

func (f *flows) retry(t *rapid.T) {
	j := f.some(t, dead, cancelled)
	if j == nil {
		return
	}
	t.Logf("retry job %d", j.number)
	err := admin.Retry(t.Context(), f.pool, f.idOf(t, j), "")
	if equal(t, fmt.Sprintf("refused, with the error %v", err), err != nil, j.undoing()); j.undoing() {
		f.saw(retryRefused)
		return
	}
	switch j.state, j.due = queued, true; {
	case j.parent == nil:
	case j.parent.waits[childrenKey].outcome == "":
		f.saw(countedAgain)
		j.counted = ""
	default:
		f.saw(summaryStays)
	}
}

// maintain must change nothing, since no two transactions overlap here.
func (f *flows) maintain(t *rapid.T) {
	t.Logf("run the checks")
	_, err := f.q.MakeChecksDue(t.Context())
	must(t, err)
	_, err = f.q.RunJobChecks(t.Context(), 1000)
	must(t, err)
}
