package ledger_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
)

var shared = ledger.Scope("invoice:1")

// age moves every call's first try into the past.
func (e *env) age(by string) {
	e.t.Helper()
	e.exec("UPDATE fencepost.side_effects SET first_try_at = first_try_at - $1::interval", by)
}

func TestExternalCommitsItsIntentAndHoldsNoConnection(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	for _, result := range []error{errBoom, nil} {
		_, err := ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (int, error) {
			e.wantState("k", "calling")
			equal(t, "connections held", e.pool.Stat().AcquiredConns(), 0)
			return 1, result
		})
		is(t, err, result)
	}
	e.wantState("k", "done")
}

func TestACallInDoubtIsMadeAgainWithItsKeyAndThenReplayed(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	is(t, p.send(a, "k", errBoom), errBoom)
	key := p.last().IdempotencyKey
	equal(t, "the first call", p.last(), ledger.Call{IdempotencyKey: key, FencingToken: 1})
	e.want("unknown boom", "SELECT state || ' ' || last_error FROM fencepost.side_effects")

	for token := int64(2); token <= 3; token++ {
		e.age("1 hour")
		a = a.retry()
		is(t, p.send(a, "k", errBoom), errBoom)
		call := p.last()
		call.SinceFirstTry = call.SinceFirstTry.Truncate(time.Hour)
		equal(t, "a later call", call, ledger.Call{IdempotencyKey: key, InDoubt: true, FencingToken: token, SinceFirstTry: time.Duration(token-1) * time.Hour})
	}
	ok(t, p.send(a, "k", nil))
	ok(t, p.send(a.retry(), "k", errBoom, ledger.AtMostOnce()))
	equal(t, "calls", len(p.calls), 4)
}

func TestIdempotencyKeysSurviveTheLossOfTheRow(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	var p provider
	keyOf := func(a *attempt, key string, opts ...ledger.ExternalOption) string {
		e.exec("DELETE FROM fencepost.side_effects")
		ok(t, p.send(a, key, nil, opts...))
		return p.last().IdempotencyKey
	}
	batch, err := task.EnqueueMany(t.Context(), e.db, []int{1, 2})
	ok(t, err)
	a, sibling := e.resume(batch[0].ID), e.resume(batch[1].ID)
	own, scoped := keyOf(a, "k"), keyOf(a, "k", shared)
	equal(t, "a scoped key", scoped, claim.ScopedKey("", "invoice:1", "k"))
	equal(t, "another job's scoped key", keyOf(sibling, "k", shared), scoped)
	keys := []string{own, scoped, keyOf(sibling, "k"), keyOf(a, "other"), keyOf(a, "k", ledger.Scope("invoice:2"))}

	e.cfg.Namespace = "staging"
	a = a.retry()
	equal(t, "the job's key on a retry, in any namespace", keyOf(a, "k"), own)
	twin := newEnv(t).start()
	equal(t, "the id of another database's job", twin.claim.JobID, a.claim.JobID)
	keys = append(keys, keyOf(a, "k", shared), keyOf(twin, "k"))

	distinct := map[string]bool{}
	for _, key := range keys {
		distinct[key] = true
	}
	equal(t, "distinct keys", len(distinct), len(keys))
}

func TestAStoredKeyOutlastsAChangeOfNamespace(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	is(t, p.send(a, "k", errBoom, shared), errBoom)
	e.cfg.Namespace = "renamed"
	ok(t, p.send(a.retry(), "k", nil, shared))
	equal(t, "key", p.last().IdempotencyKey, p.calls[0].IdempotencyKey)
}

func TestNotAppliedClearsOnlyItsOwnTry(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	notApplied := fmt.Errorf("dial: %w", ledger.NotApplied(errBoom))
	for _, try := range []struct {
		err     error
		inDoubt bool
		state   string
	}{
		{notApplied, false, "not_applied"}, {notApplied, false, "not_applied"}, {errBoom, false, "unknown"},
		{notApplied, true, "unknown"}, {nil, true, "done"},
	} {
		is(t, p.send(a, "k", try.err), try.err)
		equal(t, "InDoubt", p.last().InDoubt, try.inDoubt)
		e.wantState("k", try.state)
	}
	equal(t, "NotApplied(nil)", ledger.NotApplied(nil), nil)
	refused(t, p.send(a, "permanent", ledger.NotApplied(retry.Permanent(errBoom))), "boom")
}

func TestResendWithinStopsOnceTheFirstTryIsTooOld(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	day := ledger.ResendWithin(24 * time.Hour)
	is(t, p.send(a, "refused", ledger.NotApplied(errBoom), day), errBoom)
	is(t, p.send(a, "k", errBoom, day), errBoom)
	e.age("23 hours")
	is(t, p.send(a, "k", errBoom, day), errBoom)
	e.age("2 hours")
	ok(t, p.send(a, "refused", nil, day)) // never in doubt, so its age does not matter
	err := p.send(a, "k", nil, day)
	is(t, err, ledger.ErrInDoubt)
	equal(t, "calls", len(p.calls), 4)
	exit := a.finish(err)
	equal(t, "outcome", exit.State+" "+exit.Reason, "dead in_doubt")
}

func TestAtMostOnceParksEveryJobThatMeetsTheDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, b := e.start(), e.start()
	var p provider
	once := ledger.AtMostOnce()
	err := p.send(a, "k", ledger.NotApplied(errBoom), once, shared)
	is(t, err, errBoom)
	equal(t, "state after NotApplied", a.finish(err).State, "queued")

	a = e.resume(a.claim.JobID)
	err = p.send(a, "k", errBoom, once, shared)
	is(t, err, ledger.ErrInDoubt)
	is(t, err, errBoom)
	equal(t, "reason", a.finish(err).Reason, "in_doubt")
	for range 2 {
		err = p.send(b, "k", nil, once, shared)
		is(t, err, ledger.ErrInDoubt)
	}
	equal(t, "state", b.finish(err).State, "dead")
	equal(t, "calls", len(p.calls), 2)

	// Both must still be found when a job with another policy has taken the row.
	is(t, p.send(e.start(), "k", errBoom, shared), errBoom)
	e.want(fmt.Sprintf("{%d,%d}", a.claim.JobID, b.claim.JobID), "SELECT parked_jobs FROM fencepost.side_effects")
}

func TestACallInProgressCostsAnotherJobNoAttempt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, b := e.start(), e.start()
	var p provider
	_, err := ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (string, error) {
		if p.send(a, "k", nil, shared) == nil {
			t.Error("a second call by the same attempt did not wait")
		}
		equal(t, "reason", b.finish(p.send(b, "k", nil, shared, ledger.AtMostOnce())).Reason, "snoozed")
		return "sent", nil
	}, shared)
	ok(t, err)
	e.want("queued 0", "SELECT state || ' ' || attempt FROM fencepost.jobs WHERE id = $1", b.claim.JobID)
	ok(t, p.send(e.resume(b.claim.JobID), "k", nil, shared, ledger.AtMostOnce()))
	equal(t, "calls by others", len(p.calls), 0)
}

func TestRivalsForACallInDoubtMakeOneCall(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	rivals := []*attempt{e.start(), e.start(), e.start()}
	is(t, new(provider).send(rivals[0], "k", errBoom, shared), errBoom)
	// The lock lets all of them get as far as they can before any writes.
	holder, err := e.db.Begin(t.Context())
	ok(t, err)
	defer func() { _ = holder.Rollback(t.Context()) }()
	_, err = holder.Exec(t.Context(), "SELECT FROM fencepost.side_effects FOR UPDATE")
	ok(t, err)

	events, release := make(chan string, 2*len(rivals)), make(chan struct{})
	for _, a := range rivals {
		go func() {
			_, err := ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (int, error) {
				events <- "called"
				<-release
				return 1, nil
			}, shared)
			events <- a.finish(err).Reason
		}()
	}
	e.awaitWaiters(len(rivals))
	ok(t, holder.Rollback(t.Context()))
	seen := map[string]int{}
	for range rivals {
		seen[<-events]++
	}
	close(release)
	for range seen["called"] {
		seen[<-events]++
	}
	equal(t, "events", fmt.Sprint(seen), "map[called:1 snoozed:2 success:1]")
}

func TestAPanicLeavesTheCallInDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	equal(t, "panic", panicOf(func() {
		_, _ = ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (int, error) { panic("ouch") })
	}), "ouch")
	e.wantState("k", "unknown")
	is(t, new(provider).send(a, "k", nil, ledger.AtMostOnce()), ledger.ErrInDoubt)
}

func TestAnyErrorTextIsRecorded(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	awkward := fmt.Errorf("%s: %w", "\x00\xff"+strings.Repeat("é", 5<<20), errBoom)
	is(t, new(provider).send(e.start(), "k", awkward), errBoom)
	e.want("true", "SELECT state = 'unknown' AND octet_length(last_error) BETWEEN 4000 AND 4096 FROM fencepost.side_effects")
}

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("ouch") }

func TestAResultThatCannotBeKeptNeverRepeatsTheCall(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	results := map[string]any{"nan": math.NaN(), "large": strings.Repeat("x", 1<<20), "bytes": "\xff"}
	for key, result := range results {
		_, err := ledger.External(a.ctx, key, answer(&p, result, nil))
		is(t, err, ledger.ErrResultLost)
		refused(t, err, key)
	}
	equal(t, "panic", panicOf(func() { _, _ = ledger.External(a.ctx, "panic", answer(&p, explosive{}, nil)) }), "ouch")

	a = a.retry()
	for _, key := range []string{"nan", "large", "bytes", "panic"} {
		is(t, p.send(a, key, nil), ledger.ErrResultLost)
		e.wantState(key, "done")
	}
	equal(t, "calls", len(p.calls), 4)
}
