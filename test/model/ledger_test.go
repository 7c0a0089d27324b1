package model

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"pgregory.net/rapid"

	"github.com/fencepost-go/fencepost/admin"
	effects "github.com/fencepost-go/fencepost/internal/effect"
	jobs "github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/ledger"
)

const (
	once     = "once"
	external = "external"

	calling    = "calling"
	unknown    = "unknown"
	notApplied = "not_applied"
	done       = "done"
)

const (
	staleCall     event = "a ledger call by a stale attempt"
	gated         event = "a commit stopped at the gate"
	lateCommit    event = "a commit after the lease but before the takeover"
	replay        event = "a replay"
	mismatch      event = "Once and External on one key"
	inProgress    event = "a call that another owner is making"
	resend        event = "a resend in doubt"
	doubtStays    event = "a refusal that leaves an earlier doubt"
	parked        event = "a stop at a doubt"
	lateResult    event = "a call's outcome refused"
	answerRefused event = "an answer during the call"
	answerRevives event = "an answer that revives a job"
	newKey        event = "a call under a new key"
)

var ledgerEvents = []event{
	staleCall, gated, lateCommit, replay, mismatch, inProgress, resend, doubtStays, parked, lateResult, answerRefused, answerRevives, newKey,
}

var errBoom = errors.New("boom")

// owner is whom a ledger call acts for: an attempt at a job or at a request, or a lone caller.
type owner interface {
	context(*rapid.T) context.Context
	// OwnScope is empty for a lone caller.
	OwnScope() string
	// itsJob is nil outside a job.
	itsJob() *job
	// mayCall is true if it may begin a ledger call, owns if it may commit one,
	// and live if its external call counts as in progress.
	mayCall() bool
	owns() bool
	live() bool
	remembers() *memory
}

// memory has the effects that the ledger has told an owner are done, and those that it is calling.
type memory struct{ done, calling []effects.ID }

func (m *memory) remembers() *memory { return m }

type effect struct {
	id            effects.ID
	method, state string
	value, tries  int
	// writer last wrote the row, until an operator answers. job is that writer's, if it has one.
	job    *job
	writer owner
	parked []*job
	// key is the idempotency key, if a call has shown it. spent are those that answers replaced.
	key   string
	spent []string
}

const describeEffects = `SELECT format('%s %s: %s %s value=%s tries=%s job=%s parked=[%s]', scope, key, method, state,
		coalesce(result, '0'), coalesce(tries, 0), job_id, array_to_string(parked_jobs, ' '))
	FROM fencepost.side_effects ORDER BY scope, key`

func (e *effect) String() string {
	var parked []int64
	for _, j := range e.parked {
		parked = append(parked, j.id)
	}
	var jobID int64
	if e.job != nil {
		jobID = e.job.id
	}
	return fmt.Sprintf("%s %s: %s %s value=%d tries=%d job=%d parked=%d", e.id.Scope, e.id.Key, e.method, e.state, e.value, e.tries, jobID, parked)
}

func (e *effect) inProgress() bool { return e.state == calling && e.writer.live() }

func (e *effect) park(j *job) {
	if j != nil {
		e.parked = append(slices.DeleteFunc(e.parked, func(other *job) bool { return other == j }), j)
	}
}

func (w *world) ledgerSteps() []step {
	return []step{w.once, w.once, w.once, w.external, w.external, w.external, w.external, w.external, w.resolve, w.resolve, w.resolve, w.lose}
}

// someEffect names an effect of the owner or one that all share; now and then, one of the other method.
func (w *world) someEffect(t *rapid.T, a owner, method, other string) (effects.ID, ledger.Option) {
	if oneIn(t, "the other method's key", 16) {
		method = other
	}
	if a.OwnScope() == "" || oneIn(t, "shared", 2) {
		return effects.ID{Scope: w.shared, Key: method}, ledger.Scope(w.shared)
	}
	return effects.ID{Scope: a.OwnScope(), Key: method}, nil
}

// verdict is what a ledger call must return: a value, an error, or a request to snooze.
type verdict struct {
	value int
	err   error
}

var (
	errSnooze     = errors.New("snooze")
	errSuperseded = errors.New("has taken over the call")
)

func (v verdict) check(t *rapid.T, a owner, id effects.ID, got int, err error) {
	if _, snoozed := errors.AsType[jobs.SnoozeError](err); snoozed {
		err = errSnooze
	} else if err != nil && strings.Contains(err.Error(), errSuperseded.Error()) {
		err = errSuperseded
	}
	is(t, err, v.err)
	equal(t, "value", got, v.value)
	if err == nil {
		a.remembers().done = append(a.remembers().done, id)
	}
}

// settled returns the verdict on a call that any method decides without its function, or nil.
func (w *world) settled(a owner, id effects.ID, method string) *verdict {
	switch e := w.effects[id]; {
	case !a.mayCall():
		w.sawOf(a, staleCall)
		return &verdict{err: ledger.ErrLeaseLost}
	case e != nil && e.method != method:
		w.saw(mismatch)
		return &verdict{err: ledger.ErrMismatch}
	case e != nil && e.state == done:
		w.sawOf(a, replay)
		return &verdict{value: e.value}
	}
	return nil
}

func (w *world) once(t *rapid.T) {
	a := w.someOwner(t)
	id, scope := w.someEffect(t, a, once, external)
	t.Logf("Once %v", id)
	want := w.settled(a, id, once)
	viaSQL := w.outside != nil && oneIn(t, "OnceSQL", 2)
	got, err := w.onceValue(a.context(t), viaSQL, id.Key, scope, func(exec execFunc) (int, error) {
		equal(t, "the verdict when the function ran", want, nil)
		w.values++
		value := w.values
		must(t, exec(`INSERT INTO entries VALUES ($1, $2, $3)`, id.Scope, id.Key, value))
		// A rival's ledger call could wait for this transaction, so only owners move.
		w.meanwhile(t, w.ownerSteps())
		r, _ := a.(*requestAttempt)
		switch {
		case r != nil && r.takenOver:
			w.saw(evicted)
			want = &verdict{err: ledger.ErrLeaseLost}
			return value, nil
		case oneIn(t, "the function fails", 4):
			want = &verdict{err: errBoom}
			return 0, errBoom
		case !a.owns():
			w.sawOf(a, gated)
			if viaSQL {
				w.saw(gatedSQL)
			}
			want = &verdict{err: ledger.ErrLeaseLost}
			return value, nil
		case !a.live():
			w.sawOf(a, lateCommit)
		}
		want, w.effects[id] = &verdict{value: value}, &effect{id: id, method: once, state: done, value: value, job: a.itsJob(), writer: a}
		return value, nil
	})
	if want == nil {
		t.Fatalf("the function did not run: %v", err)
	}
	want.check(t, a, id, got, err)
}

type execFunc func(query string, args ...any) error

// onceValue is ledger.OnceValue or ledger.OnceValueSQL.
func (w *world) onceValue(ctx context.Context, viaSQL bool, key string, scope ledger.Option, fn func(execFunc) (int, error)) (int, error) {
	if viaSQL {
		return ledger.OnceValueSQL(ctx, w.outside.db, key, func(ctx context.Context, tx *sql.Tx) (int, error) {
			return fn(func(query string, args ...any) error {
				_, err := tx.ExecContext(ctx, query, args...)
				return err
			})
		}, scope)
	}
	return ledger.OnceValue(ctx, key, func(ctx context.Context, tx pgx.Tx) (int, error) {
		return fn(func(query string, args ...any) error {
			_, err := tx.Exec(ctx, query, args...)
			return err
		})
	}, scope)
}

// intend returns the verdict on an external call that must not be made, or nil.
func (w *world) intend(a owner, id effects.ID, atMostOnce bool) *verdict {
	switch v, e := w.settled(a, id, external), w.effects[id]; {
	case v != nil || e == nil:
		return v
	case e.inProgress():
		if w.sawOf(e.writer, inProgress); a.itsJob() == nil {
			return &verdict{err: ledger.ErrInProgress}
		}
		return &verdict{err: errSnooze}
	case e.state != notApplied && atMostOnce:
		w.sawOf(a, parked)
		e.state = unknown
		e.park(a.itsJob())
		return &verdict{err: ledger.ErrInDoubt}
	}
	return nil
}

func (w *world) external(t *rapid.T) {
	a := w.someOwner(t)
	id, scope := w.someEffect(t, a, external, once)
	m := a.remembers()
	if slices.Contains(m.calling, id) {
		return // it would wait for the call that it is inside
	}
	opts, atMostOnce := []ledger.ExternalOption{scope}, oneIn(t, "at most once", 3)
	if atMostOnce {
		opts = append(opts, ledger.AtMostOnce())
	}
	t.Logf("External %v", id)
	want := w.intend(a, id, atMostOnce)
	got, err := ledger.External(a.context(t), id.Key, func(_ context.Context, call ledger.Call) (value int, err error) {
		equal(t, "the verdict when the call was made", want, nil)
		e := w.begin(t, a, id, call)
		m.calling = append(m.calling, id)
		w.maybeFreeze(t, a, id)
		w.meanwhile(t, w.allSteps())
		m.calling = m.calling[:len(m.calling)-1]

		state := pick(t, "outcome", []string{done, unknown, unknown, notApplied})
		if state == done {
			w.values++
			value = w.values
		} else if err = errBoom; state == notApplied {
			err = ledger.NotApplied(err)
		}
		if state == notApplied && call.InDoubt {
			w.saw(doubtStays)
			state = unknown
		}
		if !a.owns() || e.writer != a {
			w.sawOf(a, lateResult)
			if want = (&verdict{err: ledger.ErrLeaseLost}); a.mayCall() {
				want.err = errSuperseded
			}
			return value, err
		}
		want, e.state, e.value = &verdict{value, err}, state, value
		if state == unknown && atMostOnce {
			want.err = ledger.ErrInDoubt
			e.park(a.itsJob())
		}
		return value, err
	}, opts...)
	if want == nil {
		t.Fatalf("the call was not made: %v", err)
	}
	want.check(t, a, id, got, err)
}

// begin checks a call that is being made, whose intent must have committed.
func (w *world) begin(t *rapid.T, a owner, id effects.ID, call ledger.Call) *effect {
	if w.effects[id] == nil {
		w.effects[id] = &effect{id: id, method: external, state: notApplied}
	}
	e := w.effects[id]
	if equal(t, "in doubt", call.InDoubt, e.state != notApplied); call.InDoubt {
		w.sawOf(a, resend)
	}
	if e.key == "" {
		if e.key = call.IdempotencyKey; len(e.spent) > 0 {
			w.sawOf(a, newKey)
		}
	}
	equal(t, "idempotency key", call.IdempotencyKey, e.key)
	equal(t, "the key was spent", slices.Contains(e.spent, e.key), false)
	e.state, e.tries, e.job, e.writer = calling, e.tries+1, a.itsJob(), a
	w.compare(t)
	return e
}

// someRow prefers a row that is not done, and is nil if the ledger is empty.
func (w *world) someRow(t *rapid.T) *effect {
	ids := slices.SortedFunc(maps.Keys(w.effects), byScopeAndKey)
	if open := slices.DeleteFunc(slices.Clone(ids), func(id effects.ID) bool { return w.effects[id].state == done }); len(open) > 0 && !oneIn(t, "any row", 4) {
		ids = open
	}
	if len(ids) == 0 {
		return nil
	}
	return w.effects[pick(t, "row", ids)]
}

func (w *world) resolve(t *rapid.T) {
	e := w.someRow(t)
	if e == nil {
		return
	}
	answer, value := admin.Answer{Outcome: admin.DidNotHappen}, 0
	if oneIn(t, "it happened", 2) {
		w.values++
		answer, value = admin.Answer{Outcome: admin.Happened, Result: []byte(strconv.Itoa(w.values))}, w.values
	}
	t.Logf("answer %s for %s", answer.Outcome, e)
	switch _, err := admin.Resolve(t.Context(), w.pool, e.id.Scope, e.id.Key, answer); {
	case e.method == once:
		is(t, err, admin.ErrWrongState)
	case e.state == done:
		is(t, err, admin.ErrAlreadyDone)
	case e.inProgress():
		w.sawOf(e.writer, answerRefused)
		is(t, err, admin.ErrInProgress)
	case e.state == notApplied && answer.Outcome == admin.DidNotHappen:
		must(t, err)
	default:
		must(t, err)
		w.answer(e, value)
	}
}

// answer settles a call; with the value zero, as one that did not happen.
func (w *world) answer(e *effect, value int) {
	for _, j := range w.jobs {
		if j != e.job && !slices.Contains(e.parked, j) {
			continue
		}
		j.due, j.answered = true, j.state == running
		if j.state == dead && w.revive(j) {
			w.saw(answerRevives)
		}
	}
	e.state, e.value, e.writer, e.parked = done, value, nil, nil
	if value == 0 {
		e.state, e.tries, e.key, e.spent = notApplied, 0, "", append(e.spent, e.key)
	}
}

// lose takes back an effect that was done, as a failover can.
func (w *world) lose(t *rapid.T) {
	a := w.someOwner(t).remembers()
	if len(a.done) == 0 {
		return
	}
	if id := pick(t, "effect", a.done); w.effects[id] != nil && w.effects[id].state == done {
		t.Logf("lose %v", id)
		w.exec(t, `WITH written AS (DELETE FROM entries WHERE scope = $1 AND key = $2)
			DELETE FROM fencepost.side_effects WHERE scope = $1 AND key = $2`, id.Scope, id.Key)
		delete(w.effects, id)
	}
}
