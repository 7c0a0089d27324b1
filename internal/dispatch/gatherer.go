package dispatch

import (
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/execute"
)

const (
	// maxBatchBytes is about the most args that one batch holds.
	maxBatchBytes = 8 << 20
	// lookAhead is how many batches' worth of jobs a kind with keys gathers, to find those that belong together.
	lookAhead = 10
)

// source is a kind in a queue.
type source struct{ kind, queue string }

// gatherer forms the batches of one source from jobs that are claimed and have no slot yet.
type gatherer struct {
	source
	handler *execute.Handler

	// open has the batches that may still grow, oldest first, and byKey the same.
	open  []*batch
	byKey map[string]*batch
	// ready has those that only need a slot.
	ready []*batch
	// weight is that of all the batches, and wanted how much more the next claims should add.
	weight, wanted int
}

type batch struct {
	key      string
	attempts []*execute.Attempt
	weight   int
	since    time.Time
}

// weightOf is how many of a batch's places the job takes: more than one if its args are large.
func (g *gatherer) weightOf(a *execute.Attempt) int {
	return max(1, int(int64(g.handler.Batching.Size)*int64(len(a.Job.Args))/maxBatchBytes))
}

// add puts a job in the open batch of its key, or in a batch of its own if it has no key.
func (g *gatherer) add(a *execute.Attempt, key string, keyed bool, now time.Time) {
	weight := g.weightOf(a)
	g.weight, g.wanted = g.weight+weight, max(0, g.wanted-weight)
	if !keyed {
		g.ready = append(g.ready, &batch{attempts: []*execute.Attempt{a}, weight: weight, since: now})
		return
	}
	b := g.byKey[key]
	if b == nil {
		b = &batch{key: key, since: now}
		g.open, g.byKey[key] = append(g.open, b), b
	}
	b.attempts, b.weight = append(b.attempts, a), b.weight+weight
	if b.weight >= g.handler.Batching.Size {
		g.close(b)
	}
}

func (g *gatherer) close(b *batch) {
	i := slices.Index(g.open, b)
	g.open, g.ready = slices.Delete(g.open, i, i+1), append(g.ready, b)
	delete(g.byKey, b.key)
}

// want asks for enough jobs to give each of so many slots a full batch.
func (g *gatherer) want(slots int) {
	if g.handler.Batching.Key != nil {
		slots = max(slots, lookAhead)
	}
	g.wanted = max(0, slots*g.handler.Batching.Size-g.weight)
}

// next returns the batch that should start next, or nil, and from when.
func (g *gatherer) next(hurry bool) (*batch, time.Time) {
	switch {
	case len(g.ready) > 0:
		return g.ready[0], time.Time{}
	case len(g.open) == 0, g.wanted > 0:
		return nil, never
	case hurry, g.weight >= lookAhead*g.handler.Batching.Size:
		return g.open[0], time.Time{}
	}
	return g.open[0], g.open[0].since.Add(g.handler.Batching.Wait)
}

// take removes the batch that next returned.
func (g *gatherer) take(b *batch) {
	if len(g.ready) == 0 {
		g.close(b)
	}
	g.ready[0], g.ready, g.weight = nil, g.ready[1:], g.weight-b.weight
}
