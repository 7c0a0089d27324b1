package e2e_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// Two handlers hold the pool's connections for three leases, and the rest wait for them that long.
func TestPoolOfFourServesTwentyHandlers(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(20)
	threeLeases, passed := context.WithCancel(t.Context())
	defer passed()
	e.StartOn(e.Pool(testdb.MaxConns(4)), worker.Config{Concurrency: 20, Lease: keptLease}, func(ctx context.Context, job harness.Job) error {
		return ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
			<-threeLeases.Done()
			return harness.InsertCharge(job)(ctx, tx)
		})
	})
	e.Await(`SELECT count(started_at) = 20 AND now() > max(started_at) + 3 * $1::interval FROM fencepost.jobs`, keptLease)
	passed()

	e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	e.Want("20 1", `SELECT count(*) || ' ' || max(token) FROM charges`)
	e.WantNoLog("lease_lost", "lease_reaped", "transaction_evicted")
}

func TestPoolUsedInsideOnceEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Timeout = 3 * time.Second
	id := e.Enqueue(worker.MaxAttempts(1))
	pool := e.Pool(testdb.MaxConns(3))
	e.StartOn(pool, worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		return ledger.Once(ctx, "charge", func(ctx context.Context, _ pgx.Tx) error { return pool.Ping(ctx) })
	})
	e.AwaitJob(id, "dead attempt=1 token=1")
	e.Want("timeout", `SELECT history -> 0 ->> 'event' FROM fencepost.jobs`)
	e.Logs.Await(t, "pool_exhausted", "job_id", id, "max_conns", 3)
	harness.Must(t, pool.Ping(t.Context()))
}

func TestDefaultConcurrencyIsThePoolLessTwo(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(10)
	pool := e.Pool(testdb.MaxConns(5))
	n := e.StartOn(pool, worker.Config{}, e.Steered)
	var commits []func() <-chan error
	attempts := []*harness.Attempt{e.NextAttempt(), e.NextAttempt(), e.NextAttempt()}
	for _, a := range attempts {
		commits = append(commits, a.HoldCharge())
	}
	e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'running'`)
	harness.WantEqual(t, "connections in use", pool.Stat().AcquiredConns(), 5)

	n.Cancel()
	testdb.Eventually(t, "the worker to stop claiming", func() bool { return n.Health() != nil })
	for i, a := range attempts {
		a.Return(testdb.Receive(t, commits[i]()))
	}
	harness.Must(t, n.Wait())
	testdb.Eventually(t, "every connection to come back", func() bool { return pool.Stat().AcquiredConns() == 0 })
}

func TestDirectPoolSuppliesTheWorkersOwnConnections(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, network := e.ProxiedPool(testdb.MaxConns(1))
	e.StartOn(pool, worker.Config{DirectPool: e.Pool(testdb.MaxConns(2))}, harness.Charge)
	id := e.Enqueue()
	e.AwaitJob(id, "completed attempt=1 token=1")
	harness.WantEqual(t, "charges through the main pool", network.Executed("INSERT INTO charges"), 1)
	harness.WantEqual(t, "connections of the main pool", network.Stats().Connections, 1)
}

func TestPoolTooSmall(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	_, err := worker.New(e.Pool(testdb.MaxConns(2)), worker.Config{})
	harness.WantError(t, err, "MaxConns 2", "at least 3")
	_, err = worker.New(e.Pool(), worker.Config{DirectPool: e.Pool(testdb.MaxConns(1))})
	harness.WantError(t, err, "DirectPool", "MaxConns 1", "at least 2")
}

func TestSharedPoolTooSmall(t *testing.T) {
	t.Parallel()
	t.Run("one after another", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		pool := e.Pool(testdb.MaxConns(6))
		first := e.StartOn(pool, worker.Config{}, harness.Charge)
		e.StartOn(pool, worker.Config{}, harness.Charge)
		third := e.Worker(pool, worker.Config{}, harness.Charge)
		harness.WantError(t, harness.Launch(t, third, third.Run).Wait(), "MaxConns 6", "at least 7", "3 worker")
		e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")

		harness.Must(t, first.Stop())
		harness.Start(t, third)
	})
	for name, c := range map[string]struct{ size, room int32 }{"together on 3": {3, 1}, "together on 4": {4, 1}, "together on 7": {7, 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			pool := e.Pool(testdb.MaxConns(c.size))
			var workers []*harness.Running
			for range 4 {
				w := e.Worker(pool, worker.Config{}, harness.Charge)
				workers = append(workers, harness.Launch(t, w, w.Run))
			}
			var running int32
			for _, n := range workers {
				if n.Started() {
					running++
				} else {
					harness.WantError(t, n.Wait(), "must have at least")
				}
			}
			harness.WantEqual(t, "workers running", running, c.room)
			e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
		})
	}
}

func TestWorkerRestartsOnItsPoolAfterAnUncleanStop(t *testing.T) {
	t.Parallel()
	for name, sameWorker := range map[string]bool{"the same worker, on a busy pool": true, "a new worker": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			pool := e.Pool(testdb.MaxConns(4))
			w := e.Worker(pool, worker.Config{}, harness.Charge)
			n := harness.Start(t, w)
			// As if the database had been away when the worker left.
			e.Exec(`CREATE TABLE left_behind AS TABLE fencepost.workers`)
			harness.Must(t, n.Stop())
			e.Exec(`INSERT INTO fencepost.workers TABLE left_behind; UPDATE fencepost.workers SET expires_at = now() + interval '1 hour'`)
			testdb.Eventually(t, "the slots to come back", func() bool { return pool.Stat().AcquiredConns() == 0 })

			busy := 2
			if !sameWorker {
				w, busy = e.Worker(pool, worker.Config{}, harness.Charge), 1
			}
			for range busy {
				conn, err := pool.Acquire(t.Context())
				harness.Must(t, err)
				defer conn.Release()
			}
			harness.Must(t, harness.Start(t, w).Stop())
		})
	}
}
