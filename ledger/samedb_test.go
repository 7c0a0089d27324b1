package ledger_test

import (
	"database/sql"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/retry"
)

func TestOnceSQLRefusesAnotherDatabase(t *testing.T) {
	eachDriver(t, func(t *testing.T, e sqlEnv) {
		other, a := newEnv(t), e.start()
		for _, url := range []string{other.URL, testdb.URLOf(testdb.Empty(t))} {
			db := e.open(url)
			for range 2 {
				err := ledger.OnceSQL(a.ctx, db, "k", writeSQL("astray"))
				harness.WantError(t, err, "another database", "on the same server", e.DB.Config().ConnConfig.Database)
				harness.WantEqual(t, "permanent", retry.IsPermanent(err), false)
			}
		}
		// What is right for one ledger is not thereby right for the next.
		harness.Must(t, ledger.OnceSQL(a.ctx, e.db, "k", writeSQL("home")))
		harness.WantError(t, ledger.OnceSQL(other.start().ctx, e.db, "other", writeSQL("astray")), "another database")
		e.wantEntries("home")
		other.wantEntries()
	})
}

// The clone has the original's name, OIDs and system identifier, and even the running job's lease.
func TestOnceSQLRefusesACloneOfTheServer(t *testing.T) {
	t.Parallel()
	server, err := devdb.Start(t.Context(), devdb.Options{Fast: true, Private: true})
	harness.Must(t, err)
	t.Cleanup(server.Stop)
	pool := testdb.Connect(t, server.URL)
	harness.Must(t, migrations.Up(t.Context(), pool))
	e := envOn(t, pool)
	a := e.start()

	clone, err := server.StartStandby(t.Context())
	harness.Must(t, err)
	t.Cleanup(clone.Stop)
	harness.Must(t, clone.Promote(t.Context()))
	db, err := sql.Open("pgx", clone.URL)
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, db.Close()) })

	harness.WantError(t, ledger.OnceSQL(a.ctx, db, "k", writeSQL("astray")), "another database", "on another server")
	testdb.Want(t, testdb.Connect(t, clone.URL), "0", "SELECT count(*) FROM entries")
}
