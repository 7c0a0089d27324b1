package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// takeBack undoes the step that its args name.
var takeBack = worker.Kind[string]{Name: "take_back", Queue: "undos"}

// reserveAndCharge makes two steps, each with its undo, and registers a third whose step it never reaches.
func reserveAndCharge(ctx context.Context) error {
	return errors.Join(workflow.Undo(ctx, "reserve", takeBack, "reserve"), write(ctx, "reserve"),
		workflow.Undo(ctx, "charge", takeBack, "charge"), write(ctx, "charge"),
		workflow.Undo(ctx, "ship", takeBack, "ship"))
}

// handleUndos makes the env's worker note each undo, and whether its step happened.
func (e *env) handleUndos(scope string) {
	worker.Handle(e.w, takeBack, func(ctx context.Context, job worker.Job[string]) error {
		result, happened, err := workflow.Happened[int](ctx, job.Args, scope)
		if err == nil {
			e.note(fmt.Sprint(job.Args, " ", happened, " ", result))
		}
		return err
	})
}

const undone = "ship false 0; charge true 0; reserve true 0"

func TestP12EachUndoRunsOnceNewestFirstWhoeverEndsTheJob(t *testing.T) {
	for name, end := range map[string]func(*env, *harness.Attempt){
		"a permanent error": func(_ *env, a *harness.Attempt) { a.Finish(retry.Permanent(errBoom)) },
		"its last attempt":  func(_ *env, a *harness.Attempt) { a.Finish(errBoom) },
		"its own cancel":    func(_ *env, a *harness.Attempt) { a.Finish(worker.Cancel(nil)) },
		"an operator":       func(e *env, a *harness.Attempt) { e.cancel(a.ID) },
		"the reaper":        func(e *env, a *harness.Attempt) { e.ExpireLease(a.ID) },
		"an old transaction": func(e *env, _ *harness.Attempt) {
			e.Exec(`BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM fencepost.jobs FOR UPDATE;
				UPDATE fencepost.jobs SET state = 'dead', finished_at = now(), lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL; COMMIT`)
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			id := e.Enqueue(worker.MaxAttempts(1))
			e.handle(e.Steered)
			e.handleUndos("")
			harness.Run(t, e.w)
			a := e.NextAttempt()
			harness.Must(t, reserveAndCharge(a.Ctx))
			e.Want("1", `SELECT count(*) FROM fencepost.jobs`)
			end(e, a)

			e.Await(`SELECT count(*) = 3 FROM fencepost.jobs WHERE state = 'completed'`)
			e.wantNotes(undone)
			e.Want("true", `SELECT bool_and(created_at >= previous) FROM (
				SELECT created_at, lag(started_at) OVER (ORDER BY id) AS previous FROM fencepost.jobs WHERE queue = 'undos') u`)
			harness.WantError(t, e.retry(id), "undone")
			_, err := e.DB.Exec(t.Context(), `UPDATE fencepost.jobs SET state = 'queued', attempt = 0, finished_at = NULL WHERE id = $1`, id)
			harness.WantError(t, err, "cannot be retried", "undone")

			e.Exec(`UPDATE fencepost.jobs SET state = 'cancelled' WHERE id = $1`, id)
			e.Want("4", `SELECT count(*) FROM fencepost.jobs`)
		})
	}
}

func TestAJobThatTimesOutIsUndone(t *testing.T) {
	e := newEnv(t)
	e.Kind.MaxAttempts = 1
	e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		return errors.Join(reserveAndCharge(ctx), workflow.Sleep(ctx, "nap", day))
	})
	e.drain()
	e.skip(day)
	e.Kind.Timeout = time.Millisecond
	e.handle(func(ctx context.Context, _ harness.Job) error {
		<-ctx.Done()
		return ctx.Err()
	})
	e.handleUndos("")
	e.drain()
	e.wantNotes(undone)
}

func TestAJobThatCompletesAfterRetriesUndoesNothing(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, job harness.Job) error {
		return errors.Join(reserveAndCharge(ctx), map[int]error{1: retry.After(errBoom, 0)}[job.Attempt])
	})
	e.handleUndos("")
	e.drain()
	e.WantJob(id, "completed attempt=2 token=2")
	e.wantNotes("")
	e.Want("3", `SELECT count(*) FROM fencepost.undos`)
	e.Exec(`DELETE FROM fencepost.jobs`)
	e.Want("0", `SELECT count(*) FROM fencepost.undos`)
}

func TestAnUndoThatDiesDoesNotStopTheNextAndRetryingItRepeatsNoOther(t *testing.T) {
	e := newEnv(t)
	e.Enqueue()
	e.handle(func(ctx context.Context, _ harness.Job) error {
		return errors.Join(reserveAndCharge(ctx), worker.Cancel(nil))
	})
	worker.Handle(e.w, takeBack, func(_ context.Context, job worker.Job[string]) error {
		if e.note(job.Args); job.Args == "charge" && job.FencingToken == 1 {
			return retry.Permanent(errBoom)
		}
		return nil
	})
	e.drain()
	harness.Must(t, e.retry(testdb.Value[int64](t, e.DB, `SELECT id FROM fencepost.jobs WHERE state = 'dead'`)))
	e.drain()
	e.wantNotes("ship; charge; reserve; charge")
}

func TestAnUndoneJobAndItsStepsOutlastPruningUntilTheUndosHaveEnded(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.w = e.Worker(e.Pool(), worker.Config{Retention: worker.Retention{Cancelled: 1}}, func(ctx context.Context, _ harness.Job) error {
		return errors.Join(reserveAndCharge(ctx), worker.Cancel(nil))
	})
	e.drain()
	e.drain() // which begins by pruning
	e.AwaitState(id, "cancelled")
	e.handleUndos("")
	e.drain()
	e.wantNotes(undone)
	e.drain()
	e.Want("0", `SELECT count(*) FROM fencepost.jobs WHERE id = $1`, id)
}

func TestP12AnotherJobDoesNotReplayUndoneWorkAsDone(t *testing.T) {
	e := newEnv(t)
	order := ledger.Scope("order:1")
	e.handle(func(ctx context.Context, job harness.Job) error {
		if err := workflow.Undo(ctx, "refund", takeBack, "charge"); err != nil {
			return err
		}
		_, onceErr := ledger.OnceValue(ctx, "charge", func(context.Context, pgx.Tx) (int, error) { return 99, nil }, order)
		_, callErr := ledger.External(ctx, "call", func(context.Context, ledger.Call) (int, error) { return 1, nil }, order)
		if job.Args == 0 {
			return worker.Cancel(errors.Join(onceErr, callErr))
		}
		e.note(fmt.Sprint(errors.Is(onceErr, ledger.ErrUndone), errors.Is(callErr, ledger.ErrUndone), retry.IsPermanent(onceErr)))
		return nil
	})
	e.handleUndos("order:1")
	first := e.Enqueue()
	e.drain()
	e.Exec(`DELETE FROM fencepost.jobs WHERE id = $1`, first)
	harness.Enqueue(t, e.DB, e.Kind, 1)
	e.drain()
	e.wantNotes("charge true 99; true true true")
}

func TestP12AStepThatWasReplayedAndThenUndoneIsNotReplayedAgain(t *testing.T) {
	e := newEnv(t)
	e.handle(func(ctx context.Context, job harness.Job) error {
		err := errors.Join(workflow.Undo(ctx, "refund", takeBack, "charge"), write(ctx, "charge", ledger.Scope("order:1")))
		e.note(fmt.Sprint(errors.Is(err, ledger.ErrUndone)))
		if job.Args == 1 {
			return worker.Cancel(err)
		}
		return nil
	})
	e.handleUndos("order:1")
	for n := range 3 {
		harness.Enqueue(t, e.DB, e.Kind, n)
		e.drain()
	}
	e.wantNotes("false; false; charge true 0; true")
}

func TestAnUndoThatMissesItsStepsScopeDiesAndSaysSo(t *testing.T) {
	for name, c := range map[string]struct {
		made, asked, want string
		replayed          bool
	}{
		"left out":        {made: "order:1", want: `dead under the scope "order:1"`},
		"of a replay":     {made: "order:1", want: `dead under the scope "order:1"`, replayed: true},
		"given in vain":   {asked: "order:1", want: "dead without a scope"},
		"another invoice": {made: "order:1", asked: "order:2", want: "completed"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			var opts []ledger.Option
			if c.made != "" {
				opts = append(opts, ledger.Scope(c.made))
			}
			if c.replayed {
				harness.Must(t, write(ledger.With(t.Context(), e.DB), "charge", opts...))
			}
			e.handle(func(ctx context.Context, _ harness.Job) error {
				return worker.Cancel(errors.Join(workflow.Undo(ctx, "refund", takeBack, "charge"), write(ctx, "charge", opts...)))
			})
			e.handleUndos(c.asked)
			e.Enqueue()
			e.drain()
			e.Want(c.want, `SELECT concat_ws(' ', state, substring(history -> -1 ->> 'message' FROM 'this step (.*), so'))
				FROM fencepost.jobs WHERE kind = 'take_back'`)
		})
	}
}

// chargeInDoubt is a handler whose call may or may not have happened.
func chargeInDoubt(opts ...ledger.ExternalOption) harness.Handler {
	return func(ctx context.Context, _ harness.Job) error {
		if err := workflow.Undo(ctx, "refund", takeBack, "charge"); err != nil {
			return err
		}
		_, err := ledger.External(ctx, "charge", func(context.Context, ledger.Call) (int, error) { return 0, errBoom }, append(opts, ledger.Scope("s"))...)
		return err
	}
}

func (e *env) answer(a admin.Answer) admin.Resolved {
	e.T.Helper()
	resolved, err := admin.Resolve(e.T.Context(), e.DB, "s", "charge", a)
	harness.Must(e.T, err)
	return resolved
}

func TestAParkedJobWaitsForTheAnswerBeforeAnyUndo(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(chargeInDoubt(ledger.AtMostOnce()))
	e.handleUndos("s")
	e.drain()
	e.drain()
	e.Want("dead", `SELECT string_agg(state, ' ') FROM fencepost.jobs`)
	e.answer(admin.Answer{Outcome: admin.Happened, Result: []byte("7")})
	e.drain()
	e.AwaitState(id, "completed")
	e.wantNotes("")
}

func TestAnUndoWhoseStepIsInDoubtWaitsForTheAnswer(t *testing.T) {
	for want, a := range map[string]admin.Answer{
		"charge true 7":  {Outcome: admin.Happened, Result: []byte("7")},
		"charge false 0": {Outcome: admin.DidNotHappen},
	} {
		t.Run(want, func(t *testing.T) {
			e := newEnv(t)
			id := e.Enqueue(worker.MaxAttempts(1))
			e.handle(chargeInDoubt())
			e.handleUndos("s")
			e.drain()
			e.Want("error in_doubt", `SELECT string_agg(history -> -1 ->> 'event', ' ' ORDER BY id) FROM fencepost.jobs`)
			resolved := e.answer(a)
			harness.WantEqual(t, "jobs resumed and refused", fmt.Sprint(len(resolved.Resumed), len(resolved.Refused)), "1 1")
			e.drain()
			e.wantNotes(want)
			e.WantJob(id, "dead attempt=1 token=1")
		})
	}
}

func TestAKindsFollowUpRunsForEachDeathWhoeverCausedIt(t *testing.T) {
	e := newEnv(t)
	alert := worker.Kind[int]{Name: "alert", Limits: worker.Limits[int]{Concurrency: 1}}
	e.Kind.FollowUp, e.Kind.MaxAttempts = &alert, 1
	e.handle(func(_ context.Context, job harness.Job) error {
		return []error{errBoom, nil, worker.Cancel(nil)}[job.Args]
	})
	worker.Handle(e.w, alert, func(_ context.Context, job worker.Job[int]) error {
		e.note(fmt.Sprintf("%d %s %.9s", job.Args, job.Metadata["fencepost.dead_job_id"], job.Metadata["fencepost.dead_job_error"]))
		return nil
	})
	e.EnqueueMany(3)
	e.drain()
	reaped := harness.Enqueue(t, e.DB, e.Kind, 9).ID
	e.LeaseToDeadWorker(reaped, -time.Second)
	e.drain()
	e.cancel(1)
	e.drain()
	e.wantNotes(fmt.Sprintf("0 1 boom; 9 %d the lease", reaped))

	e.Kind.FollowUp = nil
	e.handle(func(context.Context, harness.Job) error { return errBoom })
	e.Enqueue()
	e.drain()
	e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE kind = 'alert'`)
}
