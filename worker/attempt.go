package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// returnGrace is how long a handler has to return after its timeout or a
// shutdown has cancelled it. Then the job is taken from it.
const returnGrace = 2 * time.Second

// attempt is one claimed job, from its claim until its outcome is stored.
type attempt struct {
	claim.Claim
	run     *run
	row     *store.ClaimRow
	handler *handler
	// queue is the one whose slot the attempt takes.
	queue *queueState
	ctx   context.Context
	began time.Time

	// leasedFor is how long after began the lease is known to last.
	leasedFor atomic.Int64
	// decided is set by whichever comes first, the handler's return or abandon,
	// and that one writes outcome. mu orders their messages to the dispatcher.
	mu      sync.Mutex
	decided atomic.Bool
	outcome outcome
	// unsure is set if an earlier try to store the outcome may have committed.
	unsure bool
}

// admit takes on a job from a claim that left at sent. The row is copied, so that
// a long job does not keep the args of its whole batch in memory.
func (r *run) admit(ctx context.Context, row store.ClaimRow, queue *queueState, leaseToken int64, sent time.Time) *attempt {
	h := r.handlers[row.Kind]
	a := &attempt{run: r, row: &row, handler: h, queue: queue, began: time.Now()}
	a.Host, a.JobID, a.FencingToken, a.LeaseToken = &r.host, row.ID, row.FencingToken, leaseToken
	a.Attempt, a.Seed, a.Kind, a.Queue = row.Attempt, row.Seed.Bytes, row.Kind, row.Queue
	a.Until = a.began.Add(h.timeout + returnGrace)
	// Not a child of ctx, whose lock every attempt would then take.
	a.ctx, a.Cancel = context.WithCancelCause(claim.With(context.WithoutCancel(ctx), &a.Claim))
	a.leased(sent)
	r.keeper.add(a)
	a.Log(a.ctx, slog.LevelDebug, "lease_acquired")
	return a
}

// launch gives each attempt a goroutine. Each starts the next, which frees the
// dispatcher at once and lets short jobs reuse a few warm stacks.
func launch(attempts []*attempt) {
	if len(attempts) > 0 {
		first := attempts[0]
		go func() {
			launch(attempts[1:])
			first.execute()
		}()
	}
}

// execute is the handler's goroutine. The dispatcher waits for it, unless it is abandoned.
func (a *attempt) execute() {
	growStack(0)
	ctx, cancel := context.WithDeadline(a.ctx, a.began.Add(a.handler.timeout))
	err := error(panicError{"the handler called runtime.Goexit"})
	defer func() {
		if p := recover(); p != nil {
			err = panicked(p)
		}
		a.returned(err, context.Cause(ctx))
		cancel()
	}()
	a.Log(ctx, slog.LevelDebug, "execution_started")
	result := a.handler.work(ctx, rawJob(a.row))
	a.Reach(ctx, claim.Boundary{Point: claim.HandlerReturned})
	err = result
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

// returned frees the slot, with an outcome unless abandon has given one.
func (a *attempt) returned(err, cause error) {
	out := a.classify(err, cause)
	a.mu.Lock()
	defer a.mu.Unlock()
	first := a.decide(out)
	if !first {
		a.run.stuck.Add(-1)
		a.Log(a.ctx, slog.LevelInfo, "stuck_handler_returned")
	}
	a.Cancel(nil)
	a.run.inbox.post(message{attempt: a, outcome: first, slot: true})
}

// abandon ends the attempt without its handler, which has ignored cause. Its
// slot stays taken, so that stuck handlers cannot pile up without bound.
func (a *attempt) abandon(cause error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.decide(a.classify(errIgnored, cause)) {
		return
	}
	stuck := a.run.stuck.Add(1)
	// Renewal ends here: if the handler has the job's row locked, only an
	// expired lease gets it evicted.
	a.Lose()
	a.Log(a.ctx, slog.LevelError, "handler_stuck", slog.Int("stuck_slots", int(stuck)), slog.Int("concurrency", a.run.cfg.Concurrency),
		slog.String("hint", "the handler ignores its context; its slot is taken until it returns"))
	a.run.inbox.post(message{attempt: a, outcome: true})
}

var errIgnored = errors.New("the handler ignored its cancellation")

func (a *attempt) decide(out outcome) bool {
	if a.decided.Load() {
		return false
	}
	out.ran = time.Since(a.began)
	a.outcome = out
	a.decided.Store(true)
	return true
}

// lose cancels a handler whose lease could not be kept.
func (a *attempt) lose(reason string) {
	// A renewal that crosses the job's own completion is refused too.
	if a.decided.Load() || a.Lost() {
		return
	}
	a.Log(a.ctx, slog.LevelWarn, "lease_lost", slog.String("reason", reason))
	a.observe(Event{Name: EventLeaseLost, Reason: reason})
	a.Lose()
}

func (a *attempt) observe(e Event) {
	e.Kind, e.Queue = a.Kind, a.Queue
	a.run.cfg.Observer.Observe(a.ctx, e)
}

type panicError struct{ text string }

func (e panicError) Error() string { return e.text }

// panicked must be called while the panic's stack is still there. The value is
// cut short so that the stack fits in the history too.
func panicked(value any) error {
	return panicError{fmt.Sprintf("panic: %.1000s\n\n%s", input.Message(fmt.Sprint(value)), debug.Stack())}
}
