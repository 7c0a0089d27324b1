package input_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAMessageThatTheDatabaseCannotEncodeIsStoredInASCII(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ server, client string }{{"LATIN1", "UTF8"}, {"EUC_JP", "EUC_JP"}} {
		database := encoded(t, c.server)
		e := harness.On(t, testdb.Connect(t, testdb.URLOf(database), func(cfg *pgxpool.Config) {
			cfg.ConnConfig.Database = database.Config().ConnConfig.Database
			cfg.ConnConfig.RuntimeParams["client_encoding"] = c.client
		}))
		harness.Must(t, migrations.Up(t.Context(), e.DB))
		e.EnqueueMany(6, worker.MaxAttempts(1))
		e.StartOn(e.DB, worker.Config{Concurrency: 6}, func(_ context.Context, job harness.Job) error {
			return errors.New([]string{"5 € short", "plain"}[job.Args%2])
		})
		testdb.Eventually(t, "every outcome", func() bool {
			e.WantNoLog("outcome_refused")
			return len(e.Logs.Find("worker_exit")) == 6
		})
		e.Want(`"5 \u20ac short",plain`, `SELECT string_agg(DISTINCT history -> -1 ->> 'message', ',') FROM fencepost.jobs WHERE state = 'dead'`)
	}
}
