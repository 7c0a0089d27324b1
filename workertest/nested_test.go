package workertest_test

import (
	"context"
	"fmt"
	"log/slog"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// The handler's context must not put the other worker into workertest's one-job mode.
func TestAHandlerUnderRunCanDrainAnotherWorker(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	cfg := worker.Config{Logger: slog.New(slog.DiscardHandler)}
	outer, inner := must(worker.New(pool, cfg)), must(worker.New(pool, cfg))
	parent, child := worker.Kind[int]{Name: "parent"}, worker.Kind[int]{Name: "child"}
	worker.Handle(outer, parent, func(ctx context.Context, _ worker.Job[int]) error { return inner.Drain(ctx) })
	worker.Handle(inner, child, func(context.Context, worker.Job[int]) error { return nil })
	id := must(parent.Enqueue(ctx, pool, 0)).ID
	must(child.EnqueueMany(ctx, pool, []int{1, 2}))

	got := must(workertest.Run(ctx, outer, id))
	if want := (workertest.Outcome{JobID: id, State: "completed", Reason: "success"}); got != want {
		t.Errorf("the outer job ended as %+v, want %+v", got, want)
	}
	jobs := testdb.Value[[]string](t, pool, `SELECT array_agg(concat_ws(' ', kind, state, fencing_token) ORDER BY id) FROM fencepost.jobs`)
	if got, want := fmt.Sprint(jobs), "[parent completed 1 child completed 1 child completed 1]"; got != want {
		t.Errorf("the jobs and their tokens are %s, want %s", got, want)
	}
}
