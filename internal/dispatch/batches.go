package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// batches holds the jobs of batch kinds between their claim and their slot.
//
// Such a job competes for a slot in a claim like any other, so priorities and the
// sharing among queues hold. The next claims then read only its source, to fill the batch.
type batches struct {
	gatherers []*gatherer
	// readyAt is when a batch that has a free slot will have waited long enough.
	readyAt time.Time
	// hurry starts batches without their Wait, and closed hands their jobs back.
	hurry, closed bool
	// keyFuncs calls the user's GroupBy, which must not hold up outcomes.
	keyFuncs *report.Caller
}

func newBatches() batches {
	return batches{readyAt: never, keyFuncs: &report.Caller{Name: "GroupBy", Patience: keyPatience}}
}

// gatherer finds or adds the gatherer of a kind in a queue.
func (b *batches) gatherer(h *execute.Handler, queue string) *gatherer {
	s := source{h.Name, queue}
	if i := slices.IndexFunc(b.gatherers, func(g *gatherer) bool { return g.source == s }); i >= 0 {
		return b.gatherers[i]
	}
	b.gatherers = append(b.gatherers, &gatherer{source: s, handler: h, byKey: map[string]*batch{}})
	return b.gatherers[len(b.gatherers)-1]
}

// toFill returns the gatherer that the next claim is for, or nil.
func (b *batches) toFill() *gatherer {
	if i := slices.IndexFunc(b.gatherers, func(g *gatherer) bool { return g.wanted > 0 }); i >= 0 {
		return b.gatherers[i]
	}
	return nil
}

// planKind is plan for a claim that reads one source.
func (c *cursors) planKind(p *store.ClaimParams, from source, now time.Time) search {
	s := search{slots: c.slots, quotas: map[string]int32{from.queue: p.Slots}}
	var chain []*lane
	for _, l := range c.lanes {
		if (source{l.kind, l.queue}) == from && !now.Before(l.dueAt) && len(chain) < int(p.Slots) {
			chain = append(chain, l)
		}
	}
	if len(chain) > 0 {
		s.chains = [][]*lane{chain}
	}
	s.describe(p)
	if c.limited[from.kind] != nil {
		p.LimitedKinds, p.LimitedFreeSlots, p.LimitedSlotsHeld = []string{from.kind}, []int32{p.Slots}, []float64{c.slots.rank(from.queue)}
	}
	return s
}

// gather puts a claim's jobs of batch kinds in their batches.
func (d *Dispatcher) gather(ctx context.Context, c *claim, rows []*store.ClaimRow) {
	keys, slotsWon := d.groupKeys(rows), map[*gatherer]int{}
	for i, row := range rows {
		h := d.cfg.Handlers[row.Kind]
		g := d.batches.gatherer(h, d.cursors.advance(row, c.sent))
		g.add(d.cfg.Runner.Hold(ctx, row, c.params.LeaseToken, c.sent), keys[i].text, keys[i].found || h.Batching.Key == nil, time.Now())
		slotsWon[g]++
	}
	switch {
	case c.filling != nil && len(rows) == 0:
		c.filling.wanted = 0
	case c.filling == nil && !d.stopping:
		for g, slots := range slotsWon {
			g.want(slots)
		}
	}
}

type groupKey struct {
	text  string
	found bool
}

// groupKeys finds no key for any job while a GroupBy is blocked.
func (d *Dispatcher) groupKeys(rows []*store.ClaimRow) []groupKey {
	keyOf := func(row *store.ClaimRow) func([]byte) (string, bool) { return d.cfg.Handlers[row.Kind].Batching.Key }
	keys := make([]groupKey, len(rows))
	if slices.ContainsFunc(rows, func(row *store.ClaimRow) bool { return keyOf(row) != nil }) && !d.batches.keyFuncs.Try(func() {
		for i, row := range rows {
			if key := keyOf(row); key != nil {
				keys[i].text, keys[i].found = key(row.Args)
			}
		}
	}) {
		return make([]groupKey, len(rows))
	}
	return keys
}

// regroup puts first in line the jobs of a failed batch that must run again.
func (d *Dispatcher) regroup(x *execute.Execution, queue string) {
	var parts [execute.SecondHalf + 1][]*execute.Attempt
	for _, a := range x.Attempts {
		if a.Regroup != 0 {
			parts[a.Regroup] = append(parts[a.Regroup], a)
		}
	}
	for _, attempts := range slices.Backward(parts[:]) {
		if len(attempts) > 0 {
			g := d.batches.gatherer(x.Handler(), queue)
			g.ready, g.weight = slices.Insert(g.ready, 0, &batch{attempts: attempts, weight: len(attempts)}), g.weight+len(attempts)
		}
	}
}

// startBatches gives free slots to the batches that are ready, oldest first.
func (d *Dispatcher) startBatches(ctx context.Context) {
	bs := &d.batches
	// A suspect that must run alone may hold the slot that they would wait for.
	if bs.closed || d.suspects.waiting != nil {
		d.handBackGathered()
	}
	for bs.readyAt = never; len(bs.gatherers) > 0; {
		var from *gatherer
		var first *batch
		now := time.Now()
		for _, g := range bs.gatherers {
			switch b, at := g.next(bs.hurry); {
			case b == nil || !d.slots.hasRoom(g.queue):
			case now.Before(at):
				bs.readyAt = clock.Earliest(bs.readyAt, at)
			case first == nil || b.since.Before(first.since):
				from, first = g, b
			}
		}
		if first == nil {
			break
		}
		from.take(first)
		if attempts := d.endLost(first.attempts); len(attempts) > 0 {
			d.slots.take(d.cfg.Runner.StartBatch(ctx, from.handler, attempts), from.queue)
		}
		bs.readyAt = never
	}
	bs.gatherers = slices.DeleteFunc(bs.gatherers, func(g *gatherer) bool { return g.weight == 0 && g.wanted == 0 })
}

// endLost ends the attempts that lost their job while they waited, and returns the others.
func (d *Dispatcher) endLost(attempts []*execute.Attempt) []*execute.Attempt {
	return slices.DeleteFunc(attempts, func(a *execute.Attempt) bool {
		lost := a.Lost()
		if lost {
			d.end(a, "")
		}
		return lost
	})
}

// handBackGathered gives up the jobs that have no slot, without spending their attempts.
func (d *Dispatcher) handBackGathered() {
	for _, g := range d.batches.gatherers {
		for _, b := range slices.Concat(g.ready, g.open) {
			for _, a := range b.attempts {
				a.MarkEnding()
				a.Release()
				d.lost.addUnstarted(lease.Claim{JobID: a.JobID, FencingToken: a.FencingToken, LeaseToken: a.LeaseToken})
			}
		}
	}
	d.batches.gatherers = nil
}
