package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// fault strikes a worker after the provider has acted for it, and before it hears of that.
type fault struct {
	// The fault is due after so many requests for this action.
	action string
	after  int
	freeze bool

	// key is the idempotency key of the request that was struck.
	key string
	// repeated is closed when that request comes again, which shows that the job was taken over.
	repeated chan struct{}
	over     bool
}

// stage decides which workers are killed and frozen.
type stage struct {
	mu       sync.Mutex
	faults   []*fault
	requests map[string]int
	struck   map[int]bool
}

// newStage has fewer freezes than there are workers, so that one is always left to take over.
func newStage() *stage {
	return &stage{requests: map[string]int{}, struck: map[int]bool{}, faults: []*fault{
		{action: "debit", after: 10}, {action: "charge", after: 15, freeze: true}, {action: "refund", after: 3},
		{action: "charge", after: 250}, {action: "charge", after: 500, freeze: true},
		{action: "charge", after: 750}, {action: "charge", after: 1000, freeze: true},
	}}
}

// next notes a request, and returns the fault that strikes its worker, if any.
func (s *stage) next(req request) *fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[req.Action]++
	for _, f := range s.faults {
		if f.key == req.IdempotencyKey {
			if !f.over {
				f.over = true
				close(f.repeated)
			}
			return nil
		}
	}
	for _, f := range s.faults {
		if f.key == "" && f.action == req.Action && s.requests[f.action] > f.after && !s.struck[req.Worker] {
			f.key, f.repeated, s.struck[req.Worker] = req.IdempotencyKey, make(chan struct{}), true
			return f
		}
	}
	return nil
}

func (s *stage) recovered(worker int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.struck, worker)
}

// missed returns an error for each fault that did not lead to a takeover.
func (s *stage) missed() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, f := range s.faults {
		if !f.over {
			err = errors.Join(err, fmt.Errorf("the fault after %s %d led to no takeover", f.action, f.after))
		}
	}
	return err
}

// strike holds back the provider's reply while a fault that is due runs its course.
func (d *demo) strike(ctx context.Context, req request) error {
	f := d.stage.next(req)
	if f == nil {
		return nil
	}
	victim := d.fleet.Member(req.Worker)
	var err error
	if f.freeze {
		d.say("worker %d is FROZEN in the %s for %s", req.Worker, req.Action, req.Sale.ID)
		err = victim.Freeze()
	} else {
		d.say("worker %d is KILLED in the %s for %s, and replaced", req.Worker, req.Action, req.Sale.ID)
		victim.Kill()
		err = d.startWorker(ctx)
	}
	if err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return nil
	case <-f.repeated:
	}
	if !f.freeze {
		return nil
	}
	d.say("worker %d is WOKEN, and another has its job", req.Worker)
	defer d.stage.recovered(req.Worker)
	return victim.Wake()
}
