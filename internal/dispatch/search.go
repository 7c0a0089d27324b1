package dispatch

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// fewLanes is how many lanes a claim reads in case they have a job. Beyond that,
	// it takes a notification or a scan to bring a lane into a claim.
	fewLanes = 8
	// laneCost is about what it costs to look into a lane, in jobs read.
	laneCost = 4
)

// search is where one claim looks for jobs. Its size follows the jobs that the
// claim may take, not the number of kinds, queues or priorities.
type search struct {
	slots *slots
	// quotas is the most that the claim takes from each queue that has due lanes.
	quotas map[string]int32
	// chains are the query's sources. Each is lanes of one queue, which the claim
	// reads one after another until it has that queue's quota.
	chains [][]*lane
}

// plan fills in where a claim for p.Slots jobs should look.
func (c *cursors) plan(p *store.ClaimParams, now time.Time) search {
	due, idle := map[string][]*lane{}, []*lane(nil)
	for _, l := range c.lanes {
		if !now.Before(l.dueAt) {
			due[l.queue] = append(due[l.queue], l)
		} else if len(idle) <= fewLanes {
			idle = append(idle, l)
		}
	}
	s := search{slots: c.slots, quotas: c.slots.divide(p.Slots, slices.Collect(maps.Keys(due)))}
	s.addDue(due, int(p.Slots))
	if len(idle) <= fewLanes {
		for i, l := range idle {
			if s.quota(l.queue, p.Slots) > 0 {
				s.chains = append(s.chains, idle[i:i+1])
			}
		}
	}
	s.describe(p)

	for kind, l := range c.limited {
		if l.ready && !now.Before(l.readyAt) && s.quota(l.queue, p.Slots) > 0 {
			p.LimitedKinds = append(p.LimitedKinds, kind)
		}
	}
	// Of the kinds that share a rate, the first with work gets this claim.
	rand.Shuffle(len(p.LimitedKinds), func(i, j int) { p.LimitedKinds[i], p.LimitedKinds[j] = p.LimitedKinds[j], p.LimitedKinds[i] })
	for _, kind := range p.LimitedKinds {
		queue := c.limited[kind].queue
		p.LimitedFreeSlots, p.LimitedSlotsHeld = append(p.LimitedFreeSlots, s.quota(queue, p.Slots)), append(p.LimitedSlotsHeld, c.slots.rank(queue))
	}
	return s
}

// quota is the most that a claim for so many jobs takes from the queue.
func (s *search) quota(queue string, jobs int32) int32 {
	if quota, divided := s.quotas[queue]; divided {
		return quota
	}
	return min(jobs, int32(s.slots.freeFor(queue)))
}

// addDue adds the due lanes of the queues that have a quota. While that is cheap, each kind
// is a chain of its own, and the query merges them in exact order. Otherwise a queue is one
// chain, in which of two kinds at one priority the one with the older cursor comes first.
func (s *search) addDue(due map[string][]*lane, jobs int) {
	var byKind [][]*lane
	cost, budget := 0, 2*jobs+16*laneCost
	for queue, lanes := range due {
		for quota := int(s.quotas[queue]); quota > 0 && len(lanes) > 0 && cost <= budget; {
			n := slices.IndexFunc(lanes, func(l *lane) bool { return l.kind != lanes[0].kind })
			if n < 0 {
				n = len(lanes)
			}
			byKind, lanes, cost = append(byKind, lanes[:n]), lanes[n:], cost+quota+n*laneCost
		}
	}
	if cost <= budget {
		s.chains = byKind
		return
	}
	for queue, lanes := range due {
		if quota := int(s.quotas[queue]); quota > 0 {
			slices.SortFunc(lanes, func(a, b *lane) int { return cmp.Or(cmp.Compare(b.priority, a.priority), a.after.compare(b.after)) })
			s.chains = append(s.chains, lanes[:min(quota, len(lanes))])
		}
	}
}

func (s *search) describe(p *store.ClaimParams) {
	for _, chain := range s.chains {
		queue := chain[0].queue
		p.Queues, p.FreeSlots, p.SlotsHeld = append(p.Queues, queue), append(p.FreeSlots, s.quota(queue, p.Slots)), append(p.SlotsHeld, s.slots.rank(queue))
		p.FirstLanes = append(p.FirstLanes, int32(len(p.Kinds)+1))
		for _, l := range chain {
			p.Kinds, p.Priorities, p.Ceilings = append(p.Kinds, l.kind), append(p.Priorities, l.priority), append(p.Ceilings, l.ceiling)
			p.AfterTimes, p.AfterIds = append(p.AfterTimes, l.after.runAt), append(p.AfterIds, l.after.id)
		}
		p.LastLanes = append(p.LastLanes, int32(len(p.Kinds)))
	}
}

// markEmpty notes which lanes the claim has read to their end, and reports whether
// a due one was among them. It follows [cursors.advance] for the claim's jobs.
func (c *claim) markEmpty() (found bool) {
	taken := map[string]int32{}
	for i := range c.rows {
		taken[c.rows[i].Queue]++
	}
	for i, chain := range c.search.chains {
		if queue := chain[0].queue; c.full() || taken[queue] >= c.params.FreeSlots[i] {
			// Only the lanes before one that gave a job are known to have no more.
			for len(chain) > 0 && !chain[len(chain)-1].used.Equal(c.sent) {
				chain = chain[:len(chain)-1]
			}
			chain = chain[:max(0, len(chain)-1)]
		}
		for _, l := range chain {
			if !c.sent.Before(l.dueAt) {
				l.dueAt, found = never, true
			}
		}
	}
	return found
}
