package ledger_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
)

// sqlEnv is an env with a *sql.DB of one connection, which passes through a proxy.
type sqlEnv struct {
	*env
	driver string
	db     *sql.DB
	proxy  *faultproxy.Proxy
}

// wrapped hides pgx behind the interfaces of database/sql, as a tracing driver does.
type wrapped struct{}

func init() { sql.Register("wrapped", wrapped{}) }

func (wrapped) Open(address string) (driver.Conn, error) {
	type conn interface {
		driver.Conn
		driver.ConnBeginTx
		driver.ExecerContext
		driver.QueryerContext
		driver.Pinger
		driver.SessionResetter
	}
	c, err := stdlib.GetDefaultDriver().Open(address)
	if err != nil {
		return nil, err
	}
	return struct{ conn }{c.(conn)}, nil
}

// eachDriver runs test with pgx's driver for database/sql, bare and wrapped, and with lib/pq.
func eachDriver(t *testing.T, test func(t *testing.T, e sqlEnv)) {
	t.Parallel()
	for _, driver := range []string{"pgx", "wrapped", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			e := sqlEnv{env: newEnv(t), driver: driver}
			_, e.proxy = e.ProxiedPool()
			e.db = e.open(e.proxy.URL())
			e.db.SetMaxOpenConns(1)
			test(t, e)
		})
	}
}

// open returns a *sql.DB, and fails the test if a connection is never given back.
func (e sqlEnv) open(address string) *sql.DB {
	db, err := sql.Open(e.driver, address)
	harness.Must(e.T, err)
	e.T.Cleanup(func() {
		testdb.Eventually(e.T, "every connection to come back", func() bool { return db.Stats().InUse == 0 })
		harness.Must(e.T, db.Close())
	})
	return db
}

// writeSQL is a function for OnceSQL that adds an entry.
func writeSQL(note string) func(context.Context, *sql.Tx) error {
	return func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO entries VALUES ($1)", note)
		return err
	}
}

// yieldSQL is a function for OnceValueSQL that adds an entry and returns v.
func yieldSQL[T any](note string, v T) func(context.Context, *sql.Tx) (T, error) {
	return func(ctx context.Context, tx *sql.Tx) (T, error) { return v, writeSQL(note)(ctx, tx) }
}

// wantValue checks that a call returned want and no error.
func wantValue[T comparable](t *testing.T, want T) func(T, error) {
	return func(got T, err error) {
		t.Helper()
		harness.Must(t, err)
		harness.WantEqual(t, "the value", got, want)
	}
}

func TestOnceSQLSharesKeysAndResultsWithOnce(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		const odd = "a'b\\\x00é $1"
		a, scope := e.start(), ledger.Scope("invoice:1")
		wantValue(t, odd)(ledger.OnceValueSQL(a.ctx, e.db, "sql", yieldSQL("sql", odd), scope, ledger.Fingerprint(1)))
		wantValue(t, 2)(ledger.OnceValue(a.ctx, "pgx", yield("pgx", 2)))
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "plain", writeSQL("plain")))

		a = a.retry()
		wantValue(t, 2)(ledger.OnceValueSQL(a.ctx, e.db, "pgx", yieldSQL("again", 3)))
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "plain", writeSQL("again")))
		harness.Must(t, ledger.Once(a.ctx, "plain", write("again")))

		other := e.start()
		wantValue(t, odd)(ledger.OnceValueSQL(other.ctx, e.db, "sql", yieldSQL("again", ""), scope, ledger.Fingerprint(1)))
		e.Want(fmt.Sprint(other.claim.JobID), "SELECT job_id FROM fencepost.effect_users")
		wantValue(t, odd)(ledger.OnceValue(other.ctx, "sql", yield("again", ""), scope))
		harness.WantIs(t, ledger.OnceSQL(other.ctx, e.db, "sql", writeSQL("again"), scope, ledger.Fingerprint(2)), ledger.ErrMismatch)
		e.wantEntries("pgx", "plain", "sql")
	})
}

func TestOnceSQLRivalsWaitAndGetOneResult(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		db := e.open(e.proxy.URL())
		for i, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable} {
			first, second, results := e.start(), e.start(), make(chan error, 1)
			opts := []ledger.Option{ledger.Scope(string(level)), ledger.Isolation(level)}
			var got string
			wantValue(t, string(level))(ledger.OnceValueSQL(first.ctx, db, "k", func(ctx context.Context, tx *sql.Tx) (v string, err error) {
				go func() {
					var err error
					got, err = ledger.OnceValueSQL(second.ctx, db, "k", yieldSQL("again", ""), opts...)
					results <- err
				}()
				e.awaitWaiters(1)
				err = tx.QueryRowContext(ctx, "SHOW transaction_isolation").Scan(&v)
				return v, errors.Join(err, writeSQL("first")(ctx, tx))
			}, opts...))
			harness.Must(t, testdb.Receive(t, results))
			harness.WantEqual(t, "the rival's value", got, string(level))
			e.Want(fmt.Sprint(i+1), "SELECT count(*) FROM entries")
		}
	})
}

func TestOnceSQLRollsBackAfterAnErrorOrAPanic(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		after := func(end func(*sql.Tx) error) error {
			return ledger.OnceSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) error {
				harness.Must(t, writeSQL("undone")(ctx, tx))
				return end(tx)
			})
		}
		harness.WantEqual(t, "the error", after(func(*sql.Tx) error { return errBoom }), errBoom)
		harness.WantEqual(t, "the error after a Rollback", after(func(tx *sql.Tx) error { _ = tx.Rollback(); return errBoom }), errBoom)
		harness.WantEqual(t, "the panic", panicOf(func() { _ = after(func(*sql.Tx) error { panic("boom") }) }), any("boom"))
		err := after(func(tx *sql.Tx) error { _, err := tx.Exec("SELECT 1/0"); return err })
		harness.WantError(t, err, "division by zero")
		harness.WantEqual(t, "permanent", retry.IsPermanent(err), false)
		harness.WantError(t, after(func(tx *sql.Tx) error { _, _ = tx.Exec("SELECT 1/0"); return nil }), "aborted")

		var kept *sql.Tx
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) error { kept = tx; return writeSQL("done")(ctx, tx) }))
		harness.WantIs(t, writeSQL("late")(a.ctx, kept), sql.ErrTxDone)
		e.wantEntries("done")
		harness.WantEqual(t, "connections opened", e.proxy.Stats().Connections, 1)
	})
}

// wantNoHalfEffect ends the transaction of calls on ctx in each way that a function can.
func (e sqlEnv) wantNoHalfEffect(t *testing.T, ctx context.Context, opts ...ledger.Option) {
	t.Helper()
	try := func(text string, end func(*sql.Tx) error) {
		t.Helper()
		refused(t, ledger.OnceSQL(ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) error {
			harness.Must(t, writeSQL("half")(ctx, tx))
			return end(tx)
		}, opts...), text)
		e.wantEntries()
		e.wantState("k", "")
	}
	try("COMMIT", (*sql.Tx).Commit)
	for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
		try("Commit or Rollback", func(tx *sql.Tx) error { _ = end(tx); return nil })
		try("already been committed or rolled back", func(tx *sql.Tx) error { _ = end(tx); return writeSQL("rest")(ctx, tx) })
	}
	for _, statement := range []string{"COMMIT", "ROLLBACK", "COMMIT AND CHAIN", "ROLLBACK AND CHAIN", "ROLLBACK; BEGIN", "RESET ALL; COMMIT"} {
		try("COMMIT", func(tx *sql.Tx) error { _, err := tx.Exec(statement); return err })
		try("COMMIT", func(tx *sql.Tx) error { _, _ = tx.Exec(statement); return nil })
		try("COMMIT", func(tx *sql.Tx) error { _, _ = tx.Exec(statement); return errBoom })
	}
	try("COMMIT", func(tx *sql.Tx) error { _, _ = tx.Exec("ROLLBACK; BEGIN"); return writeSQL("rest")(ctx, tx) })
	harness.Must(t, ledger.OnceSQL(ctx, e.db, "k", writeSQL("whole"), opts...))
	e.wantEntries("whole")
}

func TestEndingASQLTxCommitsNothing(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) { e.wantNoHalfEffect(t, e.start().ctx) })
}

func TestTheGateRefusesOnceSQLAfterATakeover(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		for _, level := range []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead} {
			a := e.start()
			a.at(effect.OnceBeforeCommit, a.loseJob)
			harness.WantIs(t, ledger.OnceSQL(a.ctx, e.db, "k", writeSQL("stale"), ledger.Isolation(level)), ledger.ErrLeaseLost)
		}
		a := e.start()
		successor := a.takeOver()
		harness.Must(t, ledger.OnceSQL(successor.ctx, e.db, "k", writeSQL("successor")))
		harness.WantIs(t, ledger.OnceSQL(context.WithoutCancel(a.ctx), e.db, "k", writeSQL("stale")), ledger.ErrLeaseLost)
		e.wantEntries("successor")
	})
}

func TestAReaperEvictsAFrozenOnceSQL(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		err := ledger.OnceSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) error {
			harness.Must(t, writeSQL("frozen")(ctx, tx))
			a.expire()
			e.Kind = task
			e.Start(e.cfg, func(ctx context.Context, _ harness.Job) error { return ledger.Once(ctx, "k", write("successor")) })
			e.AwaitState(a.claim.JobID, "completed")
			return writeSQL("woken")(ctx, tx)
		})
		harness.WantIs(t, err, ledger.ErrLeaseLost)
		e.wantEntries("successor")
		harness.Must(t, e.db.Ping())
	})
}

func TestOnceSQLCommitsUnderARoleThatItsFunctionSets(t *testing.T) {
	eachDriver(t, wantCommitsUnderARole)
	for _, mode := range []string{"cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			e := sqlEnv{env: newEnv(t), driver: "pgx"}
			_, e.proxy = e.ProxiedPool()
			e.db = e.open(e.proxy.URL() + "&default_query_exec_mode=" + mode)
			wantCommitsUnderARole(t, e)
		})
	}
}

func wantCommitsUnderARole(t *testing.T, e sqlEnv) {
	a, tenant := e.start(), e.tenantRole()
	as := func(set string) func(context.Context, *sql.Tx) error {
		return func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, set+" "+tenant)
			return errors.Join(err, writeSQL("row")(ctx, tx))
		}
	}
	for _, set := range []string{"SET LOCAL ROLE", "SET ROLE"} {
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, set, as(set)))
		wantValue(t, 7)(ledger.OnceValueSQL(a.ctx, e.db, set+" value", func(ctx context.Context, tx *sql.Tx) (int, error) { return 7, as(set)(ctx, tx) }))
		e.Want("7", "SELECT result::text FROM fencepost.side_effects WHERE key = $1", set+" value")
	}
	a.at(effect.OnceBeforeCommit, a.loseJob)
	harness.WantIs(t, ledger.OnceSQL(a.ctx, e.db, "stale", as("SET LOCAL ROLE")), ledger.ErrLeaseLost)
	e.Want("4", "SELECT count(*) FROM entries")
}

// After a ROLLBACK, the address of the call's row may pass to another's.
func TestOnceValueSQLStoresNoResultAfterARollback(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		harness.Must(t, ledger.Once(a.ctx, "first", write("first")))
		_, err := ledger.OnceValueSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) (int, error) {
			_, err := tx.ExecContext(ctx, "ROLLBACK")
			e.Exec("VACUUM (INDEX_CLEANUP ON) fencepost.side_effects")
			harness.Must(t, ledger.Once(a.ctx, "other", write("other")))
			return 2, err
		})
		refused(t, err, "ROLLBACK")
		e.Want("NULL", "SELECT result::text FROM fencepost.side_effects WHERE key = 'other'")
	})
}

func TestOnceSQLRefusesBadArguments(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		refused(t, ledger.OnceSQL(a.ctx, nil, "k", writeSQL("nil")), "*sql.DB is nil")
		refused(t, ledger.OnceSQL(a.ctx, e.db, "k", nil), "function is nil")
		refused(t, ledger.OnceSQL(a.ctx, e.db, "k", func(ctx context.Context, _ *sql.Tx) error {
			return ledger.OnceSQL(ctx, e.db, "inner", writeSQL("inner"))
		}), "do not nest")
		harness.WantIs(t, ledger.OnceSQL(t.Context(), e.db, "k", writeSQL("no job")), ledger.ErrNoJob)
		e.wantEntries()
	})
}

func TestOnceSQLNamesRowsThatWereLeftOpen(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		_, err := ledger.OnceValueSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) (int, error) {
			_, err := tx.QueryContext(ctx, "INSERT INTO entries VALUES ('a'), ('b') RETURNING note")
			return 1, err
		})
		harness.WantError(t, err, "left rows open")
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "k", writeSQL("next")))
		e.wantEntries("next")
	})
}
