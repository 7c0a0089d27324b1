package maintain

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// A batch shrinks while it holds the connection for longer than slowPrune, as
	// with large args or many ledger rows, and grows back when it is quick.
	minPruneBatch, maxPruneBatch = 10, 2000
	slowPrune                    = 50 * time.Millisecond
	// pruneSpell is how long pruning goes on before the rest of maintenance has its turn.
	pruneSpell = 200 * time.Millisecond
	// A sweep starts over, to find what it had to leave, only after revisitPerRow
	// for each such row and revisitShare times what its last fresh start took.
	revisitPerRow = 10 * time.Millisecond
	revisitShare  = 100
)

// Forever is the retention period that turns pruning off.
const Forever time.Duration = 1<<63 - 1

// Retention is a worker.Retention with its defaults filled in.
type Retention struct {
	Completed, Cancelled, Dead, Scoped time.Duration
}

// Pruner deletes what a [Retention] lets go, in rounds. A round goes on,
// batch by batch, until every sweep has reached the rows that are too young.
type Pruner struct {
	conn   *conn.Dedicated
	sweeps []*sweep
	every  time.Duration
	size   batchsize.Size

	// unfinished and untidy are what is left of the round; the next begins at roundAt.
	unfinished []*sweep
	untidy     bool
	roundAt    time.Time
}

// sweep walks one index from its oldest row.
type sweep struct {
	// state is that of the jobs to prune, or empty for ledger rows with a named scope.
	state string
	age   time.Duration

	afterTime time.Time
	afterID   int64
	// The cursor was last at the start at began, and goes back there after rest.
	began time.Time
	rest  time.Duration
}

// NewPruner returns a pruner that deletes what keep lets go.
func NewPruner(c *conn.Dedicated, keep Retention) *Pruner {
	p := &Pruner{conn: c, every: time.Minute, size: batchsize.New(minPruneBatch, maxPruneBatch, slowPrune)}
	for _, s := range []*sweep{
		{state: job.Completed, age: keep.Completed}, {state: job.Cancelled, age: keep.Cancelled},
		{state: job.Dead, age: keep.Dead}, {age: keep.Scoped},
	} {
		if s.age != Forever {
			p.sweeps, p.every = append(p.sweeps, s), min(p.every, s.age/2)
		}
	}
	return p
}

// Run implements [Step]. It uses the time that is left of the pass, so it comes last.
func (p *Pruner) Run(ctx context.Context, pass *Pass) { pass.RepeatWithin(p.prune(ctx, pass.NextAt)) }

// prune works on the round, if one is due, until about the deadline. It returns
// how soon it must be called again, which is not soon once the round is over.
func (p *Pruner) prune(ctx context.Context, deadline time.Time) time.Duration {
	now := time.Now()
	if !p.inRound() {
		if now.Before(p.roundAt) {
			return clock.Day
		}
		p.beginRound(now)
	}
	for {
		// Resting as long as the batch took leaves the dispatcher half of the connection.
		took := p.pruneBatch(ctx)
		if !p.inRound() {
			return clock.Day
		}
		if next := time.Now().Add(took); next.After(deadline) || next.Sub(now) > pruneSpell {
			return took
		}
		time.Sleep(took)
	}
}

func (p *Pruner) inRound() bool { return p.untidy || len(p.unfinished) > 0 }

func (p *Pruner) beginRound(now time.Time) {
	p.unfinished, p.untidy, p.roundAt = slices.Clone(p.sweeps), true, now.Add(p.every)
	for _, s := range p.sweeps {
		if now.Sub(s.began) >= min(s.rest, clock.Day) {
			*s = sweep{state: s.state, age: s.age, began: now}
		}
	}
}

// pruneBatch moves every unfinished sweep on, in one transaction, and returns
// how long that took the server.
func (p *Pruner) pruneBatch(ctx context.Context) time.Duration {
	batch := int32(p.size.Get())
	var tidied int32
	var tookUs int64
	var steps []store.Step
	results := make([]store.PruneJobsRow, len(p.unfinished))
	for i, s := range p.unfinished {
		steps = append(steps, s.step(ctx, batch, &results[i]))
	}
	if p.untidy {
		steps = append(steps, func(q *store.Queries) (err error) {
			tidied, err = q.Tidy(ctx, batch)
			return err
		})
	}
	if err := p.conn.Write(ctx, append(steps, func(q *store.Queries) (err error) {
		tookUs, err = q.TransactionAge(ctx)
		return err
	})...); err != nil {
		p.unfinished, p.untidy = nil, false
		p.size.Failed(int(batch))
		return 0
	}

	took := min(max(store.Microseconds(tookUs), 0), time.Second)
	var unfinished []*sweep
	for i, s := range p.unfinished {
		if s.advance(results[i], took); results[i].Seen >= batch {
			unfinished = append(unfinished, s)
		}
		if results[i].Deleted >= batch {
			// Jobs expire quickly, so a minute's worth would come as one long burst.
			p.roundAt = time.Now().Add(min(p.every, time.Second))
		}
	}
	p.unfinished, p.untidy = unfinished, tidied >= batch
	p.size.Succeeded(int(batch), took)
	return took
}

func (s *sweep) step(ctx context.Context, batch int32, result *store.PruneJobsRow) store.Step {
	return func(q *store.Queries) (err error) {
		if s.state == "" {
			row, err := q.PruneScoped(ctx, store.PruneScopedParams{AfterTime: s.afterTime, AgeUs: s.age.Microseconds(), Batch: batch})
			*result = store.PruneJobsRow(row)
			return err
		}
		*result, err = q.PruneJobs(ctx, store.PruneJobsParams{
			State: s.state, AfterTime: s.afterTime, AfterID: s.afterID, AgeUs: s.age.Microseconds(), Batch: batch,
		})
		return err
	}
}

func (s *sweep) advance(result store.PruneJobsRow, took time.Duration) {
	if s.rest == 0 {
		// A fresh start walks over dead index entries, which pile up under an old snapshot.
		s.rest = revisitShare * took
	}
	s.rest += time.Duration(result.Seen-result.Deleted) * revisitPerRow
	s.afterTime, s.afterID = result.AfterTime, result.AfterID
}
