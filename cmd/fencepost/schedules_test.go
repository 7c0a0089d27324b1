package main

import (
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestRuntimeSchedulesAreListedRunPausedAndRemoved(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	c := cliOn(t, pool)
	for _, name := range []string{"customer:42", "customer:7"} {
		harness.Must(t, worker.SetSchedule(t.Context(), pool, worker.Kind[int]{Name: "report"}, worker.Recurring{Name: name, Spec: "@yearly"}, 0))
	}
	mentions(t, c.ok("schedules", "run-now", "customer:42"), "Enqueued job 1")
	mentions(t, c.ok("schedules", "pause", "customer:42"), "Paused")
	mentions(t, c.ok("schedules", "pause", " customer:42 ", "--source", "Run-time"), "already paused")
	mentions(t, c.ok("schedules", "list", "--search", "ER:4"), "customer:42 @yearly UTC report default - paused runtime 1 due")
	mentions(t, c.ok("schedules", "resume", "customer:42"), "Resumed")
	mentions(t, c.ok("schedules", "list", "--source", "declared"), "No schedule matches")
	first := decoded[admin.Page[admin.Schedule]](c, "schedules", "list", "-n", "1")
	mentions(t, c.ok("schedules", "list", "--cursor", first.Next), "customer:7")

	mentions(t, c.ok("schedules", "list", "--overdue"), "No schedule is overdue")
	testdb.Exec(t, pool, "UPDATE fencepost.runtime_schedules SET next_at = now() - interval '14 hours' WHERE name = 'customer:7'")
	mentions(t, c.ok("schedules", "list", "--overdue"), "customer:7", "(overdue)")
	mentions(t, c.fails(exitFailure, "error", "doctor").stdout, `"customer:7" is overdue`)

	c.fails(exitUsage, "excludes", "schedules", "list", "--overdue", "--search", "7")
	c.fails(exitUsage, "must be declared or runtime", "schedules", "pause", "customer:7", "--source", "other")
	c.fails(exitFailure, "no schedule", "schedules", "run-now", "customer:4")
	c.fails(exitUsage, "--source runtime", "schedules", "remove", "customer:7", "-y")
	c.ok("schedules", "remove", "customer:7", "--source", "runtime", "-y")
	c.expect("customer:42", "SELECT string_agg(name, ' ') FROM fencepost.runtime_schedules")
}
