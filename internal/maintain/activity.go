package maintain

import (
	"maps"
	"slices"
	"sync"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Activity counts the attempts that ended, by queue, between heartbeats. The zero value is ready.
type Activity struct {
	mu     sync.Mutex
	queues map[string]tally
}

type tally struct{ completed, failed int64 }

// Completed counts an attempt that completed its job.
func (a *Activity) Completed(queue string) { a.add(queue, tally{completed: 1}) }

// Failed counts an attempt that failed.
func (a *Activity) Failed(queue string) { a.add(queue, tally{failed: 1}) }

func (a *Activity) add(queue string, more tally) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.queues == nil {
		a.queues = map[string]tally{}
	}
	t := a.queues[queue]
	a.queues[queue] = tally{t.completed + more.completed, t.failed + more.failed}
}

// takeBack undoes moveTo for a beat that failed. If only its reply was lost, its attempts count twice.
func (a *Activity) takeBack(beat store.HeartbeatParams) {
	for i, queue := range beat.ActiveQueues {
		a.add(queue, tally{beat.Completed[i], beat.Failed[i]})
	}
}

func (a *Activity) moveTo(beat *store.HeartbeatParams) {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Sorted, so that all workers lock the rows in one order.
	beat.ActiveQueues = slices.Sorted(maps.Keys(a.queues))
	for _, queue := range beat.ActiveQueues {
		beat.Completed = append(beat.Completed, a.queues[queue].completed)
		beat.Failed = append(beat.Failed, a.queues[queue].failed)
	}
	clear(a.queues)
}
