package workflow_test

// These tests show how waiting meets unique keys, order, limits, pauses and retention.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// stepWaitStep writes "start-N", waits for the signal paid on the topic N, and writes "end-N". N is the job's args.
func stepWaitStep(ctx context.Context, job harness.Job) error {
	if err := write(ctx, fmt.Sprint("start-", job.Args)); err != nil {
		return err
	}
	if _, err := paid.Wait(ctx, "pay", fmt.Sprint(job.Args), 0); err != nil {
		return err
	}
	return write(ctx, fmt.Sprint("end-", job.Args))
}

func (e *env) enqueueArgs(args int, opts ...worker.Option) worker.Enqueued {
	e.T.Helper()
	return harness.Enqueue(e.T, e.DB, e.Kind, args, opts...)
}

// pay sends the signal that stepWaitStep waits for, and drains.
func (e *env) pay(args int) {
	e.T.Helper()
	e.send(e.DB, fmt.Sprint(args), 0, workflow.Sent{})
	e.drain()
}

func byTens(args int) string { return fmt.Sprint(args / 10) }

func TestAWaitingJobKeepsItsUniqueKey(t *testing.T) {
	e := newEnv(t)
	e.handle(stepWaitStep)
	first := e.enqueueArgs(1, worker.Unique("u"))
	e.drain()
	second := e.enqueueArgs(2, worker.Unique("u"))
	harness.WantEqual(t, "a duplicate of the waiting job", second.Duplicate && second.ID == first.ID, true)
	e.wantWaiting(first.ID)
	e.pay(1)
	e.enqueueArgs(3, worker.Unique("u"))
	e.drain()
	e.wantEntries("start-1 end-1 start-3")
}

func TestANewerDebouncedJobWaitsForAWaitingOneThatHasAStep(t *testing.T) {
	e := newEnv(t)
	e.handle(stepWaitStep)
	first := e.enqueueArgs(1, worker.Debounce("d"))
	e.drain()
	for args := 2; args <= 3; args++ {
		e.enqueueArgs(args, worker.Debounce("d"))
		e.drain()
	}
	e.wantWaiting(first.ID)
	e.wantEntries("start-1")
	e.pay(1)
	e.wantEntries("start-1 end-1 start-3")
}

func TestANewerDebouncedJobReplacesAWaitingOneThatHasNoStep(t *testing.T) {
	e := newEnv(t)
	e.handle(func(ctx context.Context, job harness.Job) error {
		if err := workflow.Sleep(ctx, "quiet", day); err != nil {
			return err
		}
		return write(ctx, fmt.Sprint("end-", job.Args))
	})
	first := e.enqueueArgs(1, worker.Debounce("d"))
	e.drain()
	e.enqueueArgs(2, worker.Debounce("d"))
	e.drain()
	e.Want("cancelled superseded", `SELECT state || ' ' || (history -> -1 ->> 'event') FROM fencepost.jobs WHERE id = $1`, first.ID)
	e.skip(day)
	e.drain()
	e.wantEntries("end-2")
}

func TestAWaitingJobKeepsItsPlaceInAnOrderedKey(t *testing.T) {
	e := newEnv(t)
	e.Kind.Limits = worker.Limits[int]{Key: byTens, Ordered: true}
	e.handle(stepWaitStep)
	e.enqueueArgs(10)
	e.enqueueArgs(11)
	e.drain()
	e.pay(11) // early, so it must not let 11 pass
	e.enqueueArgs(20)
	e.drain()
	e.wantEntries("start-10 start-20")
	e.pay(10)
	e.wantEntries("start-10 start-20 end-10 start-11 end-11")
}

func TestAnOrderedKeyStaysBlockedByADeadJobThatHasBeenUndone(t *testing.T) {
	e := newEnv(t)
	e.Kind.Limits = worker.Limits[int]{Ordered: true}
	e.handle(func(ctx context.Context, job harness.Job) error {
		if job.Args == 2 {
			return write(ctx, "next")
		}
		return errors.Join(workflow.Undo(ctx, "undo", child, 0), retry.Permanent(errBoom))
	})
	worker.Handle(e.w, child, func(ctx context.Context, _ worker.Job[int]) error { return write(ctx, "undo") })
	first := e.enqueueArgs(1)
	e.enqueueArgs(2)
	e.drain()
	e.wantEntries("undo")
	e.cancel(first.ID)
	e.drain()
	e.wantEntries("undo next")
}

func TestAChildThatCouldNeverStartIsRefused(t *testing.T) {
	ordered := worker.Limits[int]{Key: byTens, Ordered: true}
	const stuck = "dead: could never start"
	for name, c := range map[string]struct {
		limits worker.Limits[int]
		// A job spawns the next of these args. The first is the root's.
		chain []int
		opts  []worker.Option
		want  string
	}{
		"its parent's ordered key":      {limits: ordered, chain: []int{10, 11}, want: stuck},
		"its grandparent's ordered key": {limits: ordered, chain: []int{10, 20, 11}, want: "completed, " + stuck},
		"another ordered key":           {limits: ordered, chain: []int{10, 20}, want: "completed, completed"},
		"its parent's debounce key":     {chain: []int{10, 11}, opts: []worker.Option{worker.Debounce("d")}, want: stuck},
		"its parent's key of one slot":  {limits: worker.Limits[int]{Key: byTens, KeyConcurrency: 1}, chain: []int{10, 11}, want: "completed, completed"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Kind.Limits = c.limits
			e.handle(func(ctx context.Context, job harness.Job) error {
				if int(job.ID) == len(c.chain) {
					return nil
				}
				group, err := workflow.Spawn(ctx, "next", e.Kind, []int{c.chain[job.ID]}, c.opts...)
				if err == nil {
					_, err = group.Wait(ctx)
				}
				return err
			})
			e.enqueueArgs(c.chain[0], c.opts...)
			e.drain()
			e.Want(c.want, `SELECT string_agg(concat_ws(': ', state, substring(history -> -1 ->> 'message' FROM 'could never start')), ', ' ORDER BY id)
				FROM fencepost.jobs`)
		})
	}
}

func TestAWaitingJobDoesNotCountAgainstAConcurrencyLimitUntilItResumes(t *testing.T) {
	for name, limits := range map[string]worker.Limits[int]{"of the kind": {Concurrency: 1}, "of the key": {Key: byTens, KeyConcurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Kind.Limits = limits
			e.handle(stepWaitStep)
			first := e.enqueueArgs(1)
			e.drain()
			second := e.enqueueArgs(2)
			e.drain()
			e.wantEntries("start-1 start-2")

			e.LeaseToDeadWorker(second.ID, time.Hour) // which takes the one place
			e.send(e.DB, "1", 0, workflow.Sent{})
			worker.Handle(e.w, child, harness.Succeed)
			marker := harness.Enqueue(t, e.DB, child, 0)
			harness.Run(t, e.w)
			e.AwaitState(marker.ID, "completed")
			e.WantJob(first.ID, "queued attempt=0 token=1")
			e.cancel(second.ID)
			e.AwaitJob(first.ID, "completed attempt=1 token=2")
		})
	}
}

func TestResumingTakesAStartFromTheRate(t *testing.T) {
	e := newEnv(t)
	e.Kind.Limits.Rate = worker.Rate{Limit: 1, Per: day, Burst: 3}
	e.handle(stepWaitStep)
	first, second := e.enqueueArgs(1), e.enqueueArgs(2)
	e.drain()
	e.pay(1)
	e.WantJob(first.ID, "completed attempt=1 token=2")

	e.send(e.DB, "2", 0, workflow.Sent{})
	worker.Handle(e.w, child, harness.Succeed)
	marker := harness.Enqueue(t, e.DB, child, 0)
	running := harness.Run(t, e.w)
	e.AwaitState(marker.ID, "completed")
	harness.Must(t, running.Stop())
	e.WantJob(second.ID, "queued attempt=0 token=1")

	e.Exec(`UPDATE fencepost.buckets SET full_at = full_at - interval '1 day'`)
	e.drain()
	e.WantJob(second.ID, "completed attempt=1 token=2")
}

func TestAPauseHoldsBackAWokenJobAndLosesNoSignal(t *testing.T) {
	e := newEnv(t)
	e.handle(func(ctx context.Context, job harness.Job) error {
		payload, err := paid.Wait(ctx, "pay", fmt.Sprint(job.Args), day)
		if errors.Is(err, workflow.ErrTimeout) {
			payload, err = -1, nil
		}
		return errors.Join(err, worker.SetResult(ctx, payload))
	})
	e.EnqueueMany(3)
	e.drain()
	harness.Must(t, admin.Pause(t.Context(), e.DB, "default", time.Time{}))
	e.send(e.DB, "0", 7, workflow.Sent{})
	e.skip(2 * day)
	e.drain()
	// The deadline has passed, but no job has been told so.
	e.send(e.DB, "1", 8, workflow.Sent{})
	e.drain()
	e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND fencing_token = 1`)

	_, err := admin.Resume(t.Context(), e.DB, "default")
	harness.Must(t, err)
	e.drain()
	e.Want("7 8 -1", `SELECT string_agg(result::text, ' ' ORDER BY id) FROM fencepost.jobs`)
}

func TestRetentionLeavesAWaitingJobItsStepsAndItsSubscription(t *testing.T) {
	e := newEnv(t)
	handler := func(ctx context.Context, job harness.Job) error {
		if err := write(ctx, fmt.Sprint("scoped-", job.Args), ledger.Scope("customer:1")); err != nil {
			return err
		}
		return stepWaitStep(ctx, job)
	}
	e.handle(handler)
	waiting := e.enqueueArgs(1)
	e.drain()
	e.enqueueArgs(2)
	e.pay(2)
	e.Exec(`UPDATE fencepost.signals SET kept_until = now() - interval '1 year'`)

	pruner := e.Start(worker.Config{Retention: worker.Retention{Completed: 1, Cancelled: 1, Dead: 1, Scoped: 1}}, handler)
	e.Await(`SELECT (SELECT count(*) FROM fencepost.jobs) = 1 AND NOT EXISTS (SELECT FROM fencepost.signals)
		AND NOT EXISTS (SELECT FROM fencepost.side_effects WHERE job_id <> $1)`, waiting.ID)
	harness.Must(t, pruner.Stop())
	e.wantWaiting(waiting.ID)
	e.pay(1)
	e.wantEntries("scoped-1 start-1 scoped-2 start-2 end-2 end-1")
}

func TestDrainDoesNotWaitForWaitingJobs(t *testing.T) {
	for name, limits := range map[string]worker.Limits[int]{
		"no limits": {}, "a rate": {Rate: worker.Rate{Limit: 1, Per: day, Burst: 3}}, "ordered": {Key: byTens, Ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			e.Kind.Limits = limits
			e.handle(func(ctx context.Context, job harness.Job) error {
				switch job.Args {
				case 10:
					return workflow.Sleep(ctx, "nap", time.Hour)
				case 20:
					return stepWaitStep(ctx, job)
				}
				group, err := workflow.Spawn(ctx, "later", child, []int{1}, worker.Delay(time.Hour))
				if err == nil {
					_, err = group.Wait(ctx)
				}
				return err
			})
			worker.Handle(e.w, child, harness.Succeed)
			jobs := []worker.Enqueued{e.enqueueArgs(10), e.enqueueArgs(20), e.enqueueArgs(30)}
			e.drain()
			for _, job := range jobs {
				e.wantWaiting(job.ID)
			}
		})
	}
}

func TestASenderNeedsOnlyTheGrantsInTheManual(t *testing.T) {
	e := newEnv(t)
	e.handle(stepWaitStep)
	job := e.enqueueArgs(1)
	e.drain()
	page, err := os.ReadFile("../docs/deployment.md")
	harness.Must(t, err)
	// Roles belong to the whole server, so this one lasts only as long as the transaction.
	role, tx := "sender_"+strings.ToLower(rand.Text()), e.Begin()
	grants := strings.Join(regexp.MustCompile(`(?m)^GRANT .* TO app_sender;`).FindAllString(string(page), -1), "")
	_, err = tx.Exec(t.Context(), strings.ReplaceAll(`CREATE ROLE app_sender;`+grants+`SET LOCAL ROLE app_sender; SET CONSTRAINTS ALL IMMEDIATE`, "app_sender", role))
	harness.Must(t, err)
	e.send(tx, "1", 0, workflow.Sent{})
	_, err = tx.Exec(t.Context(), `RESET ROLE`)
	harness.Must(t, err)
	var woken bool
	harness.Must(t, tx.QueryRow(t.Context(), `SELECT run_at <= clock_timestamp() FROM fencepost.jobs WHERE id = $1`, job.ID).Scan(&woken))
	harness.WantEqual(t, "the job is due", woken, true)
}

// Such a statement commits, and runs the deferred triggers, after the server has forgotten its text.
func TestP12APreparedStatementThatCommitsByItselfEndsEveryDescendant(t *testing.T) {
	e := newEnv(t)
	e.handle(func(ctx context.Context, job harness.Job) error {
		if err := workflow.Undo(ctx, "undo", child, job.Args); err != nil {
			return err
		}
		if job.Args < 2 {
			if _, err := workflow.Spawn(ctx, "next", e.Kind, []int{job.Args + 1}); err != nil {
				return err
			}
		}
		return workflow.Sleep(ctx, "nap", day)
	})
	root := e.Enqueue()
	e.drain()
	endAs(t, e.DB, "cancelled", root)
	e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'cancelled'`)
	e.Want("0 1 2", `SELECT string_agg(args::text, ' ' ORDER BY args) FROM fencepost.jobs WHERE kind = 'child'`)
}
