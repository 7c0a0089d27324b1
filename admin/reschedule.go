package admin

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Move is where [Reschedule] puts a job. At least one field must be set.
type Move struct {
	// RunAt must be in the future, or zero to keep the job's time.
	RunAt time.Time
	// Priority is from -1000 to 1000, or nil to keep the job's priority.
	Priority *int
}

// Reschedule moves a queued job to another time or priority, and keeps the note in its history.
// The job keeps its attempts, and its place among the jobs of an ordered key.
//
// A job in another state gives [ErrWrongState]. So does a new time for a waiting job, whose waits decide that.
func Reschedule(ctx context.Context, db DB, id int64, to Move, note string) error {
	switch {
	case to.RunAt.IsZero() && to.Priority == nil:
		return refuse(ErrInvalid, "give a new time, a new priority or both")
	case to.Priority != nil && (*to.Priority <= belowAll || *to.Priority >= aboveAll):
		return refuse(ErrInvalid, "priority %d must be from %d to %d", *to.Priority, belowAll+1, aboveAll-1)
	}
	if err := checkNote(note); err != nil {
		return err
	}
	_, err := write(ctx, db, func(q *store.Queries) (struct{}, error) { return struct{}{}, to.apply(ctx, q, id, note) })
	return err
}

func (m Move) apply(ctx context.Context, q *store.Queries, id int64, note string) error {
	if _, err := q.AdminLockJobs(ctx, []int64{id}); err != nil {
		return err
	}
	j, err := jobRow(ctx, q, id, false)
	if err != nil {
		return err
	}
	now, err := q.AdminNow(ctx)
	switch {
	case err != nil:
		return err
	case j.State != StateQueued:
		return refuse(ErrWrongState, "job %d is %s; only a queued job can be moved", id, j.State)
	case m.RunAt.IsZero():
	case j.Status == StatusWaiting:
		return refuse(ErrWrongState, "job %d is waiting, and its waits decide when it runs; only its priority can be changed", id)
	case !m.RunAt.After(now) || m.RunAt.Year() > 9998:
		return refuse(ErrInvalid, "the time %s must be in the future and before the year 9999", m.RunAt.Format(time.RFC3339))
	}
	params := store.AdminRescheduleParams{ID: id, RunAt: orNull(m.RunAt), Priority: j.Priority, Note: strings.TrimSpace(note)}
	var changes []string
	if !m.RunAt.IsZero() {
		changes = append(changes, fmt.Sprintf("time from %s to %s", j.RunAt.UTC().Format(time.RFC3339), m.RunAt.UTC().Format(time.RFC3339)))
	}
	if m.Priority != nil {
		params.Priority = int32(*m.Priority)
		changes = append(changes, fmt.Sprintf("priority from %d to %d", j.Priority, *m.Priority))
	}
	if err := q.AdminReschedule(ctx, params); err != nil {
		return err
	}
	if err := record(ctx, q, AuditEntry{Action: "reschedule", JobIDs: []int64{id}, Target: j.Kind, Detail: strings.Join(changes, ", "), Note: note}); err != nil {
		return err
	}
	return q.Wake(ctx, "work")
}
