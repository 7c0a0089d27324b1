package ledger_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

// everyWrite tries to write through each of tx's methods, and returns their errors by name.
func everyWrite(ctx context.Context, tx pgx.Tx) map[string]error {
	const insert = "INSERT INTO entries VALUES ('stray') RETURNING note"
	errs := map[string]error{}
	_, errs["Exec"] = tx.Exec(ctx, insert)
	rows, _ := tx.Query(ctx, insert)
	_, errs["Query"] = pgx.CollectRows(rows, pgx.RowTo[string])
	errs["QueryRow"] = tx.QueryRow(ctx, insert).Scan(new(string))
	var batch pgx.Batch
	batch.Queue(insert)
	errs["SendBatch"] = tx.SendBatch(ctx, &batch).Close()
	_, errs["CopyFrom"] = tx.CopyFrom(ctx, pgx.Identifier{"entries"}, []string{"note"}, pgx.CopyFromRows([][]any{{"stray"}}))
	_, errs["Prepare"] = tx.Prepare(ctx, "stray", insert)
	_, errs["Begin"] = tx.Begin(ctx)
	return errs
}

func TestTxPassesEveryMethodOn(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	harness.Must(t, ledger.Once(e.start().ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		for method, err := range everyWrite(ctx, tx) {
			harness.WantEqual(t, method, err, nil)
		}
		e.wantEntries()
		return nil
	}))
	e.Want("5", "SELECT count(*) FROM entries")
}

func TestTxRefusesCommitAndRollback(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	harness.Must(t, ledger.Once(e.start().ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		harness.Must(t, write("before")(ctx, tx))
		for _, err := range []error{tx.Commit(ctx), tx.Rollback(ctx)} {
			if err == nil || !strings.Contains(err.Error(), "return nil or an error") {
				t.Errorf("got %v, want a refusal", err)
			}
		}
		e.wantEntries()
		return write("after")(ctx, tx)
	}))
	e.wantEntries("after", "before")
}

func TestSavepointsWorkInsideTheGate(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	fn := func(ctx context.Context, tx pgx.Tx) error {
		harness.WantIs(t, pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error {
			harness.Must(t, write("undone")(ctx, inner))
			if _, err := inner.Exec(ctx, "SELECT 1/0"); err != nil {
				return errBoom
			}
			return nil
		}), errBoom)
		return pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error { return write("released")(ctx, inner) })
	}
	harness.Must(t, ledger.Once(a.ctx, "owner", fn))
	harness.WantIs(t, ledger.Once(a.ctx, "stale", func(ctx context.Context, tx pgx.Tx) error {
		// Firing the gate early, in a savepoint, must not use it up.
		_ = pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error {
			_, err := inner.Exec(ctx, "SET CONSTRAINTS ALL IMMEDIATE")
			return err
		})
		a.loseJob()
		return fn(ctx, tx)
	}), ledger.ErrLeaseLost)
	e.wantEntries("released")
}

func TestSQLThatEndsTheTransactionCommitsNothing(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	for _, script := range [][]string{
		{"COMMIT"}, {"ROLLBACK"}, {"BEGIN", "COMMIT"}, {"COMMIT AND CHAIN"}, {"ROLLBACK", "BEGIN"}, {"ROLLBACK; BEGIN"},
		{"ROLLBACK AND CHAIN"}, {"RESET ALL; COMMIT"}, {"SET CONSTRAINTS ALL IMMEDIATE"},
	} {
		for _, careless := range []bool{true, false} {
			err := ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
				harness.Must(t, write("before")(ctx, tx))
				for _, sql := range script {
					if _, err := tx.Exec(ctx, sql); err != nil && !careless {
						return err
					}
				}
				everyWrite(ctx, tx)
				return nil
			})
			switch {
			case !strings.HasPrefix(script[0], "SET") || !careless:
				refused(t, err, "COMMIT")
			case err == nil:
				t.Errorf("%q: Once returned nil", script)
			}
			e.wantEntries()
			e.wantState("k", "")
		}
	}
}

func TestTxRefusesToWorkInATransactionThatReplacedItsOwn(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	for _, restart := range []string{"ROLLBACK; BEGIN", "ROLLBACK AND CHAIN"} {
		refused(t, ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, restart)
			everyWrite(ctx, tx)
			_, err := tx.Exec(ctx, "COMMIT")
			return err
		}), "ROLLBACK")
		e.wantEntries()
	}
	// Here the application's name gives nothing away, and the seal must tell.
	refused(t, ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, "ROLLBACK; BEGIN; SET LOCAL application_name = 'mine'")
		return write("unsealed")(ctx, tx)
	}), "ROLLBACK")
	harness.Must(t, ledger.Once(a.ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, "SET LOCAL application_name = 'mine'")
		return write("renamed")(ctx, tx)
	}))
	e.wantEntries("renamed")
}

func TestTxIsClosedOnceTheFunctionHasReturned(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var kept, savepoint pgx.Tx
	harness.Must(t, ledger.Once(a.ctx, "first", func(ctx context.Context, tx pgx.Tx) (err error) {
		kept = tx
		savepoint, err = tx.Begin(ctx)
		return err
	}))
	// By now the connection serves another call.
	harness.Must(t, ledger.Once(a.ctx, "second", func(ctx context.Context, _ pgx.Tx) error {
		for _, tx := range []pgx.Tx{kept, savepoint} {
			for method, err := range everyWrite(ctx, tx) {
				harness.WantEqual(t, method+" says ErrTxClosed", errors.Is(err, pgx.ErrTxClosed), true)
			}
		}
		harness.WantIs(t, savepoint.Rollback(ctx), pgx.ErrTxClosed)
		return nil
	}))
	e.wantEntries()
}

func TestACallLeavesNothingOnItsConnection(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	const settings = `SELECT concat_ws(' ', pg_backend_pid(), current_setting('application_name'),
		current_setting('idle_in_transaction_session_timeout'), nullif(current_setting('fencepost.gate', true), ''))`
	before := testdb.Value[string](t, e.pool, settings)
	a := e.start()
	harness.Must(t, ledger.Once(a.ctx, "once", func(_ context.Context, tx pgx.Tx) error {
		// The backstop for a frozen worker that nobody may evict.
		idle := testdb.Value[int](t, tx, "SELECT setting::int FROM pg_settings WHERE name = 'idle_in_transaction_session_timeout'")
		deadline, _ := a.ctx.Deadline()
		harness.WantEqual(t, "the idle timeout outlasts the handler's", time.Duration(idle)*time.Millisecond > time.Until(deadline), true)
		return nil
	}))
	harness.Must(t, new(provider).send(a, "call", nil))
	harness.WantEqual(t, "settings", testdb.Value[string](t, e.pool, settings), before)
}

// Under a name of its own, the new transaction gives itself away only to the database.
func TestTheSealRefusesARenamedReplacement(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	err := ledger.Once(e.start().ctx, "k", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "ROLLBACK; BEGIN; SET LOCAL application_name = 'helper'; INSERT INTO entries VALUES ('ungated')")
		return err
	})
	e.wantEntries()
	refused(t, err, "COMMIT or ROLLBACK")
}
