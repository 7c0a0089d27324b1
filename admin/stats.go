package admin

import (
	"context"
	"strconv"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Count is a number that is exact unless it was too large to count quickly.
type Count struct {
	N         int64 `json:"n"`
	Estimated bool  `json:"estimated"`
}

// String returns the number, after a "~" if it is an estimate.
func (c Count) String() string {
	if c.Estimated {
		return "~" + strconv.FormatInt(c.N, 10)
	}
	return strconv.FormatInt(c.N, 10)
}

// Add returns the sum, which is an estimate if either part is.
func (c Count) Add(other Count) Count { return Count{c.N + other.N, c.Estimated || other.Estimated} }

// Queue is the state of one queue.
type Queue struct {
	Name string `json:"name"`
	// Due counts queued jobs whose time has come, also those that a limit or a pause
	// holds back. Scheduled counts those with a later time, except for Waiting.
	Due       Count `json:"due"`
	Scheduled Count `json:"scheduled"`
	Running   Count `json:"running"`
	Dead      Count `json:"dead"`
	// OldestWait is how long the oldest due job has been due. It may be too low
	// if the job's kind has limits and Due is an estimate.
	OldestWait time.Duration `json:"oldest_wait_ns"`
	Paused     bool          `json:"paused"`
	// PausedUntil is zero if the pause lasts until [Resume].
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// Retrying is the part of Scheduled that has failed an attempt.
	Retrying Count `json:"retrying"`
	// Waiting counts queued jobs that sleep, or wait for a signal or for their children.
	Waiting Count `json:"waiting"`
}

// Unserved is a kind with due jobs in a queue where no live worker handles it.
type Unserved struct {
	Kind       string        `json:"kind"`
	Queue      string        `json:"queue"`
	Due        Count         `json:"due"`
	OldestWait time.Duration `json:"oldest_wait_ns"`
}

// Overview is the state of the queues and the fleet, each list sorted by name.
type Overview struct {
	// At is the database's time.
	At time.Time `json:"at"`
	// Queues holds those with unfinished or dead jobs, a pause, a kind that a
	// worker has declared, or activity in the last hour.
	Queues   []Queue    `json:"queues"`
	Workers  []Worker   `json:"workers"`
	Unserved []Unserved `json:"unserved"`
}

// Stats returns the state of the queues and the fleet.
func Stats(ctx context.Context, db DB) (Overview, error) {
	return read(ctx, db, func(q *store.Queries) (o Overview, err error) {
		c, err := countJobs(ctx, q)
		if err != nil {
			return o, err
		}
		if o.Workers, err = workers(ctx, q); err != nil {
			return o, err
		}
		if o.At, err = q.AdminNow(ctx); err != nil {
			return o, err
		}
		claimed, err := c.byClaimingQueue(ctx, q)
		if err != nil {
			return o, err
		}
		known, err := q.AdminKnownQueues(ctx)
		o.Queues, o.Unserved = c.queues(known, o.At), claimed.unserved(o.Workers, o.At)
		return o, err
	})
}
