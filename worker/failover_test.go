package worker_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// A promoted standby can have a job's claim and lack the commits that followed it.
func TestJobDoesNotCompleteWithoutAnEffectThatAFailoverLost(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		maxAttempts int
		want        string
	}{
		"it runs again":          {2, "completed 2 {first,second}"},
		"it has no attempt left": {1, "dead 1 {second}"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			testdb.Exec(t, pool, "CREATE TABLE steps (name text)")
			kind := worker.Kind[int]{Name: "steps", MaxAttempts: c.maxAttempts}
			w := harness.NewWorker(t, pool, worker.Config{})
			step := func(ctx context.Context, name string) error {
				return ledger.Once(ctx, name, func(ctx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(ctx, "INSERT INTO steps VALUES ($1)", name)
					return err
				})
			}
			worker.Handle(w, kind, func(ctx context.Context, job worker.Job[int]) error {
				err := step(ctx, "first")
				if err == nil && job.Attempt == 1 {
					_, err = pool.Exec(ctx, "DELETE FROM steps; DELETE FROM fencepost.side_effects")
				}
				if err != nil {
					return err
				}
				return step(ctx, "second")
			})
			harness.Enqueue(t, pool, kind, 0)
			harness.Drain(t, w)
			var got, why string
			err := pool.QueryRow(t.Context(), `SELECT concat_ws(' ', state, attempt, ARRAY(SELECT name FROM steps ORDER BY name)),
				coalesce(history -> 0 ->> 'message', '') FROM fencepost.jobs`).Scan(&got, &why)
			if err != nil || got != c.want || why == "" {
				t.Errorf("state, attempt and steps are %q, history says %q, error %v; want %q", got, why, err, c.want)
			}
		})
	}
}
