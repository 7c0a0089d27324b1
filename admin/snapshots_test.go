package admin

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// A transaction cannot be made old, so the test ages the row that tells of it.
func TestOldSnapshotsAreReported(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(t.Context())
	testdb.Exec(t, tx, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`)
	pid := fmt.Sprint(tx.Conn().PgConn().PID())
	holders, err := store.New(pool).AdminHorizonHolders(t.Context())
	holders = slices.DeleteFunc(holders, func(h store.AdminHorizonHoldersRow) bool { return h.Name != pid })
	if err != nil || len(holders) != 1 || len(snapshotFindings(holders)) != 0 {
		t.Fatalf("got %+v, %v; want one young holder", holders, err)
	}

	holders[0].Seconds = 3600
	found := snapshotFindings(append(holders,
		store.AdminHorizonHoldersRow{Holder: "slot", Name: "'standby'", Transactions: oldTransactions},
		store.AdminHorizonHoldersRow{Holder: "prepared", Name: "'xa1'", Seconds: 3600}))
	for i, want := range []string{"pg_terminate_backend(" + pid + ")", "pg_drop_replication_slot('standby')", "ROLLBACK PREPARED 'xa1'"} {
		if !strings.Contains(found[i].Remedy, want) {
			t.Errorf("remedy %q lacks %q", found[i].Remedy, want)
		}
	}
}
