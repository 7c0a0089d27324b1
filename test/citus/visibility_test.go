//go:build unix

package citus_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

const waitsForShards = `SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 2 AND NOT granted)`

// holdBeforeShard calls write, which charges id, and returns once only the coordinator has committed.
func (c *cluster) holdBeforeShard(id int64, write func() error) (finish func()) {
	proxy := c.nodeOf(id).proxy
	held, result := beforeLastStep.hold(proxy), inBackground(c.T, write)
	c.T.Cleanup(proxy.Thaw)
	testdb.Receive(c.T, held)
	return func() {
		proxy.Thaw()
		harness.Must(c.T, testdb.Receive(c.T, result))
	}
}

// awaitWaiter waits for a backend to wait for a shard, and ends the test if something arrives first.
func awaitWaiter[T any](c *cluster, tooEarly <-chan T) {
	c.T.Helper()
	testdb.Eventually(c.T, "a wait for the shard", func() bool {
		if len(tooEarly) > 0 {
			c.T.Fatal("it went on before the shard had committed")
		}
		return testdb.Value[bool](c.T, c.DB, waitsForShards)
	})
}

// startCounting starts a worker whose handler sends how many charges it sees for the id in its args.
func (c *cluster) startCounting() <-chan int {
	seen := make(chan int, 1000)
	c.Start(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		var n int
		err := c.DB.QueryRow(ctx, `SELECT count(*) FROM charges WHERE job_id = $1`, job.Args).Scan(&n)
		seen <- n
		return err
	})
	return seen
}

func TestHandlerSeesTheShardRowEnqueuedWithItsJob(t *testing.T) {
	c := newCluster(t)
	c.Exec(`ALTER FUNCTION fencepost.await_shards SET lock_timeout = 0`)

	// A transaction that has not committed holds up nobody.
	open := c.Begin()
	harness.Enqueue(t, open, c.Kind, 6)
	finish := c.holdBeforeShard(7, func() error {
		return pgx.BeginFunc(t.Context(), c.DB, func(tx pgx.Tx) error {
			if err := charge(7)(t.Context(), tx); err != nil {
				return err
			}
			// In a savepoint, where the job's row has another transaction id.
			return pgx.BeginFunc(t.Context(), tx, func(tx pgx.Tx) error {
				_, err := c.Kind.Enqueue(t.Context(), tx, 7)
				return err
			})
		})
	})
	c.Want("1", `SELECT count(*) FROM fencepost.jobs`)
	harness.WantEqual(t, "charges before the shard's commit", c.charges(7), 0)

	seen := c.startCounting()
	awaitWaiter(c, seen)
	finish()
	harness.WantEqual(t, "charges that the handler saw", testdb.Receive(t, seen), 1)
}

func TestReplayReturnsOnlyOnceTheEffectIsVisible(t *testing.T) {
	c := newCluster(t)
	c.Exec(`ALTER FUNCTION fencepost.await_shards SET lock_timeout = 0`)
	call := func() error { return chargeOnce(c.outside(), 7) }
	finish := c.holdBeforeShard(7, call)

	// A call with a key of its own does not wait.
	harness.Must(t, chargeOnce(c.outside(), 8))

	replay := inBackground(t, call)
	awaitWaiter(c, replay)
	finish()
	harness.Must(t, testdb.Receive(t, replay))
	harness.WantEqual(t, "charges", c.charges(7), 1)
}

func TestHungShardHoldsUpAWorkerOnlyOnce(t *testing.T) {
	c := newCluster(t)
	finish := c.holdBeforeShard(7, func() error { return c.chargeAndEnqueue(t.Context(), 7) })
	seen := c.startCounting()
	harness.WantEqual(t, "charges that the handler saw", testdb.Receive(t, seen), 0)

	// A second wait would now never end.
	c.Exec(`ALTER FUNCTION fencepost.await_shards SET lock_timeout = 0`)
	c.AwaitState(c.Enqueue(), "completed")
	finish()
}

func TestNoHandlerStartsEarlyUnderLoad(t *testing.T) {
	c := newCluster(t)
	c.Exec(`ALTER FUNCTION fencepost.await_shards SET lock_timeout = 0`)
	for _, n := range c.nodes {
		n.proxy.Delay(time.Millisecond) // widens the gap between the two commits
	}
	const enqueuers, each = 4, 50
	seen := c.startCounting()
	var results []<-chan error
	for first := range int64(enqueuers) {
		results = append(results, inBackground(t, func() (err error) {
			for i := int64(0); i < each && err == nil; i++ {
				err = c.chargeAndEnqueue(t.Context(), first*each+i)
			}
			return err
		}))
	}
	for _, result := range results {
		harness.Must(t, testdb.Receive(t, result))
	}
	early := 0
	for range enqueuers * each {
		early += 1 - testdb.Receive(t, seen)
	}
	harness.WantEqual(t, "handlers that did not see their row", early, 0)
}
