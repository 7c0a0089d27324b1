package workertest_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestMakeDueFiresRuntimeSchedulesThatAreNotPaused(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	for _, name := range []string{"active", "paused"} {
		harness.Must(t, worker.SetSchedule(ctx, pool, worker.Kind[string]{Name: "report"}, worker.Recurring{Name: name, Spec: "@yearly"}, name))
	}
	harness.Must(t, worker.PauseSchedule(ctx, pool, "paused"))
	harness.Must(t, workertest.MakeDue(ctx, pool))
	harness.Must(t, workertest.MakeDue(ctx, pool))
	testdb.Want(t, pool, "{active,active} 1 year", `SELECT array_agg(args #>> '{}')::text || ' ' || age(max(tick_at), min(tick_at)) FROM fencepost.jobs`)
}

func TestMakeDueRunsDelayedJobsAndOneTickOfEachSchedule(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]worker.Limits[int]{"plain": {}, "limited": {Concurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, pool := t.Context(), testdb.New(t, testdb.MaxConns(3))
			w, kind := harness.NewWorker(t, pool, worker.Config{}), worker.Kind[int]{Name: "report", Limits: limits}
			var years []int
			worker.Handle(w, kind, func(_ context.Context, job worker.Job[int]) error {
				years = append(years, job.TickAt.UTC().Year())
				return nil
			})
			worker.Schedule(w, kind, worker.Recurring{Spec: "@yearly"}, 0)
			must(kind.Enqueue(ctx, pool, 0, worker.Delay(24*time.Hour)))
			drain := func(want ...int) {
				t.Helper()
				years = nil
				err := w.Drain(ctx)
				if slices.Sort(years); err != nil || !slices.Equal(years, want) {
					t.Errorf("ran the ticks of %v, want %v: %v", years, want, err)
				}
			}

			drain()
			next := testdb.Value[time.Time](t, pool, "SELECT next_at FROM fencepost.schedules").UTC().Year()
			for _, want := range [][]int{{time.Time{}.Year(), next}, {next + 1}} {
				harness.Must(t, workertest.MakeDue(ctx, pool))
				drain(want...)
			}
		})
	}
}
