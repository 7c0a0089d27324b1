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
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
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
	harness.WantEqual(t, "calls in doubt", len(calls), 1)
	return calls[0]
}

func TestHappenedResumesEveryParkedJobWithTheResult(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	caller := enqueue(t, e.DB, task, 0)
	park(t, e.DB)
	parked, cancelled := enqueue(t, e.DB, task, 0), enqueue(t, e.DB, task, 0)
	call := park(t, e.DB)
	harness.Must(t, admin.Cancel(ctx, e.DB, cancelled, ""))
	harness.WantEqual(t, "the parked job's effect", job(t, e.DB, parked).Effects[0].Scope, scope)
	finding(t, e.DB, "in_doubt", admin.SeverityWarning, "effects resolve")

	results := make(chan int64, 3)
	start(t, e.DB, listening, task, func(ctx context.Context, _ worker.Job[int64]) error {
		v, err := charge(ctx, noReply)
		results <- v
		return err
	})
	answer := happened("\ufeff9007199254740993\r\n")
	answer.Note, answer.IfUpdatedAt = "seen in the statement", call.UpdatedAt
	done := try(admin.Resolve(ctx, e.DB, scope, key, answer)).must(t)
	harness.WantEqual(t, "resumed", fmt.Sprint(done.Changed, done.Resumed), fmt.Sprint(true, []int64{caller, parked}))
	for _, id := range done.Resumed {
		e.AwaitState(id, admin.StateCompleted)
		harness.WantEqual(t, "result", testdb.Receive(t, results), 1<<53+1)
	}
	harness.WantEqual(t, "the cancelled job", job(t, e.DB, cancelled).State, admin.StateCancelled)

	harness.WantEqual(t, "a repeat changed it", try(admin.Resolve(ctx, e.DB, scope, key, answer)).must(t).Changed, false)
	harness.WantIs(t, try(admin.Resolve(ctx, e.DB, scope, key, happened("9007199254740992"))).err, admin.ErrAlreadyDone)
	harness.WantIs(t, try(admin.Resolve(ctx, e.DB, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	effect := try(admin.GetEffect(ctx, e.DB, scope, key)).must(t)
	r := effect.Resolutions[0]
	harness.WantEqual(t, "effect", fmt.Sprint(effect.InDoubt, effect.ParkedJobs, len(effect.Resolutions), r.At.Equal(effect.UpdatedAt)), "false [] 1 true")
	harness.WantEqual(t, "resolution", fmt.Sprintf("%s; %s; %s", r.Outcome, r.Note, r.LastError), "happened; seen in the statement; no reply")
	harness.WantEqual(t, "in doubt", try(admin.CountInDoubt(ctx, e.DB)).must(t), admin.Count{})
}

func TestDidNotHappenCallsAgainUnderANewKey(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 0)
	first := park(t, pool)
	answer := admin.Answer{Outcome: admin.DidNotHappen, IfUpdatedAt: first.UpdatedAt}
	e := try(admin.Resolve(ctx, pool, scope, key, answer)).must(t).Effect
	harness.WantEqual(t, "effect", fmt.Sprint(e.State, e.Tries, e.FirstTryAt.IsZero()), "not_applied0 true")
	harness.WantEqual(t, "a repeat changed it", try(admin.Resolve(ctx, pool, scope, key, answer)).must(t).Changed, false)

	// The second try is in doubt too, with the same count of tries as the first.
	second := park(t, pool)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, answer)).err, admin.ErrStale)
	harness.WantEqual(t, "the old key changed it", try(admin.ResolveByIdempotencyKey(ctx, pool, first.IdempotencyKey, didNotHappen)).must(t).Changed, false)
	third := try(admin.ResolveByIdempotencyKey(ctx, pool, " "+second.IdempotencyKey+"\n", didNotHappen)).must(t).Effect
	harness.WantIs(t, try(admin.ResolveByIdempotencyKey(ctx, pool, first.IdempotencyKey, happened("1"))).err, admin.ErrStale)
	harness.WantEqual(t, "found by the first key", try(admin.GetCall(ctx, pool, first.IdempotencyKey)).must(t).IdempotencyKey, third.IdempotencyKey)
	harness.WantEqual(t, "keys", len(map[string]bool{first.IdempotencyKey: true, second.IdempotencyKey: true, third.IdempotencyKey: true}), 3)

	calls := make(chan ledger.Call, 1)
	drain(t, pool, task, func(ctx context.Context, _ worker.Job[int64]) error {
		return try(charge(ctx, func(_ context.Context, call ledger.Call) (int64, error) { calls <- call; return 1, nil })).err
	})
	harness.WantEqual(t, "call", testdb.Receive(t, calls), ledger.Call{IdempotencyKey: third.IdempotencyKey, FencingToken: 3})
	harness.WantEqual(t, "state", job(t, pool, id).State, admin.StateCompleted)
}

func TestResolveIsRefusedDuringTheCallAndBeatsALateOutcome(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	enqueue(t, pool, task, 0)
	calling, reply, result := make(chan struct{}), make(chan struct{}), make(chan error, 2)
	start(t, pool, listening, task, func(ctx context.Context, _ worker.Job[int64]) error {
		result <- try(charge(ctx, func(context.Context, ledger.Call) (int64, error) {
			close(calling)
			waitFor(t, reply)
			return 1, nil
		})).err
		return nil
	})
	testdb.Receive(t, calling)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, happened("2"))).err, admin.ErrInProgress)
	harness.WantEqual(t, "in doubt", len(try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items), 0)

	testdb.Exec(t, pool, `UPDATE fencepost.jobs SET lease_expires_at = now()`)
	harness.WantEqual(t, "in doubt", try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items[0].InDoubt, true)
	try(admin.Resolve(ctx, pool, scope, key, happened("2"))).must(t)
	close(reply)
	harness.WantEqual(t, "the late outcome was refused", testdb.Receive(t, result) != nil, true)
	harness.WantEqual(t, "result", string(try(admin.GetEffect(ctx, pool, scope, key)).must(t).Result), "2")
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
			waitFor(t, answered)
		}
		return err
	})
	harness.WantIs(t, testdb.Receive(t, inDoubt), ledger.ErrInDoubt)
	try(admin.Resolve(t.Context(), pool, scope, key, happened("1"))).must(t)
	close(answered)
	testdb.Await(t, pool, `SELECT finished_at IS NOT NULL FROM fencepost.jobs`)
	j := job(t, pool, id)
	harness.WantEqual(t, "state and attempts", fmt.Sprint(j.State, len(j.Attempts)), "completed2")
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
	harness.WantEqual(t, "the webhook", hook.State+hook.LastError, admin.StateCompleted)
	drain(t, pool, patient, resend)
	harness.WantEqual(t, "the job that had an hour to wait", job(t, pool, id).State, admin.StateCompleted)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, hook.Effects[0].Scope, "event", happened("1"))).err, admin.ErrWrongState)
}

func TestLostResultCanBeSupplied(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 0)
	unencodable := func(ctx context.Context, _ worker.Job[int64]) error {
		return try(charge(ctx, func(context.Context, ledger.Call) (float64, error) { return math.NaN(), nil })).err
	}
	drain(t, pool, task, unencodable)
	harness.WantEqual(t, "lost", try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items[0].ResultLost, true)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	try(admin.Resolve(ctx, pool, scope, key, happened("null"))).must(t)
	drain(t, pool, task, unencodable)
	harness.WantEqual(t, "state", job(t, pool, id).State, admin.StateCompleted)
	harness.WantEqual(t, "in doubt", try(admin.CountInDoubt(ctx, pool)).must(t), admin.Count{})
}

func TestAnswerStandsWhenItsJobHasATwin(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	id := enqueue(t, pool, task, 0, worker.Unique("a"))
	park(t, pool)
	twin := enqueue(t, pool, task, 0, worker.Unique("a"))
	done := try(admin.Resolve(t.Context(), pool, scope, key, happened(`{"a": 1, "b": 2}`))).must(t)
	harness.WantEqual(t, "result", fmt.Sprint(done.Effect.State, done.Resumed, done.Refused[0].JobID, done.Refused[0].TwinID), fmt.Sprint("done[] ", id, twin))
	harness.WantEqual(t, "the same JSON changed it", try(admin.Resolve(t.Context(), pool, scope, key, happened(`{"b":2,"a":1}`))).must(t).Changed, false)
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
	harness.WantEqual(t, "why", doubts[0].LastError, "the result in the answer is not a string, so answer again: a JSON object does not fit the type string")
	finding(t, pool, "dead", admin.SeverityWarning, fmt.Sprintf("job %d", id))
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)
	harness.WantEqual(t, "resumed", fmt.Sprint(try(admin.Resolve(ctx, pool, scope, key, happened(`"ch_1"`))).must(t).Resumed), fmt.Sprint([]int64{id}))
	drain(t, pool, task, handler)
	harness.WantEqual(t, "outcome", fmt.Sprintln(job(t, pool, id).State, got, calls), "completed ch_1 1\n")
}
