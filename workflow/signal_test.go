package workflow_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/lib/pq"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// awaitPayment notes how a day's wait for the topic "t" ended.
func (e *env) awaitPayment(ctx context.Context, _ harness.Job) error {
	cents, err := paid.Wait(ctx, "settle", "t", day)
	switch {
	case errors.Is(err, workflow.ErrTimeout):
		e.note("timeout")
	case err != nil:
		return err
	default:
		e.note(fmt.Sprint("paid ", cents))
	}
	return nil
}

func TestTheFirstSignalReachesEveryWaiterBeforeAndAfterIt(t *testing.T) {
	e := newEnv(t)
	e.handle(e.awaitPayment)
	e.EnqueueMany(2)
	e.drain()
	e.send(e.DB, "another topic", 1, workflow.Sent{})
	e.wantWaiting(1)

	e.send(e.DB, "t", 42, workflow.Sent{})
	e.send(e.DB, "t", 43, workflow.Sent{Duplicate: true})
	late := e.Enqueue()
	e.drain()
	e.wantNotes("paid 42; paid 42; paid 42")
	e.WantJob(1, "completed attempt=1 token=2")
	e.WantJob(late, "completed attempt=1 token=1")
	e.Want("0", `SELECT count(*) FROM fencepost.job_checks`)
}

func TestASignalCountsOnlyWhenItsTransactionCommits(t *testing.T) {
	for _, order := range []string{"the wait first", "the sender first"} {
		t.Run(order, func(t *testing.T) {
			e := newEnv(t)
			id := e.Enqueue()
			if e.handle(e.awaitPayment); order == "the wait first" {
				e.drain()
			}
			rolledBack := e.Begin()
			e.send(rolledBack, "t", 1, workflow.Sent{})
			harness.Run(t, e.w)
			e.Await(`SELECT state = 'queued' AND fencing_token > 0 FROM fencepost.jobs`)
			harness.Must(t, rolledBack.Rollback(t.Context()))
			e.Await(isWaiting, id)

			e.send(e.DB, "t", 2, workflow.Sent{})
			e.AwaitState(id, "completed")
			e.wantNotes("paid 2")
		})
	}
}

func TestP11ASignalBetweenTheLookAndTheSuspensionIsNotMissed(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.Start(worker.Config{}, e.Steered)
	a := e.NextAttempt()
	_, err := paid.Wait(a.Ctx, "settle", "t", 0)
	e.send(e.DB, "t", 42, workflow.Sent{})
	// Keeps maintenance away from the check, so that only the suspension can find it.
	e.Exec(`UPDATE fencepost.job_checks SET due_at = 'infinity'`)
	harness.WantEqual(t, "reason", a.Finish(err), "waiting")

	cents, err := paid.Wait(e.NextAttempt().Ctx, "settle", "t", 0)
	harness.Must(t, err)
	harness.WantEqual(t, "payload", cents, 42)
	e.WantJob(id, "running attempt=1 token=2")
}

func TestAWaitThatAFailoverLostIsOpenedAgain(t *testing.T) {
	e := newEnv(t)
	e.handle(func(ctx context.Context, job harness.Job) error {
		err := e.awaitPayment(ctx, job)
		if job.FencingToken == 1 {
			_, lossErr := e.DB.Exec(ctx, `DELETE FROM fencepost.subscriptions; DELETE FROM fencepost.signals; DELETE FROM fencepost.waits`)
			return errors.Join(err, lossErr)
		}
		return err
	})
	id := e.Enqueue()
	e.drain()
	e.wantWaiting(id)
	e.send(e.DB, "t", 42, workflow.Sent{})
	e.drain()
	e.wantNotes("paid 42")
}

func TestP11ASignalWhileTheJobsRowIsLockedIsNotMissed(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(e.awaitPayment)
	e.drain()
	// As during the suspension's commit. The sender does not wait for it.
	suspension := e.Begin()
	testdb.Exec(t, suspension, `SELECT FROM fencepost.jobs FOR UPDATE`)
	e.send(e.DB, "t", 42, workflow.Sent{})
	harness.Must(t, suspension.Commit(t.Context()))
	e.wantWaiting(id)
	e.drain()
	e.wantNotes("paid 42")
}

func TestASignalAndTheTimeoutHaveOneOutcome(t *testing.T) {
	t.Run("the signal is in flight at the timeout", func(t *testing.T) {
		e := newEnv(t)
		id := e.Enqueue()
		e.handle(e.awaitPayment)
		e.drain()
		e.skip(day)
		sender := e.Begin()
		e.send(sender, "t", 42, workflow.Sent{})
		harness.Run(t, e.w)
		e.Await(`SELECT fencing_token > 2 FROM fencepost.jobs`)
		harness.Must(t, sender.Commit(t.Context()))
		e.AwaitState(id, "completed")
		e.wantNotes("paid 42")
	})
	t.Run("the timeout is first, and a later step fails", func(t *testing.T) {
		e := newEnv(t)
		id := e.Enqueue()
		e.handle(func(ctx context.Context, job harness.Job) error {
			if err := e.awaitPayment(ctx, job); err != nil || job.Attempt > 1 {
				return err
			}
			return retry.After(errBoom, time.Hour)
		})
		e.drain()
		e.skip(day)
		e.drain()
		e.send(e.DB, "t", 42, workflow.Sent{Late: true})
		e.send(e.DB, "t", 42, workflow.Sent{Duplicate: true, Late: true})
		e.Want("true", `SELECT run_at > now() FROM fencepost.jobs`)
		e.skip(time.Hour)
		e.drain()
		e.WantJob(id, "completed attempt=2 token=3")
		e.wantNotes("timeout; timeout")
	})
}

// Whenever the two meet, the sender hears that it was late exactly if the waiter timed out.
func TestP11SendersRacingTimeoutsAgreeWithTheWaiters(t *testing.T) {
	e := newEnv(t)
	const jobs = 60
	r := rand.New(rand.NewPCG(11, 12))
	var timedOut sync.Map
	e.EnqueueMany(jobs)
	e.Start(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		// Odd jobs have no timeout, so a missed wake-up would leave them waiting.
		_, err := paid.Wait(ctx, "settle", fmt.Sprint(job.Args), time.Duration(1-job.Args%2)*time.Duration(1+job.Args)*5*time.Millisecond)
		if errors.Is(err, workflow.ErrWaiting) {
			return err
		}
		timedOut.Store(job.Args, errors.Is(err, workflow.ErrTimeout))
		return nil
	})
	var late [jobs]bool
	for _, i := range r.Perm(jobs) {
		sent, err := paid.Send(t.Context(), e.DB, fmt.Sprint(i), i)
		harness.Must(t, err)
		late[i] = sent.Late
	}
	e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	for i, late := range late {
		if saw, _ := timedOut.Load(i); saw != late {
			t.Errorf("job %d timed out: %v; its sender was late: %t", i, saw, late)
		}
	}
}

func TestAnEmptyPayloadIsNoTimeout(t *testing.T) {
	e := newEnv(t)
	optional := workflow.Signal[*string]{Name: "optional"}
	_, err := optional.Send(t.Context(), e.DB, "null", nil)
	harness.Must(t, err)
	e.Exec(`SELECT fencepost.send_signal('optional', 'left out'), fencepost.send_signal('optional', 'empty', '""')`)
	e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		for _, topic := range []string{"null", "left out", "empty"} {
			payload, err := optional.Wait(ctx, topic, topic, -time.Second)
			e.note(fmt.Sprint(payload == nil, err))
		}
		return nil
	})
	e.drain()
	e.wantNotes("true <nil>; true <nil>; false <nil>")
}

func TestTheLosersOfFirstNeitherWakeTheJobNorKeepItAlive(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		var reason string
		won, err := workflow.First(ctx, "either", 2*day, paid.Case("t", nil), stopped.Case("t", &reason))
		if err != nil {
			return err
		}
		e.note(fmt.Sprint(won, " ", reason))
		return workflow.Sleep(ctx, "nap", 3*day)
	})
	e.drain()
	_, err := stopped.Send(t.Context(), e.DB, "t", "moved")
	harness.Must(t, err)
	e.drain()
	e.send(e.DB, "t", 42, workflow.Sent{})
	e.skip(2 * day)
	e.drain()
	e.WantJob(id, "queued attempt=0 token=2")
	e.skip(day)
	e.drain()
	e.WantJob(id, "completed attempt=1 token=3")
	e.wantNotes("1 moved; 1 moved")
}

func TestAWaitThatADeployRemovedWakesNothing(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(e.awaitPayment)
	e.drain()
	e.Exec(`UPDATE fencepost.jobs SET run_at = now()`)
	e.handle(sleepBetweenSteps)
	e.drain()
	e.send(e.DB, "t", 42, workflow.Sent{})
	e.wantWaiting(id)
}

func TestSignalsThroughOtherDriversAndIsolationLevels(t *testing.T) {
	for name, send := range map[string]func(*testing.T, *env){
		"lib/pq": func(t *testing.T, e *env) {
			db, err := sql.Open("postgres", e.URL)
			harness.Must(t, err)
			defer func() { harness.Must(t, db.Close()) }()
			tx, err := db.BeginTx(t.Context(), nil)
			harness.Must(t, err)
			e.send(worker.SQL(tx), "t", 42, workflow.Sent{})
			harness.Must(t, tx.Commit())
		},
		"plain SQL": func(_ *testing.T, e *env) {
			e.Want("(f,f)", `SELECT fencepost.send_signal('paid', 't', to_jsonb(42), keep => '1 hour')`)
		},
		"serializable": func(t *testing.T, e *env) {
			harness.Must(t, pgx.BeginTxFunc(t.Context(), e.DB, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
				e.send(tx, "t", 42, workflow.Sent{})
				return nil
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Enqueue()
			e.handle(e.awaitPayment)
			e.drain()
			send(t, e)
			e.drain()
			e.wantNotes("paid 42")
		})
	}
}

func TestASenderWithAnOldSnapshotFailsRatherThanMissAWaiter(t *testing.T) {
	e := newEnv(t)
	e.handle(e.awaitPayment)
	e.Enqueue()
	e.drain()
	old := e.Begin()
	testdb.Exec(t, old, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	e.Enqueue()
	e.drain()
	_, err := paid.Send(t.Context(), old, "t", 42)
	harness.WantEqual(t, "SQLSTATE", store.Code(err), store.CodeSerialization)
}

func TestASignalIsKeptForItsTime(t *testing.T) {
	e := newEnv(t)
	e.send(e.DB, "t", 1, workflow.Sent{})
	e.Want("30", `SELECT round(extract(epoch FROM kept_until - sent_at) / 86400) FROM fencepost.signals`)
	e.Exec(`UPDATE fencepost.signals SET kept_until = now()`)
	e.send(e.DB, "t", 2, workflow.Sent{})
	id := e.Enqueue()
	e.handle(func(ctx context.Context, job harness.Job) error {
		return errors.Join(e.awaitPayment(ctx, job), workflow.Sleep(ctx, "nap", 60*day))
	})
	e.drain()

	e.Exec(`UPDATE fencepost.signals SET kept_until = now()`)
	e.skip(60 * day)
	e.drain()
	e.Want("0", `SELECT count(*) FROM fencepost.signals`)
	e.AwaitState(id, "completed")
	e.wantNotes("paid 2; paid 2")
}

func TestABadSignalLeavesTheTransactionUsable(t *testing.T) {
	e := newEnv(t)
	tx := e.Begin()
	send := func(s workflow.Signal[string], topic, payload string) error {
		_, err := s.Send(t.Context(), tx, topic, payload)
		return err
	}
	harness.WantError(t, send(workflow.Signal[string]{}, "t", ""), "signal name")
	harness.WantError(t, send(workflow.Signal[string]{Name: "s", Keep: -1}, "t", ""), "Keep is -1ns")
	harness.WantError(t, send(stopped, strings.Repeat("t", 513), ""), "topic", "513 bytes")
	harness.WantError(t, send(stopped, "t", "\x00"), "payload", "NUL")
	harness.WantError(t, send(stopped, "t", strings.Repeat("x", 1<<20)), "payload", "the limit is")
	harness.Must(t, send(stopped, "t", "fine"))
	for call, want := range map[string]string{`'', 't'`: "name", `'s', NULL`: "topic", `'s', 't', NULL`: "SQL NULL", `'s', 't', '1', '-1 day'`: "keep"} {
		_, err := e.DB.Exec(t.Context(), `SELECT fencepost.send_signal(`+call+`)`)
		harness.WantError(t, err, "fencepost.send_signal", want)
	}
}
