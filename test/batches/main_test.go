// Package batches tests promise P13 with real workers.
package batches

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

type (
	jobs    = []harness.Job
	handler = func(context.Context, jobs) error
)

// env has a table of counted args, and remembers the batches that its workers ran.
type env struct {
	*harness.Env
	batch worker.Batch

	mu   sync.Mutex
	seen [][]int
}

func newEnv(t *testing.T) *env {
	t.Parallel()
	e := &env{Env: harness.New(t)}
	e.Exec(`CREATE TABLE counted (n integer NOT NULL)`)
	return e
}

func (e *env) worker(pool *pgxpool.Pool, cfg worker.Config, fn handler, opts ...worker.BatchOption[int]) *worker.Worker {
	cfg.Lease, cfg.PollInterval, cfg.Logger = cmp.Or(cfg.Lease, time.Hour), cmp.Or(cfg.PollInterval, 100*time.Millisecond), e.Logs.Logger()
	w := harness.NewWorker(e.T, pool, cfg)
	worker.HandleBatch(w, e.Kind, e.batch, func(ctx context.Context, batch jobs) error {
		e.mu.Lock()
		e.seen = append(e.seen, argsOf(batch))
		e.mu.Unlock()
		return fn(ctx, batch)
	}, opts...)
	return w
}

func (e *env) drain(cfg worker.Config, fn handler, opts ...worker.BatchOption[int]) {
	e.T.Helper()
	harness.Drain(e.T, e.worker(e.Pool(), cfg, fn, opts...))
}

func (e *env) start(cfg worker.Config, fn handler) *harness.Running {
	e.T.Helper()
	return harness.Start(e.T, e.worker(e.Pool(), cfg, fn))
}

func (e *env) batches() [][]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.seen)
}

func (e *env) wantSizes(want ...int) {
	e.T.Helper()
	var sizes []int
	for _, b := range e.batches() {
		sizes = append(sizes, len(b))
	}
	slices.Sort(sizes)
	harness.WantEqual(e.T, "sizes of the batches", fmt.Sprint(sizes), fmt.Sprint(want))
}

// wantJobs checks how many jobs have each state and attempt, as in "2 completed/1, 1 dead/3".
func (e *env) wantJobs(want string) {
	e.T.Helper()
	e.Want(want, `SELECT string_agg(format('%s %s/%s', n, state, attempt), ', ' ORDER BY state, attempt)
		FROM (SELECT state, attempt, count(*) AS n FROM fencepost.jobs GROUP BY 1, 2) g`)
}

func (e *env) awaitEnded() {
	e.T.Helper()
	e.Await(`SELECT bool_and(finished_at IS NOT NULL) FROM fencepost.jobs`)
}

// wantCounted checks that so many numbers were counted, each once.
func (e *env) wantCounted(n int) {
	e.T.Helper()
	e.Want(fmt.Sprint(n, n), `SELECT count(*) || ' ' || count(DISTINCT n) FROM counted`)
}

func argsOf(batch jobs) (args []int) {
	for _, j := range batch {
		args = append(args, j.Args)
	}
	return args
}

func scopeOf(n int) string { return fmt.Sprint("event:", n) }

func jobScope(j harness.Job) string { return scopeOf(j.Args) }

func insert(ctx context.Context, tx pgx.Tx, ns []int) error {
	_, err := tx.Exec(ctx, `INSERT INTO counted SELECT unnest($1::integer[])`, ns)
	return err
}

func insertJobs(ctx context.Context, tx pgx.Tx, fresh jobs) error {
	return insert(ctx, tx, argsOf(fresh))
}

// count is the handler of a well-behaved application.
func count(ctx context.Context, batch jobs) error {
	return ledger.OnceEach(ctx, "count", batch, jobScope, insertJobs)
}

// pause stops the first caller of wait until resume is called, whatever its context says.
type pause struct {
	once             sync.Once
	reached, resumed chan struct{}
	resume           func()
	t                testing.TB
}

func newPause(t testing.TB) *pause {
	p := &pause{reached: make(chan struct{}), resumed: make(chan struct{}), t: t}
	p.resume = sync.OnceFunc(func() { close(p.resumed) })
	return p
}

func (p *pause) wait() {
	first := false
	if p.once.Do(func() { first = true }); first {
		close(p.reached)
		select {
		case <-p.resumed:
		case <-p.t.Context().Done():
		}
	}
}

func (p *pause) await() { testdb.Receive(p.t, p.reached) }
