package admin

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Now returns the database's time, which all stored times go by.
func Now(ctx context.Context, db DB) (time.Time, error) {
	return read(ctx, db, func(q *store.Queries) (time.Time, error) { return q.AdminNow(ctx) })
}

// QueueActivity returns the last hour of [Activity] for every queue at once, by
// name and oldest first. It leaves out the minutes in which no attempt ended.
func QueueActivity(ctx context.Context, db DB) (map[string][]Minute, error) {
	return read(ctx, db, func(q *store.Queries) (map[string][]Minute, error) {
		rows, err := q.AdminQueueActivity(ctx)
		byQueue := map[string][]Minute{}
		for _, r := range rows {
			byQueue[r.Queue] = append(byQueue[r.Queue], Minute{r.Minute, r.Completed, r.Failed})
		}
		return byQueue, err
	})
}
