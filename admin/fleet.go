package admin

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Pause stops all workers from claiming the queue's jobs until the given time,
// or until [Resume] if it is zero. Running jobs go on, and enqueueing still
// works. Pausing again replaces the time. The queue need not exist yet.
func Pause(ctx context.Context, db DB, queue string, until time.Time) error {
	queue = strings.Trim(queue, blank)
	if err := invalid(input.Label("queue", queue)); err != nil {
		return err
	}
	_, err := write(ctx, db, func(q *store.Queries) (time.Time, error) {
		now, err := q.AdminNow(ctx)
		if err != nil {
			return now, err
		}
		if !until.IsZero() && (!until.After(now) || until.Year() > 9998) {
			return now, refuse(ErrInvalid, "the pause would end at %s, which must be in the future and before the year 9999", until.Format(time.RFC3339))
		}
		if err := q.AdminPause(ctx, store.AdminPauseParams{Queue: queue, Until: orNull(until)}); err != nil {
			return now, err
		}
		// The pause may now end sooner than the workers think.
		return now, q.Wake(ctx, "work")
	})
	return err
}

// Resume ends a queue's pause, and reports whether it was paused.
func Resume(ctx context.Context, db DB, queue string) (bool, error) {
	queue = strings.Trim(queue, blank)
	if err := invalid(input.Label("queue", queue)); err != nil {
		return false, err
	}
	return write(ctx, db, func(q *store.Queries) (bool, error) {
		was, err := q.AdminResume(ctx, queue)
		if err != nil {
			return false, err
		}
		return was, q.Wake(ctx, "work")
	})
}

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
	removed, err := write(ctx, db, func(q *store.Queries) (int64, error) { return q.AdminRemoveSchedule(ctx, name) })
	if err == nil && removed == 0 {
		return refuse(ErrNotFound, "there is no schedule %q", name)
	}
	return err
}

// Worker is a worker as of its latest heartbeat.
type Worker struct {
	// ID is what a job's Owner names.
	ID        string    `json:"id"`
	Host      string    `json:"host"`
	PID       int       `json:"pid"`
	StartedAt time.Time `json:"started_at"`
	SeenAt    time.Time `json:"seen_at"`
	Kinds     []string  `json:"kinds"`
	// Queues is empty if the worker serves all.
	Queues      []string `json:"queues"`
	Concurrency int      `json:"concurrency"`
	Running     int      `json:"running"`
	// Stuck counts slots held by handlers that ignored their cancellation.
	Stuck int `json:"stuck"`
}

// workers returns the live ones, by ID.
func workers(ctx context.Context, q *store.Queries) ([]Worker, error) {
	rows, err := q.AdminWorkers(ctx)
	return collect(rows, func(r store.AdminWorkersRow) Worker {
		return Worker{r.ID, r.Host, int(r.Pid), r.StartedAt, r.SeenAt, r.Kinds, r.Queues, int(r.Concurrency), int(r.Running), int(r.Stuck)}
	}), err
}
