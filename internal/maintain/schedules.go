package maintain

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/store"
)

// MaxCatchUp bounds the missed ticks of a schedule that still get a job.
const MaxCatchUp = 1000

// Schedule is a checked definition.
type Schedule struct {
	Spec cron.Spec
	Row  store.DeclareScheduleParams
	// RunOnStart is worker.Recurring.RunOnStart.
	RunOnStart bool
}

// scheduleDeclarer writes those of a worker's schedules whose definition is its to give.
type scheduleDeclarer struct {
	workerID  string
	schedules map[string]Schedule
	starting  bool

	mine []store.SchedulesToDeclareRow
}

// find returns the steps that find which schedules to write.
func (d *scheduleDeclarer) find(ctx context.Context) []store.Step {
	if len(d.schedules) == 0 {
		return nil
	}
	params := store.SchedulesToDeclareParams{Names: slices.Collect(maps.Keys(d.schedules)), Starting: d.starting, WorkerID: d.workerID}
	return []store.Step{func(q *store.Queries) (err error) {
		d.mine, err = q.SchedulesToDeclare(ctx, params)
		return err
	}}
}

func (d *scheduleDeclarer) declare(ctx context.Context, c *conn.Dedicated) error {
	// Sorted, so that all workers lock the rows in one order.
	slices.SortFunc(d.mine, func(a, b store.SchedulesToDeclareRow) int { return strings.Compare(a.Name, b.Name) })
	for some := range slices.Chunk(d.mine, scheduleBatch) {
		steps := make([]store.Step, 0, len(some))
		for _, found := range some {
			s := d.schedules[found.Name]
			row := s.Row
			row.WorkerID, row.Starting, row.NextAt = d.workerID, d.starting, s.Spec.Next(found.Since)
			steps = append(steps, func(q *store.Queries) error { return q.DeclareSchedule(ctx, row) })
			if d.starting && s.RunOnStart {
				steps = append(steps, func(q *store.Queries) error { return q.RunScheduleOnStart(ctx, row.Name) })
			}
		}
		if err := c.Write(ctx, steps...); err != nil {
			return err
		}
	}
	return nil
}
