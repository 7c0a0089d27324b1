package batches

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// sweep checks that fn counts each of three jobs once.
func (e *env) sweep(fn handler) ([]workertest.Trial, error) {
	w := e.worker(e.DB, worker.Config{}, fn)
	return workertest.Sweep(e.T.Context(), func(ctx context.Context) (workertest.Scenario, error) {
		e.Exec(`DELETE FROM counted; DELETE FROM fencepost.side_effects`)
		added, err := e.Kind.EnqueueMany(ctx, e.DB, []int{1, 2, 3})
		if err != nil {
			return workertest.Scenario{}, err
		}
		return workertest.Scenario{Pool: e.DB, Worker: w, JobID: added[0].ID, Check: func(ctx context.Context, ended []workertest.Outcome) error {
			var got string
			err := e.DB.QueryRow(ctx, `SELECT string_agg(n::text, ' ' ORDER BY n) FROM counted`).Scan(&got)
			for _, out := range ended {
				got += " " + out.State
			}
			if err == nil && got != "1 2 3 completed completed completed" {
				err = fmt.Errorf("counted %s", got)
			}
			return err
		}}, nil
	})
}

func TestASweepPassesABatchThatUsesTheLedger(t *testing.T) {
	e := newEnv(t)
	trials, err := e.sweep(send(acceptAll))
	harness.Must(t, err)
	harness.WantEqual(t, "trials at the boundaries of one batch", len(trials), 2*8)
	harness.WantEqual(t, "the first batch", fmt.Sprint(e.batches()[0]), "[1 2 3]")
}

func TestASweepCatchesAScopeThatNamesTheBatch(t *testing.T) {
	e := newEnv(t)
	_, err := e.sweep(func(ctx context.Context, batch jobs) error {
		return ledger.Once(ctx, "count", func(ctx context.Context, tx pgx.Tx) error { return insertJobs(ctx, tx, batch) }, ledger.Scope(fmt.Sprint(argsOf(batch))))
	})
	harness.WantError(t, err, "broken by a crash after Once", "broken by a takeover after Once", "counted 1 1 2 2 3 3")
}
