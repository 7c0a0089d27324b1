package check

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// stay is a span in which a job certainly counted against some limit.
type stay struct {
	job int64
	Span
}

// checkOverlap allows at most limit of the stays at any moment.
func (c *checker) checkOverlap(rule Rule, what string, stays []stay, limit int) {
	slices.SortFunc(stays, func(a, b stay) int { return a.From.Compare(b.From) })
	var open []stay
	for _, s := range stays {
		if !s.To.After(s.From) {
			continue
		}
		open = append(slices.DeleteFunc(open, func(o stay) bool { return !o.To.After(s.From) }), s)
		if len(open) > limit {
			c.fail(rule, "%s: job %d joined job %d at %s, making %d where %d are allowed", what, s.job, open[0].job, clock(s.From), len(open), limit)
		}
	}
}

// checkUnique allows one queued or running job for a key, and a duplicate only of such a job.
func (c *checker) checkUnique() {
	since := map[int64]time.Time{}
	for _, o := range c.Orders {
		switch {
		case o.Duplicate && (o.Kind != Refresh || c.key(o.Job) != o.Key):
			c.fail(UniqueJobs, "order %d, key %q was called a duplicate of job %d, key %q", o.Ref, o.Key, o.Job, c.key(o.Job))
		case o.Kind == Refresh && !o.Duplicate:
			since[o.Job] = o.Committed
		}
	}
	live := func(state string) bool { return state == "queued" || state == "running" }
	stays := map[string][]stay{}
	for _, t := range c.Transitions {
		from, unique := since[t.Job]
		switch {
		case !unique || live(t.Was) == live(t.State):
		case live(t.State):
			since[t.Job] = t.At
		default:
			stays[c.key(t.Job)] = append(stays[c.key(t.Job)], stay{t.Job, Span{from, t.At}})
		}
	}
	for key, twins := range stays {
		c.checkOverlap(UniqueJobs, "key "+key, twins, 1)
	}
}

func (c *checker) checkLimits() {
	var starts, all []stay
	exports, postings := map[string][]stay{}, map[string][]stay{}
	for _, l := range c.leases {
		held := stay{l.job, Span{l.began, slices.MinFunc([]time.Time{l.ended, l.expires}, time.Time.Compare)}}
		switch key := c.key(l.job); c.kind(l.job) {
		case Export:
			starts = append(starts, stay{l.job, Span{l.asked, l.began}})
			all, exports[key] = append(all, held), append(exports[key], held)
		case Posting:
			postings[key] = append(postings[key], held)
		}
	}
	c.checkOverlap(LimitsKept, "exports", all, c.Rules.Concurrency)
	for key, stays := range exports {
		c.checkOverlap(LimitsKept, "exports of "+key, stays, c.Rules.KeyConcurrency)
	}
	for key, stays := range postings {
		c.checkOverlap(LimitsKept, "postings of "+key, stays, 1)
	}
	c.checkRate(starts)
}

// checkRate allows Burst + t×Rate starts in any time t. A start is only known to lie within its
// span, so every run of starts is given the longest time that it could have taken.
func (c *checker) checkRate(starts []stay) {
	slices.SortFunc(starts, func(a, b stay) int { return a.From.Compare(b.From) })
	earned := func(t time.Time) float64 { return t.Sub(starts[0].From).Seconds() * float64(c.Rules.Rate) }
	lowest, latest := math.Inf(1), 0.0
	for i, s := range starts {
		lowest, latest = min(lowest, float64(i)-earned(s.From)), max(latest, earned(s.To))
		const rounding = 0.01 // the database keeps whole microseconds
		if excess := float64(i+1) - latest - lowest - float64(c.Rules.Burst); excess > rounding {
			c.fail(LimitsKept, "export %d started at %s, %.2f starts ahead of the rate", s.job, clock(s.To), excess)
		}
	}
}

// checkOrdering wants a key's postings in order of id. It leaves out batches that were not
// acknowledged, which may have committed after the next one.
func (c *checker) checkOrdering() {
	acknowledged := map[int64]bool{}
	for _, b := range c.Batches {
		acknowledged[b.ID] = b.Acknowledged
	}
	var postings []*Order
	for _, o := range c.orders {
		if o.Kind == Posting && acknowledged[o.Batch] && c.effects[o.Ref] != nil {
			postings = append(postings, o)
		}
	}
	slices.SortFunc(postings, func(a, b *Order) int { return cmp.Compare(a.Job, b.Job) })
	last := map[string]*Effect{}
	for _, o := range postings {
		e := c.effects[o.Ref]
		if before := last[o.Key]; before != nil && e.Committed.Before(before.Committed) {
			c.fail(LimitsKept, "posting job %d overtook job %d of %s", e.Job, before.Job, o.Key)
		}
		last[o.Key] = e
	}
}
