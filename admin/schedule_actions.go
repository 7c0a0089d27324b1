package admin

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/store"
)

// PauseSchedule stops a schedule until [ResumeSchedule], and reports whether that changed
// anything. The ticks in between never get a job. The pause outlasts deploys and changes
// of the schedule, and jobs that are already enqueued go on.
func PauseSchedule(ctx context.Context, db DB, ref ScheduleRef) (changed bool, err error) {
	return actOnSchedule(ctx, db, ref, func(q *store.Queries, s Schedule) (bool, error) {
		if !s.PausedAt.IsZero() {
			return false, nil
		}
		if err := record(ctx, q, AuditEntry{Action: "pause_schedule", Target: s.Name, Detail: s.Source}); err != nil {
			return false, err
		}
		if s.Source == SourceRuntime {
			return q.PauseRuntimeSchedule(ctx, s.Name)
		}
		return true, q.AdminPauseDeclared(ctx, s.Name)
	})
}

// ResumeSchedule lets a paused schedule go on from its next tick, and reports whether it was paused.
func ResumeSchedule(ctx context.Context, db DB, ref ScheduleRef) (changed bool, err error) {
	return actOnSchedule(ctx, db, ref, func(q *store.Queries, s Schedule) (bool, error) {
		if s.PausedAt.IsZero() {
			return false, nil
		}
		spec, err := cron.Parse(s.Spec, s.Zone)
		if err != nil {
			return false, refuse(ErrWrongState, "the next tick of schedule %q cannot be worked out here: %v", s.Name, err)
		}
		now, err := q.AdminNow(ctx)
		if err == nil {
			err = record(ctx, q, AuditEntry{Action: "resume_schedule", Target: s.Name, Detail: s.Source})
		}
		if err != nil {
			return false, err
		}
		next := spec.Next(now)
		if s.Source == SourceRuntime {
			return q.ResumeRuntimeSchedule(ctx, store.ResumeRuntimeScheduleParams{Name: s.Name, Spec: s.Spec, Zone: s.Zone, NextAt: next.UTC().Format(time.RFC3339Nano)})
		}
		return true, q.AdminResumeDeclared(ctx, store.AdminResumeDeclaredParams{Name: s.Name, NextAt: next})
	})
}

// RunSchedule enqueues one extra job of a schedule, paused or not, and returns the job's id.
// Its TickAt is the present time, and the schedule's ticks are unchanged.
//
// Pass the schedule as it was read; its Name, Source and RanAt count. If it has been run this way
// since, the error is [ErrStale], so two operators or two clicks make one job. If another job
// holds the schedule's unique key, the error is [ErrDuplicate].
func RunSchedule(ctx context.Context, db DB, seen Schedule) (jobID int64, err error) {
	return actOnSchedule(ctx, db, ScheduleRef{seen.Name, seen.Source}, func(q *store.Queries, s Schedule) (int64, error) {
		if !s.RanAt.Equal(seen.RanAt) {
			return 0, refuse(ErrStale, "schedule %q has been run since you looked, at %s, so no other job was added", s.Name, s.RanAt.UTC().Format(time.RFC3339))
		}
		run := q.AdminRunDeclared
		if s.Source == SourceRuntime {
			run = q.AdminRunRuntime
		}
		id, err := run(ctx, s.Name)
		if errors.Is(err, pgx.ErrNoRows) {
			return 0, refuse(ErrDuplicate, "a job of kind %q holds the unique key of schedule %q, so none was added", s.Kind, s.Name)
		}
		if err != nil {
			return 0, err
		}
		return id, record(ctx, q, AuditEntry{Action: "run_schedule", Target: s.Name, Detail: s.Source, JobIDs: []int64{id}})
	})
}

// actOnSchedule calls act with the schedule locked.
func actOnSchedule[T any](ctx context.Context, db DB, ref ScheduleRef, act func(*store.Queries, Schedule) (T, error)) (zero T, _ error) {
	ref, err := ref.checked()
	if err != nil {
		return zero, err
	}
	return write(ctx, db, func(q *store.Queries) (T, error) {
		if err := q.AdminLockSchedule(ctx, store.AdminLockScheduleParams{Name: ref.Name, Declared: ref.Source != SourceRuntime, Runtime: ref.Source != SourceDeclared}); err != nil {
			return zero, err
		}
		s, err := ref.load(ctx, q)
		if err != nil {
			return zero, err
		}
		return act(q, s)
	})
}

// RemoveSchedule deletes a declared schedule, or returns [ErrNotFound]. The jobs that it
// made stay. A program that still declares it brings it back when it next starts.
func RemoveSchedule(ctx context.Context, db DB, name string) error {
	_, err := actOnSchedule(ctx, db, ScheduleRef{name, SourceDeclared}, func(q *store.Queries, s Schedule) (int64, error) {
		if err := record(ctx, q, AuditEntry{Action: "remove_schedule", Target: s.Name, Detail: s.Source}); err != nil {
			return 0, err
		}
		return q.AdminRemoveSchedule(ctx, s.Name)
	})
	return err
}

// RemoveRuntimeSchedule is worker.RemoveSchedule for an operator: it is kept in the audit log.
// An unknown name gives [ErrNotFound].
func RemoveRuntimeSchedule(ctx context.Context, db DB, name string) error {
	_, err := actOnSchedule(ctx, db, ScheduleRef{name, SourceRuntime}, func(q *store.Queries, s Schedule) (bool, error) {
		if err := record(ctx, q, AuditEntry{Action: "remove_schedule", Target: s.Name, Detail: s.Source}); err != nil {
			return false, err
		}
		return q.RemoveRuntimeSchedule(ctx, s.Name)
	})
	return err
}
