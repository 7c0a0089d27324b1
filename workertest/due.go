package workertest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/store"
)

// MakeDue skips the wait for later work, so that the next Drain runs it. Every
// queued job becomes due now. Every schedule that is not paused enqueues the job of its
// next tick, with that time as its Job.TickAt, and moves on to the tick after. A declared
// schedule exists once a Drain or Run of its worker has stored it. A waiting workflow
// reaches its earliest deadline, which ends that sleep or times out that wait.
func MakeDue(ctx context.Context, pool *pgxpool.Pool) error {
	if pool == nil {
		return errors.New("workertest: the pool is nil")
	}
	q := store.On(pool)
	schedules, err := q.NextSchedules(ctx, store.NextSchedulesParams{Skipped: []string{}, Batch: math.MaxInt32})
	if err != nil {
		return fmt.Errorf("workertest: read the schedules: %w", err)
	}
	for _, s := range schedules {
		if err := fire(ctx, q, s); err != nil {
			return fmt.Errorf("workertest: schedule %q: %w", s.Name, err)
		}
	}
	if err := fireRuntime(ctx, q); err != nil {
		return fmt.Errorf("workertest: run-time schedules: %w", err)
	}
	if err := q.MakeDue(ctx); err != nil {
		return fmt.Errorf("workertest: make jobs due: %w", err)
	}
	return nil
}

func fire(ctx context.Context, q *store.Queries, s store.NextSchedulesRow) error {
	spec, err := cron.Parse(s.Spec, s.Zone)
	if err != nil {
		return err
	}
	// If this changes nothing, a worker has just fired the same tick.
	_, err = q.FireSchedule(ctx, store.FireScheduleParams{
		Name: s.Name, NextAt: s.NextAt, Spec: s.Spec, Zone: s.Zone, Ticks: []time.Time{s.NextAt}, Following: spec.Next(s.NextAt),
	})
	return err
}

func fireRuntime(ctx context.Context, q *store.Queries) error {
	endOfTime := time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)
	schedules, err := q.DueRuntimeSchedules(ctx, store.DueRuntimeSchedulesParams{Until: &endOfTime, Batch: math.MaxInt32})
	if err != nil {
		return err
	}
	plan := store.TickPlan{}
	for _, s := range schedules {
		spec, err := cron.Parse(s.Spec, s.Zone)
		if err != nil {
			return fmt.Errorf("%q: %w", s.Name, err)
		}
		plan.Add(s, []time.Time{s.NextAt}, spec.Next(s.NextAt))
	}
	encoded, err := plan.Encode()
	if err == nil {
		_, err = q.FireRuntimeSchedules(ctx, encoded)
	}
	return err
}
