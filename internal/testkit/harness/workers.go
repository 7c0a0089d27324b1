package harness

import (
	"cmp"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// OneSlotNoPoll configures a worker of an Env that neither notices the loss of its job nor has a
// slot to take the job again. Only the database can stop its handler's writes.
var OneSlotNoPoll = worker.Config{Concurrency: 1, PollInterval: time.Hour}

// NewWorker returns a worker that has no handlers yet. Unless cfg has a logger, a failing test
// prints the worker's log.
func NewWorker(t testing.TB, pool *pgxpool.Pool, cfg worker.Config) *worker.Worker {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = testdb.NewLogs(t).Logger()
	}
	w, err := worker.New(pool, cfg)
	Must(t, err)
	return w
}

// Worker returns a worker that runs e.Kind with handle. Unless cfg says otherwise, it logs to
// e.Logs, polls every 100 ms, and holds leases of an hour, which end only when the test ends them.
func (e *Env) Worker(pool *pgxpool.Pool, cfg worker.Config, handle Handler) *worker.Worker {
	e.T.Helper()
	cfg.Lease = cmp.Or(cfg.Lease, time.Hour)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 100*time.Millisecond)
	cfg.Logger = cmp.Or(cfg.Logger, e.Logs.Logger())
	w := NewWorker(e.T, pool, cfg)
	worker.Handle(w, e.Kind, handle)
	return w
}

// Start builds a worker on a new pool, as Env.Worker does, and passes it to [Start].
func (e *Env) Start(cfg worker.Config, handle Handler) *Running {
	e.T.Helper()
	return e.StartOn(e.Pool(), cfg, handle)
}

// StartOn is Env.Start on a given pool.
func (e *Env) StartOn(pool *pgxpool.Pool, cfg worker.Config, handle Handler) *Running {
	e.T.Helper()
	return Start(e.T, e.Worker(pool, cfg, handle))
}

// Drain builds a worker on a new pool, as Env.Worker does, and passes it to [Drain].
func (e *Env) Drain(cfg worker.Config, handle Handler) {
	e.T.Helper()
	Drain(e.T, e.Worker(e.Pool(), cfg, handle))
}

// Running is a call of a worker's Run or Drain on another goroutine.
type Running struct {
	*worker.Worker
	// Cancel ends the call's context, and does not wait.
	Cancel context.CancelFunc

	t    testing.TB
	done chan struct{}
	err  error
}

// Launch calls work, which is w.Run or w.Drain, and returns at once. The call is stopped when the
// test ends. Only Wait and Stop report its error.
func Launch(t testing.TB, w *worker.Worker, work func(context.Context) error) *Running {
	ctx, cancel := context.WithCancel(t.Context())
	r := &Running{Worker: w, Cancel: cancel, t: t, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = work(ctx)
	}()
	t.Cleanup(func() { _ = r.Stop() })
	return r
}

// Run launches w.Run and returns at once. The test fails if w.Run returns an error, now or when it is stopped.
func Run(t testing.TB, w *worker.Worker) *Running {
	r := Launch(t, w, w.Run)
	t.Cleanup(func() {
		if err := r.Stop(); err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	return r
}

// Start launches w.Run and returns once the worker has started. Unlike [Run], it lets the worker
// stop with an error, as it may in a test that breaks its connections.
func Start(t testing.TB, w *worker.Worker) *Running {
	t.Helper()
	r := Launch(t, w, w.Run)
	if !r.Started() {
		t.Fatalf("Run returned at its start: %v", r.err)
	}
	return r
}

// Drain calls w.Drain, which must succeed within a minute.
func Drain(t testing.TB, w *worker.Worker) {
	t.Helper()
	Must(t, Launch(t, w, w.Drain).Wait())
}

// Started waits for the worker to start or to return, and reports whether it is running.
func (r *Running) Started() bool {
	r.t.Helper()
	testdb.Eventually(r.t, "the worker to start", func() bool {
		err := r.Health()
		return r.Returned() || err == nil || !strings.Contains(err.Error(), "not running")
	})
	return !r.Returned()
}

// Returned reports whether the call has returned.
func (r *Running) Returned() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Wait waits for the call to return, and returns its error.
func (r *Running) Wait() error {
	r.t.Helper()
	testdb.Receive(r.t, r.done)
	return r.err
}

// Stop is Cancel and then Wait. It may be called more than once.
func (r *Running) Stop() error {
	r.t.Helper()
	r.Cancel()
	return r.Wait()
}
