package ledger_test

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
)

func TestOnceSQLFindsACommitWhoseReplyWasLost(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		lost := e.proxy.LoseReply(func(trip faultproxy.Trip) bool {
			return trip.Statements[0] == "commit" || trip.Statements[0] == "COMMIT"
		})
		wantValue(t, 7)(ledger.OnceValueSQL(a.ctx, e.db, "k", yieldSQL("committed", 7)))
		testdb.Receive(t, lost)

		// Before COMMIT, a lost reply commits nothing.
		lost = e.proxy.LoseReply(faultproxy.Contains(harness.Query("SealLedger")))
		err := ledger.OnceSQL(a.ctx, e.db, "sealed", writeSQL("sealed"))
		testdb.Receive(t, lost)
		harness.WantError(t, err, "commit")
		harness.WantEqual(t, "permanent", retry.IsPermanent(err), false)
		e.wantEntries("committed")
	})
}

func TestOnceSQLGoesThroughSpoiledConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a, db := e.start(), e.open(e.proxy.URL())
		harness.Must(t, ledger.OnceSQL(a.ctx, db, "before", writeSQL("before")))
		const idle = 5
		db.SetMaxIdleConns(idle)
		var conns []*sql.Conn
		for range idle {
			conn, err := db.Conn(t.Context())
			harness.Must(t, err)
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			harness.Must(t, conn.Close())
		}
		e.proxy.Reset()
		harness.Must(t, ledger.OnceSQL(a.ctx, db, "reset", writeSQL("reset")))

		// A server that has become a standby keeps its connections.
		_, err := e.db.Exec("SET default_transaction_read_only = on")
		harness.Must(t, err)
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "standby", writeSQL("standby")))
		e.wantEntries("before", "reset", "standby")
	})
}

func TestTheFirstOnceSQLGoesThroughSpoiledConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		db, pool := e.open(e.proxy.URL()), testdb.Connect(t, e.proxy.URL())
		for range 2 { // pgx pings a connection before its second use
			harness.Must(t, errors.Join(db.PingContext(t.Context()), pool.Ping(t.Context())))
		}
		e.proxy.Reset()
		harness.Must(t, ledger.OnceSQL(ledger.With(t.Context(), pool), db, "k", writeSQL("first"), ledger.Scope("event:1")))
		e.wantEntries("first")
	})
}

func TestOnceSQLAndACancelledContext(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		holder := e.Begin()
		testdb.Exec(t, holder, "LOCK entries")
		ctx, cancel := context.WithCancel(a.ctx)
		result := make(chan error, 1)
		go func() { result <- ledger.OnceSQL(ctx, e.db, "k", writeSQL("interrupted")) }()
		e.AwaitBlocked(holder)
		cancel()
		harness.WantIs(t, testdb.Receive(t, result), context.Canceled)
		harness.Must(t, holder.Rollback(t.Context()))
		harness.WantIs(t, ledger.OnceSQL(ctx, e.db, "k", writeSQL("too late")), context.Canceled)

		// Once the function has returned nil, its work commits.
		ctx, cancel = context.WithCancel(a.ctx)
		a.at(effect.OnceBeforeCommit, cancel)
		wantValue(t, 1)(ledger.OnceValueSQL(ctx, e.db, "k", yieldSQL("finished", 1)))
		e.wantEntries("finished")
	})
}

func TestOnceSQLOnASingleConnection(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.pool, e.cfg.DirectPool = e.Pool(testdb.MaxConns(1)), e.DB
	db := stdlib.OpenDBFromPool(e.pool)
	t.Cleanup(func() { harness.Must(t, db.Close()) })
	db.SetMaxOpenConns(1)
	a := e.start()
	harness.Must(t, ledger.OnceSQL(a.ctx, db, "k", writeSQL("one")))
	harness.Must(t, ledger.OnceSQL(a.ctx, db, "k", writeSQL("again")))

	harness.WantIs(t, ledger.OnceSQL(a.ctx, db, "around tx", func(ctx context.Context, _ *sql.Tx) error {
		// It stands for the job's timeout, and comes once the statement waits for a connection.
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { _ = db.PingContext(ctx) }()
		testdb.Eventually(t, "a wait for a connection", func() bool { return db.Stats().WaitCount > 0 })
		return context.DeadlineExceeded
	}), context.DeadlineExceeded)
	e.Logs.Await(t, "pool_exhausted", "max_conns", 1)

	a.at(effect.OnceBeforeCommit, a.loseJob)
	harness.WantIs(t, ledger.OnceSQL(a.ctx, db, "stale", writeSQL("stale")), ledger.ErrLeaseLost)
	e.wantEntries("one")
}

func TestOnceSQLSnoozesWhileTheServerRefusesConnections(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a, role := e.start(), e.tenantRole()
		e.Exec("ALTER ROLE " + role + " LOGIN PASSWORD 'test'")
		address, err := url.Parse(e.proxy.URL())
		harness.Must(t, err)
		address.User = url.UserPassword(role, "test")
		known, unknown := e.open(address.String()), e.open(address.String())
		known.SetMaxIdleConns(0)
		harness.WantError(t, ledger.OnceSQL(a.ctx, known, "k", writeSQL("row")), "permission denied")

		e.Exec("ALTER ROLE " + role + " CONNECTION LIMIT 0")
		for _, db := range []*sql.DB{known, unknown} {
			err := ledger.OnceSQL(a.ctx, db, "k", writeSQL("row"))
			harness.WantError(t, err, "too many connections")
			harness.WantEqual(t, "a snooze", job.Only[job.SnoozeError](err), true)
		}
	})
}

func TestOnceSQLAddsFourRoundTrips(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		nothing := func(context.Context, *sql.Tx) error { return nil }
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "warm", nothing))
		const pings = "-- ping"
		before := e.proxy.Stats().RoundTrips - e.proxy.Executed(pings)
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "k", nothing))
		// lib/pq parses a statement that has arguments in a round trip of its own.
		want := map[string]int{"pgx": 4, "wrapped": 4, "postgres": 5}[e.driver]
		harness.WantEqual(t, "round trips", e.proxy.Stats().RoundTrips-e.proxy.Executed(pings)-before, want)
	})
}
