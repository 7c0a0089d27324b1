package workflow_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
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
	"github.com/fencepost-go/fencepost/workflow"
)

// doomedEnv turns the test binary into a worker for the database that it names.
const doomedEnv = "FENCEPOST_TEST_DOOMED"

// workUntilKilled stops in the middle of a job's third step, and says so.
func workUntilKilled(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	w, err := worker.New(pool, worker.Config{Concurrency: 1, Lease: time.Hour})
	if err != nil {
		return err
	}
	worker.Handle(w, worker.Kind[int]{Name: "task"}, func(ctx context.Context, _ harness.Job) error {
		return errors.Join(reserveAndCharge(ctx), ledger.Once(ctx, "ship", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO entries (note) VALUES ('ship')`)
			fmt.Println("shipping", err)
			<-ctx.Done()
			return ctx.Err()
		}))
	})
	return w.Drain(ctx)
}

func TestP12AJobIsUndoneAfterItsWorkerIsKilled(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue(worker.MaxAttempts(1))
	self, err := os.Executable()
	harness.Must(t, err)
	doomed := exec.CommandContext(t.Context(), self)
	doomed.Env = append(os.Environ(), doomedEnv+"="+e.URL)
	out, err := doomed.StdoutPipe()
	harness.Must(t, err)
	harness.Must(t, doomed.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	harness.Must(t, errors.Join(err, doomed.Process.Kill()))
	harness.WantEqual(t, "the worker failed", doomed.Wait() != nil, true)
	harness.WantEqual(t, "its last words", line, "shipping <nil>\n")

	e.ExpireLease(id)
	e.handle(harness.Succeed)
	e.handleUndos("")
	e.drain()
	e.WantJob(id, "dead attempt=1 token=1")
	e.wantEntries("reserve charge")
	harness.WantError(t, e.retry(id), "undone")
	e.drain()
	e.wantNotes(undone)
}

// The files in testdata are that release's statements, as its workers send them.
func TestAParentCountsChildrenThatAWorkerOfTheFirstReleaseEnds(t *testing.T) {
	e := newEnv(t)
	e.waitingParent(3, worker.MaxAttempts(1))
	end := func(file string, id int64, more ...any) {
		e.wantWaiting(1)
		e.LeaseToDeadWorker(id, time.Hour)
		sql, err := os.ReadFile("testdata/" + file)
		harness.Must(t, err)
		lease := testdb.Value[int64](t, e.DB, `SELECT lease_token FROM fencepost.jobs WHERE id = $1`, id)
		harness.WantEqual(t, "jobs ended", e.Exec(string(sql), append([]any{[]int64{id}, []int64{1}, []int64{lease}}, more...)...), 1)
	}
	for i, state := range []string{"queued", "cancelled"} {
		end("release1_fail.sql", int64(2+i), []string{state}, []bool{false}, []int64{0}, []string{"error"}, []string{"boom"})
	}
	end("release1_complete.sql", 4)
	// No newer worker's maintenance has had to help.
	e.Want("true", `SELECT run_at <= now() FROM fencepost.jobs WHERE id = 1`)
	e.drain()
	e.wantNotes("{1 1 1}")
}

func cancelAfterSteps(ctx context.Context, _ harness.Job) error {
	return errors.Join(reserveAndCharge(ctx), worker.Cancel(nil))
}

func TestAnUndoThatEndsTwiceReleasesOnlyTheNext(t *testing.T) {
	e := newEnv(t)
	e.Enqueue()
	e.handle(cancelAfterSteps)
	e.drain()
	first := testdb.Value[int64](t, e.DB, `SELECT id FROM fencepost.jobs WHERE state = 'queued'`)
	endAs(t, e.DB, "dead", first)
	harness.Must(t, e.retry(first))
	endAs(t, e.DB, "completed", first)
	e.Want(`"charge"`, `SELECT string_agg(args::text, ' ') FROM fencepost.jobs WHERE state = 'queued'`)
}

func TestARetriedUndoStillFindsItsStepAfterPruning(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.w = e.Worker(e.Pool(), worker.Config{Retention: worker.Retention{Cancelled: 1}}, cancelAfterSteps)
	worker.Handle(e.w, takeBack, func(ctx context.Context, job worker.Job[string]) error {
		if job.Args != "charge" {
			return nil
		} else if job.FencingToken == 1 {
			return retry.Permanent(errBoom)
		}
		_, happened, err := workflow.Happened[int](ctx, "charge", "")
		e.note(fmt.Sprint(happened))
		return err
	})
	e.drain()
	e.drain() // which begins by pruning
	harness.Must(t, e.retry(testdb.Value[int64](t, e.DB, `SELECT id FROM fencepost.jobs WHERE state = 'dead'`)))
	e.drain()
	e.wantNotes("true")
	e.drain()
	e.Want("0", `SELECT count(*) FROM fencepost.jobs WHERE id = $1`, id)
}

func TestACheckLeftFromAnEarlierDeathAddsNoFollowUp(t *testing.T) {
	e := newEnv(t)
	e.Kind.FollowUp = &child
	id := e.Enqueue()
	e.handle(func(ctx context.Context, job harness.Job) error {
		if job.FencingToken > 1 {
			return retry.Permanent(errBoom)
		}
		return chargeInDoubt(ledger.AtMostOnce())(ctx, job)
	})
	e.drain()
	// Maintenance holds the parked job's check while the job is revived and dies.
	maintenance := e.Begin()
	testdb.Exec(t, maintenance, `UPDATE fencepost.job_checks SET due_at = now()`)
	e.answer(admin.Answer{Outcome: admin.DidNotHappen})
	running := harness.Run(t, e.w)
	e.Await(`SELECT state = 'dead' AND fencing_token = 2 FROM fencepost.jobs WHERE id = $1`, id)
	harness.Must(t, errors.Join(running.Stop(), maintenance.Commit(t.Context())))
	e.drain()
	e.Want("0", `SELECT count(*) FROM fencepost.job_checks`)
	e.Want("1", `SELECT count(*) FROM fencepost.jobs WHERE kind = 'child'`)
}
