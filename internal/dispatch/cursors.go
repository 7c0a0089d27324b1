package dispatch

import (
	"cmp"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// cursors is where the worker expects to find jobs. It only steers claims: the
// database decides what is due and who gets it.
type cursors struct {
	serves func(queue string) bool
	slots  *slots
	// lanes are in order of kind and queue, and then of priority, highest first.
	lanes []*lane
	// limited has the kinds whose jobs are claimed through their keys' turns.
	limited map[string]*limitedKind
}

// laneID is one priority of a kind in a queue.
type laneID struct {
	kind, queue string
	priority    int32
}

// lane has a cursor: claims look only past it.
type lane struct {
	laneID
	// ceiling is the priority of the next lane above. No job is known between the two.
	ceiling int32
	after   position
	// dueAt is from when the lane is expected to have a job, or never.
	dueAt time.Time
	// used is when the lane last held a job. Unless kept, it is dropped some time after.
	used time.Time
	kept bool
}

func (l *lane) compare(id laneID) int {
	return cmp.Or(cmp.Compare(l.kind, id.kind), cmp.Compare(l.queue, id.queue), cmp.Compare(id.priority, l.priority))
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
	c := &cursors{serves: serves, slots: slots, limited: map[string]*limitedKind{}}
	for _, h := range handlers {
		switch {
		case !serves(h.Queue):
		case h.Limited:
			c.limited[h.Name] = &limitedKind{queue: h.Queue, ready: true}
		default:
			c.lane(laneID{h.Name, h.Queue, 0}, time.Time{}).kept = true
		}
	}
	return c
}

// lane finds or adds a lane, and notes that it is in use at now. A new one is due.
func (c *cursors) lane(id laneID, now time.Time) *lane {
	i, found := slices.BinarySearchFunc(c.lanes, id, (*lane).compare)
	if !found {
		c.lanes = slices.Insert(c.lanes, i, &lane{laneID: id})
		c.setCeilings(i, min(i+2, len(c.lanes)))
	}
	c.lanes[i].used = now
	return c.lanes[i]
}

func (c *cursors) setCeilings(from, to int) {
	for i := from; i < to; i++ {
		l := c.lanes[i]
		l.ceiling = job.MaxPriority + 1
		if i > 0 && c.lanes[i-1].kind == l.kind && c.lanes[i-1].queue == l.queue {
			l.ceiling = c.lanes[i-1].priority
		}
	}
}

// anyDue reports whether a lane is expected to have a job that its queue has a slot for.
func (c *cursors) anyDue(now time.Time) bool {
	return slices.ContainsFunc(c.lanes, func(l *lane) bool { return !now.Before(l.dueAt) && c.slots.freeFor(l.queue) > 0 })
}

// expect takes the news that the kind has a new job. Among many lanes, a scan finds it sooner than claims would.
func (c *cursors) expect(kind string) {
	from, _ := slices.BinarySearchFunc(c.lanes, laneID{kind: kind}, (*lane).compare)
	to, _ := slices.BinarySearchFunc(c.lanes, laneID{kind: kind + "\x00"}, (*lane).compare)
	if to-from <= fewLanes {
		expectJobs(c.lanes[from:to])
	}
}

func expectJobs(lanes []*lane) {
	for _, l := range lanes {
		l.dueAt = time.Time{}
	}
}

// advance moves past a claimed job, and returns the queue whose slot it takes.
func (c *cursors) advance(row *store.ClaimRow, now time.Time) (queue string) {
	if l := c.limited[row.Kind]; l != nil && row.LimitKey != nil {
		return l.queue
	}
	l := c.lane(laneID{row.Kind, row.Queue, row.Priority}, now)
	l.dueAt = time.Time{}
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
