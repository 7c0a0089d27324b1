package workflow_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// parentOf is a handler that spawns children with these args, waits, and notes the summary.
func (e *env) parentOf(args []int, opts ...worker.Option) harness.Handler {
	return func(ctx context.Context, _ harness.Job) error {
		group, err := workflow.Spawn(ctx, "all", child, args, opts...)
		if err != nil {
			return err
		}
		sum, err := group.Wait(ctx)
		if err == nil {
			e.note(fmt.Sprint(sum))
		}
		return err
	}
}

// waitingParent is job 1, which waits for so many children that no worker handles. Their ids count from 2.
func (e *env) waitingParent(children int, opts ...worker.Option) {
	e.T.Helper()
	e.Enqueue()
	e.handle(e.parentOf(make([]int, children), opts...))
	e.drain()
	e.wantWaiting(1)
}

// endAs ends jobs with plain SQL, as a worker of the first release does.
func endAs(t testing.TB, db testdb.DB, state string, ids ...int64) {
	t.Helper()
	testdb.Exec(t, db, `UPDATE fencepost.jobs SET state = $1, finished_at = now() WHERE id = ANY ($2)`, state, ids)
}

func TestAParentCountsItsChildrenAndReadsTheirResultsAfterTheyArePruned(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.handle(func(ctx context.Context, job harness.Job) error {
		if err := e.parentOf([]int{1, 2, 3, 4})(ctx, job); err != nil {
			return err
		}
		group, err := workflow.Spawn(ctx, "all", child, nil)
		for c, failure := range workflow.Results[int](ctx, group) {
			e.note(fmt.Sprintf("%d %s %d %q %s %v", c.JobID, c.State, c.Result, c.Error, c.Args, failure))
		}
		return err
	})
	e.drain()

	children := harness.NewWorker(t, e.Pool(), worker.Config{Retention: worker.Retention{Completed: 1, Cancelled: 1, Dead: 1}})
	worker.Handle(children, child, func(ctx context.Context, job worker.Job[int]) error {
		return errors.Join(worker.SetResult(ctx, 10*job.Args), map[int]error{2: retry.Permanent(errBoom), 3: worker.Cancel(errBoom)}[job.Args])
	})
	running := harness.Run(t, children)
	e.Await(`SELECT count(*) = 1 FROM fencepost.jobs`)
	harness.Must(t, running.Stop())
	e.drain()
	e.WantJob(id, "completed attempt=1 token=2")
	e.wantNotes(`{2 1 1}; 2 completed 10 ""  <nil>; 3 dead 0 "boom" 2 <nil>; 4 cancelled 0 "boom" 3 <nil>; 5 completed 40 ""  <nil>`)

	e.Exec(`DELETE FROM fencepost.jobs`)
	e.Want("0 0", `SELECT (SELECT count(*) FROM fencepost.children) || ' ' || (SELECT count(*) FROM fencepost.waits)`)
}

func TestP11AParentWakesExactlyOnce(t *testing.T) {
	t.Run("the last two end together", func(t *testing.T) {
		e := newEnv(t)
		e.waitingParent(3)
		endAs(t, e.DB, "completed", 2)
		e.drain()
		one, other := e.Begin(), e.Begin()
		endAs(t, one, "completed", 3)
		endAs(t, other, "dead", 4)
		// Each makes its check while the other has not committed.
		testdb.Exec(t, one, `SET CONSTRAINTS ALL IMMEDIATE`)
		testdb.Exec(t, other, `SET CONSTRAINTS ALL IMMEDIATE`)
		harness.Must(t, errors.Join(one.Commit(t.Context()), other.Commit(t.Context())))
		e.wantWaiting(1)
		e.drain()
		e.WantJob(1, "completed attempt=1 token=2")
		e.wantNotes("{2 1 0}")
	})
	t.Run("all end before the parent waits", func(t *testing.T) {
		e := newEnv(t)
		e.Enqueue()
		e.Start(worker.Config{}, e.Steered)
		a := e.NextAttempt()
		group, err := workflow.Spawn(a.Ctx, "all", child, []int{1, 2})
		harness.Must(t, err)
		endAs(t, e.DB, "completed", 2, 3)
		sum, err := group.Wait(a.Ctx)
		harness.Must(t, err)
		harness.WantEqual(t, "summary", sum, workflow.Summary{Completed: 2})
	})
	t.Run("there are none", func(t *testing.T) {
		e := newEnv(t)
		e.Enqueue()
		e.handle(e.parentOf(nil))
		e.drain()
		e.WantJob(1, "completed attempt=1 token=1")
		e.wantNotes("{0 0 0}")
	})
	t.Run("many parents and several workers", func(t *testing.T) {
		e := newEnv(t)
		e.EnqueueMany(20)
		for range 3 {
			e.handle(e.parentOf(make([]int, 15)))
			worker.Handle(e.w, child, harness.Succeed)
			harness.Run(t, e.w)
		}
		e.Await(`SELECT count(*) = 320 AND bool_and(state = 'completed') FROM fencepost.jobs`)
		e.Want("true", `SELECT max(fencing_token) <= 2 FROM fencepost.jobs`)
		e.wantNotes(strings.Repeat("; {15 0 0}", 20)[2:])
	})
}

func TestAParentCountsAChildWhoeverEndsIt(t *testing.T) {
	e := newEnv(t)
	e.waitingParent(5, worker.MaxAttempts(1))
	e.LeaseToDeadWorker(2, -time.Second)
	e.drain()
	e.AwaitState(2, "dead")
	endAs(t, e.DB, "completed", 3)
	e.Exec(`DELETE FROM fencepost.jobs WHERE id = 4`)
	e.wantWaiting(1)
	rest, err := admin.SelectJobs(t.Context(), e.DB, admin.JobFilter{State: admin.StateQueued, Kind: child.Name}, 0)
	harness.Must(t, err)
	_, err = admin.CancelJobs(t.Context(), e.DB, rest, "")
	harness.Must(t, err)
	e.drain()
	e.wantNotes("{1 1 3}")
}

func TestARetriedChildCountsAgainOnlyUntilTheSummaryIsRead(t *testing.T) {
	e := newEnv(t)
	e.Enqueue()
	e.handle(func(ctx context.Context, job harness.Job) error {
		if err := e.parentOf([]int{1, 2})(ctx, job); err != nil {
			return err
		}
		return workflow.Sleep(ctx, "nap", day)
	})
	e.drain()
	endAs(t, e.DB, "dead", 2)
	harness.Must(t, e.retry(2))
	endAs(t, e.DB, "dead", 3)
	e.drain()
	e.WantJob(1, "queued attempt=0 token=1")
	endAs(t, e.DB, "completed", 2)
	e.drain()

	harness.Must(t, e.retry(3))
	endAs(t, e.DB, "completed", 3)
	e.skip(day)
	e.drain()
	e.wantNotes("{1 1 0}; {1 1 0}")
	e.Want("completed dead", `SELECT string_agg(state, ' ' ORDER BY child_id) FROM fencepost.children`)
}

func TestAChildWhoseUniqueKeyIsTaken(t *testing.T) {
	t.Run("the parent waits for the twin, and does not cancel it", func(t *testing.T) {
		e := newEnv(t)
		twin := harness.Enqueue(t, e.DB, child, 0, worker.Unique("u")).ID
		first, second := e.Enqueue(), e.Enqueue()
		e.handle(e.parentOf([]int{1, 2}, worker.Unique("u")))
		e.drain()
		e.cancel(first)
		e.wantWaiting(second)
		e.WantJob(twin, "queued attempt=0 token=0")
		endAs(t, e.DB, "completed", twin)
		e.drain()
		e.wantNotes("{1 0 0}")
	})
	t.Run("a twin that has completed counts at once", func(t *testing.T) {
		e := newEnv(t)
		endAs(t, e.DB, "completed", harness.Enqueue(t, e.DB, child, 0, worker.UniqueFor("u", day)).ID)
		e.Enqueue()
		e.handle(e.parentOf([]int{1}, worker.Unique("u")))
		e.drain()
		e.wantNotes("{1 0 0}")
	})
	t.Run("a twin that waits for the parent is refused", func(t *testing.T) {
		e := newEnv(t)
		id := e.Enqueue(worker.Unique("root"))
		e.handle(func(ctx context.Context, job harness.Job) error {
			group, err := workflow.Spawn(ctx, "next", e.Kind, []int{job.Args + 1}, worker.Unique([]string{"other", "root"}[job.Args]))
			if err == nil {
				_, err = group.Wait(ctx)
			}
			return err
		})
		e.drain()
		e.AwaitState(id, "completed")
		e.Want("true", `SELECT history -> -1 ->> 'message' LIKE '%job 1, which is this job or waits for it%' FROM fencepost.jobs WHERE state = 'dead'`)
	})
}

func TestChildrenRunWhileParentsFillEverySlotAndTheKindsLimit(t *testing.T) {
	e := newEnv(t)
	e.Kind.Limits.Concurrency = 1
	e.EnqueueMany(3)
	e.Drain(worker.Config{Concurrency: 1}, func(ctx context.Context, job harness.Job) error {
		if job.Args < 0 {
			return nil
		}
		group, err := workflow.Spawn(ctx, "all", e.Kind, []int{-1, -1})
		if err == nil {
			_, err = group.Wait(ctx)
		}
		return err
	})
	e.Want("9", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
}

func TestGroupsGrowPageByPageAndAreReadPageByPage(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	large := worker.Kind[string]{Name: "large"}
	e.handle(func(ctx context.Context, job harness.Job) error {
		group, err := workflow.Spawn(ctx, "all", child, nil)
		if err != nil {
			return err
		}
		for page := range 3 {
			if err := workflow.Add(ctx, group, fmt.Sprint(page), child, make([]int, 400)); err != nil {
				return err
			}
			if page == 1 && job.FencingToken == 1 {
				return retry.After(errBoom, 0)
			}
		}
		each := make([]worker.Item[string], 7)
		for i := range each {
			each[i].Options = []worker.Option{worker.Priority(i)}
		}
		if err := workflow.AddEach(ctx, group, "large", large, each); err != nil {
			return err
		}
		var children, bytes int
		for c, err := range workflow.Results[string](ctx, group) {
			if err != nil {
				return err
			}
			children, bytes = children+1, bytes+len(c.Result)
		}
		e.note(fmt.Sprint(children, " ", bytes, " ", workflow.Add(ctx, group, "late", child, []int{1})))
		return nil
	})
	worker.Handle(e.w, child, harness.Succeed)
	worker.Handle(e.w, large, func(ctx context.Context, _ worker.Job[string]) error {
		return worker.SetResult(ctx, strings.Repeat("x", 1_000_000))
	})
	e.drain()
	e.AwaitState(id, "completed")
	e.wantNotes(`1207 7000000 fencepost: workflow call "late": the group has been waited for, and takes no more children`)
	e.Want("1208", `SELECT count(*) FROM fencepost.jobs`)
}

func TestCancellingAParentCancelsItsDescendantsUnlessDetached(t *testing.T) {
	e := newEnv(t)
	root := e.Enqueue()
	running := make(chan context.Context, 1)
	e.Start(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		if job.Args == 2 {
			running <- ctx
			<-ctx.Done()
			return write(context.WithoutCancel(ctx), "after the cancel")
		}
		_, detachedErr := workflow.Spawn(ctx, "audit", child, []int{-1}, workflow.Detached())
		// More than one transaction cancels.
		_, manyErr := workflow.Spawn(ctx, "many", child, make([]int, 1100*job.Args))
		group, err := workflow.Spawn(ctx, "next", e.Kind, []int{job.Args + 1})
		if err = errors.Join(err, detachedErr, manyErr); err == nil {
			_, err = group.Wait(ctx)
		}
		return err
	})
	grandchild := testdb.Receive(t, running)
	e.cancel(root)
	testdb.Receive(t, grandchild.Done())
	e.Await(`SELECT count(*) = 1103 FROM fencepost.jobs WHERE state = 'cancelled'`)
	e.Want("-1 -1", `SELECT string_agg(args::text, ' ') FROM fencepost.jobs WHERE state <> 'cancelled'`)
	e.Logs.Await(t, "stale_write_blocked")
	e.wantEntries("")
}

func TestAParentWaitsForAChildThatIsParkedOnACall(t *testing.T) {
	e := newEnv(t)
	e.Enqueue()
	e.handle(e.parentOf([]int{1}))
	worker.Handle(e.w, child, func(ctx context.Context, _ worker.Job[int]) error {
		_, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) (int, error) { return 0, errBoom }, ledger.AtMostOnce(), ledger.Scope("s"))
		return err
	})
	e.drain()
	e.AwaitState(2, "dead")
	e.wantWaiting(1)
	_, err := admin.Resolve(t.Context(), e.DB, "s", "send", admin.Answer{Outcome: admin.Happened, Result: []byte("1")})
	harness.Must(t, err)
	e.drain()
	e.wantNotes("{1 0 0}")
}
