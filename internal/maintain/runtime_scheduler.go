package maintain

import (
	"context"
	"maps"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// One statement inserts about mostTicks jobs and mostTickBytes of args at most, so that claims do not wait long for the connection.
	mostTicks     = 500
	mostTickBytes = 4 << 20
	// sweepShare is how long a pass fires schedules before the other steps get their turn.
	sweepShare = 250 * time.Millisecond
	// noticePause is the least time between two log records of one event, since a cause can strike every schedule at once.
	noticePause = time.Second
)

// RuntimeScheduler fires the schedules that the application set at run time.
//
// It sweeps those that are due in batches, over as many passes as that takes. The
// sweep moves past a batch whether this worker fired it or not, so workers share
// the work, and no locked or broken schedule hides the others.
type RuntimeScheduler struct {
	conn   *conn.Dedicated
	report *report.Reporter
	wake   func()
	size   batchsize.Size

	sweep *tickSweep
	// skipped says until when each schedule that failed is left alone.
	skipped map[string]time.Time
	// The events that this step logs.
	failed, missed, duplicate notice
}

// tickSweep is one walk through the schedules that were due when it began.
type tickSweep struct {
	cursor store.DueRuntimeSchedulesParams
	// specs saves loading a time zone for every schedule.
	specs map[[2]string]parsedSpec
	fired bool
}

type parsedSpec struct {
	cron.Spec
	err error
}

// NewRuntimeScheduler returns the step. wake tells this worker that there may be new jobs.
func NewRuntimeScheduler(c *conn.Dedicated, r *report.Reporter, wake func()) *RuntimeScheduler {
	return &RuntimeScheduler{conn: c, report: r, wake: wake, size: batchsize.New(1, mostTicks, 200*time.Millisecond), skipped: map[string]time.Time{}}
}

// Run implements [Step].
func (s *RuntimeScheduler) Run(ctx context.Context, pass *Pass) {
	defer s.logNotices(ctx)
	if untilTick := store.Microseconds(pass.Due.NextRuntimeTickUs); untilTick > 0 {
		s.sweep = nil
		pass.RepeatWithin(untilTick)
		return
	}
	if s.sweep == nil {
		s.sweep = &tickSweep{specs: map[[2]string]parsedSpec{}}
		maps.DeleteFunc(s.skipped, func(_ string, until time.Time) bool { return time.Now().After(until) })
	}
	for began := time.Now(); time.Since(began) < sweepShare; {
		more, err := s.fireBatch(ctx)
		if err != nil {
			return // the connection has logged it, and the next pass goes on from the cursor
		}
		if !more {
			// What could not be fired is still due, and must not keep maintenance from sleeping.
			if s.sweep.fired {
				pass.RepeatWithin(0)
			}
			s.sweep = nil
			return
		}
	}
	pass.Behind = true
	pass.RepeatWithin(0)
}

// fireBatch takes the sweep one step on. Its error is about the connection.
func (s *RuntimeScheduler) fireBatch(ctx context.Context) (more bool, _ error) {
	cursor := &s.sweep.cursor
	cursor.Batch = int32(s.size.Get())
	var rows []store.DueRuntimeSchedulesRow
	if err := s.conn.Read(ctx, func(q *store.Queries) (err error) {
		rows, err = q.DueRuntimeSchedules(ctx, *cursor)
		return err
	}); err != nil || len(rows) == 0 {
		return false, err
	}
	if cursor.Until == nil {
		cursor.Until = &rows[0].Now
	}

	b := s.plan(rows)
	last, began := rows[b.covers-1], time.Now()
	switch err := s.fire(ctx, b); {
	case err == nil:
		s.size.Succeeded(b.covers, time.Since(began))
	case store.Code(err) == "" || store.Code(err) == store.CodeReadOnly:
		s.size.Failed(b.covers)
		return false, err
	case b.covers > 1:
		// Smaller batches close in on the schedule that is at fault.
		s.size.Failed(b.covers)
		return true, nil
	case store.Code(err) == store.CodeLockTimeout:
		s.skipped[last.Name] = time.Now().Add(busyPause)
	default:
		s.broken(last.Name, err)
	}
	cursor.AfterAt, cursor.AfterName = last.NextAt, last.Name
	return b.covers < len(rows) || len(rows) == int(cursor.Batch), nil
}

// batch is what to do about the first rows of a read.
type batch struct {
	covers int
	plan   store.TickPlan
	due    map[string]dueSchedule
}

type dueSchedule struct {
	store.DueRuntimeSchedulesRow
	ticks []time.Time
}

func (s *RuntimeScheduler) plan(rows []store.DueRuntimeSchedulesRow) batch {
	b := batch{plan: store.TickPlan{}, due: map[string]dueSchedule{}}
	jobs, bytes := 0, 0
	for _, row := range rows {
		if jobs >= mostTicks || bytes >= mostTickBytes {
			break
		}
		b.covers++
		if _, skipped := s.skipped[row.Name]; skipped {
			continue
		}
		spec := s.sweep.parse(row.Spec, row.Zone)
		if spec.err != nil {
			s.broken(row.Name, spec.err)
			continue
		}
		// The latest tick is never too late, or the end of a long sweep would lose its jobs.
		ticks, following := spec.Due(row.NextAt, row.Now, min(int(row.CatchUp), MaxCatchUp)+1)
		b.plan.Add(row, ticks, following)
		b.due[row.Name] = dueSchedule{row, ticks}
		jobs, bytes = jobs+len(ticks), bytes+len(ticks)*int(row.Bytes)
	}
	return b
}

func (w *tickSweep) parse(expr, zone string) parsedSpec {
	spec, ok := w.specs[[2]string{expr, zone}]
	if !ok {
		spec.Spec, spec.err = cron.Parse(expr, zone)
		w.specs[[2]string{expr, zone}] = spec
	}
	return spec
}

func (s *RuntimeScheduler) fire(ctx context.Context, b batch) error {
	plan, err := b.plan.Encode()
	if err != nil || len(b.plan) == 0 {
		return err
	}
	var fired []store.FireRuntimeSchedulesRow
	if err := s.conn.Write(ctx, func(q *store.Queries) (err error) {
		fired, err = q.FireRuntimeSchedules(ctx, plan)
		return err
	}); err != nil || len(fired) == 0 {
		return err
	}
	s.sweep.fired = true
	s.wake()
	for _, row := range fired {
		d := b.due[row.Name]
		if row.Duplicate {
			s.duplicate.add(d, nil)
		}
		if len(d.ticks) == 0 || d.ticks[0].After(d.NextAt) {
			s.missed.add(d, nil)
		}
	}
	return nil
}

func (s *RuntimeScheduler) broken(name string, err error) {
	s.failed.add(dueSchedule{DueRuntimeSchedulesRow: store.DueRuntimeSchedulesRow{Name: name}}, err)
	s.skipped[name] = time.Now().Add(brokenPause)
}

// notice gathers the schedules that one event has struck since it was last logged.
type notice struct {
	first    dueSchedule
	err      error
	count    int
	loggedAt time.Time
}

func (n *notice) add(d dueSchedule, err error) {
	if n.count++; n.count == 1 {
		n.first, n.err = d, err
	}
}

// take returns what was gathered and starts afresh, if it is time for a record.
func (n *notice) take() (taken notice, ok bool) {
	if n.count == 0 || time.Since(n.loggedAt) < noticePause {
		return taken, false
	}
	taken, *n = *n, notice{loggedAt: time.Now()}
	return taken, true
}

func (s *RuntimeScheduler) logNotices(ctx context.Context) {
	if n, ok := s.failed.take(); ok {
		s.report.ErrorContext(ctx, "schedule_failed", "schedule", n.first.Name, "error", n.err.Error(), "others", n.count-1)
	}
	if n, ok := s.missed.take(); ok {
		s.report.WarnContext(ctx, "ticks_skipped", "schedule", n.first.Name, "since", n.first.NextAt.UTC(), "catch_up", n.first.CatchUp, "others", n.count-1)
	}
	if n, ok := s.duplicate.take(); ok {
		s.report.InfoContext(ctx, "tick_duplicate", "schedule", n.first.Name, "tick", n.first.ticks[len(n.first.ticks)-1].UTC(), "others", n.count-1)
	}
}
