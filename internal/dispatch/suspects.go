package dispatch

import (
	"math"

	"github.com/fencepost-go/fencepost/internal/execute"
)

// suspects keeps apart the jobs that have shared several crashes, until the one
// that causes them crashes alone. Only then does the Reap query go on charging it.
//
// Each crash puts a job in a group a quarter the size of its last. So however
// many jobs a crash takes, a worker is through with them in four turns.
type suspects struct {
	concurrency int
	// groups has the size of each undecided execution's group, and members counts them by that size.
	groups  map[*execute.Execution]int
	members map[int]int
	// waiting is a job that must run alone, and begin starts its handler.
	waiting *execute.Execution
	begin   func()
}

func newSuspects(concurrency int) suspects {
	return suspects{concurrency: concurrency, groups: map[*execute.Execution]int{}, members: map[int]int{}}
}

// The group sizes that are not a plain number of suspects.
const (
	noGroup = 0
	// alone has no other job beside it, suspect or not.
	alone = 1
)

// groupSize is how many jobs with so many shared crashes may run at once.
func (s *suspects) groupSize(sharedCrashes int32) int {
	switch {
	case sharedCrashes < 2:
		return noGroup
	case sharedCrashes == 2:
		return max(2, s.concurrency/4) // two crashes are too little reason to empty a worker
	}
	return max(alone, s.concurrency>>(2*(sharedCrashes-1)))
}

func (s *suspects) full(size int) bool { return size != noGroup && s.members[size] >= size }

func (s *suspects) add(x *execute.Execution, size int) {
	if size != noGroup {
		s.groups[x] = size
		s.members[size]++
	}
}

// remove takes an execution out of its group, if it is in one.
func (s *suspects) remove(x *execute.Execution) {
	size, found := s.groups[x]
	if !found {
		return
	}
	delete(s.groups, x)
	if s.members[size]--; s.members[size] == 0 {
		delete(s.members, size)
	}
	if s.waiting == x {
		s.waiting = nil
	}
}

// room is the most jobs that a claim may take, since all of them may belong to the fullest group.
func (s *suspects) room() int {
	room := math.MaxInt
	for size, members := range s.members {
		room = min(room, size-members)
	}
	return room
}

func (s *suspects) beginWaiting() {
	s.begin()
	s.waiting = nil
}

// cancelWaiting gives up the job that has not begun, if there is one.
func (s *suspects) cancelWaiting(cause error) {
	if s.waiting != nil {
		s.waiting.Cancel(cause)
		s.waiting = nil
	}
}
