package dispatch

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/fencepost-go/fencepost/internal/execute"
)

// slots knows which executions are running, and shares the free slots among queues.
type slots struct {
	total int
	caps  map[string]int

	held   map[*execute.Execution]*queueSlots
	queues map[string]*queueSlots
	// started counts the executions so far, to tell which queue has waited longest.
	started int64
	// count is len(held), for other goroutines.
	count atomic.Int32
}

type queueSlots struct {
	name string
	held int
	// lastStarted is unique, and negative until the queue has started a job.
	lastStarted int64
}

func newSlots(total int, caps map[string]int) *slots {
	return &slots{total: total, caps: caps, held: map[*execute.Execution]*queueSlots{}, queues: map[string]*queueSlots{}}
}

// queue finds or adds a queue.
func (s *slots) queue(name string) *queueSlots {
	if s.queues[name] == nil {
		s.queues[name] = &queueSlots{name: name, lastStarted: -int64(len(s.queues)) - 1}
	}
	return s.queues[name]
}

func (s *slots) free() int { return s.total - len(s.held) }

// freeFor is how many more slots the queue's cap lets it take.
func (s *slots) freeFor(name string) int { return cmp.Or(s.caps[name], s.total) - s.queue(name).held }

// hasRoom reports whether an execution of the queue could start now.
func (s *slots) hasRoom(queue string) bool { return s.free() > 0 && s.freeFor(queue) > 0 }

func (s *slots) take(x *execute.Execution, queue string) {
	q := s.queue(queue)
	s.started++
	q.held, q.lastStarted = q.held+1, s.started
	s.held[x] = q
	s.count.Add(1)
}

func (s *slots) release(x *execute.Execution) {
	s.held[x].held--
	delete(s.held, x)
	s.count.Add(-1)
}

// rank is the queue's place in line for slots, lowest first: the slots that it holds,
// and a fraction that breaks ties in favour of the queue that has waited longest.
// No two queues have the same rank.
func (s *slots) rank(name string) float64 {
	q := s.queue(name)
	return float64(q.held) + 0.5 + float64(q.lastStarted)/float64(2*(s.started+maxQueues))
}

// maxQueues is more queues than a worker can know.
const maxQueues = 1 << 30

// divide shares so many jobs among queues that all have work, as a claim does: one at
// a time, each to the queue that then holds the fewest slots.
func (s *slots) divide(jobs int32, names []string) map[string]int32 {
	type part struct {
		*queueSlots
		free, given int
	}
	parts, quotas := make([]part, len(names)), make(map[string]int32, len(names))
	left, level := 0, s.total
	for i, name := range names {
		parts[i] = part{queueSlots: s.queue(name), free: max(0, s.freeFor(name))}
		left, level = left+parts[i].free, min(level, parts[i].held)
	}
	slices.SortFunc(parts, func(a, b part) int { return cmp.Compare(a.lastStarted, b.lastStarted) })
	for left = min(left, int(jobs)); left > 0; level++ {
		for i := 0; i < len(parts) && left > 0; i++ {
			if p := &parts[i]; p.held+p.given <= level && p.given < p.free {
				p.given, left = p.given+1, left-1
			}
		}
	}
	for _, p := range parts {
		quotas[p.name] = int32(p.given)
	}
	return quotas
}
