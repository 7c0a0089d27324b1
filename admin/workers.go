package admin

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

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

func checkWorkers(ctx context.Context, db DB) ([]Finding, error) {
	return read(ctx, db, func(q *store.Queries) ([]Finding, error) {
		fleet, err := workers(ctx, q)
		if err != nil || len(fleet) > 0 {
			return nil, err
		}
		known, err := q.AdminKnownQueues(ctx)
		if len(known) == 0 {
			return nil, err
		}
		return []Finding{warning("Start a worker. If one should be running, read its log.", "no worker is live, so no job will start and no schedule will tick")}, err
	})
}
