package dispatch

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// cursors is where the worker expects to find jobs. It only steers claims: the
// database decides what is due and who gets it.
type cursors struct {
	serves  func(queue string) bool
	slots   *slots
	sources map[sourceID]*source
	// limited has the kinds whose jobs are claimed through their keys' turns.
	limited map[string]*limitedKind
}

type sourceID struct{ kind, queue string }

// source is a kind in a queue. Its lanes are in order of priority, highest first.
type source struct {
	lanes []*lane
}

// lane is one priority of a source, with a cursor: claims look only past it.
type lane struct {
	priority int32
	after    position
	// used is when the lane last held a job; zero for a lane that is always kept.
	used time.Time
}

type position struct {
	runAt time.Time
	id    int64
}

func (p position) compare(other position) int {
	return cmp.Or(p.runAt.Compare(other.runAt), cmp.Compare(p.id, other.id))
}

type limitedKind struct {
	queue string
	// Claims include the kind from readyAt on, if ready is set.
	ready   bool
	readyAt time.Time
	// firstTurn is the id of the turn that the last scan found first in line and due.
	firstTurn int64
}

func newCursors(handlers map[string]*execute.Handler, serves func(string) bool, slots *slots) *cursors {
	c := &cursors{serves: serves, slots: slots, sources: map[sourceID]*source{}, limited: map[string]*limitedKind{}}
	for _, h := range handlers {
		switch {
		case !serves(h.Queue):
		case h.Limited:
			c.limited[h.Name] = &limitedKind{queue: h.Queue, ready: true}
			slots.queue(h.Queue)
		default:
			c.lane(sourceID{h.Name, h.Queue}, 0, time.Time{})
		}
	}
	return c
}

// lane finds or adds a lane, and notes that it is in use at now.
func (c *cursors) lane(id sourceID, priority int32, now time.Time) *lane {
	s := c.sources[id]
	if s == nil {
		s = &source{}
		c.sources[id] = s
		c.slots.queue(id.queue)
	}
	i, found := slices.BinarySearchFunc(s.lanes, priority, func(l *lane, priority int32) int { return cmp.Compare(priority, l.priority) })
	if !found {
		s.lanes = slices.Insert(s.lanes, i, &lane{priority: priority, used: now})
	}
	if !s.lanes[i].used.IsZero() {
		s.lanes[i].used = now
	}
	return s.lanes[i]
}

// describe fills in where a claim for p.Slots jobs should look.
func (c *cursors) describe(p *store.ClaimParams, now time.Time) {
	shares := c.slots.shares(p.Slots)
	for id, s := range c.sources {
		share := shares[id.queue]
		if share.free <= 0 {
			continue
		}
		p.Kinds, p.Queues = append(p.Kinds, id.kind), append(p.Queues, id.queue)
		p.FreeSlots, p.SlotsHeld = append(p.FreeSlots, share.free), append(p.SlotsHeld, share.held)
		p.FirstLanes = append(p.FirstLanes, int32(len(p.Priorities)+1))
		ceiling := int32(job.MaxPriority + 1)
		for _, l := range s.lanes {
			p.Priorities, p.Ceilings = append(p.Priorities, l.priority), append(p.Ceilings, ceiling)
			p.AfterTimes, p.AfterIds = append(p.AfterTimes, l.after.runAt), append(p.AfterIds, l.after.id)
			ceiling = l.priority
		}
		p.LastLanes = append(p.LastLanes, int32(len(p.Priorities)))
	}

	for kind, l := range c.limited {
		if l.ready && !now.Before(l.readyAt) && shares[l.queue].free > 0 {
			p.LimitedKinds = append(p.LimitedKinds, kind)
		}
	}
	// Of the kinds that share a rate, the first with work gets this claim.
	rand.Shuffle(len(p.LimitedKinds), func(i, j int) { p.LimitedKinds[i], p.LimitedKinds[j] = p.LimitedKinds[j], p.LimitedKinds[i] })
	for _, kind := range p.LimitedKinds {
		share := shares[c.limited[kind].queue]
		p.LimitedFreeSlots, p.LimitedSlotsHeld = append(p.LimitedFreeSlots, share.free), append(p.LimitedSlotsHeld, share.held)
	}
}

// advance moves past a claimed job, and returns the queue whose slot it takes.
func (c *cursors) advance(row *store.ClaimRow, now time.Time) (queue string) {
	if l := c.limited[row.Kind]; l != nil && row.LimitKey != nil {
		return l.queue
	}
	l := c.lane(sourceID{row.Kind, row.Queue}, row.Priority, now)
	if at := (position{row.RunAt, row.ID}); at.compare(l.after) > 0 {
		l.after = at
	}
	return row.Queue
}

// wakeLimited makes the next claim try every limited kind.
func (c *cursors) wakeLimited() {
	for kind := range c.limited {
		c.wakeKind(kind)
	}
}

func (c *cursors) wakeKind(kind string) {
	if l := c.limited[kind]; l != nil {
		l.ready, l.readyAt = true, time.Time{}
	}
}

// restLimited leaves out of later claims, until a scan or a wake-up, the kinds
// that had nothing for a claim with slots to spare.
func (c *cursors) restLimited(kinds []string, claimed []store.ClaimRow) {
	for _, kind := range kinds {
		c.limited[kind].ready = slices.ContainsFunc(claimed, func(row store.ClaimRow) bool { return row.Kind == kind })
	}
}
