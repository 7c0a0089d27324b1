package ledger_test

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

var event = ledger.Scope("event:1")

func newOutside(t *testing.T) (*harness.Env, context.Context) {
	t.Helper()
	e := harness.New(t)
	e.Exec(`CREATE TABLE credits (id serial)`)
	return e, ledger.With(t.Context(), e.DB)
}

func insertCredit(ctx context.Context, tx pgx.Tx) (id int, err error) {
	err = tx.QueryRow(ctx, `INSERT INTO credits DEFAULT VALUES RETURNING id`).Scan(&id)
	return id, err
}

func credit(ctx context.Context) (int, error) {
	return ledger.OnceValue(ctx, "credit", insertCredit, event)
}

// stall returns once start has called wait, which blocks whatever becomes of its context, as a
// frozen process would. Calling resume lets it go on, and returns start's error.
func stall(t *testing.T, start func(wait func()) error) (resume func() error) {
	t.Helper()
	inside, release, result := make(chan error, 2), make(chan struct{}), make(chan error, 1)
	go func() {
		err := start(func() {
			inside <- nil
			<-release
		})
		inside <- errors.Join(errors.New("the function was not called"), err)
		result <- err
	}()
	resume = sync.OnceValue(func() error {
		close(release)
		return <-result
	})
	t.Cleanup(func() { _ = resume() })
	harness.Must(t, testdb.Receive(t, inside))
	return resume
}

func stallCredit(t *testing.T, ctx context.Context) (resume func() error) {
	t.Helper()
	return stall(t, func(wait func()) error {
		_, err := ledger.OnceValue(ctx, "credit", func(ctx context.Context, tx pgx.Tx) (int, error) {
			defer wait()
			return insertCredit(context.WithoutCancel(ctx), tx)
		}, event)
		return err
	})
}

func sendOnce(ctx context.Context, during func(ledger.Call)) (string, error) {
	return ledger.External(ctx, "send", func(_ context.Context, call ledger.Call) (string, error) {
		during(call)
		return "sent", nil
	}, event, ledger.AtMostOnce())
}

func stallSend(t *testing.T, ctx context.Context) (resume func() error) {
	t.Helper()
	return stall(t, func(wait func()) error {
		_, err := sendOnce(ctx, func(ledger.Call) { wait() })
		return err
	})
}

func TestFiftyDeliveriesAndAJobShareOneEffect(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	e.Enqueue()
	e.Start(worker.Config{}, e.Steered)
	inJob := e.NextAttempt().Ctx

	var ids [51]int
	var errs [51]error
	var all sync.WaitGroup
	for i := range 50 {
		all.Go(func() { ids[i], errs[i] = credit(ctx) })
	}
	all.Go(func() { ids[50], errs[50] = credit(inJob) })
	all.Wait()
	harness.Must(t, errors.Join(errs[:]...))
	for _, id := range ids {
		harness.WantEqual(t, "the result", id, 1)
	}
	e.Want("1", `SELECT count(*) FROM credits`)
}

func TestCallersAndJobsShareFingerprintsAndIdempotencyKeys(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	ctx = ledger.With(ledger.With(ctx, e.DB, ledger.Namespace("staging")), e.DB)
	e.Enqueue()
	e.Start(worker.Config{Namespace: "staging"}, e.Steered)
	inJob := e.NextAttempt().Ctx

	var calls []ledger.Call
	charge := func(ctx context.Context, cents int, failure error) (int, error) {
		return ledger.External(ctx, "charge", func(_ context.Context, call ledger.Call) (int, error) {
			calls = append(calls, call)
			return len(calls), failure
		}, event, ledger.Fingerprint(cents))
	}
	timeout := errors.New("timeout")
	_, err := charge(ctx, 5, timeout)
	harness.WantIs(t, err, timeout)
	_, err = charge(inJob, 6, nil)
	harness.WantIs(t, err, ledger.ErrMismatch)
	harness.WantError(t, err, "a caller outside a job used it")
	for _, ctx := range []context.Context{inJob, ctx} {
		got, err := charge(ctx, 5, nil)
		harness.Must(t, err)
		harness.WantEqual(t, "the result", got, 2)
	}
	harness.WantEqual(t, "the caller's key", calls[0].IdempotencyKey, effect.ScopedKey("staging", "event:1", "charge"))
	harness.WantEqual(t, "the job's key", calls[1].IdempotencyKey, calls[0].IdempotencyKey)
	harness.WantEqual(t, "the job's doubt", calls[1].InDoubt, true)
}

func TestWithRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	for want, ctx := range map[string]context.Context{
		"call ledger.With(ctx, pool)": t.Context(),
		"the pool is nil":             ledger.With(t.Context(), nil),
		"Timeout(0s)":                 ledger.With(ctx, e.DB, ledger.Timeout(0)),
		`Namespace " x"`:              ledger.With(ctx, e.DB, ledger.Namespace(" x")),
		"fencepost migrate up":        ledger.With(ctx, testdb.Empty(t)),
	} {
		_, err := credit(ctx)
		harness.WantError(t, err, want)
	}
	_, err := ledger.OnceValue(ctx, "credit", insertCredit)
	harness.WantError(t, err, "needs ledger.Scope")
	harness.WantError(t, ledger.Once(ctx, "outer", func(ctx context.Context, _ pgx.Tx) error {
		_, err := credit(ledger.With(ctx, e.DB))
		return err
	}, event), "do not nest")
	e.Want("0", `SELECT count(*) FROM fencepost.side_effects`)
}

func TestAnEarlyCommitOutsideAJobCommitsNothing(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	err := ledger.Once(ctx, "credit", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO credits DEFAULT VALUES; COMMIT`)
		return err
	}, event)
	harness.WantError(t, err, "COMMIT")
	e.Want("0", `SELECT (SELECT count(*) FROM credits) + (SELECT count(*) FROM fencepost.side_effects)`)
}

func TestACallerRecognisesItsOwnBrokenCommit(t *testing.T) {
	t.Parallel()
	e, _ := newOutside(t)
	pool, proxy := e.ProxiedPool()
	lost := proxy.LoseReply(faultproxy.Commits("INSERT INTO credits"))
	id, err := credit(ledger.With(t.Context(), pool))
	testdb.Receive(t, lost)
	harness.Must(t, err)
	harness.WantEqual(t, "the result", id, 1)
}

func TestAFrozenCallerLosesItsKeyAfterItsTimeout(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	resume := stallCredit(t, ledger.With(ctx, e.DB, ledger.Timeout(2*time.Second)))
	id, err := credit(ctx)
	harness.Must(t, err)
	harness.WantEqual(t, "the second caller's row", id, 2)
	if resume() == nil {
		t.Fatal("the frozen caller took another's commit for its own")
	}
	e.Want("2", `SELECT string_agg(id::text, ',') FROM credits`)
}

func TestAWorkerEvictsAnOverdueCallerThatIsNotIdle(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	e.Start(worker.Config{Lease: time.Second}, harness.Succeed)
	// On a stalled machine the idle timeout can come first.
	testdb.Eventually(t, "an eviction", func() bool {
		err := ledger.Once(ledger.With(ctx, e.DB, ledger.Timeout(time.Millisecond)), "credit", func(limited context.Context, tx pgx.Tx) error {
			testdb.Receive(t, limited.Done())
			_, err := tx.Exec(ctx, `SELECT pg_sleep(20)`)
			return err
		}, event)
		return err != nil && strings.Contains(err.Error(), "57P01")
	})
}

func TestACallOutsideAJobIsInProgressAndThenInDoubt(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	never := func(ledger.Call) { t.Error("the call was repeated") }
	wantInDoubt := func(want int) {
		t.Helper()
		page, err := admin.ListInDoubt(ctx, e.DB, admin.Paging{})
		harness.Must(t, err)
		harness.WantEqual(t, "calls in doubt", len(page.Items), want)
	}
	happened := admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(`"by hand"`)}
	resume := stallSend(t, ledger.With(ctx, e.DB, ledger.Timeout(time.Hour)))

	_, err := sendOnce(ctx, never)
	harness.WantIs(t, err, ledger.ErrInProgress)
	_, err = admin.Resolve(ctx, e.DB, "event:1", "send", happened)
	harness.WantIs(t, err, admin.ErrInProgress)
	wantInDoubt(0)
	id := e.Enqueue()
	e.Start(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		_, err := sendOnce(ctx, never)
		return err
	})
	e.Logs.Await(t, "worker_exit", "reason", "snoozed")

	e.Exec(`UPDATE fencepost.side_effects SET held_until = now()`)
	wantInDoubt(1)
	_, err = sendOnce(ctx, never)
	harness.WantIs(t, err, ledger.ErrInDoubt)
	e.Await(`SELECT state = 'dead' FROM fencepost.jobs`)
	e.Want("true", `SELECT parked_jobs = ARRAY[$1::bigint] FROM fencepost.side_effects`, id)
	resolved, err := admin.Resolve(ctx, e.DB, "event:1", "send", happened)
	harness.Must(t, err)
	harness.WantEqual(t, "the call's job", resolved.Effect.JobID, 0)
	e.Await(`SELECT state = 'completed' FROM fencepost.jobs`)

	harness.WantError(t, resume(), "taken over")
	got, err := sendOnce(ctx, never)
	harness.Must(t, err)
	harness.WantEqual(t, "the result", got, "by hand")
}

func TestWithKeepsAJobsFence(t *testing.T) {
	t.Parallel()
	e, _ := newOutside(t)
	id := e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	detached := context.WithoutCancel(e.NextAttempt().Ctx)
	same, second := ledger.With(detached, e.DB), ledger.With(detached, e.Pool())
	_, err := ledger.OnceValue(same, "own", insertCredit)
	harness.Must(t, err)
	e.Want("true", `SELECT job_id = $1 FROM fencepost.side_effects`, id)

	for want, ctx := range map[string]context.Context{
		"leads to another database": ledger.With(detached, testdb.New(t)),
		"another database":          ledger.With(detached, testdb.Empty(t)),
		`namespace "other"`:         ledger.With(detached, e.DB, ledger.Namespace("other")),
	} {
		_, err := credit(ctx)
		harness.WantError(t, err, want)
	}

	e.ExpireLease(id)
	e.Start(worker.Config{}, harness.Succeed)
	e.AwaitJob(id, "completed attempt=2 token=2")
	for _, ctx := range []context.Context{same, second} {
		_, err := credit(ctx)
		harness.WantIs(t, err, ledger.ErrLeaseLost)
	}
	e.Want("1", `SELECT count(*) FROM credits`)
}

func TestWithWorksInOnDead(t *testing.T) {
	t.Parallel()
	e, _ := newOutside(t)
	e.Enqueue()
	result := make(chan error, 1)
	e.Start(worker.Config{OnDead: func(ctx context.Context, _ worker.Job[json.RawMessage], _ error) {
		_, err := credit(ledger.With(ctx, e.DB))
		result <- err
	}}, func(context.Context, harness.Job) error { return retry.Permanent(errors.New("no")) })
	harness.Must(t, testdb.Receive(t, result))
	e.Want("0", `SELECT job_id FROM fencepost.side_effects`)
}

type replayCounter struct{ atomic.Int32 }

func (c *replayCounter) LedgerCall(ctx context.Context, _, _ string) (context.Context, func(string)) {
	return ctx, func(outcome string) {
		if outcome == "replayed" {
			c.Add(1)
		}
	}
}

func TestARedeliveryIsObservedAndIsNoReuse(t *testing.T) {
	t.Parallel()
	e, ctx := newOutside(t)
	var replays replayCounter
	ctx = ledger.With(ctx, e.DB, ledger.ObservedBy(&replays), ledger.Logger(e.Logs.Logger()))
	for range 3 {
		_, err := credit(ctx)
		harness.Must(t, err)
	}
	harness.WantEqual(t, "replays", replays.Load(), 2)
	e.WantNoLog("ledger_key_reused")
}
