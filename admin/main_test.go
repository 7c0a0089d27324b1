package admin_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var task = worker.Kind[int64]{Name: "task"}

// got carries a call's results to the assertion that it succeeded.
type got[T any] struct {
	v   T
	err error
}

func try[T any](v T, err error) got[T] { return got[T]{v, err} }

func (g got[T]) must(t *testing.T) T {
	t.Helper()
	harness.Must(t, g.err)
	return g.v
}

type handler = func(context.Context, worker.Job[int64]) error

func newWorker(t *testing.T, pool *pgxpool.Pool, cfg worker.Config, kind worker.Kind[int64], fn handler) *worker.Worker {
	t.Helper()
	w := harness.NewWorker(t, pool, cfg)
	worker.Handle(w, kind, fn)
	return w
}

func drain(t *testing.T, pool *pgxpool.Pool, kind worker.Kind[int64], fn handler) {
	t.Helper()
	harness.Drain(t, newWorker(t, pool, worker.Config{PollInterval: 20 * time.Millisecond}, kind, fn))
}

// start runs a worker until the test ends.
func start(t *testing.T, pool *pgxpool.Pool, cfg worker.Config, kind worker.Kind[int64], fn handler) {
	t.Helper()
	cfg.ShutdownGrace = time.Millisecond
	w := newWorker(t, pool, cfg, kind, fn)
	harness.Run(t, w)
	testdb.Eventually(t, "the worker to start", func() bool { return w.Health() == nil })
}

func enqueue(t *testing.T, db worker.DB, kind worker.Kind[int64], args int64, opts ...worker.Option) int64 {
	t.Helper()
	return harness.Enqueue(t, db, kind, args, opts...).ID
}

// enqueueDead adds a job that has died.
func enqueueDead(t *testing.T, pool *pgxpool.Pool, opts ...worker.Option) int64 {
	t.Helper()
	id := enqueue(t, pool, task, 0, opts...)
	testdb.Exec(t, pool, `UPDATE fencepost.jobs SET state = 'dead', finished_at = now(), attempt = 1, fencing_token = 1 WHERE id = $1`, id)
	return id
}

func job(t *testing.T, db admin.DB, id int64) admin.JobDetail {
	t.Helper()
	return try(admin.GetJob(t.Context(), db, id)).must(t)
}

// waitFor waits until ch is closed, or the test is over.
func waitFor(t *testing.T, ch <-chan struct{}) {
	select {
	case <-ch:
	case <-t.Context().Done():
	}
}

func async(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}
