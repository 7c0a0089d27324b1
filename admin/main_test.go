package admin_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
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
	ok(t, g.err)
	return g.v
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err, reason error) {
	t.Helper()
	if !errors.Is(err, reason) {
		t.Fatalf("got error %v, want %q", err, reason)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

type handler = func(context.Context, worker.Job[int64]) error

func succeed(context.Context, worker.Job[int64]) error { return nil }

func newWorker(t *testing.T, pool *pgxpool.Pool, cfg worker.Config, kind worker.Kind[int64], fn handler) *worker.Worker {
	t.Helper()
	cfg.Logger = testdb.NewLogs(t).Logger()
	w := try(worker.New(pool, cfg)).must(t)
	worker.Handle(w, kind, fn)
	return w
}

func drain(t *testing.T, pool *pgxpool.Pool, kind worker.Kind[int64], fn handler) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	ok(t, newWorker(t, pool, worker.Config{PollInterval: 20 * time.Millisecond}, kind, fn).Drain(ctx))
}

// start runs a worker until the test ends.
func start(t *testing.T, pool *pgxpool.Pool, cfg worker.Config, kind worker.Kind[int64], fn handler) {
	t.Helper()
	cfg.ShutdownGrace = time.Millisecond
	w := newWorker(t, pool, cfg, kind, fn)
	stopped := make(chan error, 1)
	go func() { stopped <- w.Run(t.Context()) }()
	t.Cleanup(func() { ok(t, <-stopped) })
	testdb.Eventually(t, "the worker to start", func() bool { return w.Health() == nil })
}

func enqueue(t *testing.T, db worker.DB, kind worker.Kind[int64], args int64, opts ...worker.Option) int64 {
	t.Helper()
	return try(kind.Enqueue(t.Context(), db, args, opts...)).must(t).ID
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

func awaitState(t *testing.T, pool *pgxpool.Pool, id int64, state string) {
	t.Helper()
	testdb.Await(t, pool, `SELECT state = $2 FROM fencepost.jobs WHERE id = $1`, id, state)
}

// awaitLockWait returns once a statement waits for a lock that tx holds.
func awaitLockWait(t *testing.T, pool *pgxpool.Pool, tx pgx.Tx) {
	t.Helper()
	testdb.Await(t, pool, `SELECT bool_or($1 = ANY (pg_blocking_pids(pid))) FROM pg_stat_activity WHERE datname = current_database()`,
		int32(tx.Conn().PgConn().PID()))
}

func begin(t *testing.T, pool *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx := try(pool.Begin(t.Context())).must(t)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// pass waits until gate is closed, or the test is over.
func pass(t *testing.T, gate <-chan struct{}) {
	select {
	case <-gate:
	case <-t.Context().Done():
	}
}

func async(fn func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return done
}
