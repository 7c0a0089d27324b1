package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// ErrScheduleNotFound means that [SetSchedule] has stored no schedule of that name. It leaves a transaction usable.
var ErrScheduleNotFound = errors.New("there is no such run-time schedule")

// SetSchedule creates or replaces the run-time schedule when.Name, such as one
// customer's. If db is a transaction, the change holds exactly when that commits.
// Bad input is refused before any SQL runs, so a transaction stays usable.
//
// It is [Schedule] without a deploy, with these differences. Name is required, and
// RunOnStart is refused. Names are apart from those of [Schedule], so neither
// replaces the other. The latest tick gets its job however late that is, and
// CatchUp counts the ticks before it.
//
// A replaced schedule stays paused if it was, and keeps its next tick unless Spec
// or Zone has changed. Jobs that are already enqueued do not change.
func SetSchedule[T any](ctx context.Context, db DB, kind Kind[T], when Recurring, args T, opts ...Option) error {
	kind, err := kind.resolved()
	if err != nil {
		return err
	}
	return changeSchedule(ctx, db, "set", when.Name, func(q *store.Queries) (bool, error) {
		if when.RunOnStart {
			return false, errors.New("RunOnStart does not apply; to run the job now, enqueue it too")
		}
		s, err := kind.schedule(when, args, opts)
		if err != nil {
			return false, err
		}
		stored, err := q.FindRuntimeSchedule(ctx, when.Name)
		if err != nil {
			return false, err
		}
		row := s.Row
		row.Args = crypt.EncryptJSON(effect.KeysFor(ctx, db), row.Args)
		return q.SetRuntimeSchedule(ctx, store.SetRuntimeScheduleParams{
			Name: row.Name, Spec: row.Spec, Zone: row.Zone, CatchUp: row.CatchUp, NextAt: firstTick(s.Spec, stored),
			Kind: row.Kind, Queue: row.Queue, Priority: row.Priority, MaxAttempts: row.MaxAttempts,
			LimitKey: row.LimitKey, UniqueKey: row.UniqueKey, Args: row.Args, Metadata: row.Metadata, Tags: row.Tags,
		})
	})
}

// PauseSchedule stops a run-time schedule until [ResumeSchedule], or returns
// [ErrScheduleNotFound]. The ticks in between never get a job. Pausing twice is harmless.
func PauseSchedule(ctx context.Context, db DB, name string) error {
	return changeSchedule(ctx, db, "pause", name, func(q *store.Queries) (bool, error) { return q.PauseRuntimeSchedule(ctx, name) })
}

// ResumeSchedule lets a paused run-time schedule go on from its next tick, or
// returns [ErrScheduleNotFound]. One that is not paused stays as it is.
func ResumeSchedule(ctx context.Context, db DB, name string) error {
	return changeSchedule(ctx, db, "resume", name, func(q *store.Queries) (bool, error) {
		// It goes round again only if another transaction changed the schedule between the two queries.
		for {
			stored, err := q.FindRuntimeSchedule(ctx, name)
			if err != nil || stored.Spec == "" {
				return false, err
			}
			spec, err := cron.Parse(stored.Spec, stored.Zone)
			if err != nil {
				return false, err
			}
			params := store.ResumeRuntimeScheduleParams{Name: name, Spec: stored.Spec, Zone: stored.Zone, NextAt: firstTick(spec, stored)}
			if found, err := q.ResumeRuntimeSchedule(ctx, params); found || err != nil {
				return found, err
			}
		}
	})
}

// RemoveSchedule deletes a run-time schedule, or returns [ErrScheduleNotFound]. The jobs that it made stay.
func RemoveSchedule(ctx context.Context, db DB, name string) error {
	return changeSchedule(ctx, db, "remove", name, func(q *store.Queries) (bool, error) { return q.RemoveRuntimeSchedule(ctx, name) })
}

func changeSchedule(ctx context.Context, db DB, verb, name string, change func(*store.Queries) (found bool, err error)) error {
	err := input.Label("name", name)
	if db == nil {
		err = errors.New("db is nil")
	}
	found := false
	if err == nil {
		found, err = change(store.OneRow(db))
	}
	switch {
	case found && err == nil:
		return nil
	case err == nil:
		err = ErrScheduleNotFound
	case store.SchemaMissing(err):
		err = fmt.Errorf("%s: %w", store.SchemaFor(ctx, db).Missing(), err)
	}
	return fmt.Errorf("fencepost: %s schedule %.140q: %w", verb, name, err)
}

// firstTick goes by the database's clock, as the workers do.
func firstTick(spec cron.Spec, stored store.FindRuntimeScheduleRow) string {
	return spec.Next(time.UnixMicro(stored.SinceUs)).UTC().Format(time.RFC3339Nano)
}
