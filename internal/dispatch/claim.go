package dispatch

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// claim is one claim statement and its reply.
type claim struct {
	params store.ClaimParams
	search search
	// filling is set if the claim is for the batches of one kind, and not for free slots.
	filling *gatherer
	sent    time.Time
	rows    []store.ClaimRow
}

func (c *claim) step(ctx context.Context) store.Step {
	return func(q *store.Queries) (err error) {
		c.rows, err = q.Claim(ctx, c.params)
		return err
	}
}

// stepForJob claims one given job in place of those that are next.
func (c *claim) stepForJob(ctx context.Context, jobID int64, kinds []string) store.Step {
	return func(q *store.Queries) error {
		rows, err := q.ClaimJob(ctx, store.ClaimJobParams{
			ID: jobID, Kinds: kinds, LeaseToken: c.params.LeaseToken, Owner: c.params.Owner, LeaseUs: c.params.LeaseUs,
		})
		for _, row := range rows {
			c.rows = append(c.rows, store.ClaimRow(row))
		}
		return err
	}
}

// full reports whether the claim took all that it could, in jobs or in bytes.
func (c *claim) full() bool { return len(c.rows) == int(c.params.Slots) || c.cut() }

// cut reports whether the size of their args left jobs out of the claim.
func (c *claim) cut() bool { return len(c.rows) > 0 && c.rows[0].ClaimCut }

// claimPace is what the last claims say about the next.
type claimPace struct {
	// size keeps a claim, whose reply carries the args, well within the lease and
	// the deadline, however large the args or slow the network.
	size batchsize.Size
	// fullInARow counts the claims that filled their slots. The last claim took
	// took, and ended at endedAt.
	fullInARow int
	took       time.Duration
	endedAt    time.Time
	// nextStartAt is when a rate that has just given a start gives the next. Scans
	// would find that too, but are too few for a fast rate.
	nextStartAt time.Time
}

func newClaimPace(budget time.Duration) claimPace {
	return claimPace{size: batchsize.New(1, maxBatch, budget), nextStartAt: never}
}

func (p *claimPace) note(c *claim) {
	p.endedAt = time.Now()
	p.took = p.endedAt.Sub(c.sent)
	p.size.Succeeded(len(c.rows), p.took)
	if c.cut() {
		p.size.Set(len(c.rows)) // so that the next claim locks no more than it can take
	}
	if p.fullInARow++; !c.full() {
		p.fullInARow = 0
	}
}

// claimable is how many jobs the worker could take now.
func (d *Dispatcher) claimable() int { return min(d.slots.free(), d.suspects.room()) }

func (d *Dispatcher) newClaim() *claim {
	// The jobs of one claim share a token. Choosing it here is what lets the
	// worker hand them back if the reply is lost.
	c := &claim{sent: time.Now(), params: store.ClaimParams{
		LeaseToken: lease.NewToken(), Owner: d.cfg.WorkerID, LeaseUs: d.cfg.Runner.Leases.Duration().Microseconds(),
		Slots: int32(min(d.claimable(), d.claims.size.Get())),
	}}
	if c.filling = d.batches.toFill(); c.filling != nil {
		c.params.Slots = int32(min(c.filling.wanted, d.suspects.room(), d.claims.size.Get()))
		c.search = d.cursors.planKind(&c.params, c.filling.source, c.sent)
		return c
	}
	c.search = d.cursors.plan(&c.params, c.sent)
	return c
}

// start runs the jobs of a claim that has committed, and plans the next poll.
func (d *Dispatcher) start(ctx context.Context, c *claim) {
	var forBatches []*store.ClaimRow
	for i := range c.rows {
		row := &c.rows[i]
		h := d.cfg.Handlers[row.Kind]
		if row.LimitKey != nil && h.Pace > 0 {
			d.claims.nextStartAt = clock.Earliest(d.claims.nextStartAt, time.Now().Add(h.Pace))
		}
		var x *execute.Execution
		group := d.suspects.groupSize(row.SharedCrashes)
		switch {
		// A suspect is a batch by itself, except for RunOne, whose crashes are staged.
		case h.Batching != nil && (group == noGroup || d.stopping):
			forBatches = append(forBatches, row)
			continue
		case d.suspects.full(group), c.filling != nil && !d.slots.hasRoom(c.filling.queue):
			d.lost.addUnstarted(lease.Claim{JobID: row.ID, FencingToken: row.FencingToken, LeaseToken: c.params.LeaseToken})
			continue
		case group == alone:
			// It is kept meanwhile, or every worker in turn would empty itself for it.
			x, d.suspects.begin = d.cfg.Runner.StartLater(ctx, h, c.rows[i:i+1], c.params.LeaseToken, c.sent)
			d.suspects.waiting = x
		default:
			x = d.cfg.Runner.Start(ctx, h, c.rows[i:i+1], c.params.LeaseToken, c.sent)
		}
		d.suspects.add(x, group)
		d.slots.take(x, d.cursors.advance(row, c.sent))
	}
	d.gather(ctx, c, forBatches)
	d.claims.note(c)
	if c.filling == nil {
		d.polls.afterClaim(len(c.rows), c.full())
	}
	// What an empty lane was given is left for the other due lanes.
	if c.markEmpty() && d.cursors.anyDue(c.sent) {
		d.polls.mayHaveWork = true
	}
	if !c.full() {
		d.cursors.restLimited(c.params.LimitedKinds, c.rows)
	}
}
