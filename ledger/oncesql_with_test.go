package ledger_test

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

var sqlScope = ledger.Scope("event:1")

func TestOnceSQLOutsideAJobSharesOneResultWithAJob(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		e.db.SetMaxOpenConns(4)
		contexts := []context.Context{e.start().ctx}
		for range 50 {
			contexts = append(contexts, ledger.With(t.Context(), e.pool))
		}
		got := make([]int, len(contexts))
		var g errgroup.Group
		for i, ctx := range contexts {
			g.Go(func() (err error) {
				got[i], err = ledger.OnceValueSQL(ctx, e.db, "k", yieldSQL("credit", i), sqlScope)
				return err
			})
		}
		harness.Must(t, g.Wait())
		for _, v := range got {
			wantValue(t, v)(ledger.OnceValue(contexts[1], "k", yield("again", -1), sqlScope))
		}
		e.wantEntries("credit")
	})
}

func TestEndingASQLTxOutsideAJobCommitsNothing(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) { e.wantNoHalfEffect(t, ledger.With(t.Context(), e.pool), sqlScope) })
}

func TestOnceSQLOutsideAJobRefusesAnotherDatabaseAndFindsALostCommit(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		ctx, other := ledger.With(t.Context(), e.pool), newEnv(t)
		harness.WantError(t, ledger.OnceSQL(ctx, e.open(other.URL), "k", writeSQL("astray"), sqlScope), "another database")
		other.wantEntries()

		lost := e.proxy.LoseReply(func(trip faultproxy.Trip) bool { return strings.EqualFold(trip.Statements[0], "commit") })
		wantValue(t, 7)(ledger.OnceValueSQL(ctx, e.db, "k", yieldSQL("committed", 7), sqlScope))
		testdb.Receive(t, lost)
		e.wantEntries("committed")
	})
}

func TestAFrozenOnceSQLOutsideAJobLosesItsKey(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		brief := ledger.With(t.Context(), e.pool, ledger.Timeout(time.Millisecond))
		succeed := func() error { return ledger.Once(ledger.With(t.Context(), e.pool), "k", write("successor"), sqlScope) }
		err := ledger.OnceSQL(brief, e.db, "k", func(_ context.Context, tx *sql.Tx) error {
			_ = writeSQL("frozen")(t.Context(), tx) // on a slow machine the time is up already
			harness.Must(t, succeed())
			return nil
		}, sqlScope)
		harness.WantError(t, err)
		harness.Must(t, succeed())
		e.wantEntries("successor")
	})
}
