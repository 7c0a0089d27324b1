package worker

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/cron"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/enqueue"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Recurring says when a schedule enqueues its job.
type Recurring struct {
	// Name identifies the schedule in the database: 1 to 128 bytes. For
	// [Schedule], the default is the name of the kind.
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
	// With [SetSchedule], the latest tick always gets a job, and does not count.
	CatchUp int
	// RunOnStart also enqueues a job when Run or Drain starts, with that time as
	// its TickAt. Workers that start within a minute of one that did so add no
	// other, so a fleet that starts together makes one job. The ticks are unchanged.
	RunOnStart bool
}

// Schedule enqueues one job with these args at each tick, however many workers
// there are; the handler finds the tick's time in Job.TickAt. Call it before Run
// or Drain, which store the schedule or return what is wrong with it. The options
// may be [InQueue], [Priority], [MaxAttempts], [Metadata], [Tag] and [Unique]. The kind's
// enqueue middleware does not run.
//
// With [Unique], a tick gets no job while another job of the kind holds the key, so
// ticks do not pile up behind a pause or a slow run. Of several missed ticks, only
// the latest gets a job.
//
// Every worker fires every stored schedule, so w need not handle the kind, and a
// schedule outlives this call until an operator removes it. While deploys
// disagree, the definition is that of the live worker that started last.
func Schedule[T any](w *Worker, kind Kind[T], when Recurring, args T, opts ...Option) {
	when.Name = cmp.Or(when.Name, kind.Name)
	var s maintain.Schedule
	kind, err := kind.resolved()
	if err == nil {
		if s, err = kind.schedule(when, args, opts); err != nil {
			err = fmt.Errorf("fencepost: schedule %.140q: %w", when.Name, err)
		}
	}
	engine.Of(w).AddSchedule(s, err)
}

func (k Kind[T]) schedule(when Recurring, args T, opts []Option) (s maintain.Schedule, _ error) {
	var job NewJob
	spec, err := cron.Parse(when.Spec, when.Zone)
	err = errors.Join(err, input.Label("name", when.Name), between("CatchUp", when.CatchUp, 0, maintain.MaxCatchUp),
		k.build(&job, Item[T]{Args: args}, opts), new(job.stored()).Check())
	switch {
	case err != nil:
		return s, err
	case !job.options.RunAt.IsZero() || job.options.Delay != 0:
		return s, errors.New("RunAt and Delay do not apply; a scheduled job is due at its tick")
	case job.options.UniqueFor != 0 || job.options.Debounce:
		return s, errors.New("UniqueFor and Debounce do not apply; to skip a tick while the last job is unfinished, use Unique")
	case when.CatchUp*len(job.Args) > enqueue.MaxBatchBytes:
		return s, fmt.Errorf("CatchUp is %d and the args are %d bytes; together they may make %d bytes", when.CatchUp, len(job.Args), enqueue.MaxBatchBytes)
	}
	metadata, _ := json.Marshal(job.Metadata) // strings only
	return maintain.Schedule{Spec: spec, RunOnStart: when.RunOnStart, Row: store.DeclareScheduleParams{
		Name: when.Name, Spec: spec.String(), Zone: spec.Zone(), CatchUp: int32(when.CatchUp),
		Kind: k.Name, Queue: cmp.Or(job.options.Queue, k.Queue), Priority: int32(job.options.Priority),
		MaxAttempts: int32(cmp.Or(job.options.MaxAttempts, k.MaxAttempts)), LimitKey: job.options.LimitKey, UniqueKey: job.options.UniqueKey,
		Args: input.JSONB(string(job.Args)), Metadata: input.JSONB(string(metadata)), Tags: string(job.options.Tags),
	}}, nil
}
