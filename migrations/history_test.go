package migrations_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

func TestUpRebuildsADroppedSchema(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `DROP SCHEMA fencepost CASCADE`)
	results := make(chan error, 4)
	for range cap(results) {
		go func() { results <- migrations.Up(t.Context(), pool) }()
	}
	for range cap(results) {
		must(t, testdb.Receive(t, results))
	}
	wantCurrent(t, pool)
	work(t, pool)
}

// The history runs ahead when the schema is restored from an older dump, or when
// goose was given Fencepost's table and the application's files.
func TestMigrationsThatOnlyTheHistoryHasSeenAreRun(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO `+migrate.Table+` (version_id, is_applied) VALUES ($1, true), (20260101120000, true)`, store.Version+1)
	must(t, migrate.With(pool, withNextRelease(t), func(p *goose.Provider) error {
		return migrate.Up(t.Context(), p)
	}))
	want(t, pool, fmt.Sprint(store.Version+1), `SELECT version FROM fencepost.schema_version`)
	want(t, pool, fmt.Sprint(store.Version+1), `SELECT max(version_id) FROM `+migrate.Table)
}

func TestUpRefusesASchemaWithoutAVersion(t *testing.T) {
	t.Parallel()
	for _, damage := range []string{`TRUNCATE fencepost.schema_version`, `DROP SCHEMA fencepost CASCADE; CREATE SCHEMA fencepost`} {
		pool := testdb.New(t)
		before := testdb.Value[string](t, pool, history(migrate.Table))
		testdb.Exec(t, pool, damage)
		if err := migrations.Up(t.Context(), pool); err == nil || !strings.Contains(err.Error(), "fencepost.schema_version is missing or empty") {
			t.Errorf("after %s, Up returned %v", damage, err)
		}
		want(t, pool, before, history(migrate.Table))
	}
}

// CREATE INDEX CONCURRENTLY waits for every older statement, so it would
// deadlock with one that waits for the migration lock.
func TestWaitingForTheLockDoesNotBlockAConcurrentIndex(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	const pause = 7 // an advisory lock that holds the migration up until the other process waits
	holder, err := pool.Begin(ctx)
	must(t, err)
	defer holder.Rollback(ctx)
	testdb.Exec(t, holder, `SELECT pg_advisory_xact_lock($1)`, pause)

	files := fstest.MapFS{fmt.Sprintf("%05d_index.sql", store.Version+1): {Data: fmt.Appendf(nil, `-- +goose NO TRANSACTION
-- +goose Up
SET lock_timeout = 0;
SELECT pg_advisory_xact_lock(%d);
CREATE INDEX CONCURRENTLY novelty ON fencepost.jobs (created_at);
UPDATE fencepost.schema_version SET version = version + 1;
`, pause)}}
	results := make(chan error, 2)
	go func() {
		results <- migrate.With(pool, files, func(p *goose.Provider) error {
			_, err := p.Up(ctx)
			return err
		})
	}()
	const running = `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND `
	testdb.Await(t, pool, running+`wait_event = 'advisory'`)
	second := testdb.Connect(t, testdb.URLOf(pool), func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["application_name"] = "second" })
	go func() { results <- migrations.Up(ctx, second) }()
	testdb.Await(t, pool, running+`application_name = 'second' AND query LIKE '%advisory_lock%'`)

	must(t, holder.Rollback(ctx))
	for range cap(results) {
		must(t, testdb.Receive(t, results))
	}
	want(t, pool, "true", `SELECT indisvalid FROM pg_index WHERE indexrelid = 'fencepost.novelty'::regclass`)
}
