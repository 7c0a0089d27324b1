package worker_test

import (
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestABatchThatIsADeadlocksVictimStartsOver(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	kind := worker.Kind[int]{Name: "index"}
	var items []worker.Item[int]
	for _, key := range []string{"a", "m", "z"} {
		items = append(items, worker.Item[int]{Options: []worker.Option{worker.Debounce(key)}})
	}
	if _, err := kind.EnqueueEach(ctx, pool, items); err != nil {
		t.Fatal(err)
	}
	const lock = `SELECT FROM fencepost.jobs WHERE unique_key = $1 FOR UPDATE`
	holding := func(key string) pgx.Tx {
		tx := testdb.Begin(t, pool)
		testdb.Exec(t, tx, lock, key)
		return tx
	}
	awaitWaiters := func(n int) {
		testdb.Await(t, pool, `SELECT count(*) = $1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`, n)
	}

	// The batch takes a and stops at m, while the operator takes z and waits for a.
	barrier, operator := holding("m"), holding("z")
	testdb.Exec(t, operator, `SET LOCAL deadlock_timeout = '1h'`)
	results := make(chan error, 2)
	go func() {
		results <- pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			_, err := kind.EnqueueEach(ctx, tx, items)
			return err
		})
	}()
	awaitWaiters(1)
	go func() {
		_, err := operator.Exec(ctx, lock, "a")
		_ = operator.Rollback(ctx)
		results <- err
	}()
	awaitWaiters(2)
	harness.Must(t, barrier.Rollback(ctx))
	for range 2 {
		if err := testdb.Receive(t, results); err != nil {
			t.Error(err)
		}
	}
}
