//go:build goosecli

package migrations_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

// gooseCLI runs the stock command, built without the drivers of other databases.
func gooseCLI(t *testing.T, pool *pgxpool.Pool, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", append([]string{
		"run", "-modfile=tools/goose.mod", "-tags=no_azuresql,no_clickhouse,no_libsql,no_mssql,no_mysql,no_sqlite3,no_vertica,no_ydb",
		"github.com/pressly/goose/v3/cmd/goose", "-dir", "migrations", "-table", "public.fencepost_migrations", "postgres", testdb.URLOf(pool),
	}, args...)...)
	cmd.Dir = ".."
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("goose %s: %v\n%s", args, err, out)
	}
	return string(out)
}

func TestGooseCLISharesTheHistory(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	must(t, migrations.Up(t.Context(), pool))
	if out := gooseCLI(t, pool, "up"); !strings.Contains(out, "no migrations to run") {
		t.Fatalf("goose did not see what Up had done: %s", out)
	}
	wantCurrent(t, pool)

	gooseCLI(t, pool, "down-to", "0")
	want(t, pool, "", `SELECT to_regnamespace('fencepost')`)
	gooseCLI(t, pool, "up")
	must(t, migrations.Up(t.Context(), pool))
	wantCurrent(t, pool)
	work(t, pool)
}

func TestGooseCLIUpgradesAsUpDoes(t *testing.T) {
	t.Parallel()
	pool := atVersion(t, 1)
	testdb.Exec(t, pool, `SELECT fencepost.enqueue('waiting')`)
	released := testdb.Value[string](t, pool, shape)
	gooseCLI(t, pool, "up")
	wantCurrent(t, pool)
	want(t, pool, testdb.Value[string](t, testdb.New(t), shape), shape)

	gooseCLI(t, pool, "down-to", "1")
	want(t, pool, released, shape)
	want(t, pool, "waiting", `SELECT kind FROM fencepost.jobs`)
}
