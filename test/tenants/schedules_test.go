package tenants_test

import (
	"fmt"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestErasureDeletesATagsRuntimeSchedules(t *testing.T) {
	e, ctx, digest := newEnv(t), t.Context(), worker.Kind[string]{Name: "digest"}
	set := func(name, args string, opts ...worker.Option) {
		harness.Must(t, worker.SetSchedule(ctx, e.DB, digest, worker.Recurring{Name: name, Spec: "@yearly"}, args, opts...))
	}
	set("first", "")
	set("first", secret, worker.Tag(ada))
	set("another's", "kept", worker.Tag(bob))
	harness.Must(t, workertest.MakeDue(ctx, e.DB))
	_, err := admin.PauseSchedule(admin.WithNote(ctx, secret), e.DB, admin.ScheduleRef{Name: "first"})
	harness.Must(t, err)
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "audit_log jobs runtime_schedules")

	harness.WantEqual(t, "schedules", fmt.Sprint(e.erase().Schedules), "[first]")
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
	e.Want("another's", "SELECT string_agg(name, ' ') FROM fencepost.runtime_schedules")
}
