package migrations_test

import (
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

func upTo(t *testing.T, pool *pgxpool.Pool, version int) error {
	return migrate.With(pool, migrations.FS, func(p *goose.Provider) error {
		_, err := p.UpTo(t.Context(), int64(version))
		return err
	})
}

func atVersion(t *testing.T, version int) *pgxpool.Pool {
	pool := testdb.Empty(t)
	must(t, upTo(t, pool, version))
	return pool
}

// waiting selects from the requests for a lock that are waiting in this database.
const waiting = ` FROM pg_locks l JOIN pg_stat_activity a USING (pid) WHERE a.datname = current_database() AND NOT l.granted`

// behind migrates to version while a transaction holds the lock. It returns once the
// migration either waits for that transaction, and then with its backend's id, or has ended.
// Not any wait will do: an index build also waits for the query that looks for it.
func behind(t *testing.T, pool *pgxpool.Pool, lock string, version int) (holder pgx.Tx, pid int, done chan error) {
	holder, done = testdb.Begin(t, pool), make(chan error, 1)
	testdb.Exec(t, holder, lock)
	go func() { done <- upTo(t, pool, version) }()
	testdb.Eventually(t, "the migration to wait or end", func() bool {
		pid = testdb.Value[int](t, pool, `SELECT coalesce(max(pid), 0)`+waiting+` AND $1 = ANY (pg_blocking_pids(pid))`, int(holder.Conn().PgConn().PID()))
		return pid != 0 || len(done) > 0
	})
	return holder, pid, done
}

func writing(table string) string { return `LOCK TABLE fencepost.` + table + ` IN ROW EXCLUSIVE MODE` }

// Workers take the tables in every order, so a migration that held one while it waited for another could deadlock.
func TestAMigrationThatWaitsForATableHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	tables := []string{"jobs", "side_effects", "kinds", "schedules", "workers", "turns"}
	for _, table := range tables {
		t.Run(table, func(t *testing.T) {
			t.Parallel()
			pool, waits := atVersion(t, 1), 0
			for version := 2; version <= store.Version; version++ {
				holder, pid, done := behind(t, pool, writing(table), version)
				if pid != 0 {
					waits++
				}
				for _, other := range tables {
					testdb.Exec(t, holder, writing(other)+` NOWAIT`)
				}
				// The migration lets a newcomer pass, and then tries again.
				must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
					_, err := tx.Exec(t.Context(), writing(table))
					return err
				}))
				must(t, holder.Rollback(t.Context()))
				must(t, testdb.Receive(t, done))
			}
			if waits == 0 {
				t.Error("no migration waited for the table")
			}
		})
	}
}

// Autovacuum holds this lock, and is cancelled only for a request that has waited for deadlock_timeout.
func TestAMigrationOutwaitsAVacuumWithoutHoldingUpWorkers(t *testing.T) {
	t.Parallel()
	pool := atVersion(t, 1)
	vacuum, _, done := behind(t, pool, `LOCK TABLE fencepost.jobs IN SHARE UPDATE EXCLUSIVE MODE`, store.Version)
	testdb.Await(t, pool, `SELECT count(*) > 0`+waiting+` AND l.waitstart < now() - interval '1 second'`)
	testdb.Exec(t, pool, `BEGIN; `+writing("jobs")+` NOWAIT; COMMIT`)
	must(t, vacuum.Rollback(t.Context()))
	must(t, testdb.Receive(t, done))
}

func TestAnIndexBuildOutwaitsALongQuery(t *testing.T) {
	t.Parallel()
	pool := atVersion(t, 2)
	report, _, done := behind(t, pool, `SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1`, store.Version)
	testdb.Eventually(t, "the build to wait for longer than Up's lock timeout", func() bool {
		return len(done) > 0 || testdb.Value[bool](t, pool, `SELECT count(*) > 0`+waiting+` AND l.waitstart < now() - interval '2.1 seconds'`)
	})
	must(t, report.Rollback(t.Context()))
	must(t, testdb.Receive(t, done))
}

func TestAnInterruptedMigrationCanBeRunAgain(t *testing.T) {
	t.Parallel()
	whole := testdb.Value[string](t, testdb.New(t), shape)
	for _, c := range []struct {
		version int
		// The migration is interrupted as it waits for table, and leftover shows how far it had got.
		table, leftover string
	}{
		{2, "side_effects", `SELECT count(*) = 1 FROM pg_attribute WHERE attrelid = 'fencepost.jobs'::regclass AND attname = 'tags'`},
		{3, "side_effects", `SELECT count(*) = 1 FROM pg_index WHERE NOT indisvalid`},
		{4, "jobs", `SELECT to_regclass('fencepost.requests') IS NULL`},
		{5, "schedules", `SELECT count(*) = 1 FROM pg_trigger WHERE tgname = 'redeclare'`},
	} {
		t.Run(fmt.Sprint("migration ", c.version), func(t *testing.T) {
			t.Parallel()
			pool := atVersion(t, c.version-1)
			holder, pid, done := behind(t, pool, writing(c.table), c.version)
			want(t, pool, "true", fmt.Sprintf(`SELECT pg_terminate_backend(%d, 60000)`, pid))
			if err := testdb.Receive(t, done); err == nil {
				t.Fatal("the migration was not interrupted")
			}
			must(t, holder.Rollback(t.Context()))
			want(t, pool, "true", c.leftover)
			want(t, pool, fmt.Sprint(c.version-1), `SELECT version FROM fencepost.schema_version`)

			must(t, migrations.Up(t.Context(), pool))
			wantCurrent(t, pool)
			want(t, pool, whole, shape)
			work(t, pool)
		})
	}
}
