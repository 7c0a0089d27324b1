package batches

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq" // the driver "postgres"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestOnceEachSQLFencesABatchOnEitherDriver(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			e, p := newEnv(t), newPause(t)
			db, err := sql.Open(driver, e.URL)
			harness.Must(t, err)
			t.Cleanup(func() { _ = db.Close() })
			// Text that an array literal must quote.
			scope := func(j harness.Job) string { return `{"é\, NULL}` + scopeOf(j.Args%4) }
			e.EnqueueMany(5)
			e.start(unaware, func(ctx context.Context, batch jobs) (err error) {
				for _, part := range []jobs{batch[:1], batch} {
					err = ledger.OnceEachSQL(ctx, db, "count", part, scope, func(ctx context.Context, tx *sql.Tx, fresh jobs) error {
						for _, j := range fresh {
							if _, err := tx.ExecContext(ctx, `INSERT INTO counted VALUES ($1)`, j.Args); err != nil {
								return err
							}
						}
						if len(fresh) > 1 {
							p.wait()
						}
						return nil
					})
				}
				return err
			})
			p.await()
			e.cancel(3)
			p.resume()
			e.awaitEnded()
			e.wantJobs("1 cancelled/1, 4 completed/1")
			e.Want("0 1 3", `SELECT string_agg(n::text, ' ' ORDER BY n) FROM counted`)
		})
	}
}

func TestBatchesWorkWithoutPreparedStatements(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			e := newEnv(t)
			e.EnqueueMany(5)
			e.EnqueueMany(5)
			e.batch.Size = 4
			pool := e.Pool(func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode })
			harness.Drain(t, e.worker(pool, worker.Config{Concurrency: 1}, func(ctx context.Context, batch jobs) error {
				if err := send(acceptAll)(ctx, batch); err != nil {
					return err
				}
				return ledger.OnceEach(ctx, "count", []int{9}, scopeOf, insert)
			}))
			e.wantJobs("10 completed/1")
			e.wantCounted(6)
		})
	}
}
