package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestShutdownRenewsRunningJobsAndClaimsNoMore(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	n := s.start(worker.Config{Lease: keptLease, ShutdownGrace: time.Hour}, s.puppet)
	a := s.next()
	n.cancel()
	testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
	late := s.enqueue()
	s.await(`SELECT now() > created_at + $2::interval FROM fencepost.jobs WHERE id = $1`, late, keptLease)

	must(t, context.Cause(a.ctx))
	must(t, a.charge())
	a.result <- nil
	must(t, n.wait())
	s.wantJob(id, "completed attempt=1 token=1")
	s.wantJob(late, "queued attempt=0 token=0")
	s.want("0", `SELECT count(*) FROM fencepost.workers`)
}

func TestRestartsSpendNoAttempt(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue(worker.MaxAttempts(1))
	w := s.worker(s.pool(testdb.MaxConns(3)), worker.Config{ShutdownGrace: time.Nanosecond}, s.puppet)
	for restart := 1; restart <= 5; restart++ {
		n := serve(t, w)
		a := s.next()
		must(t, a.charge())
		n.cancel()
		wantIs(t, a.cause(), worker.ErrShutdown)
		a.result <- a.ctx.Err()
		must(t, n.wait())
		s.wantJob(id, fmt.Sprint("queued attempt=0 token=", restart))
	}
	s.drain(worker.Config{}, charge)
	s.wantJob(id, "completed attempt=1 token=6")
	s.wantCharges(id, "1")
}

func TestShutdownTakesTheJobFromAHandlerThatDoesNotListen(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue(worker.MaxAttempts(1))
	n := s.start(worker.Config{ShutdownGrace: time.Nanosecond}, s.puppet)
	commit := s.next().hold(untagged)

	must(t, n.stop())
	s.wantJob(id, "queued attempt=0 token=1")
	wantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	s.wantCharges(id, "")
}

func TestShutdownWaitsForACommitThatPassedTheGate(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	pool, network := s.proxied()
	n := s.startOn(pool, worker.Config{ShutdownGrace: time.Nanosecond}, s.puppet)
	finish := s.stallAfterGate(s.next())

	n.cancel()
	testdb.Eventually(t, "a second try at handing the job back", func() bool { return n.returned() || network.Executed(query("Fail")) > 1 })
	s.wantJob(id, "running attempt=1 token=1")
	must(t, finish())
	must(t, n.wait())
	s.wantJob(id, "queued attempt=0 token=1")
	s.wantCharges(id, "1")
}

func TestShutdownWithTheDatabaseAway(t *testing.T) {
	t.Parallel()
	t.Run("an outcome is not stored", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		id := s.enqueue()
		pool, network := s.proxied()
		n := s.startOn(pool, worker.Config{Lease: shortLease, ShutdownGrace: time.Nanosecond}, s.puppet)
		a := s.next()
		network.Close()
		a.result <- nil
		wantError(t, n.stop(), "without storing the outcome of 1 job")
		s.wantJob(id, "running attempt=1 token=1")
	})
	t.Run("no job is running", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		pool, network := s.proxied()
		lost := network.LoseReplies(1000, faultproxy.Contains(query("Claim")))
		network.LoseReplies(1000, faultproxy.Contains(query("Unclaim")))
		n := s.startOn(pool, worker.Config{ShutdownGrace: time.Hour}, succeed)
		testdb.Receive(t, lost)
		network.Close()
		must(t, n.stop()) // the grace period is for handlers
	})
}

func TestDrainLeavesWhatIsNotDue(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.kind.Retry = retry.Constant(time.Hour)
	failing, parent := s.enqueue(), s.enqueue()
	later, paused := s.enqueue(worker.Delay(time.Hour)), s.enqueue(worker.InQueue("paused"))
	unserved := s.enqueue(worker.InQueue("unserved"))
	s.exec(`INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('paused', 'infinity')`)
	foreign := testdb.Value[int64](t, s.db, `SELECT fencepost.enqueue('foreign')`)
	s.orphan(foreign, time.Hour)

	s.drain(worker.Config{Queues: []string{"default", "paused"}}, func(ctx context.Context, job intJob) (err error) {
		switch job.ID {
		case failing:
			err = errors.New("not today")
		case parent:
			_, err = s.kind.Enqueue(ctx, s.db, 1)
		}
		return err
	})
	s.wantJob(failing, "queued attempt=1 token=1")
	s.want("completed", `SELECT state FROM fencepost.jobs WHERE args = '1'`)
	for _, id := range []int64{later, paused, unserved} {
		s.wantJob(id, "queued attempt=0 token=0")
	}
}

func TestDrainWaitsForAnotherWorkersJob(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	s.orphan(id, time.Hour)
	pool, network := s.proxied()
	w := s.worker(pool, worker.Config{}, succeed)
	n := launch(t, w, w.Drain)
	testdb.Eventually(t, "Drain to look again", func() bool { return n.returned() || network.Executed(query("Pending")) > 2 })

	// Nor may it leave during the reaper's delay.
	s.expire(id)
	must(t, n.wait())
	s.wantJob(id, "completed attempt=2 token=2")
}

func TestDrainSaysWhyItStoppedEarly(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.orphan(s.enqueue(), time.Hour)
	w := s.worker(s.pool(), worker.Config{}, succeed)
	n := launch(t, w, w.Drain)
	n.started()
	wantIs(t, n.stop(), context.Canceled)

	s.kind.Timeout = time.Millisecond
	s.enqueueMany(2)
	w = s.worker(s.pool(), worker.Config{Concurrency: 1}, s.puppet)
	wantError(t, launch(t, w, w.Drain).wait(), "ignore their cancellation", "still due")
}

func TestEndedContextStartsNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	w := s.worker(s.pool(), worker.Config{}, succeed)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	must(t, w.Run(ctx))
	wantIs(t, w.Drain(ctx), context.Canceled)
	s.wantJob(id, "queued attempt=0 token=0")
}
