package schemas_test

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

func nothing(context.Context, pgx.Tx) error { return nil }

func TestEveryQueryParsesWithoutTheDefaultSchema(t *testing.T) {
	t.Parallel()
	s := newService(t, testdb.Empty(t), "order")
	conn, err := s.DB.Acquire(t.Context())
	harness.Must(t, err)
	defer conn.Release()
	files, err := filepath.Glob("../../internal/store/*.sql.go")
	harness.Must(t, err)
	parsed := 0
	for _, file := range files {
		text, err := os.ReadFile(file)
		harness.Must(t, err)
		for _, query := range regexp.MustCompile("`(-- name: (\\w+) :[^`]*)`").FindAllStringSubmatch(string(text), -1) {
			parsed++
			if _, err := conn.Conn().Prepare(t.Context(), "", store.SchemaOf(conn).SQL(query[1])); err != nil {
				t.Errorf("%s: %v", query[2], err)
			}
		}
	}
	harness.WantEqual(t, "the queries were found", parsed > 100, true)
}

type (
	embeddedPool struct{ *pgxpool.Pool }
	embeddedTx   struct{ pgx.Tx }
	// mockTx has no Conn, like an application's test double.
	mockTx struct {
		pgx.Tx
		db worker.DB
	}
)

func (m mockTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return m.db.QueryRow(ctx, sql, args...)
}

func TestEveryFormOfTheSettingReachesEveryHandle(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	newService(t, shared, "billing")
	configured := testdb.Connect(t, withParam(shared, "fencepost.schema", "other"), func(cfg *pgxpool.Config) {
		harness.Must(t, worker.UseSchema(cfg, "billing"))
	})
	testdb.Want(t, configured, "NULL", `SELECT current_setting('fencepost.schema', true)`)
	for _, pool := range []*pgxpool.Pool{
		configured,
		testdb.Connect(t, withParam(shared, "Fencepost.Schema", " Billing ")),
		testdb.Connect(t, withParam(shared, "options", "-c jit=off -c fencepost.schema=billing")),
		testdb.Connect(t, withParam(shared, "options", "--fencepost.schema=billing")+"&default_query_exec_mode=simple_protocol"),
	} {
		harness.Must(t, migrations.Up(ctx, pool))
		conn, err := pool.Acquire(ctx)
		harness.Must(t, err)
		tx := testdb.Begin(t, pool)
		savepoint, err := tx.Begin(ctx)
		harness.Must(t, err)
		for _, db := range []worker.DB{pool, embeddedPool{pool}, conn, conn.Conn(), tx, savepoint, embeddedTx{tx}} {
			harness.Enqueue(t, db, tick, "")
		}
		conn.Release()
		harness.Must(t, tx.Commit(ctx))
		harness.On(t, pool).StartOn(pool, worker.Config{}, harness.Succeed).Cancel()
	}
	harness.Enqueue(t, mockTx{db: shared}, tick, "")
	testdb.Want(t, shared, "28 1", `SELECT (SELECT count(*) FROM billing.jobs) || ' ' || (SELECT count(*) FROM fencepost.jobs)`)
}

func TestABadNameIsRefusedEverywhere(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	for name, why := range map[string]string{
		"": "is empty", "my-service": "letters, digits", "1st": "letters, digits", `a"; DROP SCHEMA fencepost; --`: "letters, digits",
		"\u212aelvin": "letters, digits", longName + "x": "the limit is 40", "Public": "PostgreSQL's", "pg_jobs": "PostgreSQL's",
	} {
		pool := testdb.Connect(t, withParam(shared, "fencepost.schema", name))
		errs := []error{
			migrations.Up(ctx, pool), worker.UseSchema(shared.Config(), name), ledger.Once(ledger.With(ctx, pool), "k", nothing, ledger.Scope("s")),
			errorOf(tick.Enqueue(ctx, pool, "")), errorOf(tick.Enqueue(ctx, worker.InSchema(shared, name), "")),
			errorOf(worker.New(pool, worker.Config{})), errorOf(admin.Stats(ctx, pool)), errorOf(worker.Await[int](ctx, pool, 1)),
			errorOf(idempotency.New(pool, idempotency.Config{Caller: func(*http.Request) string { return "a" }})),
			errorOf(dashboard.New(pool, dashboard.Config{Authorize: dashboard.AlreadyAuthorized()})),
		}
		for _, err := range errs {
			harness.WantError(t, err, "the schema name", why)
		}
	}
	testdb.Want(t, shared, "0", `SELECT count(*) FROM fencepost.jobs`)
}

func errorOf[T any](_ T, err error) error { return err }

func TestTheApplicationsOwnSchemaIsNotTaken(t *testing.T) {
	t.Parallel()
	shared := testdb.Empty(t)
	testdb.Exec(t, shared, `CREATE SCHEMA billing; CREATE TABLE billing.invoices AS SELECT 1 AS id`)
	harness.WantError(t, migrations.Up(t.Context(), testdb.Connect(t, withParam(shared, "fencepost.schema", "billing"))), "one of its own")
	testdb.Want(t, shared, "1", `SELECT count(*) FROM billing.invoices`)
}

func TestAHandleThatHidesItsSchemaCannotWriteToTheDefaultOne(t *testing.T) {
	t.Parallel()
	ctx, shared := t.Context(), testdb.New(t)
	s := newService(t, shared, "billing")
	harness.Must(t, worker.SetSchedule(ctx, shared, tick, digest, "fencepost"))
	for _, driver := range []string{"pgx", "postgres"} {
		db := worker.SQL(s.openSQL(driver))
		harness.WantError(t, errorOf(tick.Enqueue(ctx, db, "")), "billing", "worker.InSchema")
		harness.WantError(t, errorOf(paid.Send(ctx, db, "invoice:42", "")), "billing", "worker.InSchema")
		harness.Must(t, errorOf(tick.Enqueue(ledger.With(ctx, s.DB), db, "")))
		for _, err := range []error{
			worker.SetSchedule(ctx, db, tick, digest, "billing"),
			worker.PauseSchedule(ctx, db, digest.Name), worker.ResumeSchedule(ctx, db, digest.Name), worker.RemoveSchedule(ctx, db, digest.Name),
		} {
			harness.WantError(t, err, "billing", "worker.InSchema")
		}
	}
	s.Want(`"fencepost"`, `SELECT args::text FROM fencepost.runtime_schedules WHERE paused_at IS NULL`)
	s.Want("2 0 0", `SELECT concat_ws(' ', (SELECT count(*) FROM billing.jobs), (SELECT count(*) FROM fencepost.jobs), (SELECT count(*) FROM fencepost.signals))`)

	// Naming another service is deliberate.
	newService(t, shared, "mail")
	harness.Enqueue(t, worker.InSchema(s.DB, "mail"), tick, "")
	s.Want("1", `SELECT count(*) FROM mail.jobs`)
}

func TestAWorkerRefusesTwoSchemas(t *testing.T) {
	t.Parallel()
	shared := testdb.New(t)
	s := newService(t, shared, "billing")
	harness.WantError(t, errorOf(worker.New(s.DB, worker.Config{DirectPool: shared})), `DirectPool has "fencepost"`)

	s.Enqueue()
	s.Start(worker.Config{}, s.Steered)
	harness.WantError(t, ledger.Once(ledger.With(s.NextAttempt().Ctx, shared), "k", nothing), `has the schema "fencepost"`)

	testdb.Exec(t, shared, `ALTER DATABASE `+pgx.Identifier{shared.Config().ConnConfig.Database}.Sanitize()+` SET fencepost.schema = 'billing'`)
	unaware := s.Worker(testdb.Connect(t, testdb.URLOf(shared)), worker.Config{}, harness.Succeed)
	harness.WantError(t, unaware.Drain(t.Context()), "put it in the URL")
}

func TestDoctorWarnsOfWorkersThatDisagree(t *testing.T) {
	t.Parallel()
	shared := testdb.New(t)
	other, s := newService(t, shared, "fencepost"), newService(t, shared, "billing")
	warnings := func() (text string) {
		findings, err := admin.Doctor(t.Context(), s.DB)
		harness.Must(t, err)
		for _, f := range findings {
			if f.Check == "settings" && f.Severity == admin.SeverityWarning {
				text += f.Message + "\n"
			}
		}
		return text
	}
	different := worker.Config{Namespace: "mail", Retention: worker.Retention{Scoped: time.Hour}}
	other.Start(different, harness.Succeed)
	s.Start(worker.Config{}, harness.Succeed)
	s.Start(worker.Config{Retention: worker.Retention{Scoped: worker.Forever}}, harness.Succeed)
	s.Exec(`INSERT INTO billing.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
		VALUES ('released', 'infinity', '', 1, '', '{}', '{}', 1, 0, 0)`)
	harness.WantEqual(t, "the warnings", warnings(), "")

	intruder := s.Start(different, harness.Succeed)
	text := warnings()
	for _, want := range []string{"on Namespace", `has "mail"`, "on Retention.Scoped", "has 1h0m0s", "has Forever"} {
		if !strings.Contains(text, want) || strings.Count(text, "\n") != 2 {
			t.Errorf("want two warnings and %q in:\n%s", want, text)
		}
	}
	harness.Must(t, intruder.Stop())
	harness.WantEqual(t, "the warnings", warnings(), "")
}
