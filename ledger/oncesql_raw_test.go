package ledger_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

// The manual states this limit.
func TestAStatementAfterARawCommitOrRollbackCommitsByItself(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		a := e.start()
		for _, end := range []string{"COMMIT", "ROLLBACK"} {
			refused(t, ledger.OnceSQL(a.ctx, e.db, "k", func(ctx context.Context, tx *sql.Tx) error {
				harness.Must(t, writeSQL("before")(ctx, tx))
				_, _ = tx.ExecContext(ctx, end)
				return writeSQL("after")(ctx, tx)
			}), "COMMIT")
		}
		e.wantEntries("after", "after")
		e.wantState("k", "")
	})
}
