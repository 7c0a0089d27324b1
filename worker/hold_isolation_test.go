package worker_test

import (
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestHoldRateWorksWhenTheDatabaseDefaultsToRepeatableRead(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Limits.Rate = worker.Rate{Limit: 10, Per: time.Hour}
	e.Enqueue()
	e.StartOn(e.Pool(func(cfg *pgxpool.Config) {
		cfg.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
	}), worker.Config{}, e.Steered)
	a := e.NextAttempt()

	rival, result := e.Begin(), make(chan error, 1)
	harness.WantEqual(t, "buckets", testdb.Exec(t, rival, `UPDATE fencepost.buckets SET full_at = full_at`), 1)
	go func() { result <- worker.HoldRate(a.Ctx, time.Minute) }()
	e.AwaitBlocked(rival)
	harness.Must(t, rival.Commit(t.Context()))
	harness.Must(t, testdb.Receive(t, result))
}
