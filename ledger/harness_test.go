package ledger_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var (
	task    = worker.Kind[int]{Name: "task"}
	errBoom = errors.New("boom")
)

// env is a database with a table for effects to write to. No reaper runs on it,
// so nothing is evicted that a test does not evict, and the gate stands alone.
type env struct {
	*harness.Env
	// pool and cfg are the workers'.
	pool *pgxpool.Pool
	cfg  worker.Config
}

func newEnv(t *testing.T) *env {
	t.Helper()
	return envOn(t, testdb.New(t))
}

func envOn(t *testing.T, pool *pgxpool.Pool) *env {
	t.Helper()
	e := &env{Env: harness.On(t, pool)}
	e.pool, e.cfg = e.Pool(), worker.Config{Logger: e.Logs.Logger()}
	e.Exec("CREATE TABLE entries (note text NOT NULL)")
	return e
}

// proxied sends the ledger's traffic, but not the worker's own, through a proxy.
func (e *env) proxied() (proxy *faultproxy.Proxy) {
	e.T.Helper()
	e.pool, proxy = e.ProxiedPool()
	e.cfg.DirectPool = e.DB
	return proxy
}

// inMode makes workers use one of pgx's ways to execute a query.
func (e *env) inMode(mode pgx.QueryExecMode) {
	e.pool = testdb.Connect(e.T, testdb.URLOf(e.DB), func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
}

func (e *env) wantEntries(notes ...string) {
	e.T.Helper()
	e.Want(strings.Join(notes, " "), "SELECT coalesce(string_agg(note, ' ' ORDER BY note), '') FROM entries")
}

func (e *env) wantState(key, state string) {
	e.T.Helper()
	e.Want(state, "SELECT coalesce(min(state), '') FROM fencepost.side_effects WHERE key = $1", key)
}

const waiters = "SELECT count(*) >= $1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

// awaitWaiterOr returns once a backend waits for a lock, or result has a value.
func (e *env) awaitWaiterOr(result chan error) {
	e.T.Helper()
	testdb.Eventually(e.T, "the call to wait or end", func() bool { return len(result) > 0 || testdb.Value[bool](e.T, e.DB, waiters, 1) })
}

// awaitWaiters returns once n backends wait for a lock.
func (e *env) awaitWaiters(n int) {
	e.T.Helper()
	testdb.Await(e.T, e.DB, waiters, n)
}

// attempt is a running attempt whose handler has lent its context to the test.
type attempt struct {
	env   *env
	ctx   context.Context
	claim lease.Claim
	// stop ends the context that the worker runs in.
	stop context.CancelFunc
	// reach, if set, is called at each boundary inside a ledger call.
	reach  func(effect.Point)
	result chan error
	exit   func() job.Outcome
}

// start begins the first attempt at a new job.
func (e *env) start() *attempt {
	e.T.Helper()
	return e.resume(harness.Enqueue(e.T, e.DB, task, 0).ID)
}

// resume begins an attempt at a queued job. Only the database will tell it of a lost lease.
func (e *env) resume(jobID int64) *attempt {
	e.T.Helper()
	a := &attempt{env: e, result: make(chan error, 1)}
	w, err := worker.New(e.pool, e.cfg)
	harness.Must(e.T, err)
	began, done := make(chan struct{}), make(chan struct{})
	worker.Handle(w, task, func(ctx context.Context, _ worker.Job[int]) error {
		a.ctx, a.claim = ctx, effect.OwnerFrom(ctx).Writer()
		close(began)
		return <-a.result
	})
	hooks := engine.Hooks{Frozen: func() bool { return true }, AtBoundary: func(_ context.Context, _ *effect.JobOwner, b effect.Boundary) {
		if b.Point != effect.HandlerReturned && a.reach != nil {
			a.reach(b.Point)
		}
	}}
	var exit job.Outcome
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		defer close(done)
		var err error
		if exit, err = engine.Of(w).RunOne(ctx, jobID, hooks); err != nil && ctx.Err() == nil {
			e.T.Errorf("RunOne: %v", err)
		}
	}()
	a.stop, a.exit = stop, sync.OnceValue(func() job.Outcome {
		close(a.result)
		<-done
		stop()
		return exit
	})
	e.T.Cleanup(func() { a.exit() })
	testdb.Receive(e.T, began)
	return a
}

// finish makes the handler return err.
func (a *attempt) finish(err error) job.Outcome {
	a.result <- err
	return a.exit()
}

// retry fails the attempt and begins the next.
func (a *attempt) retry() *attempt {
	a.env.T.Helper()
	a.finish(errBoom)
	return a.env.resume(a.claim.JobID)
}

// loseJob takes the job from the attempt, as a reaper does.
func (a *attempt) loseJob() {
	a.env.T.Helper()
	_, err := maintain.TakeOver(a.env.T.Context(), a.env.DB, a.claim)
	harness.Must(a.env.T, err)
}

// takeOver takes the job from the attempt and begins its successor.
func (a *attempt) takeOver() *attempt {
	a.env.T.Helper()
	a.loseJob()
	return a.env.resume(a.claim.JobID)
}

// expire ends the attempt's lease and leaves it the job.
func (a *attempt) expire() {
	a.env.T.Helper()
	a.env.Exec("UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 second' WHERE id = $1", a.claim.JobID)
}

func (a *attempt) renew() {
	a.env.T.Helper()
	renewed, err := store.New(a.env.DB).Renew(a.env.T.Context(), store.RenewParams{
		Ids: []int64{a.claim.JobID}, FencingTokens: []int64{a.claim.FencingToken}, LeaseTokens: []int64{a.claim.LeaseToken},
		LeaseUs: time.Minute.Microseconds(),
	})
	harness.Must(a.env.T, err)
	harness.WantEqual(a.env.T, "leases renewed", len(renewed), 1)
}

// at calls fn whenever the attempt passes point.
func (a *attempt) at(point effect.Point, fn func()) {
	a.reach = func(p effect.Point) {
		if p == point {
			fn()
		}
	}
}

// write is a function for Once that adds an entry.
func write(note string) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO entries VALUES ($1)", note)
		return err
	}
}

// yield is a function for OnceValue that adds an entry and returns v.
func yield[T any](note string, v T) func(context.Context, pgx.Tx) (T, error) {
	return func(ctx context.Context, tx pgx.Tx) (T, error) { return v, write(note)(ctx, tx) }
}

// provider keeps the calls that it gets.
type provider struct{ calls []ledger.Call }

// answer is a function for External.
func answer[T any](p *provider, v T, err error) func(context.Context, ledger.Call) (T, error) {
	return func(_ context.Context, call ledger.Call) (T, error) {
		p.calls = append(p.calls, call)
		return v, err
	}
}

// send makes a call whose function returns "sent" and err.
func (p *provider) send(a *attempt, key string, err error, opts ...ledger.ExternalOption) error {
	a.env.T.Helper()
	v, err := ledger.External(a.ctx, key, answer(p, "sent", err), opts...)
	if (v == "sent") != (err == nil) {
		a.env.T.Errorf("External returned %q and %v", v, err)
	}
	return err
}

func (p *provider) last() ledger.Call { return p.calls[len(p.calls)-1] }

// refused checks for a permanent error that says text.
func refused(t *testing.T, err error, text string) {
	t.Helper()
	if !retry.IsPermanent(err) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want a permanent one that says %q", err, text)
	}
}

func panicOf(fn func()) (p any) {
	defer func() { p = recover() }()
	fn()
	return nil
}
