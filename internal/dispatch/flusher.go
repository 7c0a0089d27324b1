package dispatch

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
)

const (
	// flushAfter is how many full claims in a row make a backlog.
	flushAfter = 8
	// flushEvery is how long completions gather before they are stored, and
	// flushPatience how long they then wait for the pool or the last flush.
	flushEvery, flushPatience = 8 * time.Millisecond, 100 * time.Millisecond
)

// completionFlusher takes completions out of the rounds while a backlog of jobs
// that are shorter than a round makes the control connection the bottleneck. They
// are stored alongside the claims, on a pool connection if one is free, and
// otherwise go back into the rounds. Their leases are renewed all the while.
type completionFlusher struct {
	waiting []pending
	// since is when the first of them came.
	since time.Time
	// sending is the batch on its way, and sent gets its result.
	sending *outcomeBatch
	sent    chan error
}

func worthFlushing(a *execute.Attempt, claims claimPace) bool {
	// The next job of a limited kind may be waiting for this very completion.
	return claims.fullInARow >= flushAfter && a.Outcome.State == job.Completed && a.Ran() <= claims.took && a.Job.LimitKey == nil
}

func (f *completionFlusher) add(p pending) {
	if len(f.waiting) == 0 {
		f.since = time.Now()
	}
	f.waiting = append(f.waiting, p)
}

// dueAt is when the waiting completions must be sent, or go back into the rounds.
func (f *completionFlusher) dueAt() time.Time {
	wait, most := flushEvery, maxBatch
	if f.sending != nil {
		wait, most = flushEvery+flushPatience, 2*maxBatch+1
	}
	switch {
	case len(f.waiting) == 0:
		return never
	case len(f.waiting) >= most:
		return time.Time{}
	}
	return f.since.Add(wait)
}

func (d *Dispatcher) flush(ctx context.Context) {
	f := &d.flusher
	if pool := d.cfg.Pool.Stat(); f.sending != nil || pool.AcquiredConns() >= pool.MaxConns() {
		d.outcomes.add(f.waiting...)
		f.waiting = nil
		return
	}
	b, sent := takeBatch(&f.waiting, d.outcomes.size.Get()), make(chan error, 1)
	f.sending, f.sent = b, sent
	go func() {
		sent <- storeThroughPool(ctx, d.cfg.Pool, d.cfg.Conn.Timeout(), b)
		d.cfg.Inbox.signal()
	}()
}

// collectFlushed takes in the result of the last flush, if it has come.
func (d *Dispatcher) collectFlushed(ctx context.Context) {
	select {
	case err := <-d.flusher.sent:
		b := d.flusher.sending
		d.flusher.sending, d.flusher.sent = nil, nil
		if err == nil {
			d.endStored(ctx, b)
			return
		}
		d.claims.fullInARow = 0
		d.outcomes.putBack(b.pending)
	default:
	}
}

func storeThroughPool(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, b *outcomeBatch) error {
	// The application may have taken the free connection first, and may keep it.
	brief, cancel := context.WithTimeout(ctx, flushPatience)
	defer cancel()
	c, err := pool.Acquire(brief)
	if err != nil {
		return err
	}
	defer c.Release() // which closes a connection that is left in a transaction

	ctx, cancel = context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err = conn.Transaction(ctx, timeout, b.steps(ctx)...).Send(ctx, c.Conn())
	return err
}
