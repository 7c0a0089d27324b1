package admin

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Schedule is a stored cron or interval schedule.
type Schedule struct {
	Name string `json:"name"`
	// Spec is a cron expression or "@every" and a duration, read in Zone.
	Spec string `json:"spec"`
	Zone string `json:"zone"`
	// CatchUp is how many missed ticks are made up for.
	CatchUp   int             `json:"catch_up"`
	NextAt    time.Time       `json:"next_at"`
	LastAt    time.Time       `json:"last_at,omitzero"`
	UpdatedAt time.Time       `json:"updated_at"`
	Kind      string          `json:"kind"`
	Queue     string          `json:"queue"`
	Args      json.RawMessage `json:"args"`
}

// ListSchedules returns all schedules, by name.
func ListSchedules(ctx context.Context, db DB) ([]Schedule, error) {
	rows, err := read(ctx, db, func(q *store.Queries) ([]store.AdminSchedulesRow, error) { return q.AdminSchedules(ctx) })
	return collect(rows, func(r store.AdminSchedulesRow) Schedule {
		return Schedule{r.Name, r.Spec, r.Zone, int(r.CatchUp), r.NextAt, orZero(r.LastAt), r.UpdatedAt, r.Kind, r.Queue, rawJSON(r.Args)}
	}), err
}

// RemoveSchedule deletes a schedule, or returns [ErrNotFound]. The jobs that it
// made stay. A program that still declares it brings it back when it next starts.
func RemoveSchedule(ctx context.Context, db DB, name string) error {
	name = strings.Trim(name, blank)
	if err := invalid(input.Label("schedule", name)); err != nil {
		return err
	}
	removed, err := write(ctx, db, func(q *store.Queries) (int64, error) {
		removed, err := q.AdminRemoveSchedule(ctx, name)
		if err != nil || removed == 0 {
			return 0, err
		}
		return removed, record(ctx, q, AuditEntry{Action: "remove_schedule", Target: name})
	})
	if err == nil && removed == 0 {
		return refuse(ErrNotFound, "there is no schedule %q", name)
	}
	return err
}
