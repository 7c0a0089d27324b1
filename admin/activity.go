package admin

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Minute counts the attempts that ended in one minute.
type Minute struct {
	At        time.Time `json:"at"`
	Completed int64     `json:"completed"`
	Failed    int64     `json:"failed"`
}

// Activity returns each queue's minutes within the last span, of up to 24 hours,
// oldest first. It leaves out those in which no attempt ended. Workers report
// with their heartbeats, so the figures lag, and a crash loses a few seconds.
func Activity(ctx context.Context, db DB, span time.Duration) (map[string][]Minute, error) {
	if span < time.Minute || span > 24*time.Hour {
		return nil, refuse(ErrInvalid, "span %s must be from 1m to 24h", span)
	}
	return read(ctx, db, func(q *store.Queries) (map[string][]Minute, error) {
		rows, err := q.AdminActivity(ctx, span.Microseconds())
		byQueue := map[string][]Minute{}
		for _, r := range rows {
			byQueue[r.Queue] = append(byQueue[r.Queue], Minute{r.Minute, r.Completed, r.Failed})
		}
		return byQueue, err
	})
}
