package admin_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// listening is a worker that learns of nothing in a test's time unless notified.
var listening = worker.Config{Lease: time.Hour, PollInterval: time.Hour}

func TestCancelEndsHandlerAndItsLedgerWrite(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]worker.Config{
		"notified": listening,
		"polling":  {Lease: time.Hour, PollInterval: 20 * time.Millisecond, PollOnly: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			testdb.Exec(t, pool, `CREATE TABLE debits (n int)`)
			id := enqueue(t, pool, task, 1)
			inside, cause, result := make(chan struct{}), make(chan error, 1), make(chan error, 1)
			start(t, pool, cfg, task, func(ctx context.Context, _ worker.Job[int64]) error {
				result <- ledger.Once(context.WithoutCancel(ctx), "debit", func(txCtx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(txCtx, `INSERT INTO debits VALUES (1)`)
					close(inside)
					<-ctx.Done()
					cause <- context.Cause(ctx)
					return err
				})
				return nil
			})
			testdb.Receive(t, inside)
			owner := job(t, pool, id).Owner

			harness.Must(t, admin.Cancel(t.Context(), pool, id, " wrong account\r\n"))
			harness.WantIs(t, testdb.Receive(t, cause), worker.ErrLeaseLost)
			harness.WantIs(t, testdb.Receive(t, result), worker.ErrLeaseLost)
			harness.WantEqual(t, "debits", testdb.Value[int](t, pool, `SELECT count(*) FROM debits`), 0)
			j := job(t, pool, id)
			harness.WantEqual(t, "job", fmt.Sprint(j.State, j.Owner == owner, len(j.Effects), j.FinishedAt.IsZero()), "cancelledtrue 0 false")
			harness.WantEqual(t, "attempt", j.Attempts[0].Outcome+": "+j.Attempts[0].Error, "cancelled_by_operator: wrong account")
		})
	}
}

func TestCancelWaitsForACommitThatPassedTheGate(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := enqueue(t, e.DB, task, 1)
	gate := e.Begin()
	testdb.Exec(t, gate, `SELECT FROM fencepost.jobs WHERE id = $1 FOR KEY SHARE`, id)
	done := async(func() error { return admin.Cancel(t.Context(), e.DB, id, "") })
	e.AwaitBlocked(gate)
	harness.Must(t, gate.Commit(t.Context()))
	harness.Must(t, testdb.Receive(t, done))
	harness.WantEqual(t, "state", job(t, e.DB, id).State, admin.StateCancelled)
}

func TestCancellingADeadJobUnblocksItsKey(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	ordered := worker.Kind[int64]{Name: "ordered", Limits: worker.Limits[int64]{Key: func(int64) string { return "acme" }, Ordered: true}}
	first, second := enqueue(t, e.DB, ordered, 1), enqueue(t, e.DB, ordered, 2)
	start(t, e.DB, listening, ordered, func(_ context.Context, j worker.Job[int64]) error {
		if j.ID == first {
			return retry.Permanent(errors.New("no"))
		}
		return nil
	})
	e.AwaitState(first, admin.StateDead)
	finding(t, e.DB, "blocked_keys", admin.SeverityError, fmt.Sprintf("jobs cancel %d", first))
	harness.WantEqual(t, "the job behind", job(t, e.DB, second).State, admin.StateQueued)

	harness.Must(t, admin.Cancel(t.Context(), e.DB, first, ""))
	e.AwaitState(second, admin.StateCompleted)
	finding(t, e.DB, "blocked_keys", admin.SeverityOK, "")
}

func TestRetryKeepsTheLedger(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	const big = 1<<53 + 1
	id := enqueue(t, e.DB, task, big, worker.MaxAttempts(1))
	debits := make(chan struct{}, 2)
	start(t, e.DB, listening, task, func(ctx context.Context, j worker.Job[int64]) error {
		_, err := ledger.OnceValue(ctx, "debit", func(context.Context, pgx.Tx) (int64, error) {
			debits <- struct{}{}
			return j.Args, nil
		})
		if j.FencingToken == 1 {
			return errors.New("mail is down")
		}
		return err
	})
	e.AwaitState(id, admin.StateDead)
	harness.Must(t, admin.Retry(t.Context(), e.DB, id, "mail is back"))
	e.AwaitState(id, admin.StateCompleted)

	j := job(t, e.DB, id)
	harness.WantEqual(t, "debits", len(debits), 1)
	harness.WantEqual(t, "args and result", string(j.Args)+" "+string(j.Effects[0].Result), "9007199254740993 9007199254740993")
	harness.WantEqual(t, "last error", j.LastError, "mail is down")
	harness.WantEqual(t, "history", j.History[1].Name+": "+j.History[1].Message, "retried: mail is back")
	var attempts []string
	for _, a := range j.Attempts {
		attempts = append(attempts, fmt.Sprintf("%d/%d %s %q %t", a.Attempt, a.FencingToken, a.Outcome, a.Error, a.Owner != "" && a.EndedAt.After(a.StartedAt)))
	}
	harness.WantEqual(t, "attempts", strings.Join(attempts, "; "), `1/1 error "mail is down" true; 1/2 completed "" true`)
}

func TestRetryIsRefusedWhileATwinIsQueued(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	blocked := enqueueDead(t, pool, worker.Unique("a"))
	older, younger := enqueueDead(t, pool, worker.Unique("b")), enqueueDead(t, pool, worker.Unique("b"))
	plain := enqueueDead(t, pool)
	twin := enqueue(t, pool, task, 0, worker.Unique("a"))

	err := admin.Retry(ctx, pool, blocked, "")
	harness.WantIs(t, err, admin.ErrDuplicate)
	harness.WantEqual(t, "message", err.Error(), `fencepost: job 1 cannot be retried: job 5, which is queued, holds its unique key "a"`)

	dead := try(admin.SelectJobs(ctx, pool, admin.JobFilter{State: "dead"}, 0)).must(t)
	done := try(admin.RetryJobs(ctx, pool, dead, "")).must(t)
	harness.WantEqual(t, "counted, changed, refused", [3]int64{dead.Count, done.Changed, int64(len(done.Refused))}, [3]int64{4, 2, 2})
	harness.WantEqual(t, "refusals", [4]int64{done.Refused[0].JobID, done.Refused[0].TwinID, done.Refused[1].JobID, done.Refused[1].TwinID},
		[4]int64{blocked, twin, younger, older})
	drain(t, pool, task, harness.Succeed)
	for _, id := range []int64{older, plain, twin} {
		harness.WantEqual(t, "state", job(t, pool, id).State, admin.StateCompleted)
	}
	harness.Must(t, admin.Retry(ctx, pool, blocked, ""))
}

func TestRetryMeetsAnUncommittedTwin(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	blocked, free := enqueueDead(t, e.DB, worker.Unique("a")), enqueueDead(t, e.DB)
	dead := try(admin.SelectJobs(t.Context(), e.DB, admin.JobFilter{State: "dead"}, 0)).must(t)
	tx := e.Begin()
	enqueue(t, tx, task, 0, worker.Unique("a"))
	done := async(func() error { return try(admin.RetryJobs(t.Context(), e.DB, dead, "")).err })
	e.AwaitBlocked(tx)
	harness.Must(t, tx.Commit(t.Context()))
	harness.Must(t, testdb.Receive(t, done))
	harness.WantEqual(t, "states", job(t, e.DB, blocked).State+" "+job(t, e.DB, free).State, "dead queued")
}

func TestRetryFollowsTheRulesOfUniqueKeys(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	held := enqueueDead(t, pool, worker.UniqueFor("a", time.Hour))
	twin := enqueue(t, pool, task, 0, worker.UniqueFor("a", time.Hour))
	drain(t, pool, task, harness.Succeed)
	harness.WantIs(t, admin.Retry(ctx, pool, held, ""), admin.ErrDuplicate)
	testdb.Exec(t, pool, `UPDATE fencepost.jobs SET finished_at = now() - interval '2 hours' WHERE id = $1`, twin)
	harness.Must(t, admin.Retry(ctx, pool, held, ""))

	started := enqueueDead(t, pool, worker.Debounce("b"))
	enqueue(t, pool, task, 0, worker.Debounce("b"))
	harness.Must(t, admin.Retry(ctx, pool, started, ""))
}

func TestBulkActionStaysWithinItsSelection(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	other := enqueue(t, pool, worker.Kind[int64]{Name: "other"}, 0)
	elsewhere := enqueue(t, pool, task, 0, worker.InQueue("mail"))
	old := enqueueDead(t, pool)
	jobs := try(task.EnqueueMany(ctx, pool, make([]int64, 1200))).must(t)
	selected := try(admin.SelectJobs(ctx, pool, admin.JobFilter{State: " Queued ", Kind: "task", Queue: "default"}, 0)).must(t)
	harness.WantEqual(t, "count", selected.Count, 1200)

	harness.Must(t, admin.Retry(ctx, pool, old, ""))
	harness.WantEqual(t, "cancelled", try(admin.CancelJobs(ctx, pool, selected, "")).must(t).Changed, 1200)
	late := enqueue(t, pool, task, 0)
	for _, id := range []int64{other, elsewhere, old, late} {
		harness.WantEqual(t, "a job outside the selection", job(t, pool, id).State, admin.StateQueued)
	}

	selected = try(admin.SelectJobs(ctx, pool, admin.JobFilter{State: "canceled"}, 0)).must(t)
	harness.Must(t, admin.Cancel(ctx, pool, other, ""))
	harness.Must(t, admin.Retry(ctx, pool, jobs[0].ID, ""))
	tx := testdb.Begin(t, pool)
	harness.WantEqual(t, "retried", try(admin.RetryJobs(ctx, tx, selected, "")).must(t).Changed, 1199)
	harness.WantEqual(t, "a job cancelled after the count", job(t, tx, other).State, admin.StateCancelled)
}

func TestBulkCancelSparesAJobThatFinishesFirst(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := enqueue(t, e.DB, task, 0)
	selected := try(admin.SelectJobs(t.Context(), e.DB, admin.JobFilter{State: "queued"}, 0)).must(t)
	tx := e.Begin()
	testdb.Exec(t, tx, `UPDATE fencepost.jobs SET state = 'completed', finished_at = created_at`)
	done := async(func() error { return try(admin.CancelJobs(t.Context(), e.DB, selected, "")).err })
	e.AwaitBlocked(tx)
	harness.Must(t, tx.Commit(t.Context()))
	harness.Must(t, testdb.Receive(t, done))
	harness.WantEqual(t, "state", job(t, e.DB, id).State, admin.StateCompleted)
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	harness.Must(t, admin.Pause(ctx, e.DB, " default ", time.Time{}))
	held, free := enqueue(t, e.DB, task, 0), enqueue(t, e.DB, task, 0, worker.InQueue("mail"))
	start(t, e.DB, listening, task, harness.Succeed)
	e.AwaitState(free, admin.StateCompleted)
	q := try(admin.Stats(ctx, e.DB)).must(t).Queues[0]
	harness.WantEqual(t, "queue", fmt.Sprint(q.Name, q.Paused, q.PausedUntil.IsZero(), q.Due), "defaulttrue true 1")
	harness.WantEqual(t, "was paused", try(admin.Resume(ctx, e.DB, "default")).must(t), true)
	e.AwaitState(held, admin.StateCompleted)
	harness.WantEqual(t, "was paused", try(admin.Resume(ctx, e.DB, "default")).must(t), false)

	until := time.Now().Add(time.Hour).Truncate(time.Second)
	harness.Must(t, admin.Pause(ctx, e.DB, "default", until))
	held = enqueue(t, e.DB, task, 0)
	harness.WantEqual(t, "until", try(admin.Stats(ctx, e.DB)).must(t).Queues[0].PausedUntil.Unix(), until.Unix())
	testdb.Eventually(t, "a short pause to be in time", func() bool {
		until = time.Now().Add(200 * time.Millisecond).Truncate(time.Microsecond)
		return admin.Pause(ctx, e.DB, "default", until) == nil
	})
	e.AwaitState(held, admin.StateCompleted)
	harness.WantEqual(t, "started during the pause", job(t, e.DB, held).StartedAt.Before(until), false)
}

func TestRefusalsLeaveTheTransactionAsItWas(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	dead, queued := enqueueDead(t, pool, worker.Unique("a")), enqueue(t, pool, task, 0, worker.Unique("a"))
	tx := testdb.Begin(t, pool)
	testdb.Exec(t, tx, `SET LOCAL lock_timeout = '7s'`)
	const settings = `SELECT string_agg(name || setting, ' ' ORDER BY name) FROM pg_settings`
	before := testdb.Value[string](t, tx, settings)

	resolve := func(a admin.Answer) error { return try(admin.Resolve(ctx, tx, "s", "k", a)).err }
	for reason, errs := range map[error][]error{
		admin.ErrDuplicate: {admin.Retry(ctx, tx, dead, "")},
		admin.ErrWrongState: {
			admin.Retry(ctx, tx, queued, ""),
			try(admin.CancelJobs(ctx, tx, admin.Selection{JobFilter: admin.JobFilter{State: "completed"}, AsOf: time.Now()}, "")).err,
		},
		admin.ErrNotFound: {
			admin.Cancel(ctx, tx, 99, ""), admin.RemoveSchedule(ctx, tx, "nightly"), try(admin.GetJob(ctx, tx, -1)).err,
			resolve(admin.Answer{Outcome: admin.DidNotHappen}), try(admin.GetCall(ctx, tx, "fp-0")).err,
		},
		admin.ErrInvalid: {
			admin.Cancel(ctx, nil, queued, ""), admin.Cancel(ctx, tx.Conn(), queued, ""),
			admin.Cancel(ctx, tx, queued, "\x00"), admin.Cancel(ctx, tx, queued, strings.Repeat("x", 4097)),
			admin.Pause(ctx, tx, "", time.Time{}), admin.Pause(ctx, tx, "q", time.Now().Add(-time.Hour)),
			try(admin.SelectJobs(ctx, tx, admin.JobFilter{}, 0)).err, try(admin.RetryJobs(ctx, tx, admin.Selection{}, "")).err,
			try(admin.ListJobs(ctx, tx, admin.JobFilter{State: "failed"}, admin.Paging{})).err,
			try(admin.ListJobs(ctx, tx, admin.JobFilter{Kind: "\xff"}, admin.Paging{})).err,
			try(admin.ListJobs(ctx, tx, admin.JobFilter{}, admin.Paging{Cursor: "?"})).err,
			try(admin.ListInDoubt(ctx, tx, admin.Paging{Limit: 1001})).err,
			try(admin.ListEffects(ctx, tx, admin.EffectFilter{Key: "\x00"}, admin.Paging{})).err,
			try(admin.Activity(ctx, tx, 0)).err, try(admin.SelectJobs(ctx, tx, admin.JobFilter{State: "dead"}, -1)).err,
			resolve(admin.Answer{}), resolve(happened("")), resolve(happened("ch_1")), resolve(happened("\"\xff\"")),
			resolve(happened(`"` + strings.Repeat("x", 1<<20) + `"`)), resolve(admin.Answer{Outcome: admin.DidNotHappen, Result: []byte("1")}),
		},
	} {
		for _, err := range errs {
			harness.WantIs(t, err, reason)
		}
	}

	harness.Must(t, admin.Cancel(ctx, tx, queued, ""))
	harness.WantIs(t, admin.Cancel(ctx, tx, queued, ""), admin.ErrWrongState)
	harness.WantEqual(t, "inside", job(t, tx, queued).State, admin.StateCancelled)
	harness.WantEqual(t, "settings changed", testdb.Value[string](t, tx, settings) != before, false)
	harness.Must(t, tx.Rollback(ctx))
	harness.WantEqual(t, "after the rollback", job(t, pool, queued).State, admin.StateQueued)
}
