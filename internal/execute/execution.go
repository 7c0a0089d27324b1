package execute

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
)

var (
	errIgnored = errors.New("the handler ignored its cancellation")
	errGoexit  = error(job.PanicError{Text: "the handler called runtime.Goexit"})
)

// Execution is one call of a handler. It takes one slot, and holds a lease for each of its attempts.
type Execution struct {
	Attempts []*Attempt

	runner  *Runner
	handler *Handler
	ctx     context.Context
	cancel  context.CancelCauseFunc
	began   time.Time

	// decided is set by whichever comes first, the handler's return or Abandon, and
	// that one writes ran and the outcomes. mu also orders their updates.
	mu      sync.Mutex
	decided bool
	ran     time.Duration
}

// run is the handler's goroutine. The dispatcher waits for it, unless it is abandoned.
func (x *Execution) run() {
	growStack(0)
	ctx, cancel := context.WithDeadline(x.ctx, x.began.Add(x.handler.Timeout))
	err := errGoexit
	var each []error
	defer func() {
		if p := recover(); p != nil {
			err = job.Panicked(p)
		}
		x.returned(err, each, context.Cause(ctx))
		cancel()
	}()
	for _, a := range x.Attempts {
		a.Log(ctx, slog.LevelDebug, "execution_started")
	}
	var result error
	var results []error
	if b := x.handler.Batching; b != nil {
		results = b.Work(ctx, x.Attempts)
	} else {
		result = x.handler.Work(ctx, x.Attempts)
	}
	x.runner.Env.Reach(ctx, effect.Boundary{Point: effect.HandlerReturned})
	err, each = result, results
}

// runAfter is run for an execution that waits for begun, and whose leases therefore have no deadline.
func (x *Execution) runAfter(begun <-chan struct{}) {
	select {
	case <-begun:
	case <-x.ctx.Done():
	}
	x.mu.Lock()
	x.began = time.Now()
	x.mu.Unlock()
	if cause := context.Cause(x.ctx); cause != nil {
		x.returned(cause, nil, cause)
		return
	}
	x.runTimed()
}

// runTimed is run for an execution whose leases have no deadline.
func (x *Execution) runTimed() {
	defer time.AfterFunc(x.handler.Timeout+ReturnGrace, x.Overran).Stop()
	x.run()
}

// growStack makes the runtime enlarge a new goroutine's stack while that is
// cheap. Deep in a JSON decoder, the same copy costs as much as the rest of a short job.
//
//go:noinline
func growStack(i int) byte {
	var frame [6 << 10]byte
	frame[i] = 1
	return frame[len(frame)-1-i]
}

// returned frees the slot, and gives the outcomes unless Abandon has. each is a batch's
// error for each job, if its handler got that far.
func (x *Execution) returned(err error, each []error, cause error) {
	// Before the lock, since it runs the user's error methods and retry policy.
	var outcomes []job.Outcome
	if x.handler.Batching == nil {
		outcomes = x.classify(err, cause, x.handler.Rules)
	} else {
		outcomes = x.classifyBatch(err, each, cause)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	first := x.decide(outcomes)
	if !first {
		x.runner.stuck.Add(-1)
		for _, a := range x.Attempts {
			a.Log(x.ctx, slog.LevelInfo, "stuck_handler_returned")
		}
	}
	x.cancel(nil)
	x.runner.OnUpdate(Update{Execution: x, Decided: first, Returned: true})
}

// Abandon ends the attempts without their handler, which has ignored cause. Its
// slot stays taken, so that stuck handlers cannot pile up without bound.
func (x *Execution) Abandon(cause error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.decided {
		return
	}
	x.decide(x.classifyAbandoned(cause))
	stuck := x.runner.stuck.Add(1)
	for _, a := range x.Attempts {
		// Renewal ends here: if the handler has the job's row locked, only an
		// expired lease gets it evicted.
		a.GiveUp()
		a.Log(x.ctx, slog.LevelError, "handler_stuck", slog.Int("stuck_slots", int(stuck)), slog.Int("concurrency", x.runner.Concurrency),
			slog.String("hint", "the handler ignores its context; its slot is taken until it returns"))
	}
	x.runner.OnUpdate(Update{Execution: x, Decided: true})
}

// classifyAbandoned runs on the watchdog, which the user's retry policy must not
// block. The default policy stands in for one that does not answer.
func (x *Execution) classifyAbandoned(cause error) []job.Outcome {
	if len(x.Attempts) > 1 && !errors.Is(cause, job.ErrShutdown) {
		// Nothing says which job is stuck. With no outcome the leases expire, as in a
		// crash that the jobs shared, and the rules for those find it.
		return make([]job.Outcome, len(x.Attempts))
	}
	var outcomes []job.Outcome
	if x.runner.Policies.Try(func() { outcomes = x.classify(errIgnored, cause, x.handler.Rules) }) {
		return outcomes
	}
	rules := x.handler.Rules
	rules.Retry = nil
	return x.classify(errIgnored, cause, rules)
}

func (x *Execution) classify(err, cause error, rules job.Rules) []job.Outcome {
	outcomes := make([]job.Outcome, len(x.Attempts))
	for i, a := range x.Attempts {
		outcomes[i] = a.classify(err, cause, rules)
	}
	return outcomes
}

// decide gives the attempts their outcomes, and reports whether they had none yet.
func (x *Execution) decide(outcomes []job.Outcome) bool {
	if x.decided {
		return false
	}
	x.decided, x.ran = true, time.Since(x.began)
	for i, a := range x.Attempts {
		a.Outcome = outcomes[i]
		if a.Regroup = regroupOf(a.Outcome.Err); a.Regroup == 0 {
			a.MarkEnding()
		}
	}
	return true
}

// Cancel ends the handler's context.
func (x *Execution) Cancel(cause error) { x.cancel(cause) }

// leaseLost lets the handler go on while it owns any job.
func (x *Execution) leaseLost() {
	if !slices.ContainsFunc(x.Attempts, func(a *Attempt) bool { return !a.Lost() }) {
		x.cancel(job.ErrLeaseLost)
	}
}

// Overran abandons a handler that has outlasted its timeout.
func (x *Execution) Overran() { x.Abandon(context.DeadlineExceeded) }
