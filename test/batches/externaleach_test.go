package batches

import (
	"context"
	"slices"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

type mails = []ledger.Pending[harness.Job, int]

// send is a handler that passes its jobs to a provider, and then counts them.
func send(provider func(mails) error, opts ...ledger.ExternalOption) handler {
	return func(ctx context.Context, batch jobs) error {
		if _, err := ledger.ExternalEach(ctx, "send", batch, jobScope, func(_ context.Context, m mails) error { return provider(m) }, opts...); err != nil {
			return err
		}
		return count(ctx, batch)
	}
}

func acceptAll(m mails) error {
	for _, mail := range m {
		mail.Done(mail.Item.Args)
	}
	return nil
}

func (e *env) wantCalls(want string) {
	e.T.Helper()
	e.Want(want, `SELECT string_agg(format('%s %s/%s', n, state, tries), ', ' ORDER BY state, tries)
		FROM (SELECT state, tries, count(*) AS n FROM fencepost.side_effects WHERE key = 'send' GROUP BY 1, 2) g`)
}

func TestP13OnlyTheUnknownItemsAreInDoubt(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(100)
	e.start(worker.Config{}, send(func(m mails) error {
		if len(m) < 100 {
			return acceptAll(m)
		}
		for _, mail := range m[60:90] {
			mail.Fail(ledger.NotApplied(errBoom))
		}
		return acceptAll(m[:60])
	}, ledger.AtMostOnce()))
	e.awaitEnded()
	e.wantJobs("60 completed/1, 30 completed/2, 10 dead/1")
	e.wantCalls("60 done/1, 30 done/2, 10 unknown/1")
	e.Want("10", `SELECT count(*) FROM fencepost.side_effects WHERE parked_jobs = ARRAY[job_id] AND job_id > 90`)
	e.wantCounted(90)
}

func TestALostReplyIsResentUnderEachItemsOwnKey(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(10)
	keys := map[int]string{}
	e.start(worker.Config{Concurrency: 1}, send(func(m mails) error {
		first := len(keys) == 0
		for _, mail := range m {
			if first {
				keys[mail.Item.Args] = mail.IdempotencyKey
			}
			if mail.InDoubt == first || keys[mail.Item.Args] != mail.IdempotencyKey {
				t.Errorf("item %d has the call %+v", mail.Item.Args, mail.Call)
			}
		}
		if first {
			return errBoom
		}
		return acceptAll(m)
	}))
	e.awaitEnded()
	e.wantJobs("10 completed/2")
	e.wantCalls("10 done/2")
	e.Want("10", `SELECT count(DISTINCT idempotency_key) FROM fencepost.side_effects`)
}

func TestARefusalOfTheWholeCallIsTracedToItsItem(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(16)
	e.drain(worker.Config{}, send(func(m mails) error {
		if slices.ContainsFunc(m, func(mail ledger.Pending[harness.Job, int]) bool { return mail.Item.Args == 5 }) {
			return ledger.NotApplied(retry.Permanent(errBoom))
		}
		return acceptAll(m)
	}, ledger.AtMostOnce()))
	e.wantJobs("15 completed/1, 1 dead/1")
}

func TestACancelDuringTheCallPutsNoOtherItemInDoubt(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(5)
	e.start(unaware, send(func(m mails) error { p.wait(); return acceptAll(m) }, ledger.AtMostOnce()))
	p.await()
	e.wantCalls("5 calling/1")
	e.cancel(3)
	p.resume()
	e.awaitEnded()
	e.wantJobs("1 cancelled/1, 4 completed/1")
	e.wantCalls("1 calling/1, 4 done/1")
}

func TestNoIntentCommitsForALostMember(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(5)
	e.start(unaware, func(ctx context.Context, batch jobs) error { p.wait(); return send(acceptAll)(ctx, batch) })
	p.await()
	e.cancel(3)
	p.resume()
	e.awaitEnded()
	e.wantJobs("1 cancelled/1, 4 completed/1")
	e.wantCalls("4 done/1")
}

func TestExternalEachSharesItsKeysWithExternal(t *testing.T) {
	e := newEnv(t)
	ctx := ledger.With(t.Context(), e.DB)
	single := func(n int, fn func(context.Context, ledger.Call) (int, error)) (int, error) {
		return ledger.External(ctx, "send", fn, ledger.Scope(scopeOf(n)))
	}
	_, err := single(2, func(context.Context, ledger.Call) (int, error) { return 22, nil })
	harness.Must(t, err)
	var key string
	outcomes, err := ledger.ExternalEach(ctx, "send", []int{3, 2, 1, 3}, scopeOf, func(_ context.Context, m []ledger.Pending[int, int]) error {
		harness.WantEqual(t, "pending items", len(m), 2)
		_, err := single(3, func(context.Context, ledger.Call) (int, error) { return 0, nil })
		harness.WantIs(t, err, ledger.ErrInProgress)
		m[0].Done(33)
		key = m[1].IdempotencyKey
		return errBoom
	})
	harness.WantError(t, err, "1 of 4 items failed", "boom")
	harness.WantEqual(t, "outcomes", [4]ledger.Outcome[int](outcomes), [4]ledger.Outcome[int]{{Result: 33}, {Result: 22}, {Err: errBoom}, {Result: 33}})
	_, err = single(1, func(_ context.Context, call ledger.Call) (int, error) {
		harness.WantEqual(t, "the resend is in doubt, under the same key", call.InDoubt && call.IdempotencyKey == key, true)
		return 11, nil
	})
	harness.Must(t, err)
}

func TestAPanicKeepsTheAnswersGivenSoFar(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(4)
	e.drain(worker.Config{}, send(func(m mails) error {
		_ = acceptAll(m[:3])
		panic("boom")
	}, ledger.AtMostOnce()))
	e.wantJobs("3 completed/1, 1 dead/1")
	e.wantCalls("3 done/1, 1 unknown/1")
}
