package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const maxCatchUp = 1000

// Recurring says when a schedule enqueues its job.
type Recurring struct {
	// Name identifies the schedule in the database: 1 to 128 bytes. The default
	// is the name of the kind.
	Name string
	// Spec is five cron fields such as "30 2 * * mon-fri", a descriptor such as
	// "@daily", or an interval of a second or more such as "@every 5m". An
	// interval ticks at its multiples since the Unix epoch.
	Spec string
	// Zone is the IANA time zone of Spec. The default is UTC. A time of day that
	// a clock change skips ticks when the gap ends, and one that it repeats ticks
	// the first time. A Spec that covers every hour follows real time.
	Zone string
	// CatchUp is how many missed ticks still get a job, the latest ones, up to
	// 1,000. The default, zero, skips them. A tick is missed if no worker has
	// enqueued it within a minute, or by the next tick if that comes sooner.
	CatchUp int
}

// Schedule enqueues one job with these args at each tick, however many workers
// there are; the handler finds the tick's time in Job.TickAt. Call it before Run
// or Drain, which store the schedule or return what is wrong with it. The options
// may be [InQueue], [Priority], [MaxAttempts] and [Metadata]. The kind's enqueue
// middleware does not run.
//
// Every worker fires every stored schedule, so w need not handle the kind, and a
// schedule outlives this call until an operator removes it. While deploys
// disagree, the definition is that of the live worker that started last.
func Schedule[T any](w *Worker, kind Kind[T], when Recurring, args T, opts ...Option) {
	when.Name = cmp.Or(when.Name, kind.Name)
	var s *schedule
	kind, err := kind.resolved()
	if err == nil {
		if s, err = kind.schedule(when, args, opts); err != nil {
			err = fmt.Errorf("fencepost: schedule %.140q: %w", when.Name, err)
		}
	}
	w.register(func() error {
		switch {
		case err != nil:
			return err
		case w.schedules[when.Name] != nil:
			return fmt.Errorf("fencepost: schedule %q is registered twice; give each its own Recurring.Name", when.Name)
		}
		w.schedules[when.Name] = s
		return nil
	})
}

// schedule is a checked definition, without its type parameter.
type schedule struct {
	spec cron.Spec
	row  store.DeclareScheduleParams
}

func (k Kind[T]) schedule(when Recurring, args T, opts []Option) (*schedule, error) {
	var job NewJob
	spec, err := cron.Parse(when.Spec, when.Zone)
	err = errors.Join(err, input.Label("name", when.Name), between("CatchUp", when.CatchUp, 0, maxCatchUp),
		k.build(&job, Item[T]{Args: args}, opts), job.check())
	switch {
	case err != nil:
		return nil, err
	case !job.runAt.IsZero() || job.delay != 0:
		return nil, errors.New("RunAt and Delay do not apply; a scheduled job is due at its tick")
	case job.uniqueKey != "":
		return nil, errors.New("Unique, UniqueFor and Debounce do not apply; to keep runs from overlapping, set the kind's Limits.Concurrency to 1")
	case when.CatchUp*len(job.Args) > maxBatchBytes:
		return nil, fmt.Errorf("CatchUp is %d and the args are %d bytes; together they may make %d bytes", when.CatchUp, len(job.Args), maxBatchBytes)
	}
	metadata, _ := json.Marshal(job.Metadata) // strings only
	return &schedule{spec: spec, row: store.DeclareScheduleParams{
		Name: when.Name, Spec: spec.String(), Zone: spec.Zone(), CatchUp: int32(when.CatchUp),
		Kind: k.Name, Queue: cmp.Or(job.queue, k.Queue), Priority: int32(job.priority),
		MaxAttempts: int32(cmp.Or(job.maxAttempts, k.MaxAttempts)), LimitKey: job.limitKey,
		Args: string(job.Args), Metadata: string(metadata),
	}}, nil
}

// storeSchedules writes the run's schedules as it starts.
func (r *run) storeSchedules(ctx context.Context) error {
	if len(r.schedules) == 0 {
		return nil
	}
	var mine []store.SchedulesToDeclareRow
	err := r.control.write(ctx, r.findSchedules(ctx, true, &mine)...)
	if err == nil {
		err = r.declareSchedules(ctx, true, mine)
	}
	if err != nil {
		return fmt.Errorf("fencepost: store the schedules: %w", err)
	}
	return nil
}

// findSchedules returns the steps that find which schedules the run should write.
func (r *run) findSchedules(ctx context.Context, starting bool, mine *[]store.SchedulesToDeclareRow) []store.Step {
	if len(r.schedules) == 0 {
		return nil
	}
	params := store.SchedulesToDeclareParams{Names: slices.Collect(maps.Keys(r.schedules)), Starting: starting, WorkerID: r.id}
	return []store.Step{func(q *store.Queries) (err error) {
		*mine, err = q.SchedulesToDeclare(ctx, params)
		return err
	}}
}

func (r *run) declareSchedules(ctx context.Context, starting bool, mine []store.SchedulesToDeclareRow) error {
	// Sorted, so that all workers lock the rows in one order.
	slices.SortFunc(mine, func(a, b store.SchedulesToDeclareRow) int { return strings.Compare(a.Name, b.Name) })
	for some := range slices.Chunk(mine, scheduleBatch) {
		steps := make([]store.Step, len(some))
		for i, found := range some {
			s := r.schedules[found.Name]
			row := s.row
			row.WorkerID, row.Starting, row.NextAt = r.id, starting, s.spec.Next(found.Since)
			steps[i] = func(q *store.Queries) error { return q.DeclareSchedule(ctx, row) }
		}
		if err := r.control.write(ctx, steps...); err != nil {
			return err
		}
	}
	return nil
}
