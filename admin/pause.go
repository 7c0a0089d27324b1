package admin

import (
	"context"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Pause stops all workers from claiming the queue's jobs until the given time,
// or until [Resume] if it is zero. Running jobs go on, and enqueueing still
// works. Pausing again replaces the time. The queue need not exist yet.
func Pause(ctx context.Context, db DB, queue string, until time.Time) error {
	return pause(ctx, db, queue, until, true)
}

// PauseAtLeast is [Pause], except that it never shortens a pause. If one
// is in force that ends later, or only on [Resume], it gives [ErrWrongState].
func PauseAtLeast(ctx context.Context, db DB, queue string, until time.Time) error {
	return pause(ctx, db, queue, until, false)
}

func pause(ctx context.Context, db DB, queue string, until time.Time, mayShorten bool) error {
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
		changed, err := q.AdminPause(ctx, store.AdminPauseParams{Queue: queue, Until: orNull(until), MayShorten: mayShorten})
		if err != nil {
			return now, err
		}
		if changed == 0 {
			return now, refuse(ErrWrongState, "queue %q is already paused for longer than that, so nothing was changed", queue)
		}
		entry := AuditEntry{Action: "pause", Target: queue, Detail: "until resumed"}
		if !until.IsZero() {
			entry.Detail = "until " + until.UTC().Format(time.RFC3339)
		}
		if err := record(ctx, q, entry); err != nil {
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
		if err == nil && was {
			err = record(ctx, q, AuditEntry{Action: "resume", Target: queue})
		}
		if err != nil {
			return false, err
		}
		return was, q.Wake(ctx, "work")
	})
}

// addPauses marks the queued jobs whose queues are paused.
func addPauses(ctx context.Context, q *store.Queries, jobs []Job) error {
	pauses, err := q.AdminPauses(ctx, collect(jobs, func(j Job) string { return j.Queue }))
	for _, p := range pauses {
		for i := range jobs {
			if j := &jobs[i]; j.Queue == p.Queue && j.State == StateQueued {
				if j.Paused = true; p.PausedUntil.Unix() != 0 {
					j.PausedUntil = p.PausedUntil
				}
			}
		}
	}
	return err
}
