package e2e_test

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Most tests hold leases of an hour, and end them by changing data. These are for
// the ones that need time to pass.
const (
	shortLease = 3 * time.Second
	// keptLease must not be lost, even where a loaded machine takes seconds to dial.
	keptLease = 6 * time.Second
)

// deaf is a worker that will not notice the loss of its job, so that only the
// database can stop it, and that has no slot to take the job again.
var deaf = worker.Config{Concurrency: 1, PollInterval: time.Hour}

type (
	intJob     = worker.Job[int]
	intHandler = func(context.Context, intJob) error
)

// scene is a private database with an application's tables in it.
type scene struct {
	t *testing.T
	// db is the test's own pool, which no worker uses.
	db   *pgxpool.Pool
	url  string
	logs *testdb.Logs
	// kind may be changed before the first enqueue.
	kind worker.Kind[int]
	// attempts receives those that the puppet handler begins.
	attempts chan *attempt
}

func newScene(t *testing.T) *scene {
	t.Helper()
	return sceneAt(t, testdb.URL(t))
}

func sceneAt(t *testing.T, url string) *scene {
	t.Helper()
	s := &scene{
		t: t, url: url, db: testdb.Connect(t, url), logs: testdb.NewLogs(t), attempts: make(chan *attempt, 100),
		kind: worker.Kind[int]{Name: "task", Retry: retry.Constant(time.Millisecond)},
	}
	s.exec(`CREATE TABLE charges (job_id bigint NOT NULL, token bigint NOT NULL);
		CREATE TABLE accounts (balance integer NOT NULL);
		INSERT INTO accounts VALUES (0)`)
	return s
}

func (s *scene) exec(sql string, args ...any) int64 {
	s.t.Helper()
	return testdb.Exec(s.t, s.db, sql, args...)
}

func (s *scene) await(boolSQL string, args ...any) {
	s.t.Helper()
	testdb.Await(s.t, s.db, boolSQL, args...)
}

// want checks the text of the one value that sql selects.
func (s *scene) want(want, sql string, args ...any) {
	s.t.Helper()
	if got := testdb.Value[string](s.t, s.db, "SELECT coalesce(("+sql+")::text, '')", args...); got != want {
		s.t.Fatalf("%s %v\n got: %q\nwant: %q", sql, args, got, want)
	}
}

const describeJob = `format('%s attempt=%s token=%s', state, attempt, fencing_token)`

func (s *scene) wantJob(id int64, want string) {
	s.t.Helper()
	s.want(want, `SELECT `+describeJob+` FROM fencepost.jobs WHERE id = $1`, id)
}

// awaitJob waits for the state that want begins with, and then checks the rest.
func (s *scene) awaitJob(id int64, want string) {
	s.t.Helper()
	s.await(`SELECT state = $2 FROM fencepost.jobs WHERE id = $1`, id, strings.Fields(want)[0])
	s.wantJob(id, want)
}

// wantCharges checks which tokens have charged for a job.
func (s *scene) wantCharges(id int64, tokens string) {
	s.t.Helper()
	s.want(tokens, `SELECT string_agg(token::text, ' ' ORDER BY token) FROM charges WHERE job_id = $1`, id)
}

func (s *scene) wantNoLog(events ...string) {
	s.t.Helper()
	for _, event := range events {
		if found := s.logs.Find(event); len(found) > 0 {
			s.t.Fatalf("unexpected event: %s", found[0])
		}
	}
}

func (s *scene) enqueue(opts ...worker.Option) int64 {
	s.t.Helper()
	job, err := s.kind.Enqueue(s.t.Context(), s.db, 0, opts...)
	must(s.t, err)
	return job.ID
}

// enqueueMany adds jobs whose args count from zero.
func (s *scene) enqueueMany(n int, opts ...worker.Option) {
	s.t.Helper()
	args := make([]int, n)
	for i := range args {
		args[i] = i
	}
	_, err := s.kind.EnqueueMany(s.t.Context(), s.db, args, opts...)
	must(s.t, err)
}

func (s *scene) expire(id int64) {
	s.t.Helper()
	if s.exec(`UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms' WHERE id = $1 AND state = 'running'`, id) != 1 {
		s.t.Fatalf("job %d has no lease to expire", id)
	}
}

// orphan makes a queued job look as if a worker had claimed it and died.
func (s *scene) orphan(id int64, leaseLeft time.Duration) {
	s.t.Helper()
	s.exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now() + $2::interval WHERE id = $1`, id, leaseLeft)
}

// begin returns a transaction that is rolled back, at the latest, when the test ends.
func (s *scene) begin() pgx.Tx {
	s.t.Helper()
	tx, err := s.db.Begin(s.t.Context())
	must(s.t, err)
	s.t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

// awaitBlocked waits until a backend waits for a lock that tx holds.
func (s *scene) awaitBlocked(tx pgx.Tx) {
	s.t.Helper()
	s.await(`SELECT true FROM pg_stat_activity WHERE datname = current_database() AND $1 = ANY (pg_blocking_pids(pid))`,
		int(tx.Conn().PgConn().PID()))
}

func (s *scene) pool(opts ...func(*pgxpool.Config)) *pgxpool.Pool {
	s.t.Helper()
	return testdb.Connect(s.t, s.url, opts...)
}

// proxied returns a pool whose network the test can break.
func (s *scene) proxied(opts ...func(*pgxpool.Config)) (*pgxpool.Pool, *faultproxy.Proxy) {
	s.t.Helper()
	proxy, err := faultproxy.Start(s.url)
	must(s.t, err)
	pool := testdb.Connect(s.t, proxy.URL(), opts...)
	s.t.Cleanup(proxy.Close)
	return pool, proxy
}

// query is how the proxy tells one of the library's queries.
func query(name string) string { return "-- name: " + name + " :" }

func (s *scene) worker(pool *pgxpool.Pool, cfg worker.Config, handle intHandler) *worker.Worker {
	s.t.Helper()
	cfg.Lease = cmp.Or(cfg.Lease, time.Hour)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 100*time.Millisecond)
	cfg.Logger = s.logs.Logger()
	w, err := worker.New(pool, cfg)
	must(s.t, err)
	worker.Handle(w, s.kind, handle)
	return w
}

// node is a worker that is running.
type node struct {
	*worker.Worker
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

// launch calls work, which is w's Run or Drain, until the test ends.
func launch(t *testing.T, w *worker.Worker, work func(context.Context) error) *node {
	ctx, cancel := context.WithCancel(t.Context())
	n := &node{Worker: w, t: t, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(n.done)
		n.err = work(ctx)
	}()
	t.Cleanup(func() { _ = n.stop() }) // a test that cares has looked already
	return n
}

// serve runs w, and returns once it has started.
func serve(t *testing.T, w *worker.Worker) *node {
	t.Helper()
	n := launch(t, w, w.Run)
	if !n.started() {
		t.Fatalf("Run returned at its start: %v", n.err)
	}
	return n
}

func (s *scene) startOn(pool *pgxpool.Pool, cfg worker.Config, handle intHandler) *node {
	s.t.Helper()
	return serve(s.t, s.worker(pool, cfg, handle))
}

func (s *scene) start(cfg worker.Config, handle intHandler) *node {
	s.t.Helper()
	return s.startOn(s.pool(), cfg, handle)
}

func (s *scene) drain(cfg worker.Config, handle intHandler) {
	s.t.Helper()
	w := s.worker(s.pool(), cfg, handle)
	must(s.t, launch(s.t, w, w.Drain).wait())
}

// started waits for the worker to start or to fail, and reports which.
func (n *node) started() bool {
	n.t.Helper()
	testdb.Eventually(n.t, "the worker to start", func() bool {
		err := n.Health()
		return n.returned() || err == nil || !strings.Contains(err.Error(), "not running")
	})
	return !n.returned()
}

func (n *node) returned() bool {
	select {
	case <-n.done:
		return true
	default:
		return false
	}
}

func (n *node) wait() error {
	n.t.Helper()
	testdb.Receive(n.t, n.done)
	return n.err
}

func (n *node) stop() error {
	n.t.Helper()
	n.cancel()
	return n.wait()
}

func succeed(context.Context, intJob) error { return nil }

func insertCharge(job intJob) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO charges VALUES ($1, $2)`, job.ID, job.FencingToken)
		return err
	}
}

// charge is the handler of a well-behaved application.
func charge(ctx context.Context, job intJob) error {
	return ledger.Once(ctx, "charge", insertCharge(job))
}

// attempt is a handler that does nothing but what the test does in its name.
type attempt struct {
	intJob
	t      *testing.T
	ctx    context.Context
	result chan error
}

// puppet ignores its context, like a frozen process, and returns when it is told to.
func (s *scene) puppet(ctx context.Context, job intJob) error {
	a := &attempt{intJob: job, t: s.t, ctx: ctx, result: make(chan error, 1)}
	s.attempts <- a
	select {
	case err := <-a.result:
		return err
	case <-s.t.Context().Done():
		return nil
	}
}

func (s *scene) next() *attempt {
	s.t.Helper()
	return testdb.Receive(s.t, s.attempts)
}

// end makes the handler return err, and returns the reason of its worker_exit.
func (s *scene) end(a *attempt, err error) string {
	s.t.Helper()
	a.result <- err
	return s.logs.Await(s.t, "worker_exit", "job_id", a.ID, "token", a.FencingToken).Attrs["reason"].String()
}

// charge pays no heed to cancellation, so that a refusal is the database's.
func (a *attempt) charge() error { return charge(context.WithoutCancel(a.ctx), a.intJob) }

// cause waits for the handler's context to end.
func (a *attempt) cause() error {
	a.t.Helper()
	testdb.Receive(a.t, a.ctx.Done())
	return context.Cause(a.ctx)
}

// untagged keeps reapers from recognising a ledger transaction. An eviction
// would hide a broken gate.
const untagged = `SET LOCAL application_name = 'untagged'`

// hold charges and runs the statements inside Once, and stays there. Calling
// commit lets Once go on, and returns where its result will arrive.
func (a *attempt) hold(statements ...string) (commit func() <-chan error) {
	a.t.Helper()
	inside, release, result := make(chan error, 2), make(chan struct{}), make(chan error, 1)
	go func() {
		err := ledger.Once(context.WithoutCancel(a.ctx), "charge", func(ctx context.Context, tx pgx.Tx) error {
			err := insertCharge(a.intJob)(ctx, tx)
			for _, sql := range statements {
				_, failure := tx.Exec(ctx, sql)
				err = errors.Join(err, failure)
			}
			inside <- err
			<-release
			return err
		})
		inside <- errors.Join(errors.New("Once did not call its function"), err)
		result <- err
	}()
	commit = sync.OnceValue(func() <-chan error {
		close(release)
		return result
	})
	a.t.Cleanup(func() { commit() })
	must(a.t, testdb.Receive(a.t, inside))
	return commit
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantIs(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got the error %v, want one with %q", err, text)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
