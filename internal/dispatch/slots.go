package dispatch

import (
	"cmp"
	"maps"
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
	started uint64
	// count is len(held), for other goroutines.
	count atomic.Int32
}

type queueSlots struct {
	held        int
	lastStarted uint64
}

// share is what one claim may give a queue, and the queue's place in line for it.
type share struct {
	free int32
	// held is the slots that the queue holds. A fraction breaks ties in favour of
	// the queue that has waited longest, and makes each value unique.
	held float64
}

func newSlots(total int, caps map[string]int) *slots {
	return &slots{total: total, caps: caps, held: map[*execute.Execution]*queueSlots{}, queues: map[string]*queueSlots{}}
}

// queue finds or adds a queue.
func (s *slots) queue(name string) *queueSlots {
	if s.queues[name] == nil {
		s.queues[name] = &queueSlots{}
	}
	return s.queues[name]
}

func (s *slots) free() int { return s.total - len(s.held) }

// freeFor is how many more slots the queue's cap lets it take.
func (s *slots) freeFor(name string) int { return cmp.Or(s.caps[name], s.total) - s.queue(name).held }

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

// shares returns each known queue's share of a claim for so many jobs.
func (s *slots) shares(jobs int32) map[string]share {
	names := slices.SortedFunc(maps.Keys(s.queues), func(a, b string) int {
		return cmp.Compare(s.queues[a].lastStarted, s.queues[b].lastStarted)
	})
	shares := make(map[string]share, len(names))
	for rank, name := range names {
		shares[name] = share{free: min(jobs, int32(s.freeFor(name))), held: float64(s.queues[name].held) + float64(rank)/float64(len(names))}
	}
	return shares
}
