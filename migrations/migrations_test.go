package migrations_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

// childEnv makes the test binary migrate the database that it names, once its input ends.
const childEnv = "FENCEPOST_TEST_MIGRATE"

func TestMain(m *testing.M) {
	// An application's own Go migration, under a number that Fencepost uses too.
	goose.AddNamedMigrationContext("00001_orders.go", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `CREATE TABLE orders (id bigint)`)
		return err
	}, nil)
	if url := os.Getenv(childEnv); url != "" {
		if err := migrateAsChild(url); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testdb.Main(m)
}

func migrateAsChild(url string) error {
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		return err
	}
	defer pool.Close()
	_, _ = fmt.Scanln()
	return migrations.Up(context.Background(), pool)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, pool *pgxpool.Pool, want, sql string) {
	t.Helper()
	if got := testdb.Value[string](t, pool, "SELECT coalesce(("+sql+")::text, '')"); got != want {
		t.Fatalf("%s\n got: %s\nwant: %s", sql, got, want)
	}
}

func history(table string) string {
	return `SELECT string_agg(version_id::text, ' ' ORDER BY id) FROM ` + table
}

// wantCurrent checks that every migration has run exactly once.
func wantCurrent(t *testing.T, pool *pgxpool.Pool) {
	t.Helper()
	versions := "0"
	for v := 1; v <= store.Version; v++ {
		versions += fmt.Sprint(" ", v)
	}
	want(t, pool, versions, history(migrate.Table))
	want(t, pool, fmt.Sprint(store.Version), `SELECT version FROM fencepost.schema_version`)
}

// work runs a job with an effect.
func work(t *testing.T, pool *pgxpool.Pool) {
	t.Helper()
	kind := worker.Kind[int]{Name: "probe"}
	job, err := kind.Enqueue(t.Context(), pool, 0)
	must(t, err)
	w, err := worker.New(pool, worker.Config{})
	must(t, err)
	worker.Handle(w, kind, func(ctx context.Context, _ worker.Job[int]) error {
		return ledger.Once(ctx, "effect", func(context.Context, pgx.Tx) error { return nil })
	})
	must(t, w.Drain(t.Context()))
	want(t, pool, "completed", fmt.Sprint(`SELECT state FROM fencepost.jobs WHERE id = `, job.ID))
}

// shape is the schema's definitions, less the order of columns.
const shape = `SELECT coalesce(string_agg(line, E'\n' ORDER BY line), '') FROM (
	SELECT concat_ws(' ', table_name, column_name, udt_name, domain_name, is_nullable, column_default)
		FROM information_schema.columns WHERE table_schema = 'fencepost'
	UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'fencepost'
	UNION ALL SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = to_regnamespace('fencepost')
	UNION ALL SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = to_regnamespace('fencepost')
	UNION ALL SELECT typname::text FROM pg_type WHERE typnamespace = to_regnamespace('fencepost')
	UNION ALL SELECT 'invalid ' || indexrelid::regclass FROM pg_index WHERE NOT indisvalid
	UNION ALL SELECT concat_ws(' ', pg_get_triggerdef(oid), tgenabled) FROM pg_trigger WHERE NOT tgisinternal
) definitions (line)`

func TestEachDownUndoesItsUp(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.Empty(t), t.Context()
	must(t, migrate.With(pool, migrations.FS, func(p *goose.Provider) error {
		shapes := []string{""}
		for _, source := range p.ListSources() {
			_, err := p.UpByOne(ctx)
			must(t, err)
			want(t, pool, fmt.Sprint(source.Version), `SELECT version FROM fencepost.schema_version`)
			shapes = append(shapes, testdb.Value[string](t, pool, shape))
		}
		wantCurrent(t, pool) // so store.Version is the last migration

		work(t, pool)
		testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, unique_key, limit_key) VALUES ('waiting', 'u', 'k')`)
		for version := store.Version - 1; version >= 0; version-- {
			_, err := p.Down(ctx)
			must(t, err)
			want(t, pool, shapes[version], shape)
			if version > 0 {
				want(t, pool, fmt.Sprint(version, " 2"), `SELECT version || ' ' || (SELECT count(*) FROM fencepost.jobs) FROM fencepost.schema_version`)
			}
		}
		return nil
	}))
	want(t, pool, "", `SELECT to_regnamespace('fencepost')`)
	must(t, migrations.Up(ctx, pool))
	work(t, pool)
}

func TestDownStopsAtTheApplicationsView(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `CREATE VIEW backlog AS SELECT id FROM fencepost.jobs`)
	err := migrate.With(pool, migrations.FS, func(p *goose.Provider) error {
		_, err := p.DownTo(t.Context(), 0)
		return err
	})
	if store.Code(err) != "2BP01" {
		t.Fatalf("Down returned %v, want an error about dependent objects", err)
	}
	must(t, migrations.Up(t.Context(), pool))
	work(t, pool)
	want(t, pool, "1", `SELECT count(*) FROM backlog`)
}

func TestEightProcessesMigrateBesideTheApplicationsHistory(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	defer func() { must(t, db.Close()) }()
	app, err := goose.NewProvider(goose.DialectPostgres, db, fstest.MapFS{
		"00002_jobs.sql": {Data: []byte("-- +goose Up\nCREATE TABLE jobs (title text);\n")},
	})
	must(t, err)
	_, err = app.Up(t.Context())
	must(t, err)

	self, err := os.Executable()
	must(t, err)
	input, start, err := os.Pipe()
	must(t, err)
	results := make(chan error, 8)
	for range cap(results) {
		var out strings.Builder
		child := exec.CommandContext(t.Context(), self)
		child.Env, child.Stdin, child.Stderr = append(os.Environ(), childEnv+"="+testdb.URLOf(pool)), input, &out
		must(t, child.Start())
		go func() {
			err := child.Wait()
			if err != nil {
				err = fmt.Errorf("%w: %s", err, &out)
			}
			results <- err
		}()
	}
	must(t, errors.Join(start.Close(), input.Close()))
	for range cap(results) {
		must(t, testdb.Receive(t, results))
	}

	wantCurrent(t, pool)
	want(t, pool, "0 1 2", history("goose_db_version"))
	work(t, pool)
	want(t, pool, "0", `SELECT count(*) FROM jobs FULL JOIN orders ON true`)
}

// withNextRelease is the migrations and one more, which needs the jobs table to itself.
func withNextRelease(t *testing.T) fs.FS {
	names, err := fs.Glob(migrations.FS, "*.sql")
	must(t, err)
	files := fstest.MapFS{fmt.Sprintf("%05d_next.sql", store.Version+1): {
		Data: []byte("-- +goose Up\nALTER TABLE fencepost.jobs ADD novelty text;\nUPDATE fencepost.schema_version SET version = version + 1;\n"),
	}}
	for _, name := range names {
		data, err := migrations.FS.ReadFile(name)
		must(t, err)
		files[name] = &fstest.MapFile{Data: data}
	}
	return files
}

func TestDuringADumpWorkersStartAndUpgradesGiveUp(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	// What pg_dump holds until it is done.
	dump, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly})
	must(t, err)
	defer dump.Rollback(ctx)
	tables := testdb.Value[string](t, dump, `SELECT string_agg(schemaname || '.' || tablename, ', ') FROM pg_tables WHERE schemaname IN ('fencepost', 'public')`)
	testdb.Exec(t, dump, `LOCK TABLE `+tables+` IN ACCESS SHARE MODE`)

	must(t, migrations.Up(ctx, pool))
	work(t, pool)
	next, done := withNextRelease(t), make(chan error, 1)
	upgrade := func() error {
		return migrate.With(pool, next, func(p *goose.Provider) error {
			_, err := p.Up(ctx)
			return err
		})
	}
	go func() { done <- upgrade() }()
	if err := testdb.Receive(t, done); store.Code(err) != store.CodeLockTimeout || !strings.Contains(err.Error(), "pg_dump") {
		t.Fatalf("the upgrade returned %v, want a lock timeout that explains itself", err)
	}
	wantCurrent(t, pool)

	must(t, dump.Rollback(ctx))
	must(t, upgrade())
	// The older release carries on with the newer schema.
	must(t, migrations.Up(ctx, pool))
	work(t, pool)
	want(t, pool, fmt.Sprint(store.Version+1), `SELECT version FROM fencepost.schema_version`)
}

func TestUpLeavesThePoolAlone(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t, testdb.MaxConns(1), func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["search_path"] = "elsewhere" })
	conn, err := pool.Acquire(t.Context())
	must(t, err)
	err = migrations.Up(t.Context(), pool)
	conn.Release()
	must(t, err)
	wantCurrent(t, pool)
	want(t, pool, "0", `SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
		WHERE l.locktype = 'advisory' AND d.datname = current_database()`)
}

func TestUpSaysWhatIsWrong(t *testing.T) {
	t.Parallel()
	if err := migrations.Up(t.Context(), nil); err == nil || !strings.Contains(err.Error(), "pool is nil") {
		t.Fatalf("with no pool: %v", err)
	}
	// As after the goose CLI was run without -table, or only the schema was restored.
	pool := testdb.New(t)
	testdb.Exec(t, pool, `ALTER TABLE `+migrate.Table+` RENAME TO goose_db_version`)
	if err := migrations.Up(t.Context(), pool); err == nil || !strings.Contains(err.Error(), "-table") {
		t.Fatalf("with the history elsewhere: %v", err)
	}
	work(t, pool)
}
