package ledger_test

import (
	"context"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
)

var shared = ledger.Scope("invoice:1")

// age moves every call's first try into the past.
func (e *env) age(by string) {
	e.T.Helper()
	e.Exec("UPDATE fencepost.side_effects SET first_try_at = first_try_at - $1::interval", by)
}

func TestExternalCommitsItsIntentAndHoldsNoConnection(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	for _, result := range []error{errBoom, nil} {
		_, err := ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (int, error) {
			e.wantState("k", "calling")
			harness.WantEqual(t, "connections held", e.pool.Stat().AcquiredConns(), 0)
			return 1, result
		})
		harness.WantIs(t, err, result)
	}
	e.wantState("k", "done")
}

func TestACallInDoubtIsMadeAgainWithItsKeyAndThenReplayed(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.WantIs(t, p.send(a, "k", errBoom), errBoom)
	key := p.last().IdempotencyKey
	harness.WantEqual(t, "the first call", p.last(), ledger.Call{IdempotencyKey: key, FencingToken: 1})
	e.Want("unknown boom", "SELECT state || ' ' || last_error FROM fencepost.side_effects")

	for token := int64(2); token <= 3; token++ {
		e.age("1 hour")
		a = a.retry()
		harness.WantIs(t, p.send(a, "k", errBoom), errBoom)
		call := p.last()
		call.SinceFirstTry = call.SinceFirstTry.Truncate(time.Hour)
		harness.WantEqual(t, "a later call", call, ledger.Call{IdempotencyKey: key, InDoubt: true, FencingToken: token, SinceFirstTry: time.Duration(token-1) * time.Hour})
	}
	harness.Must(t, p.send(a, "k", nil))
	harness.Must(t, p.send(a.retry(), "k", errBoom, ledger.AtMostOnce()))
	harness.WantEqual(t, "calls", len(p.calls), 4)
}

func TestIdempotencyKeysSurviveTheLossOfTheRow(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	var p provider
	keyOf := func(a *attempt, key string, opts ...ledger.ExternalOption) string {
		e.Exec("DELETE FROM fencepost.side_effects")
		harness.Must(t, p.send(a, key, nil, opts...))
		return p.last().IdempotencyKey
	}
	batch, err := task.EnqueueMany(t.Context(), e.DB, []int{1, 2})
	harness.Must(t, err)
	a, sibling := e.resume(batch[0].ID), e.resume(batch[1].ID)
	own, scoped := keyOf(a, "k"), keyOf(a, "k", shared)
	harness.WantEqual(t, "a scoped key", scoped, effect.ScopedKey("", "invoice:1", "k"))
	harness.WantEqual(t, "another job's scoped key", keyOf(sibling, "k", shared), scoped)
	keys := []string{own, scoped, keyOf(sibling, "k"), keyOf(a, "other"), keyOf(a, "k", ledger.Scope("invoice:2"))}

	e.cfg.Namespace = "staging"
	a = a.retry()
	harness.WantEqual(t, "the job's key on a retry, in any namespace", keyOf(a, "k"), own)
	twin := newEnv(t).start()
	harness.WantEqual(t, "the id of another database's job", twin.claim.JobID, a.claim.JobID)
	keys = append(keys, keyOf(a, "k", shared), keyOf(twin, "k"))

	distinct := map[string]bool{}
	for _, key := range keys {
		distinct[key] = true
	}
	harness.WantEqual(t, "distinct keys", len(distinct), len(keys))
}

func TestAStoredKeyOutlastsAChangeOfNamespace(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.WantIs(t, p.send(a, "k", errBoom, shared), errBoom)
	e.cfg.Namespace = "renamed"
	harness.Must(t, p.send(a.retry(), "k", nil, shared))
	harness.WantEqual(t, "key", p.last().IdempotencyKey, p.calls[0].IdempotencyKey)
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
		harness.WantIs(t, p.send(a, "k", try.err), try.err)
		harness.WantEqual(t, "InDoubt", p.last().InDoubt, try.inDoubt)
		e.wantState("k", try.state)
	}
	harness.WantEqual(t, "NotApplied(nil)", ledger.NotApplied(nil), nil)
	refused(t, p.send(a, "permanent", ledger.NotApplied(retry.Permanent(errBoom))), "boom")
}

func TestResendWithinStopsOnceTheFirstTryIsTooOld(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	day := ledger.ResendWithin(24 * time.Hour)
	harness.WantIs(t, p.send(a, "refused", ledger.NotApplied(errBoom), day), errBoom)
	harness.WantIs(t, p.send(a, "k", errBoom, day), errBoom)
	e.age("23 hours")
	harness.WantIs(t, p.send(a, "k", errBoom, day), errBoom)
	e.age("2 hours")
	harness.Must(t, p.send(a, "refused", nil, day)) // never in doubt, so its age does not matter
	err := p.send(a, "k", nil, day)
	harness.WantIs(t, err, ledger.ErrInDoubt)
	harness.WantEqual(t, "calls", len(p.calls), 4)
	exit := a.finish(err)
	harness.WantEqual(t, "outcome", exit.State+" "+exit.Reason, "dead in_doubt")
}

func TestAtMostOnceParksEveryJobThatMeetsTheDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, b := e.start(), e.start()
	var p provider
	once := ledger.AtMostOnce()
	err := p.send(a, "k", ledger.NotApplied(errBoom), once, shared)
	harness.WantIs(t, err, errBoom)
	harness.WantEqual(t, "state after NotApplied", a.finish(err).State, "queued")

	a = e.resume(a.claim.JobID)
	err = p.send(a, "k", errBoom, once, shared)
	harness.WantIs(t, err, ledger.ErrInDoubt)
	harness.WantIs(t, err, errBoom)
	harness.WantEqual(t, "reason", a.finish(err).Reason, "in_doubt")
	for range 2 {
		err = p.send(b, "k", nil, once, shared)
		harness.WantIs(t, err, ledger.ErrInDoubt)
	}
	harness.WantEqual(t, "state", b.finish(err).State, "dead")
	harness.WantEqual(t, "calls", len(p.calls), 2)

	// Both must still be found when a job with another policy has taken the row.
	harness.WantIs(t, p.send(e.start(), "k", errBoom, shared), errBoom)
	e.Want(fmt.Sprintf("{%d,%d}", a.claim.JobID, b.claim.JobID), "SELECT parked_jobs FROM fencepost.side_effects")
}

func TestACallInProgressCostsAnotherJobNoAttempt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, b := e.start(), e.start()
	var p provider
	_, err := ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (string, error) {
		harness.WantEqual(t, "reason", b.finish(p.send(b, "k", nil, shared, ledger.AtMostOnce())).Reason, "snoozed")
		return "sent", nil
	}, shared)
	harness.Must(t, err)
	e.Want("queued 0", "SELECT state || ' ' || attempt FROM fencepost.jobs WHERE id = $1", b.claim.JobID)
	harness.Must(t, p.send(e.resume(b.claim.JobID), "k", nil, shared, ledger.AtMostOnce()))
	harness.WantEqual(t, "calls by others", len(p.calls), 0)
}

func TestRivalsForACallInDoubtMakeOneCall(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	rivals := []*attempt{e.start(), e.start(), e.start()}
	harness.WantIs(t, new(provider).send(rivals[0], "k", errBoom, shared), errBoom)
	// The lock lets all of them get as far as they can before any writes.
	holder, err := e.DB.Begin(t.Context())
	harness.Must(t, err)
	defer func() { _ = holder.Rollback(t.Context()) }()
	_, err = holder.Exec(t.Context(), "SELECT FROM fencepost.side_effects FOR UPDATE")
	harness.Must(t, err)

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
	harness.Must(t, holder.Rollback(t.Context()))
	seen := map[string]int{}
	for range rivals {
		seen[<-events]++
	}
	close(release)
	for range seen["called"] {
		seen[<-events]++
	}
	harness.WantEqual(t, "events", fmt.Sprint(seen), "map[called:1 snoozed:2 success:1]")
}

func TestAPanicLeavesTheCallInDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	harness.WantEqual(t, "panic", panicOf(func() {
		_, _ = ledger.External(a.ctx, "k", func(context.Context, ledger.Call) (int, error) { panic("ouch") })
	}), "ouch")
	e.wantState("k", "unknown")
	harness.WantIs(t, new(provider).send(a, "k", nil, ledger.AtMostOnce()), ledger.ErrInDoubt)
}

func TestAnyErrorTextIsRecorded(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	awkward := fmt.Errorf("%s: %w", "\x00\xff"+strings.Repeat("é", 5<<20), errBoom)
	harness.WantIs(t, new(provider).send(e.start(), "k", awkward), errBoom)
	e.Want("true", "SELECT state = 'unknown' AND octet_length(last_error) BETWEEN 4000 AND 4096 FROM fencepost.side_effects")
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
		harness.WantIs(t, err, ledger.ErrResultLost)
		refused(t, err, key)
	}
	harness.WantEqual(t, "panic", panicOf(func() { _, _ = ledger.External(a.ctx, "panic", answer(&p, explosive{}, nil)) }), "ouch")

	a = a.retry()
	for _, key := range []string{"nan", "large", "bytes", "panic"} {
		harness.WantIs(t, p.send(a, key, nil), ledger.ErrResultLost)
		e.wantState(key, "done")
	}
	harness.WantEqual(t, "calls", len(p.calls), 4)
}
