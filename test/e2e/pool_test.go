package e2e_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// Two handlers hold the pool's connections for three leases, and the rest wait for them that long.
func TestPoolOfFourServesTwentyHandlers(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(20)
	threeLeases, passed := context.WithCancel(t.Context())
	defer passed()
	s.startOn(s.pool(testdb.MaxConns(4)), worker.Config{Concurrency: 20, Lease: keptLease}, func(ctx context.Context, job intJob) error {
		return ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
			<-threeLeases.Done()
			return insertCharge(job)(ctx, tx)
		})
	})
	s.await(`SELECT count(started_at) = 20 AND now() > max(started_at) + 3 * $1::interval FROM fencepost.jobs`, keptLease)
	passed()

	s.await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	s.want("20 1", `SELECT count(*) || ' ' || max(token) FROM charges`)
	s.wantNoLog("lease_lost", "lease_reaped", "transaction_evicted")
}

func TestPoolUsedInsideOnceEndsAtTheTimeout(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.kind.Timeout = 3 * time.Second
	id := s.enqueue(worker.MaxAttempts(1))
	pool := s.pool(testdb.MaxConns(3))
	s.startOn(pool, worker.Config{}, func(ctx context.Context, _ intJob) error {
		return ledger.Once(ctx, "charge", func(ctx context.Context, _ pgx.Tx) error { return pool.Ping(ctx) })
	})
	s.awaitJob(id, "dead attempt=1 token=1")
	s.want("timeout", `SELECT history -> 0 ->> 'event' FROM fencepost.jobs`)
	s.logs.Await(t, "pool_exhausted", "job_id", id, "max_conns", 3)
	must(t, pool.Ping(t.Context()))
}

func TestDefaultConcurrencyIsThePoolLessTwo(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(10)
	pool := s.pool(testdb.MaxConns(5))
	n := s.startOn(pool, worker.Config{}, s.puppet)
	var commits []func() <-chan error
	attempts := []*attempt{s.next(), s.next(), s.next()}
	for _, a := range attempts {
		commits = append(commits, a.hold())
	}
	s.want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'running'`)
	wantEqual(t, "connections in use", pool.Stat().AcquiredConns(), 5)

	n.cancel()
	testdb.Eventually(t, "the worker to stop claiming", func() bool { return n.Health() != nil })
	for i, a := range attempts {
		a.result <- testdb.Receive(t, commits[i]())
	}
	must(t, n.wait())
	testdb.Eventually(t, "every connection to come back", func() bool { return pool.Stat().AcquiredConns() == 0 })
}

func TestDirectPoolSuppliesTheWorkersOwnConnections(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pool, network := s.proxied(testdb.MaxConns(1))
	s.startOn(pool, worker.Config{DirectPool: s.pool(testdb.MaxConns(2))}, charge)
	id := s.enqueue()
	s.awaitJob(id, "completed attempt=1 token=1")
	wantEqual(t, "charges through the main pool", network.Executed("INSERT INTO charges"), 1)
	wantEqual(t, "connections of the main pool", network.Stats().Connections, 1)
}

func TestPoolTooSmall(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	_, err := worker.New(s.pool(testdb.MaxConns(2)), worker.Config{})
	wantError(t, err, "MaxConns 2", "at least 3")
	_, err = worker.New(s.pool(), worker.Config{DirectPool: s.pool(testdb.MaxConns(1))})
	wantError(t, err, "DirectPool", "MaxConns 1", "at least 2")
}

func TestSharedPoolTooSmall(t *testing.T) {
	t.Parallel()
	t.Run("one after another", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		pool := s.pool(testdb.MaxConns(6))
		first := s.startOn(pool, worker.Config{}, charge)
		s.startOn(pool, worker.Config{}, charge)
		third := s.worker(pool, worker.Config{}, charge)
		wantError(t, launch(t, third, third.Run).wait(), "MaxConns 6", "at least 7", "3 worker")
		s.awaitJob(s.enqueue(), "completed attempt=1 token=1")

		must(t, first.stop())
		serve(t, third)
	})
	for name, c := range map[string]struct{ size, room int32 }{"together on 3": {3, 1}, "together on 4": {4, 1}, "together on 7": {7, 3}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			pool := s.pool(testdb.MaxConns(c.size))
			var nodes []*node
			for range 4 {
				w := s.worker(pool, worker.Config{}, charge)
				nodes = append(nodes, launch(t, w, w.Run))
			}
			var running int32
			for _, n := range nodes {
				if n.started() {
					running++
				} else {
					wantError(t, n.wait(), "must have at least")
				}
			}
			wantEqual(t, "workers running", running, c.room)
			s.awaitJob(s.enqueue(), "completed attempt=1 token=1")
		})
	}
}

func TestWorkerRestartsOnItsPoolAfterAnUncleanStop(t *testing.T) {
	t.Parallel()
	for name, sameWorker := range map[string]bool{"the same worker, on a busy pool": true, "a new worker": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			pool := s.pool(testdb.MaxConns(4))
			w := s.worker(pool, worker.Config{}, charge)
			n := serve(t, w)
			// As if the database had been away when the worker left.
			s.exec(`CREATE TABLE left_behind AS TABLE fencepost.workers`)
			must(t, n.stop())
			s.exec(`INSERT INTO fencepost.workers TABLE left_behind; UPDATE fencepost.workers SET expires_at = now() + interval '1 hour'`)
			testdb.Eventually(t, "the slots to come back", func() bool { return pool.Stat().AcquiredConns() == 0 })

			busy := 2
			if !sameWorker {
				w, busy = s.worker(pool, worker.Config{}, charge), 1
			}
			for range busy {
				conn, err := pool.Acquire(t.Context())
				must(t, err)
				defer conn.Release()
			}
			must(t, serve(t, w).stop())
		})
	}
}
