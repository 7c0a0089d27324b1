package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const scope, key = "invoice:7", "charge"

var didNotHappen = admin.Answer{Outcome: admin.DidNotHappen}

func happened(result string) admin.Answer {
	return admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(result)}
}

func noReply(context.Context, ledger.Call) (int64, error) { return 0, errors.New("no reply") }

func charge[T any](ctx context.Context, fn func(context.Context, ledger.Call) (T, error)) (T, error) {
	return ledger.External(ctx, key, fn, ledger.Scope(scope), ledger.AtMostOnce())
}

// park runs the due jobs, which stop on one call in doubt, and returns it.
func park(t *testing.T, pool *pgxpool.Pool) admin.Effect {
	t.Helper()
	drain(t, pool, task, func(ctx context.Context, _ worker.Job[int64]) error { return try(charge(ctx, noReply)).err })
	calls := try(admin.ListInDoubt(t.Context(), pool, admin.Paging{})).must(t).Items
	equal(t, "calls in doubt", len(calls), 1)
	return calls[0]
}

func TestHappenedResumesEveryParkedJobWithTheResult(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	caller := enqueue(t, pool, task, 0)
	park(t, pool)
	parked, cancelled := enqueue(t, pool, task, 0), enqueue(t, pool, task, 0)
	call := park(t, pool)
	ok(t, admin.Cancel(ctx, pool, cancelled, ""))
	equal(t, "the parked job's effect", job(t, pool, parked).Effects[0].Scope, scope)
	finding(t, pool, "in_doubt", admin.SeverityWarning, "effects resolve")

	results := make(chan int64, 3)
	start(t, pool, listening, task, func(ctx context.Context, _ worker.Job[int64]) error {
		v, err := charge(ctx, noReply)
		results <- v
		return err
	})
	answer := happened("\ufeff9007199254740993\r\n")
	answer.Note, answer.IfUpdatedAt = "seen in the statement", call.UpdatedAt
	done := try(admin.Resolve(ctx, pool, scope, key, answer)).must(t)
	equal(t, "resumed", fmt.Sprint(done.Changed, done.Resumed), fmt.Sprint(true, []int64{caller, parked}))
	for _, id := range done.Resumed {
		awaitState(t, pool, id, admin.StateCompleted)
		equal(t, "result", testdb.Receive(t, results), 1<<53+1)
	}
	equal(t, "the cancelled job", job(t, pool, cancelled).State, admin.StateCancelled)

	equal(t, "a repeat changed it", try(admin.Resolve(ctx, pool, scope, key, answer)).must(t).Changed, false)
	refused(t, try(admin.Resolve(ctx, pool, scope, key, happened("9007199254740992"))).err, admin.ErrAlreadyDone)
	refused(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	e := try(admin.GetEffect(ctx, pool, scope, key)).must(t)
	r := e.Resolutions[0]
	equal(t, "effect", fmt.Sprint(e.InDoubt, e.ParkedJobs, len(e.Resolutions), r.At.Equal(e.UpdatedAt)), "false [] 1 true")
	equal(t, "resolution", fmt.Sprintf("%s; %s; %s", r.Outcome, r.Note, r.LastError), "happened; seen in the statement; no reply")
	equal(t, "in doubt", try(admin.CountInDoubt(ctx, pool)).must(t), admin.Count{})
}

func TestDidNotHappenCallsAgainUnderANewKey(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 0)
	first := park(t, pool)
	answer := admin.Answer{Outcome: admin.DidNotHappen, IfUpdatedAt: first.UpdatedAt}
	e := try(admin.Resolve(ctx, pool, scope, key, answer)).must(t).Effect
	equal(t, "effect", fmt.Sprint(e.State, e.Tries, e.FirstTryAt.IsZero()), "not_applied0 true")
	equal(t, "a repeat changed it", try(admin.Resolve(ctx, pool, scope, key, answer)).must(t).Changed, false)

	// The second try is in doubt too, with the same count of tries as the first.
	second := park(t, pool)
	refused(t, try(admin.Resolve(ctx, pool, scope, key, answer)).err, admin.ErrStale)
	equal(t, "the old key changed it", try(admin.ResolveByIdempotencyKey(ctx, pool, first.IdempotencyKey, didNotHappen)).must(t).Changed, false)
	third := try(admin.ResolveByIdempotencyKey(ctx, pool, " "+second.IdempotencyKey+"\n", didNotHappen)).must(t).Effect
	refused(t, try(admin.ResolveByIdempotencyKey(ctx, pool, first.IdempotencyKey, happened("1"))).err, admin.ErrStale)
	equal(t, "found by the first key", try(admin.GetCall(ctx, pool, first.IdempotencyKey)).must(t).IdempotencyKey, third.IdempotencyKey)
	equal(t, "keys", len(map[string]bool{first.IdempotencyKey: true, second.IdempotencyKey: true, third.IdempotencyKey: true}), 3)

	calls := make(chan ledger.Call, 1)
	drain(t, pool, task, func(ctx context.Context, _ worker.Job[int64]) error {
		return try(charge(ctx, func(_ context.Context, call ledger.Call) (int64, error) { calls <- call; return 1, nil })).err
	})
	equal(t, "call", testdb.Receive(t, calls), ledger.Call{IdempotencyKey: third.IdempotencyKey, FencingToken: 3})
	equal(t, "state", job(t, pool, id).State, admin.StateCompleted)
}

func TestResolveIsRefusedDuringTheCallAndBeatsALateOutcome(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	enqueue(t, pool, task, 0)
	calling, reply, result := make(chan struct{}), make(chan struct{}), make(chan error, 2)
	start(t, pool, listening, task, func(ctx context.Context, _ worker.Job[int64]) error {
		result <- try(charge(ctx, func(context.Context, ledger.Call) (int64, error) {
			close(calling)
			pass(t, reply)
			return 1, nil
		})).err
		return nil
	})
	testdb.Receive(t, calling)
	refused(t, try(admin.Resolve(ctx, pool, scope, key, happened("2"))).err, admin.ErrInProgress)
	equal(t, "in doubt", len(try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items), 0)

	testdb.Exec(t, pool, `UPDATE fencepost.jobs SET lease_expires_at = now()`)
	equal(t, "in doubt", try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items[0].InDoubt, true)
	try(admin.Resolve(ctx, pool, scope, key, happened("2"))).must(t)
	close(reply)
	equal(t, "the late outcome was refused", testdb.Receive(t, result) != nil, true)
	equal(t, "result", string(try(admin.GetEffect(ctx, pool, scope, key)).must(t).Result), "2")
}

func TestAnswerJustBeforeTheJobParks(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, task, 0, worker.MaxAttempts(1))
	inDoubt, answered := make(chan error, 1), make(chan struct{})
	start(t, pool, listening, task, func(ctx context.Context, _ worker.Job[int64]) error {
		_, err := charge(ctx, noReply)
		if err != nil {
			inDoubt <- err
			pass(t, answered)
		}
		return err
	})
	refused(t, testdb.Receive(t, inDoubt), ledger.ErrInDoubt)
	try(admin.Resolve(t.Context(), pool, scope, key, happened("1"))).must(t)
	close(answered)
	testdb.Await(t, pool, `SELECT finished_at IS NOT NULL FROM fencepost.jobs`)
	j := job(t, pool, id)
	equal(t, "state and attempts", fmt.Sprint(j.State, len(j.Attempts)), "completed2")
}

func TestWebhookJobResolvesInsideOnce(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	patient := worker.Kind[int64]{Name: "patient", Retry: retry.Constant(time.Hour)}
	resend := func(ctx context.Context, _ worker.Job[int64]) error {
		return try(ledger.External(ctx, key, noReply)).err
	}
	id := enqueue(t, pool, patient, 0)
	drain(t, pool, patient, resend)
	call := job(t, pool, id).Effects[0]

	webhook := enqueue(t, pool, task, 0)
	drain(t, pool, task, func(ctx context.Context, _ worker.Job[int64]) error {
		return ledger.Once(ctx, "event", func(ctx context.Context, tx pgx.Tx) error {
			if _, err := admin.ResolveByIdempotencyKey(ctx, tx, "unheard-of", happened("1")); !errors.Is(err, admin.ErrNotFound) {
				return fmt.Errorf("an unknown key gave: %w", err)
			}
			return try(admin.ResolveByIdempotencyKey(ctx, tx, call.IdempotencyKey, happened("1"))).err
		})
	})
	hook := job(t, pool, webhook)
	equal(t, "the webhook", hook.State+hook.LastError, admin.StateCompleted)
	drain(t, pool, patient, resend)
	equal(t, "the job that had an hour to wait", job(t, pool, id).State, admin.StateCompleted)
	refused(t, try(admin.Resolve(ctx, pool, hook.Effects[0].Scope, "event", happened("1"))).err, admin.ErrWrongState)
}

func TestLostResultCanBeSupplied(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 0)
	unencodable := func(ctx context.Context, _ worker.Job[int64]) error {
		return try(charge(ctx, func(context.Context, ledger.Call) (float64, error) { return math.NaN(), nil })).err
	}
	drain(t, pool, task, unencodable)
	equal(t, "lost", try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items[0].ResultLost, true)
	refused(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	try(admin.Resolve(ctx, pool, scope, key, happened("null"))).must(t)
	drain(t, pool, task, unencodable)
	equal(t, "state", job(t, pool, id).State, admin.StateCompleted)
	equal(t, "in doubt", try(admin.CountInDoubt(ctx, pool)).must(t), admin.Count{})
}

func TestAnswerStandsWhenItsJobHasATwin(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, task, 0, worker.Unique("a"))
	park(t, pool)
	twin := enqueue(t, pool, task, 0, worker.Unique("a"))
	done := try(admin.Resolve(t.Context(), pool, scope, key, happened(`{"a": 1, "b": 2}`))).must(t)
	equal(t, "result", fmt.Sprint(done.Effect.State, done.Resumed, done.Refused[0].JobID, done.Refused[0].TwinID), fmt.Sprint("done[] ", id, twin))
	equal(t, "the same JSON changed it", try(admin.Resolve(t.Context(), pool, scope, key, happened(`{"b":2,"a":1}`))).must(t).Changed, false)
}

func TestAResultOfTheWrongShapeCanBeAnsweredAgain(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 0)
	var calls int
	var got string
	handler := func(ctx context.Context, _ worker.Job[int64]) (err error) {
		got, err = charge(ctx, func(context.Context, ledger.Call) (string, error) {
			calls++
			return "", errors.New("no reply")
		})
		return err
	}
	drain(t, pool, task, handler)
	try(admin.Resolve(ctx, pool, scope, key, happened(`{"id": "ch_1"}`))).must(t)
	drain(t, pool, task, handler)

	doubts := try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items
	if len(doubts) != 1 || !doubts[0].ResultLost {
		t.Fatalf("in doubt: %+v", doubts)
	}
	equal(t, "why", doubts[0].LastError, "the result in the answer is not a string, so answer again: a JSON object does not fit the type string")
	finding(t, pool, "dead", admin.SeverityWarning, fmt.Sprintf("job %d", id))
	refused(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	equal(t, "resumed", fmt.Sprint(try(admin.Resolve(ctx, pool, scope, key, happened(`"ch_1"`))).must(t).Resumed), fmt.Sprint([]int64{id}))
	drain(t, pool, task, handler)
	equal(t, "outcome", fmt.Sprintln(job(t, pool, id).State, got, calls), "completed ch_1 1\n")
}
