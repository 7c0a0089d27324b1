package maintain

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	scheduleBatch = 100
	// tickGrace is how late a tick may be enqueued before it counts as missed.
	tickGrace = time.Minute
	// A schedule is left alone for busyPause when another transaction has it, and
	// for brokenPause when this worker cannot fire it.
	busyPause   = 500 * time.Millisecond
	brokenPause = 15 * time.Second
)

// Scheduler fires the stored schedules, whichever worker declared them.
type Scheduler struct {
	Conn   *conn.Dedicated
	Report *report.Reporter
	// Wake tells this worker that there may be new jobs.
	Wake func()

	// skipped says until when each schedule is left alone, so that it neither
	// hides the others nor keeps maintenance from sleeping.
	skipped map[string]time.Time
}

// Run implements [Step].
func (s *Scheduler) Run(ctx context.Context, pass *Pass) {
	if s.skipped == nil {
		s.skipped = map[string]time.Time{}
		s.warnOfSpecs(ctx)
	}
	untilTick := store.Microseconds(pass.Due.NextTickUs)
	if untilTick <= 0 {
		untilTick = s.fire(ctx)
	}
	pass.RepeatWithin(untilTick)
}

// warnOfSpecs logs the stored expressions that classic cron would read differently.
func (s *Scheduler) warnOfSpecs(ctx context.Context) {
	var rows []store.ScheduleSpecsRow
	_ = s.Conn.Read(ctx, func(q *store.Queries) (err error) { // the connection logs a failure
		rows, err = q.ScheduleSpecs(ctx)
		return err
	})
	for _, row := range rows {
		if spec, err := cron.Parse(row.Spec, row.Zone); err == nil && spec.Warning() != "" {
			s.Report.WarnContext(ctx, "schedule_ambiguous", "schedule", row.Name, "hint", spec.Warning())
		}
	}
}

// fire enqueues the ticks of one batch of schedules, and returns the time until the next tick.
func (s *Scheduler) fire(ctx context.Context) time.Duration {
	maps.DeleteFunc(s.skipped, func(_ string, until time.Time) bool { return time.Now().After(until) })
	params := store.NextSchedulesParams{Skipped: slices.AppendSeq([]string{}, maps.Keys(s.skipped)), Batch: scheduleBatch}
	var rows []store.NextSchedulesRow
	if err := s.Conn.Read(ctx, func(q *store.Queries) (err error) {
		rows, err = q.NextSchedules(ctx, params)
		return err
	}); err != nil {
		return clock.Day
	}

	read, wait := time.Now(), clock.Day
	for _, row := range rows {
		if row.NextAt.After(row.Now) {
			return min(wait, row.NextAt.Sub(row.Now)) - time.Since(read)
		}
		// Rows that are slow to fire must not keep the worker from its heartbeat.
		if time.Since(read) > time.Second {
			return 0
		}
		following, err := s.fireOne(ctx, row)
		if err != nil {
			return clock.Day
		}
		wait = min(wait, following.Sub(row.Now))
	}
	if len(rows) == scheduleBatch {
		return 0
	}
	return wait - time.Since(read)
}

// fireOne returns when to look at the schedule again, by the database clock. Its
// error is about the connection; a fault of the schedule's own is logged.
func (s *Scheduler) fireOne(ctx context.Context, row store.NextSchedulesRow) (time.Time, error) {
	spec, err := cron.Parse(row.Spec, row.Zone)
	if err != nil {
		return s.broken(ctx, row, err), nil
	}
	params := store.FireScheduleParams{Name: row.Name, NextAt: row.NextAt, Spec: row.Spec, Zone: row.Zone}
	params.Ticks, params.Following = dueTicks(spec, row)
	var result store.FireScheduleRow
	err = s.Conn.Write(ctx, func(q *store.Queries) (err error) {
		result, err = q.FireSchedule(ctx, params)
		return err
	})
	switch code := store.Code(err); {
	case err != nil && (code == "" || code == store.CodeReadOnly):
		return time.Time{}, err
	case err != nil:
		return s.broken(ctx, row, err), nil
	case !result.Fired:
		s.skipped[row.Name] = time.Now().Add(busyPause)
		return params.Following, nil
	}
	if result.Duplicate {
		s.Report.InfoContext(ctx, "tick_duplicate", "schedule", row.Name, "tick", params.Ticks[len(params.Ticks)-1].UTC())
	} else {
		s.Wake()
	}
	if len(params.Ticks) == 0 || params.Ticks[0].After(row.NextAt) {
		s.Report.WarnContext(ctx, "ticks_skipped", "schedule", row.Name, "since", row.NextAt.UTC(), "catch_up", row.CatchUp)
	}
	return params.Following, nil
}

func (s *Scheduler) broken(ctx context.Context, row store.NextSchedulesRow, err error) time.Time {
	s.Report.ErrorContext(ctx, "schedule_failed", "schedule", row.Name, "error", err.Error())
	s.skipped[row.Name] = time.Now().Add(brokenPause)
	return row.Now.Add(brokenPause)
}

// dueTicks returns the ticks that get a job, oldest first, and the first tick still to come.
func dueTicks(spec cron.Spec, row store.NextSchedulesRow) (ticks []time.Time, following time.Time) {
	catchUp := min(int(row.CatchUp), MaxCatchUp)
	ticks, following = spec.Due(row.NextAt, row.Now, catchUp+1)
	// Only the latest can be on time. If it is missed too, it counts against CatchUp.
	if len(ticks) > catchUp && row.Now.Sub(ticks[catchUp]) > tickGrace {
		ticks = ticks[1:]
	}
	return ticks, following
}
