package admin

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// retentionFields names the elements of workers.retention_ns.
var retentionFields = []string{"Completed", "Cancelled", "Dead", "Scoped"}

func checkSettings(ctx context.Context, db DB) (found []Finding, err error) {
	type row = store.AdminWorkerSettingsRow
	fleet, err := read(ctx, db, func(q *store.Queries) ([]row, error) { return q.AdminWorkerSettings(ctx) })
	compare := func(setting, cost string, value func(row) string) {
		if i := slices.IndexFunc(fleet, func(w row) bool { return value(w) != value(fleet[0]) }); i >= 0 {
			found = append(found, warning("Give all workers the same value. If they belong to different services, give each service a schema of its own.",
				"live workers disagree on %s, so %s: worker %q has %s, and worker %q has %s",
				setting, cost, fleet[0].ID, value(fleet[0]), fleet[i].ID, value(fleet[i])))
		}
	}
	compare("Namespace", "a call's idempotency key depends on who makes it", func(w row) string { return strconv.Quote(w.Namespace) })
	for i, field := range retentionFields {
		compare("Retention."+field, "the shortest applies to everybody's rows", func(w row) string {
			if w.RetentionNs[i] == 1<<63-1 {
				return "Forever"
			}
			return time.Duration(w.RetentionNs[i]).String()
		})
	}
	return found, err
}
