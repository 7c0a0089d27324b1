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

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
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
	t *testing.T
	// db is for the test's own statements, and pool for workers.
	db, pool *pgxpool.Pool
	logs     *testdb.Logs
	cfg      worker.Config
}

func newEnv(t *testing.T) *env {
	t.Helper()
	e := &env{t: t, db: testdb.New(t), logs: testdb.NewLogs(t)}
	e.pool, e.cfg = testdb.Connect(t, testdb.URLOf(e.db)), worker.Config{Logger: e.logs.Logger()}
	e.exec("CREATE TABLE entries (note text NOT NULL)")
	return e
}

// proxied sends the ledger's traffic, but not the worker's own, through a proxy.
func (e *env) proxied() *faultproxy.Proxy {
	e.t.Helper()
	proxy, err := faultproxy.Start(testdb.URLOf(e.db))
	ok(e.t, err)
	e.t.Cleanup(proxy.Close)
	e.pool, e.cfg.DirectPool = testdb.Connect(e.t, proxy.URL()), e.db
	return proxy
}

// inMode makes workers use one of pgx's ways to execute a query.
func (e *env) inMode(mode pgx.QueryExecMode) {
	e.pool = testdb.Connect(e.t, testdb.URLOf(e.db), func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
}

func (e *env) exec(sql string, args ...any) {
	e.t.Helper()
	testdb.Exec(e.t, e.db, sql, args...)
}

// want checks the one value that sql selects, as text.
func (e *env) want(want, sql string, args ...any) {
	e.t.Helper()
	if got := testdb.Value[string](e.t, e.db, "SELECT coalesce(("+sql+")::text, '')", args...); got != want {
		e.t.Errorf("%s\n got %q\nwant %q", sql, got, want)
	}
}

func (e *env) wantEntries(notes ...string) {
	e.t.Helper()
	e.want(strings.Join(notes, " "), "SELECT string_agg(note, ' ' ORDER BY note) FROM entries")
}

func (e *env) wantState(key, state string) {
	e.t.Helper()
	e.want(state, "SELECT state FROM fencepost.side_effects WHERE key = $1", key)
}

const waiters = "SELECT count(*) >= $1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"

// awaitWaiterOr returns once a backend waits for a lock, or result has a value.
func (e *env) awaitWaiterOr(result chan error) {
	e.t.Helper()
	testdb.Eventually(e.t, "the call to wait or end", func() bool { return len(result) > 0 || testdb.Value[bool](e.t, e.db, waiters, 1) })
}

// awaitWaiters returns once n backends wait for a lock.
func (e *env) awaitWaiters(n int) {
	e.t.Helper()
	testdb.Await(e.t, e.db, waiters, n)
}

// attempt is a running attempt whose handler has lent its context to the test.
type attempt struct {
	env   *env
	ctx   context.Context
	claim *claim.Claim
	// stop ends the context that the worker runs in.
	stop context.CancelFunc
	// reach, if set, is called at each boundary inside a ledger call.
	reach  func(claim.Point)
	result chan error
	exit   func() claim.Exit
}

// start begins the first attempt at a new job.
func (e *env) start() *attempt {
	e.t.Helper()
	job, err := task.Enqueue(e.t.Context(), e.db, 0)
	ok(e.t, err)
	return e.resume(job.ID)
}

// resume begins an attempt at a queued job. Only the database will tell it of a lost lease.
func (e *env) resume(jobID int64) *attempt {
	e.t.Helper()
	a := &attempt{env: e, result: make(chan error, 1)}
	w, err := worker.New(e.pool, e.cfg)
	ok(e.t, err)
	began, done := make(chan struct{}), make(chan struct{})
	worker.Handle(w, task, func(ctx context.Context, _ worker.Job[int]) error {
		a.ctx, a.claim = ctx, claim.From(ctx)
		close(began)
		return <-a.result
	})
	var exit claim.Exit
	rig := &claim.Rig{JobID: jobID, Exit: func(x claim.Exit) { exit = x }, Reach: func(_ context.Context, b claim.Boundary) {
		if b.Point != claim.HandlerReturned && a.reach != nil {
			a.reach(b.Point)
		}
	}}
	rig.Unaware.Store(true)
	ctx, stop := context.WithCancel(claim.WithRig(context.Background(), rig))
	go func() {
		defer close(done)
		if err := w.Drain(ctx); err != nil && ctx.Err() == nil {
			e.t.Errorf("Drain: %v", err)
		}
	}()
	a.stop, a.exit = stop, sync.OnceValue(func() claim.Exit {
		close(a.result)
		<-done
		stop()
		return exit
	})
	e.t.Cleanup(func() { a.exit() })
	testdb.Receive(e.t, began)
	return a
}

// finish makes the handler return err.
func (a *attempt) finish(err error) claim.Exit {
	a.result <- err
	return a.exit()
}

// retry fails the attempt and begins the next.
func (a *attempt) retry() *attempt {
	a.env.t.Helper()
	a.finish(errBoom)
	return a.env.resume(a.claim.JobID)
}

// oust takes the job from the attempt, as a reaper does.
func (a *attempt) oust() {
	a.env.t.Helper()
	_, err := store.New(a.env.db).OustClaim(a.env.t.Context(), store.OustClaimParams{ID: a.claim.JobID, LeaseToken: a.claim.LeaseToken})
	ok(a.env.t, err)
}

// takeOver ousts the attempt and begins its successor.
func (a *attempt) takeOver() *attempt {
	a.env.t.Helper()
	a.oust()
	return a.env.resume(a.claim.JobID)
}

// expire ends the attempt's lease and leaves it the job.
func (a *attempt) expire() {
	a.env.t.Helper()
	a.env.exec("UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 second' WHERE id = $1", a.claim.JobID)
}

func (a *attempt) renew() {
	a.env.t.Helper()
	renewed, err := store.New(a.env.db).Renew(a.env.t.Context(), store.RenewParams{
		Ids: []int64{a.claim.JobID}, FencingTokens: []int64{a.claim.FencingToken}, LeaseTokens: []int64{a.claim.LeaseToken},
		LeaseUs: time.Minute.Microseconds(),
	})
	ok(a.env.t, err)
	equal(a.env.t, "leases renewed", len(renewed), 1)
}

// at calls fn whenever the attempt passes point.
func (a *attempt) at(point claim.Point, fn func()) {
	a.reach = func(p claim.Point) {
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
	a.env.t.Helper()
	v, err := ledger.External(a.ctx, key, answer(p, "sent", err), opts...)
	if (v == "sent") != (err == nil) {
		a.env.t.Errorf("External returned %q and %v", v, err)
	}
	return err
}

func (p *provider) last() ledger.Call { return p.calls[len(p.calls)-1] }

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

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
