package harness

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Env is one test's database.
type Env struct {
	T testing.TB
	// DB is the test's own pool. Start and Drain give each worker another.
	DB  *pgxpool.Pool
	URL string
	// Logs records the events of the workers that the Env builds. A failing test prints them.
	Logs *testdb.Logs
	// Kind is what the Env enqueues and what its workers handle. It is named "task" and retries
	// after a millisecond. A change applies to later jobs and workers.
	Kind worker.Kind[int]

	attempts chan *Attempt
}

// New returns an Env on a private, migrated database that has the table of [Charge]. The options
// apply to Env.DB.
func New(t testing.TB, opts ...func(*pgxpool.Config)) *Env {
	t.Helper()
	e := On(t, testdb.New(t, opts...))
	e.CreateCharges()
	return e
}

// On returns an Env whose DB is pool. It does not touch the database.
func On(t testing.TB, pool *pgxpool.Pool) *Env {
	return &Env{
		T: t, DB: pool, URL: testdb.URLOf(pool), Logs: testdb.NewLogs(t), attempts: make(chan *Attempt, 100),
		Kind: worker.Kind[int]{Name: "task", Retry: retry.Constant(time.Millisecond)},
	}
}

// Exec runs sql and returns the number of rows it affected.
func (e *Env) Exec(sql string, args ...any) int64 {
	e.T.Helper()
	return testdb.Exec(e.T, e.DB, sql, args...)
}

// Want checks the text of the one value that sql selects. NULL and no row read "NULL".
func (e *Env) Want(want, sql string, args ...any) {
	e.T.Helper()
	testdb.Want(e.T, e.DB, want, sql, args...)
}

// Await waits until boolSQL selects true.
func (e *Env) Await(boolSQL string, args ...any) {
	e.T.Helper()
	testdb.Await(e.T, e.DB, boolSQL, args...)
}

// Now reads the database's clock.
func (e *Env) Now() time.Time {
	e.T.Helper()
	return testdb.Value[time.Time](e.T, e.DB, `SELECT clock_timestamp()`)
}

// Begin returns a transaction that is rolled back, at the latest, when the test ends.
func (e *Env) Begin() pgx.Tx {
	e.T.Helper()
	return testdb.Begin(e.T, e.DB)
}

// AwaitBlocked waits until a backend waits for a lock that tx holds.
func (e *Env) AwaitBlocked(tx pgx.Tx) {
	e.T.Helper()
	e.Await(`SELECT true FROM pg_stat_activity WHERE datname = current_database() AND $1 = ANY (pg_blocking_pids(pid))`,
		int(tx.Conn().PgConn().PID()))
}

// WantNoLog checks that no worker has logged any of events.
func (e *Env) WantNoLog(events ...string) {
	e.T.Helper()
	for _, event := range events {
		if found := e.Logs.Find(event); len(found) > 0 {
			e.T.Fatalf("unexpected event: %s", found[0])
		}
	}
}

// Pool opens another pool to the database.
func (e *Env) Pool(opts ...func(*pgxpool.Config)) *pgxpool.Pool {
	e.T.Helper()
	return testdb.Connect(e.T, e.URL, opts...)
}

// ProxiedPool opens a pool whose connections pass through a proxy, with which the test can break them.
func (e *Env) ProxiedPool(opts ...func(*pgxpool.Config)) (*pgxpool.Pool, *faultproxy.Proxy) {
	e.T.Helper()
	proxy, err := faultproxy.Start(e.URL)
	Must(e.T, err)
	pool := testdb.Connect(e.T, proxy.URL(), opts...)
	e.T.Cleanup(proxy.Close)
	return pool, proxy
}

// Query returns the text by which a proxy recognises the library's query of this name in db/*.sql.
func Query(name string) string { return "-- name: " + name + " :" }
