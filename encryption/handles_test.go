package encryption_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// mockTx is an application's test double, whose Conn panics.
type mockTx struct {
	pgx.Tx
	db worker.DB
}

func (m mockTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return m.db.QueryRow(ctx, sql, args...)
}

func TestEveryHandleOfAConfigurationHasItsKeys(t *testing.T) {
	t.Parallel()
	e, ctx, keys := harness.New(t), t.Context(), keysOf(t, newKey)
	db := e.Pool(func(cfg *pgxpool.Config) {
		keys.Configure(cfg.ConnConfig)
		// The hooks that applications set, after the keys.
		cfg.ConnConfig.Tracer = nil
		cfg.AfterConnect = func(context.Context, *pgx.Conn) error { return nil }
		cfg.ConnConfig.AfterConnect = func(context.Context, *pgconn.PgConn) error { return nil }
	})
	copied, err := pgxpool.NewWithConfig(ctx, db.Config())
	harness.Must(t, err)
	defer copied.Close()
	borrowed, err := db.Acquire(ctx)
	harness.Must(t, err)
	defer borrowed.Release()
	conn, err := pgx.ConnectConfig(ctx, db.Config().ConnConfig)
	harness.Must(t, err)
	defer func() { _ = conn.Close(ctx) }()
	savepoint, err := testdb.Begin(t, db).Begin(ctx)
	harness.Must(t, err)
	sqlDB := stdlib.OpenDBFromPool(e.DB)
	defer func() { _ = sqlDB.Close() }()
	type embedsPool struct{ *pgxpool.Pool }

	for _, c := range []struct {
		name      string
		ctx       context.Context
		db        worker.DB
		encrypted bool
	}{
		{"pool", ctx, db, true},
		{"pool from a copy of the configuration", ctx, copied, true},
		{"type that embeds the pool", ctx, embedsPool{db}, true},
		{"borrowed connection", ctx, borrowed, true},
		{"connection", ctx, conn, true},
		{"savepoint", ctx, savepoint, true},
		{"pool, despite Without", encryption.Without(ctx), db, true},
		{"database/sql with Keys.Context", keys.Context(ctx), worker.SQL(sqlDB), true},
		{"database/sql under ledger.With", ledger.With(ctx, db), worker.SQL(sqlDB), true},
		{"other pool under ledger.With", ledger.With(ctx, db), e.DB, true},
		{"other pool with Without", encryption.Without(ledger.With(ctx, db)), e.DB, false},
		{"mock of a transaction with Keys.Context", keys.Context(ctx), mockTx{db: e.DB}, true},
		{"other pool", ctx, e.DB, false},
	} {
		job, err := pay.Enqueue(c.ctx, c.db, planted)
		harness.Must(t, err)
		var stored string
		harness.Must(t, c.db.QueryRow(ctx, `SELECT args::text FROM fencepost.jobs WHERE id = $1`, job.ID).Scan(&stored))
		harness.WantEqual(t, "encrypted on a "+c.name, !strings.Contains(stored, secret), c.encrypted)
	}
}

func TestKeysInAContextAreNeverPassedOver(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	ctx := keysOf(t, newKey).Context(t.Context())
	_, err := remember(ledger.With(ctx, e.DB), "card", planted)
	harness.Must(t, err)
	post(ctx, e, e.DB, "key", "body", answerWithSecret)
	harness.WantEqual(t, "the replay", post(ctx, e, e.DB, "key", "body", http.NotFound).Body.String(), secret)
	harness.WantEqual(t, "rows with the secret", len(leaks(dump(e), secret)), 0)

	harness.WantError(t, e.Worker(e.DB, worker.Config{}, harness.Succeed).Drain(ctx), "the worker's pool has none", "Keys.Configure")
}

func TestAWorkerWithKeysWarnsOfPlainJobs(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	harness.Enqueue(t, e.DB, pay, planted)
	harness.Enqueue(t, e.DB, pay, planted)
	drain(e, pool(e, newKey), pay, wantPlanted)
	e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	if len(e.Logs.Find("args_not_encrypted", "kind", pay.Name)) != 1 {
		t.Errorf("want one warning in:\n%s", e.Logs)
	}
}

func TestMiddlewareAndTestsSeePlainArgs(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	db := pool(e, newKey)
	var got []string
	kind := pay
	kind.Middleware = []worker.EnqueueMiddleware{func(next worker.EnqueueFunc) worker.EnqueueFunc {
		return func(ctx context.Context, jobs []worker.NewJob) ([]worker.Enqueued, error) {
			results, err := next(ctx, jobs)
			got = append(got, string(jobs[0].Args))
			return results, err
		}
	}}
	harness.Enqueue(t, db, kind, planted)
	workertest.AssertEnqueued(t, db, pay, planted)
	w := harness.NewWorker(t, db, worker.Config{Middleware: []worker.Middleware{func(next worker.HandlerFunc) worker.HandlerFunc {
		return func(ctx context.Context, job worker.Job[json.RawMessage]) error {
			got = append(got, string(job.Args))
			return next(ctx, job)
		}
	}}})
	worker.Handle(w, pay, wantPlanted)
	harness.Drain(t, w)
	harness.WantEqual(t, "what middleware saw", strings.Join(got, ""), strings.Repeat(`{"Number":"`+secret+`"}`, 2))
}

func TestTheLimitOnArgsCountsPlainBytes(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	db, kind := pool(e, newKey), worker.Kind[string]{Name: "large", MaxAttempts: 1}
	largest := strings.Repeat("x", 1<<20-2)
	_, err := kind.Enqueue(t.Context(), db, largest+"x")
	harness.WantError(t, err, "the limit is 1048576")
	id := harness.Enqueue(t, db, kind, largest).ID
	drain(e, db, kind, func(ctx context.Context, job worker.Job[string]) error { return worker.SetResult(ctx, job.Args) })
	result, err := worker.Await[string](t.Context(), db, id)
	harness.Must(t, err)
	harness.WantEqual(t, "the result is whole", result == largest, true)
}
