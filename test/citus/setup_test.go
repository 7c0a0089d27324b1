//go:build unix

package citus_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// wantFinding checks what Doctor's check of this name says.
func wantFinding(t testing.TB, db admin.DB, check string, severity admin.Severity, text string) {
	t.Helper()
	findings, err := admin.Doctor(t.Context(), db)
	harness.Must(t, err)
	if !slices.ContainsFunc(findings, func(f admin.Finding) bool {
		return f.Check == check && f.Severity == severity && strings.Contains(f.Message+f.Remedy, text)
	}) {
		t.Fatalf("no finding of check %s is %s and says %q: %+v", check, severity, text, findings)
	}
}

// prepares reports whether a transaction that writes to one shard and calls write commits in two phases.
func (c *cluster) prepares(pool *pgxpool.Pool, write func(context.Context, pgx.Tx) error) bool {
	c.T.Helper()
	ctx, proxy := c.T.Context(), c.nodeOf(1).proxy
	before := proxy.Executed("PREPARE TRANSACTION")
	harness.Must(c.T, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if err := write(ctx, tx); err != nil {
			return err
		}
		return charge(1)(ctx, tx)
	}))
	return proxy.Executed("PREPARE TRANSACTION") > before
}

func run(statements string) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, statements)
		return err
	}
}

func (c *cluster) enqueue(opts ...worker.Option) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := c.Kind.Enqueue(ctx, tx, 0, opts...)
		return err
	}
}

func TestPlainPostgreSQLGetsNothing(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Want("0", `SELECT (SELECT count(*) FROM pg_class WHERE relname = 'two_phase')
		+ (SELECT count(*) FROM pg_proc WHERE proname IN ('commit_in_two_phases', 'await_shards'))`)
	wantFinding(t, e.DB, "citus", admin.SeverityOK, "")

	pool, proxy := e.ProxiedPool()
	id := e.Enqueue()
	e.StartOn(pool, worker.Config{}, harness.Charge)
	e.AwaitState(id, "completed")
	harness.WantEqual(t, "a maintenance pass was seen", proxy.Executed(harness.Query("DueMaintenance")) > 0, true)
	harness.WantEqual(t, "questions about Citus", proxy.Executed(harness.Query("CitusStatus"))+proxy.Executed(harness.Query("HasCitus")), 0)
}

func TestCitusInstalledLater(t *testing.T) {
	c := newServers(t, never)
	c.migrate()
	c.Start(worker.Config{}, harness.Charge)

	// Up leaves it to the operator to say where the coordinator is.
	c.installCitus()
	c.migrate()
	c.Want("0", `SELECT count(*) FROM pg_dist_node`)
	c.addNodes()
	wantFinding(t, c.DB, "citus", admin.SeverityOK, "")
	c.WantNoLog("citus_unsafe")

	c.distributeCharges()
	harness.WantEqual(t, "the level", c.Logs.Await(t, "citus_unsafe").Level.String(), "ERROR")
	wantFinding(t, c.DB, "citus", admin.SeverityError, "citus_set_coordinator_host")
	harness.WantError(t, migrations.Up(t.Context(), c.DB), "citus_set_coordinator_host")

	c.registerCoordinator()
	wantFinding(t, c.DB, "citus", admin.SeverityError, "migrate up")
	harness.WantEqual(t, "two phases before Up", c.prepares(c.DB, c.enqueue()), false)
	up := func() error { return migrations.Up(t.Context(), c.DB) }
	for _, result := range []<-chan error{inBackground(t, up), inBackground(t, up), inBackground(t, up)} {
		harness.Must(t, testdb.Receive(t, result))
	}
	wantFinding(t, c.DB, "citus", admin.SeverityOK, "")
	harness.WantEqual(t, "two phases after Up", c.prepares(c.DB, c.enqueue()), true)
	id := c.Enqueue()
	c.AwaitState(id, "completed")
	c.WantCharges(id, "1")
}

func TestUpRepairsTheSetUpAndDownRemovesIt(t *testing.T) {
	c := newCluster(t)
	for _, damage := range []string{
		`SELECT undistribute_table('fencepost.two_phase')`, // as a restored dump has it
		`DROP TABLE fencepost.two_phase`,
		`ALTER TABLE fencepost.jobs DISABLE TRIGGER commit_in_two_phases`,
		`DROP TRIGGER await_shards ON fencepost.side_effects`,
		`CREATE TABLE fencepost."of a later release" (id integer)`,
	} {
		c.Exec(damage)
		wantFinding(t, c.DB, "citus", admin.SeverityError, "migrate up")
		c.migrate()
		wantFinding(t, c.DB, "citus", admin.SeverityOK, "")
		harness.WantEqual(t, "two phases after "+damage, c.prepares(c.DB, c.enqueue()), true)
	}

	// The extra table keeps the schema from being dropped.
	harness.WantError(t, migrate.Revert(t.Context(), c.DB, migrations.FS, 0), "other objects depend")
	harness.WantEqual(t, "two phases at version 1", c.prepares(c.DB, run(`SELECT fencepost.enqueue('task', '0')`)), true)
	c.migrate()
	wantFinding(t, c.DB, "citus", admin.SeverityOK, "")

	c.Exec(`DROP TABLE fencepost."of a later release"`)
	harness.Must(t, migrate.Revert(t.Context(), c.DB, migrations.FS, 0))
	c.Want("NULL", `SELECT to_regnamespace('fencepost')::text`)
	c.migrate()
	harness.WantEqual(t, "two phases in a new schema", c.prepares(c.DB, c.enqueue()), true)
}

func TestEveryWriteBesideAShardCommitsInTwoPhases(t *testing.T) {
	c := newCluster(t)
	const enqueue = `SELECT fencepost.enqueue('task', '0');`
	queued := c.Enqueue(worker.Unique("taken"))
	harness.WantEqual(t, "two phases without Fencepost", c.prepares(c.DB, run(`SELECT count(*) FROM fencepost.jobs`)), false)
	for name, write := range map[string]func(context.Context, pgx.Tx) error{
		"Enqueue":                 c.enqueue(),
		"a unique job":            c.enqueue(worker.Unique("free")),
		"SQL":                     run(enqueue),
		"after a lost savepoint":  run(`SAVEPOINT s;` + enqueue + `ROLLBACK TO s;` + enqueue),
		"as a replica":            run(`SET LOCAL session_replication_role = replica;` + enqueue),
		"serializable":            run(`SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;` + enqueue),
		"without local execution": run(`SET LOCAL citus.enable_local_execution = off;` + enqueue),
		"EnqueueMany": func(ctx context.Context, tx pgx.Tx) error {
			_, err := c.Kind.EnqueueMany(ctx, tx, make([]int, 3000))
			return err
		},
		"COPY": func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.CopyFrom(ctx, pgx.Identifier{"fencepost", "jobs"}, []string{"kind"}, pgx.CopyFromRows([][]any{{"task"}}))
			return err
		},
		"a signal": func(ctx context.Context, tx pgx.Tx) error {
			_, err := workflow.Signal[int]{Name: "paid"}.Send(ctx, tx, "invoice:1", 0)
			return err
		},
		"a cancellation": func(ctx context.Context, tx pgx.Tx) error { return admin.Cancel(ctx, tx, queued, "") },
	} {
		harness.WantEqual(t, "two phases for "+name, c.prepares(c.DB, write), true)
	}
}

func TestSetUpNeedsNoSuperuserAndNoGrant(t *testing.T) {
	c := newServers(t, never)
	c.installCitus()
	c.registerCoordinator()
	c.addNodes()
	c.distributeCharges()
	owner, app := c.newRole("owner"), c.newRole("app")
	c.Exec(`GRANT CREATE ON DATABASE postgres TO owner`)
	c.Exec(`GRANT CREATE ON SCHEMA public TO owner`)
	c.Exec(`GRANT INSERT ON charges TO app`)
	// With these, Citus would distribute the schema or take over its tables.
	c.Exec(`ALTER ROLE owner SET citus.enable_schema_based_sharding = on`)
	c.Exec(`ALTER ROLE owner SET citus.use_citus_managed_tables = on`)

	harness.Must(t, migrations.Up(t.Context(), owner))
	testdb.Exec(t, owner, `GRANT USAGE ON SCHEMA fencepost TO app`)
	testdb.Exec(t, owner, `GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fencepost TO app`)
	testdb.Exec(t, owner, `GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA fencepost TO app`)
	testdb.Exec(t, owner, `REVOKE ALL ON fencepost.two_phase FROM app`)
	wantFinding(t, app, "citus", admin.SeverityOK, "")
	wantFinding(t, app, "grants", admin.SeverityOK, "")
	harness.WantEqual(t, "two phases", c.prepares(app, c.enqueue()), true)

	id := c.Enqueue()
	c.StartOn(app, worker.Config{}, harness.Charge)
	c.AwaitState(id, "completed")
	c.WantCharges(id, "1")
	c.WantNoLog("citus_unsafe")
}

func TestEachSchemaIsSetUpByItself(t *testing.T) {
	c := newCluster(t)
	billing := testdb.Connect(t, c.URL+"&fencepost.schema=billing")
	harness.Must(t, migrations.Up(t.Context(), billing))
	c.Exec(`DROP FUNCTION fencepost.commit_in_two_phases CASCADE`)
	wantFinding(t, c.DB, "citus", admin.SeverityError, "migrate up")
	wantFinding(t, billing, "citus", admin.SeverityOK, "")
	harness.WantEqual(t, "two phases", c.prepares(billing, c.enqueue()), true)

	e := harness.On(t, billing)
	e.Start(worker.Config{}, harness.Charge)
	e.Await(`SELECT state = 'completed' FROM billing.jobs`)
}

func TestDistributedQueueIsRefused(t *testing.T) {
	c := newCluster(t)
	c.Exec(`SELECT citus_add_local_table_to_metadata('fencepost.side_effects')`)
	wantFinding(t, c.DB, "citus", admin.SeverityError, "undistribute_table")
	harness.WantError(t, migrations.Up(t.Context(), c.DB), "side_effects", "undistribute_table")
}

func TestNodesAddedAfterTheSetUp(t *testing.T) {
	c := newServers(t, never)
	c.installCitus()
	c.registerCoordinator()
	c.migrate()
	c.addNodes()
	c.Exec(`SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', false) FROM pg_dist_node WHERE groupid = 0`)
	c.distributeCharges()
	wantFinding(t, c.DB, "citus", admin.SeverityOK, "")
	harness.WantEqual(t, "two phases", c.prepares(c.DB, c.enqueue()), true)
}
