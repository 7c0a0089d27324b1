package encryption_test

import (
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestARuntimeScheduleKeepsItsKeyUntilItIsSetAgain(t *testing.T) {
	t.Parallel()
	e, ctx, when := harness.New(t), t.Context(), worker.Recurring{Name: "renewal", Spec: "@yearly"}
	const states = `SELECT string_agg(state, ' ' ORDER BY id) FROM fencepost.jobs`
	harness.Must(t, worker.SetSchedule(ctx, pool(e, oldKey), pay, when, planted))
	// Neither a tick nor an operator's run needs a key.
	harness.Must(t, workertest.MakeDue(ctx, e.DB))
	current := pool(e, newKey)
	drain(e, current, pay, wantPlanted)
	e.Want("queued", states)

	harness.Must(t, worker.SetSchedule(ctx, current, pay, when, planted))
	seen, err := admin.GetSchedule(ctx, e.DB, admin.ScheduleRef{Name: when.Name})
	harness.Must(t, err)
	harness.WantEqual(t, "the args without the key", string(seen.Args), `"encrypted"`)
	_, err = admin.RunSchedule(ctx, e.DB, seen)
	harness.Must(t, err)
	drain(e, current, pay, wantPlanted)
	e.Want("queued completed", states)

	makeDue(e)
	drain(e, pool(e, newKey, oldKey), pay, wantPlanted)
	e.Want("completed completed", states)
	harness.WantEqual(t, "rows with the secret", len(leaks(dump(e), secret)), 0)
}
