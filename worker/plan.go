package worker

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// plan is where the worker expects to find jobs. It only steers claims: the
// database decides what is due and who gets it.
type plan struct {
	cfg     *Config
	queues  map[string]*queueState
	sources map[sourceID]*source
	// limited has the kinds whose jobs are claimed through their keys' turns.
	limited map[string]*limitedKind
	// served counts claimed jobs, to tell which queue has waited longest.
	served uint64
	// surveyAt is when the next survey is affordable.
	surveyAt time.Time
}

type queueState struct {
	running    int
	lastServed uint64
	// room and standing are those of the claim being described.
	room     int32
	standing float64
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
	// firstTurn is the id of the turn that the last survey found first in line and due.
	firstTurn int64
}

func newPlan(r *run) *plan {
	p := &plan{cfg: &r.cfg, queues: map[string]*queueState{}, sources: map[sourceID]*source{}, limited: map[string]*limitedKind{}}
	for _, h := range r.handlers {
		switch {
		case !r.cfg.serves(h.Queue):
		case h.Limited:
			p.limited[h.Name] = &limitedKind{queue: h.Queue, ready: true}
			p.queue(h.Queue)
		default:
			p.lane(sourceID{h.Name, h.Queue}, 0, time.Time{})
		}
	}
	return p
}

func (p *plan) queue(name string) *queueState {
	if p.queues[name] == nil {
		p.queues[name] = &queueState{}
	}
	return p.queues[name]
}

// lane finds or adds a lane, and notes that it is in use at now.
func (p *plan) lane(id sourceID, priority int32, now time.Time) *lane {
	s := p.sources[id]
	if s == nil {
		s = &source{}
		p.sources[id] = s
		p.queue(id.queue)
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

// room is how many more of the worker's slots the queue may take.
func (p *plan) room(name string) int {
	return cmp.Or(p.cfg.QueueCaps[name], p.cfg.Concurrency) - p.queue(name).running
}

// describe fills in where a claim for c.Slots jobs should look.
func (p *plan) describe(c *store.ClaimParams, now time.Time) {
	// A queue's standing is the slots it holds. The fraction breaks ties in favour
	// of the one that has waited longest, and makes each standing unique.
	names := slices.SortedFunc(maps.Keys(p.queues), func(a, b string) int {
		return cmp.Compare(p.queues[a].lastServed, p.queues[b].lastServed)
	})
	for rank, name := range names {
		q := p.queues[name]
		q.room = min(c.Slots, int32(p.room(name)))
		q.standing = float64(q.running) + float64(rank)/float64(len(names))
	}

	for id, s := range p.sources {
		q := p.queues[id.queue]
		if q.room <= 0 {
			continue
		}
		c.Kinds, c.Queues = append(c.Kinds, id.kind), append(c.Queues, id.queue)
		c.Rooms, c.Standings = append(c.Rooms, q.room), append(c.Standings, q.standing)
		c.FirstLanes = append(c.FirstLanes, int32(len(c.Priorities)+1))
		ceiling := int32(maxPriority + 1)
		for _, l := range s.lanes {
			c.Priorities, c.Ceilings = append(c.Priorities, l.priority), append(c.Ceilings, ceiling)
			c.AfterTimes, c.AfterIds = append(c.AfterTimes, l.after.runAt), append(c.AfterIds, l.after.id)
			ceiling = l.priority
		}
		c.LastLanes = append(c.LastLanes, int32(len(c.Priorities)))
	}

	for kind, l := range p.limited {
		if l.ready && !now.Before(l.readyAt) && p.queues[l.queue].room > 0 {
			c.LimitedKinds = append(c.LimitedKinds, kind)
		}
	}
	// Of the kinds that share a rate, the first with work gets this claim.
	rand.Shuffle(len(c.LimitedKinds), func(i, j int) { c.LimitedKinds[i], c.LimitedKinds[j] = c.LimitedKinds[j], c.LimitedKinds[i] })
	for _, kind := range c.LimitedKinds {
		q := p.queues[p.limited[kind].queue]
		c.LimitedRooms, c.LimitedStandings = append(c.LimitedRooms, q.room), append(c.LimitedStandings, q.standing)
	}
}

// advance moves past a claimed job, and returns the queue whose slot it takes.
func (p *plan) advance(row *store.ClaimRow, now time.Time) *queueState {
	name := row.Queue
	if l := p.limited[row.Kind]; l != nil && row.LimitKey != nil {
		name = l.queue
	} else {
		l := p.lane(sourceID{row.Kind, row.Queue}, row.Priority, now)
		if at := (position{row.RunAt, row.ID}); at.compare(l.after) > 0 {
			l.after = at
		}
	}
	q := p.queue(name)
	p.served++
	q.lastServed = p.served
	return q
}

// wakeLimited makes the next claim try every limited kind.
func (p *plan) wakeLimited() {
	for kind := range p.limited {
		p.wakeKind(kind)
	}
}

func (p *plan) wakeKind(kind string) {
	if l := p.limited[kind]; l != nil {
		l.ready, l.readyAt = true, time.Time{}
	}
}

// restLimited leaves out of later claims, until a survey or a wake-up, the kinds
// that had nothing for a claim with slots to spare.
func (p *plan) restLimited(c *claiming) {
	for _, kind := range c.params.LimitedKinds {
		p.limited[kind].ready = slices.ContainsFunc(c.rows, func(row store.ClaimRow) bool { return row.Kind == kind })
	}
}
