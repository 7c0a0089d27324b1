// Package dispatch fills a worker's slots with jobs and stores their outcomes.
//
// A [Dispatcher] is a loop around one pure function, next, which picks an action
// from the state of a few small parts. Only the loop's goroutine touches those.
package dispatch

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/execute"
)

// maxBatch bounds the jobs that one statement claims or finishes.
const maxBatch = 1000

// Settings are those of a worker.Config that dispatching follows, with their defaults filled in.
type Settings struct {
	Concurrency int
	// Queues is empty for all queues, and never nil, which SQL would take for NULL.
	Queues                      []string
	QueueCaps                   map[string]int
	PollInterval, ShutdownGrace time.Duration
}

// Serves reports whether the worker takes jobs from the queue.
func (s Settings) Serves(queue string) bool {
	return len(s.Queues) == 0 || slices.Contains(s.Queues, queue)
}

// Config is what a dispatcher works with.
type Config struct {
	Settings
	WorkerID string
	Handlers map[string]*execute.Handler
	// Conn carries the claims and outcomes. Pool takes some completions while it has a connection free.
	Conn *conn.Dedicated
	Pool *pgxpool.Pool
	// Runner must post its updates to Inbox.
	Runner *execute.Runner
	Inbox  *Inbox
	// OnEnd is told of each attempt after its [execute.Attempt.End].
	OnEnd func(*execute.Attempt)
}

// Dispatcher serves one call of Run, Drain or RunOne.
type Dispatcher struct {
	cfg   Config
	kinds []string

	slots    *slots
	cursors  *cursors
	polls    pollTimer
	claims   claimPace
	outcomes outcomes
	flusher  completionFlusher
	lost     lostClaims
	suspects suspects
	batches  batches
	backfill backfill
	outage   outage

	stopping, roundsTurn bool
	// roundFailed says how the last round ended.
	roundFailed bool
	serving     atomic.Bool
	timer       *time.Timer
}

// New returns a dispatcher that has not started.
func New(cfg Config) *Dispatcher {
	slots := newSlots(cfg.Concurrency, cfg.QueueCaps)
	timeout := cfg.Conn.Timeout()
	return &Dispatcher{
		cfg: cfg, kinds: slices.AppendSeq([]string{}, maps.Keys(cfg.Handlers)),
		slots: slots, cursors: newCursors(cfg.Handlers, cfg.Serves, slots), polls: newPollTimer(cfg.PollInterval),
		claims: newClaimPace(min(cfg.Runner.Leases.Duration(), timeout) / 4), outcomes: newOutcomes(timeout),
		suspects: newSuspects(cfg.Concurrency), batches: newBatches(), backfill: newBackfill(timeout, cfg.Runner.Env.Keys), timer: time.NewTimer(0),
	}
}

// Serving reports whether the dispatcher is taking new jobs. Any goroutine may call it.
func (d *Dispatcher) Serving() bool { return d.serving.Load() }

// Running counts the slots in use. Any goroutine may call it.
func (d *Dispatcher) Running() int { return int(d.slots.count.Load()) }

func (d *Dispatcher) situation() situation {
	filling := d.batches.toFill() != nil
	return situation{
		resumeAt: d.outage.resumeAt, retryLockedAt: d.outcomes.retryLockedAt(), flushAt: d.flusher.dueAt(),
		handBackAt: d.lost.dueAt(), expectStartAt: d.claims.nextStartAt, pollAt: d.polls.at,
		freeSlots: d.claimable(), concurrency: d.cfg.Concurrency, stopping: d.stopping, hasOutcomes: len(d.outcomes.ready) > 0,
		mayHaveWork: d.polls.mayHaveWork || filling, notified: d.polls.notified, roundsTurn: d.roundsTurn,
		backlog: d.claims.fullInARow > 0 && !filling, claimedAt: d.claims.endedAt,
		onlySuspectLeft: d.suspects.waiting != nil && d.cfg.Runner.Leases.Len() == 1 && !d.lost.unchecked(),
	}
}

// step takes the next action. If there is none, it says when there will be one even if no message comes.
func (d *Dispatcher) step(ctx context.Context) (acted bool, wakeAt time.Time) {
	d.collect(ctx)
	now := time.Now()
	action, wakeAt := next(d.situation(), now)
	switch action {
	case doWait:
		return false, clock.Earliest(wakeAt, d.batches.readyAt)
	case doBeginAlone:
		d.suspects.beginWaiting()
	case doRetryLocked:
		d.outcomes.retryLocked()
	case doFlush:
		d.flush(ctx)
	case doHandBack:
		d.handBack(ctx, now)
		d.roundsTurn = true
	case doExpectStart:
		d.claims.nextStartAt = never
		d.expectWork()
	case doPoll:
		d.poll(ctx, now)
		d.roundsTurn = true
	case doRound:
		d.round(ctx)
		d.roundsTurn = false
	}
	return true, now
}

// collect takes in what other goroutines have to say, and reports whether a handler was among them.
func (d *Dispatcher) collect(ctx context.Context) bool {
	if d.cfg.Inbox.woken.Swap(false) {
		d.expectWork()
		for kind := range d.cfg.Inbox.takeAnnounced() {
			d.cursors.expect(kind)
		}
	}
	d.collectFlushed(ctx)
	updates := d.cfg.Inbox.take()
	for _, u := range updates {
		queue := d.slots.held[u.Execution].name
		if u.Returned {
			d.slots.release(u.Execution)
			d.polls.mayHaveWork = true
		}
		if u.Decided {
			d.suspects.remove(u.Execution)
			for _, a := range u.Execution.Attempts {
				if a.Regroup == 0 {
					d.queueOutcome(a)
				}
			}
			d.regroup(u.Execution, queue)
		}
	}
	d.startBatches(ctx)
	return len(updates) > 0
}

func (d *Dispatcher) queueOutcome(a *execute.Attempt) {
	switch {
	case a.Outcome.State == "":
		d.end(a, "")
	case !d.stopping && worthFlushing(a, d.claims):
		d.flusher.add(pending{Attempt: a})
	default:
		d.outcomes.add(pending{Attempt: a})
	}
}

// end is the end of an attempt that left its job in state, or that was stale if state is empty.
func (d *Dispatcher) end(a *execute.Attempt, state string) {
	a.End(state)
	d.cfg.OnEnd(a)
}

func (d *Dispatcher) expectWork() {
	d.polls.notify()
	d.cursors.wakeLimited()
}

// outage spaces the round trips while they fail.
type outage struct {
	failures int
	resumeAt time.Time
}

// note takes the result of a round trip, and reports whether it succeeded.
func (o *outage) note(err error) bool {
	if err == nil {
		o.failures = 0
		return true
	}
	o.resumeAt = time.Now().Add(clock.OutagePause(o.failures))
	o.failures++
	return false
}
