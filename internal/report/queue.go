package report

import (
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// mostQueued is how many calls wait for one callback. Further ones are dropped.
	mostQueued = 10_000
	// stuckAfter is how long one call may take before its callback counts as stuck.
	stuckAfter = 5 * time.Second
)

// queue makes calls of one callback, in order, on a goroutine that exists only while there are any.
type queue struct {
	name string
	lost losses
	// afterCall runs on the queue's goroutine.
	afterCall func()

	mu      sync.Mutex
	waiting []func()
	// busySince is when the current call began, or zero if there is no goroutine.
	busySince time.Time
}

// add arranges a call, and returns at once.
func (q *queue) add(call func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) >= mostQueued {
		q.lost.add("it had fallen too far behind")
		return
	}
	q.waiting = append(q.waiting, call)
	if q.busySince.IsZero() {
		q.busySince = time.Now()
		go q.deliver()
	}
}

func (q *queue) deliver() {
	emptied := false
	defer func() {
		if !emptied { // the callback called runtime.Goexit
			go q.deliver()
		}
	}()
	for call := q.next(); call != nil; call = q.next() {
		q.lost.run(call)
		q.afterCall()
	}
	emptied = true
}

func (q *queue) next() (call func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) == 0 {
		q.waiting, q.busySince = nil, time.Time{}
		return nil
	}
	call, q.waiting[0] = q.waiting[0], nil
	q.waiting, q.busySince = q.waiting[1:], time.Now()
	return call
}

// backlog returns how many calls wait, and how long the current one has taken.
func (q *queue) backlog() (waiting int, busyFor time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busySince.IsZero() {
		return 0, 0
	}
	return len(q.waiting), time.Since(q.busySince)
}

// flush returns when the calls added so far have been made, when one is stuck, or at the deadline.
func (q *queue) flush(deadline time.Time) {
	reached := make(chan struct{})
	q.mu.Lock()
	if q.busySince.IsZero() || time.Since(q.busySince) >= stuckAfter {
		q.mu.Unlock()
		return
	}
	q.waiting = append(q.waiting, func() { close(reached) })
	q.mu.Unlock()
	for {
		_, busyFor := q.backlog()
		left := min(stuckAfter-busyFor, time.Until(deadline))
		if left <= 0 {
			return
		}
		select {
		case <-reached:
			return
		case <-time.After(left):
		}
	}
}

func (q *queue) health() error {
	var stuck error
	if waiting, busyFor := q.backlog(); busyFor >= stuckAfter {
		stuck = fmt.Errorf("fencepost: %s has been blocked for %s, and %d call(s) wait for it", q.name, busyFor.Round(time.Second), waiting)
	}
	return errors.Join(stuck, q.lost.health(q.name))
}
