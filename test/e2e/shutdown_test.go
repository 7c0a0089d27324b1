package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestShutdownRenewsRunningJobsAndClaimsNoMore(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	n := e.Start(worker.Config{Lease: keptLease, ShutdownGrace: time.Hour}, e.Steered)
	a := e.NextAttempt()
	n.Cancel()
	testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
	late := e.Enqueue()
	e.Await(`SELECT now() > created_at + $2::interval FROM fencepost.jobs WHERE id = $1`, late, keptLease)

	harness.Must(t, context.Cause(a.Ctx))
	harness.Must(t, a.Charge())
	a.Return(nil)
	harness.Must(t, n.Wait())
	e.WantJob(id, "completed attempt=1 token=1")
	e.WantJob(late, "queued attempt=0 token=0")
	e.Want("0", `SELECT count(*) FROM fencepost.workers`)
}

func TestRestartsSpendNoAttempt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue(worker.MaxAttempts(1))
	w := e.Worker(e.Pool(testdb.MaxConns(3)), worker.Config{ShutdownGrace: time.Nanosecond}, e.Steered)
	for restart := 1; restart <= 5; restart++ {
		n := harness.Start(t, w)
		a := e.NextAttempt()
		harness.Must(t, a.Charge())
		n.Cancel()
		harness.WantIs(t, a.AwaitCause(), worker.ErrShutdown)
		a.Return(a.Ctx.Err())
		harness.Must(t, n.Wait())
		e.WantJob(id, fmt.Sprint("queued attempt=0 token=", restart))
	}
	e.Drain(worker.Config{}, harness.Charge)
	e.WantJob(id, "completed attempt=1 token=6")
	e.WantCharges(id, "1")
}

func TestShutdownTakesTheJobFromAHandlerThatDoesNotListen(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue(worker.MaxAttempts(1))
	n := e.Start(worker.Config{ShutdownGrace: time.Nanosecond}, e.Steered)
	commit := e.NextAttempt().HoldCharge(harness.Untagged)

	harness.Must(t, n.Stop())
	e.WantJob(id, "queued attempt=0 token=1")
	harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	e.WantCharges(id, "")
}

func TestShutdownWaitsForACommitThatPassedTheGate(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	pool, network := e.ProxiedPool()
	n := e.StartOn(pool, worker.Config{ShutdownGrace: time.Nanosecond}, e.Steered)
	finish := stallAfterGate(e, e.NextAttempt())

	n.Cancel()
	testdb.Eventually(t, "a second try at handing the job back", func() bool { return n.Returned() || network.Executed(harness.Query("Fail")) > 1 })
	e.WantJob(id, "running attempt=1 token=1")
	harness.Must(t, finish())
	harness.Must(t, n.Wait())
	e.WantJob(id, "queued attempt=0 token=1")
	e.WantCharges(id, "1")
}

func TestShutdownWithTheDatabaseAway(t *testing.T) {
	t.Parallel()
	t.Run("an outcome is not stored", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		id := e.Enqueue()
		pool, network := e.ProxiedPool()
		n := e.StartOn(pool, worker.Config{Lease: shortLease, ShutdownGrace: time.Nanosecond}, e.Steered)
		a := e.NextAttempt()
		network.Close()
		a.Return(nil)
		harness.WantError(t, n.Stop(), "without storing the outcome of 1 job")
		e.WantJob(id, "running attempt=1 token=1")
	})
	t.Run("no job is running", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		pool, network := e.ProxiedPool()
		lost := network.LoseReplies(1000, faultproxy.Contains(harness.Query("Claim")))
		network.LoseReplies(1000, faultproxy.Contains(harness.Query("ClaimedJobs")))
		n := e.StartOn(pool, worker.Config{ShutdownGrace: time.Hour}, harness.Succeed)
		testdb.Receive(t, lost)
		network.Close()
		harness.Must(t, n.Stop()) // the grace period is for handlers
	})
}

func TestDrainLeavesWhatIsNotDue(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Retry = retry.Constant(time.Hour)
	failing, parent := e.Enqueue(), e.Enqueue()
	later, paused := e.Enqueue(worker.Delay(time.Hour)), e.Enqueue(worker.InQueue("paused"))
	unserved := e.Enqueue(worker.InQueue("unserved"))
	e.Exec(`INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('paused', 'infinity')`)
	foreign := testdb.Value[int64](t, e.DB, `SELECT fencepost.enqueue('foreign')`)
	e.LeaseToDeadWorker(foreign, time.Hour)

	e.Drain(worker.Config{Queues: []string{"default", "paused"}}, func(ctx context.Context, job harness.Job) (err error) {
		switch job.ID {
		case failing:
			err = errors.New("not today")
		case parent:
			_, err = e.Kind.Enqueue(ctx, e.DB, 1)
		}
		return err
	})
	e.WantJob(failing, "queued attempt=1 token=1")
	e.Want("completed", `SELECT state FROM fencepost.jobs WHERE args = '1'`)
	for _, id := range []int64{later, paused, unserved} {
		e.WantJob(id, "queued attempt=0 token=0")
	}
}

func TestDrainWaitsForAnotherWorkersJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.LeaseToDeadWorker(id, time.Hour)
	pool, network := e.ProxiedPool()
	w := e.Worker(pool, worker.Config{}, harness.Succeed)
	n := harness.Launch(t, w, w.Drain)
	testdb.Eventually(t, "Drain to look again", func() bool { return n.Returned() || network.Executed(harness.Query("Pending")) > 2 })

	// Nor may it leave during the reaper's delay.
	e.ExpireLease(id)
	harness.Must(t, n.Wait())
	e.WantJob(id, "completed attempt=2 token=2")
}

func TestDrainSaysWhyItStoppedEarly(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.LeaseToDeadWorker(e.Enqueue(), time.Hour)
	w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
	n := harness.Launch(t, w, w.Drain)
	n.Started()
	harness.WantIs(t, n.Stop(), context.Canceled)

	e.Kind.Timeout = time.Millisecond
	e.EnqueueMany(2)
	w = e.Worker(e.Pool(), worker.Config{Concurrency: 1}, e.Steered)
	harness.WantError(t, harness.Launch(t, w, w.Drain).Wait(), "ignore their cancellation", "still due")
}

func TestEndedContextStartsNothing(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	harness.Must(t, w.Run(ctx))
	harness.WantIs(t, w.Drain(ctx), context.Canceled)
	e.WantJob(id, "queued attempt=0 token=0")
}
