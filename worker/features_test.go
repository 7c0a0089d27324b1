package worker_test

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// The helpers of the tests of enqueueing, schedules, retention and deployment.

func featureWorker(t *testing.T, pool *pgxpool.Pool, cfg worker.Config) *worker.Worker {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = testdb.NewLogs(t).Logger()
	}
	w, err := worker.New(pool, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// featureRun runs w until the test ends or stop is called.
func featureRun(t *testing.T, w *worker.Worker) (stop func()) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func featureDrain(t *testing.T, w *worker.Worker) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := w.Drain(ctx); err != nil {
		t.Fatalf("Drain: %v", err)
	}
}

func featureNoop[T any](context.Context, worker.Job[T]) error { return nil }

// featureBystander returns a worker that has no jobs to run, and so does only upkeep.
func featureBystander(t *testing.T, pool *pgxpool.Pool, cfg worker.Config) *worker.Worker {
	t.Helper()
	w := featureWorker(t, pool, cfg)
	worker.Handle(w, worker.Kind[int]{Name: "bystander"}, featureNoop)
	return w
}

func featureBegin(t *testing.T, pool *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func featureEnqueue[T any](t *testing.T, db worker.DB, kind worker.Kind[T], args T, opts ...worker.Option) worker.Enqueued {
	t.Helper()
	job, err := kind.Enqueue(t.Context(), db, args, opts...)
	if err != nil {
		t.Fatal(err)
	}
	return job
}

// featureExpect checks the value that sql selects, as text.
func featureExpect(t *testing.T, db testdb.DB, want, sql string, args ...any) {
	t.Helper()
	if got := testdb.Value[string](t, db, "SELECT coalesce(("+sql+")::text, 'NULL')", args...); got != want {
		t.Errorf("%s\n got %s\nwant %s", sql, got, want)
	}
}

func featureRefused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("error = %.300v, want one that says %q", err, want)
	}
}
