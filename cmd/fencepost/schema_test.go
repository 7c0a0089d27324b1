package main

import (
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestTheSchemaFlagReachesEveryCommand(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.fails(exitFailure, `the billing schema is missing or outdated in this database; run "fencepost --schema billing migrate up"`, "--schema", "billing", "stats")
	c.ok("--schema", "Billing", "migrate", "up")
	c.ok("enqueue", "charge", "{}")
	c.ok("enqueue", "charge", "{}", "--schema", "billing")
	mentions(t, c.run("--schema", "billing", "doctor").stdout, "fencepost --schema billing jobs cancel")
	c.ok("--schema", "billing", "jobs", "cancel", "1", "--yes")
	c.expect("cancelled queued", `SELECT (SELECT state FROM billing.jobs) || ' ' || (SELECT state FROM fencepost.jobs)`)

	// The URL names the schema too, and the flag overrides it.
	named := cliOn(t, c.pool)
	named.env["DATABASE_URL"] += "&fencepost.schema=billing"
	mentions(t, named.ok("jobs", "show", "1"), "cancelled")
	named.ok("--schema", "fencepost", "enqueue", "charge", "{}")
	named.fails(exitFailure, "schema billing", "migrate", "down", "--to", "0")
	named.ok("migrate", "down", "--to", "0", "--yes")
	c.expect("2", `SELECT count(*) FROM fencepost.jobs WHERE to_regnamespace('billing') IS NULL`)

	c.fails(exitUsage, "empty", "--schema", "", "stats")
	c.fails(exitUsage, "letters, digits", "--schema", "my-service", "stats")
}

func TestAnUnconfirmedCommitNamesTheSchemaOfItsJob(t *testing.T) {
	t.Parallel()
	c := cliOn(t, testdb.Empty(t))
	c.ok("--schema", "billing", "migrate", "up")
	proxy, err := faultproxy.Start(c.env["DATABASE_URL"])
	must(t, err)
	defer proxy.Close()
	c.env["DATABASE_URL"] = proxy.URL()
	proxy.LoseReply(faultproxy.Commits(`INSERT INTO "billing".jobs`))
	c.fails(exitFailure, `"fencepost --schema billing jobs show 1"`, "--schema", "billing", "enqueue", "charge", "{}")
}

func TestExportedFilesMigrateTheirSchema(t *testing.T) {
	t.Parallel()
	c, dir := cliOn(t, testdb.Empty(t)), t.TempDir()
	offline := cli{t: t}
	const table = "public.fencepost_migrations_billing"
	mentions(t, offline.ok("--schema", "billing", "migrate", "export", dir), "-table "+table+" ")
	offline.fails(exitFailure, "differs", "migrate", "export", dir)
	offline.env = map[string]string{"DATABASE_URL": "postgres://app@localhost/app?fencepost.schema=billing"}
	mentions(t, offline.ok("migrate", "export", dir), "Wrote 0 files")

	db := stdlib.OpenDBFromPool(c.pool)
	defer func() { _ = db.Close() }()
	provider, err := goose.NewProvider(goose.DialectPostgres, db, os.DirFS(dir), goose.WithTableName(table))
	must(t, err)
	_, err = provider.Up(t.Context())
	must(t, err)
	if out := c.ok("--schema", "billing", "migrate", "up"); !strings.Contains(out, "nothing to do") {
		t.Fatalf("Up did not see what goose had done: %s", out)
	}
	c.expect("true", `SELECT (to_regnamespace('fencepost') IS NULL AND to_regclass('public.fencepost_migrations') IS NULL)::text`)
}
