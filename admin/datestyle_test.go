package admin_test

import (
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestDateStyleDoesNotMatterInExecMode(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t, func(cfg *pgxpool.Config) {
		cfg.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
		cfg.ConnConfig.RuntimeParams["DateStyle"] = "SQL, DMY"
	})
	id := enqueue(t, pool, task, 0)
	_, err := admin.GetJob(t.Context(), pool, id)
	harness.Must(t, err)
	_, err = admin.Doctor(t.Context(), pool)
	harness.Must(t, err)
	tx := testdb.Begin(t, pool)
	harness.Must(t, admin.Cancel(t.Context(), tx, id, ""))
	testdb.Want(t, tx, "SQL, DMY", `SELECT current_setting('DateStyle')`)
}
